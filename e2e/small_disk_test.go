package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// A backlog of 240 MB, and a volume that holds about half of it.
const (
	backlogRecords, backlogValueBytes = 24_000, 10_000
	backlogVolume                     = "128m"
)

func TestAnOverdueBacklogStreamsThroughASmallerDiskAndACancelInTimeWins(t *testing.T) {
	needsKafka(t, "the embedded broker would hold it all in memory")
	t.Parallel()
	for name, timeOf := range map[string]func(i int, due time.Time) string{
		"each due as it was written":  func(int, time.Time) string { return "deliver-after=0s" },
		"all due together afterwards": func(_ int, due time.Time) string { return "deliver-at=" + timeHeader(due) },
		"due in another order": func(i int, due time.Time) string {
			return "deliver-at=" + timeHeader(due.Add(-time.Duration(i*7919%1000)*time.Millisecond))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			relay, _ := w.newRelayOnDisk(backlogVolume)
			var orders route
			// All must be written before the due time, so a slow machine tries again with a later one.
			for attempt, lead := 0, 10*time.Second; ; attempt++ {
				orders = w.route(fmt.Sprint("orders", attempt, "-"), 2, stampedByBroker)
				began := time.Now()
				due := began.Add(lead)
				w.writeBacklogWithCancels(orders, due, timeOf)
				if time.Now().Before(due) {
					time.Sleep(time.Until(due))
					break
				}
				lead = 2 * time.Since(began)
				w.deleteTopic(orders.delay)
			}
			arrivals := w.followNumbers(orders.target)

			began := time.Now()
			w.must(relay.Start())

			arrivals.expectEachOnce(backlogRecords + 1)
			t.Logf("it streamed at %.0f MB/s", backlogRecords*backlogValueBytes/1e6/time.Since(began).Seconds())
			w.awaitSettled(orders)
			arrivals.expectEachOnce(backlogRecords + 1)
			w.awaitNoProblem(relay)
		})
	}
}

// writeBacklogWithCancels puts the whole backlog between records with ids and the
// cancels of all but one. Those records are due at due, and with together all are.
func (w *world) writeBacklogWithCancels(r route, due time.Time, timeOf func(i int, due time.Time) string) {
	w.Helper()
	atDue := "deliver-at=" + timeHeader(due)
	w.produce(
		record(r.delay, "cancelled-here", "delay-id=here", atDue),
		record(r.delay, "cancelled-there", "delay-id=there", atDue),
		record(r.delay, fmt.Sprint(backlogRecords), "delay-id=kept", atDue),
	)
	padding := noise(100 * backlogValueBytes)
	w.produceMany(backlogRecords, func(i int) *kgo.Record {
		value := fmt.Sprint(i, " ", padding[i%100*backlogValueBytes:][:backlogValueBytes])
		return inPartition(int32(i%2), record(r.delay, value, timeOf(i, due)))
	})
	w.produce(record(r.delay, "", "delay-cancel=here"), inPartition(1, record(r.delay, "", "delay-cancel=there")))
}

func TestOnlyThePartitionsThatFillTheDiskWait(t *testing.T) {
	needsKafka(t, "the embedded broker would hold it all in memory")
	w := newWorld(t)
	campaign, healthy := w.route("campaign", 2), w.route("healthy", 1)
	relay, disk := w.newRelayOnDisk(backlogVolume)
	w.start(relay)
	ledger := w.ledgerWith(harness.LedgerOptions{DelayTopic: campaign.delay, Target: campaign.target, ValueBytes: backlogValueBytes})

	w.sendLoad(ledger, backlogRecords, 24*time.Hour, 24*time.Hour)

	w.awaitProblem(relay, "disk")
	w.eventually(func() error {
		before := w.metric(relay, "kdelay_pending_records", "topic="+campaign.delay)
		time.Sleep(time.Second)
		if now := w.metric(relay, "kdelay_pending_records", "topic="+campaign.delay); now != before {
			return fmt.Errorf("the relay is still reading, at %v records", now)
		}
		return nil
	})
	traffic := w.startTraffic(w.ledger(healthy))
	for range 5 {
		traffic.awaitFlow()
	}
	traffic.finish()
	w.awaitLog(relay, "problem=disk", campaign.delay)

	w.must(mount("-o", "remount,size=1g", disk))
	w.awaitPending(relay, campaign, backlogRecords)
	w.flush(ledger, campaign)
	w.awaitNoProblem(relay)
}

