package e2e_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// countsInWindows returns the fewest and the most of the times that fall in any
// window of that width between the first and the last.
func countsInWindows(times []time.Time, width time.Duration) (fewest, most int) {
	slices.SortFunc(times, time.Time.Compare)
	before := func(t time.Time) int {
		n, _ := slices.BinarySearchFunc(times, t, time.Time.Compare)
		return n
	}
	fewest = math.MaxInt
	for _, start := range times {
		most = max(most, before(start.Add(width))-before(start))
		if start = start.Add(time.Nanosecond); start.Add(width).Before(times[len(times)-1]) {
			fewest = min(fewest, before(start.Add(width))-before(start))
		}
	}
	return fewest, most
}

func TestARateTurnsAPeakIntoASteadyFlow(t *testing.T) {
	if !fullSize {
		t.Parallel()
	}
	for name, relays := range map[string]int{"one relay": 1, "two relays": 2} {
		t.Run(name, func(t *testing.T) {
			w := newHeavyWorld(t)
			const partitions, window = 6, 5 * time.Second
			campaign := w.route("campaign", partitions, stampedByBroker)
			target := w.watch(campaign.target)
			records, perSecond := sized(1500, 100_000), sized(200, 5000)
			var group []*harness.Relay
			for range relays {
				group = append(group, w.startRelay("--rate", fmt.Sprint(campaign.delay, "=", perSecond)))
			}
			w.awaitShares(campaign, partitions/relays, group...)

			due := dueIn(sized(time.Second, 5*time.Second))
			w.produceMany(records, func(i int) *kgo.Record {
				return inPartition(int32(i%partitions), record(campaign.delay, strconv.Itoa(i), due))
			})
			w.awaitSettled(campaign)

			var stamped, seen []time.Time
			distinct := map[string]bool{}
			for _, got := range target.exactly(records) {
				stamped, seen, distinct[string(got.Value)] = append(stamped, got.Timestamp), append(seen, got.seen), true
			}
			if len(distinct) != records {
				t.Errorf("%d of the %d records are distinct", len(distinct), records)
			}
			// A busy machine can slow the relay and bunch what a consumer sees, but
			// never makes the relay faster by its own clock.
			want := perSecond * int(window.Seconds())
			if _, most := countsInWindows(stamped, window); most > want*11/10 {
				t.Errorf("%d left within %v, and the rate allows %d", most, window, want)
			}
			fewest, most := countsInWindows(seen, window)
			t.Logf("in any %v, from %d to %d arrived; the rate is %d", window, fewest, most, want)
			if fullSize && (fewest < want*9/10 || most > want*11/10) {
				t.Error("that is not within 10%")
			}
		})
	}
}

func TestARateSlowsNoOtherTopicAndWhatWaitsBehindItCanBeCancelledOrExpire(t *testing.T) {
	w := newHeavyWorld(t)
	campaign, orders := w.route("campaign", 1, stampedByBroker), w.route("orders", 2, stampedByBroker)
	target, ledger := w.watch(campaign.target), w.ledger(orders)
	relay := w.startRelay("--rate", campaign.delay+"=2")

	// At that rate the queue outlasts the test's patience.
	const queued = 2000
	w.produceMany(queued, func(i int) *kgo.Record {
		return record(campaign.delay, strconv.Itoa(i), fmt.Sprint("delay-id=", i), "deliver-after=0s")
	})
	w.produce(record(campaign.delay, "stale", "deliver-after=0s", "delay-expires=1s"))
	stale := time.Now().Add(1100 * time.Millisecond)
	target.atLeast(2)

	w.must(ledger.Send(w.Context(), harness.Load{Records: sized(2000, 50_000), PerSecond: sized(2000.0, 5000), MaxDelay: time.Second}))
	if late := w.audit(ledger).Lateness.P99; fullSize && late > 500*time.Millisecond {
		t.Errorf("the other topic's records were %v late", late)
	}
	w.awaitMetricThat(relay, positive, "kdelay_overdue_seconds", "topic="+campaign.delay)

	time.Sleep(time.Until(stale))
	w.produceMany(queued, func(i int) *kgo.Record { return record(campaign.delay, "", fmt.Sprint("delay-cancel=", i)) })
	w.awaitSettled(campaign)
	w.expectReason(w.watch(w.deadLetters).expect("stale")[0], "expired", "delay-expires")
	w.must(target.follower.CatchUp(w.ctx()))
	got := target.atLeast(2)
	w.awaitMetric(relay, queued-len(got), "kdelay_cancelled_total", "topic="+campaign.delay)
}