// With no cause to hurry, a relay keeps such a wheel for longer than this test waits.
func TestTheWheelOfAPartitionThatIsGoneIsRemoved(t *testing.T) {
	t.Parallel()
	const records, storedBytes = 600, 600 * 100_000
	story := func(w *world, relay *harness.Relay, lose func(orders route)) {
		orders := w.route("orders", 2)
		w.start(relay)
		w.sendLoad(w.bulkyLedger(orders), records, month, 2*month)
		w.awaitPending(relay, orders, records)
		w.stop(relay) // which writes out what was still in memory
		w.start(relay)
		w.awaitPending(relay, orders, records)
		w.awaitMetricThat(relay, func(n float64) bool { return n >= storedBytes }, "kdelay_store_bytes")

		lose(orders)

		w.awaitMetricThat(relay, func(n float64) bool { return n < storedBytes*7/8 }, "kdelay_store_bytes")
	}
	t.Run("its topic is deleted", func(t *testing.T) {
		w := newWorld(t)
		story(w, w.newRelay(), func(orders route) { w.deleteTopic(orders.delay) })
	})
	t.Run("its topic is recreated", func(t *testing.T) {
		w := newWorld(t)
		story(w, w.newRelay(), func(orders route) {
			w.deleteTopic(orders.delay)
			w.createTopic(orders.delay, 2)
		})
	})
	t.Run("another relay has it and the volume is short of room", func(t *testing.T) {
		w := newWorld(t)
		relay, disk := w.newRelayOnDisk("256m")
		story(w, relay, func(orders route) {
			w.awaitShares(orders, 1, w.startRelay(), relay)
			// The store leaves an eighth of a volume alone, and wants as much again.
			ballast := filepath.Join(disk, "ballast")
			w.fill(ballast)
			info, err := os.Stat(ballast)
			w.must(err)
			w.must(os.Truncate(ballast, info.Size()-56<<20))
		})
	})
}

// How long one step of the relay takes shows only in a time, which this test
// logs. The simulation bounds the work of each.
func TestAWarmRestartOnAStoreThatAPeerHasDrainedRepeatsNothingAndFreesTheDisk(t *testing.T) {
	needsKafka(t, "the embedded broker would hold it all in memory")
	w := newHeavyWorld(t)
	campaign, healthy := w.route("campaign", 2), w.route("healthy", 1)
	const held, valueBytes = 100, 1000
	records := sized(100_000, 4_000_000)
	ledger := w.ledgerWith(harness.LedgerOptions{DelayTopic: campaign.delay, Target: campaign.target, ValueBytes: valueBytes})
	relay := w.startRelay("--rate", campaign.delay+"=0.001")
	w.sendLoad(ledger, held, month, 2*month)
	w.sendLoad(ledger, records, 0, 0)
	w.awaitMetricThat(relay, func(n float64) bool { return n >= float64(records) }, "kdelay_pending_records", "topic="+campaign.delay)
	w.stop(relay)

	peer := w.startRelay()
	w.audit(ledger)
	w.stop(peer)

	relay.Args = w.flags()
	began := time.Now()
	traffic := w.startTraffic(w.ledger(healthy))
	w.must(relay.Start())
	traffic.awaitFlow()
	flowing := time.Since(began)

	w.awaitPending(relay, campaign, held)
	w.awaitMetricThat(relay, func(n float64) bool { return n < float64(records*valueBytes/2) }, "kdelay_store_bytes")
	t.Logf("on a store of %d MB, another topic flowed %v after the start, and was up to %v late", records*valueBytes/1e6, flowing, traffic.finish().Lateness.Max)
	w.flush(ledger, campaign)
	w.awaitMetric(relay, 0, "kdelay_store_rebuilds_total")
}
