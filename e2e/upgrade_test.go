package e2e_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// firstRelease wrote format 1 of everything, which every later release reads.
const firstRelease = "1aa68b1b6053f09821cb8028c2206469f1e0de5b"

// It takes the steps of "Upgrading" in docs/operations.md.
func TestARollingUpgradeFromTheFirstReleaseLosesDoublesAndRevivesNothing(t *testing.T) {
	needsKafka(t, "it builds an earlier commit")
	w := newWorld(t)
	released, err := harness.BuildCommit(t.Context(), firstRelease)
	w.must(err)
	const partitions, each = 4, 100
	var (
		orders   = w.route("orders", partitions, stampedByBroker)   // steady traffic, among long delays
		jobs     = w.route("jobs", partitions, stampedByBroker)     // repeats, and ids that come due all along
		backlog  = w.route("backlog", partitions, stampedByBroker)  // overdue, but held back by a rate until the end
		timeouts = w.route("timeouts", partitions, stampedByBroker) // ids that exist as copies
		faulty   = w.route("faulty", partitions, stampedByBroker)   // dead letters
	)
	rules := w.newRuleBook()
	flags := []string{"--default-delay", backlog.delay + "=1s", "--default-delay", timeouts.delay + "=30d"}
	relays := make([]*harness.Relay, 2)
	for i := range relays {
		relays[i] = w.newRelay(append(flags, "--rate", backlog.delay+"=0.001")...)
		relays[i].Binary = released
		w.start(relays[i])
	}
	const all = 5*partitions + 2*2 // the rule book has two topics
	// The first release's assignor balances all topics together, and not each.
	awaitBalance := func() {
		w.eventually(func() error {
			first, second := w.metric(relays[0], "kdelay_owned_partitions"), w.metric(relays[1], "kdelay_owned_partitions")
			if first+second != all || math.Abs(first-second) > 1 {
				return fmt.Errorf("the relays own %v and %v of %v partitions", first, second, all)
			}
			return errors.Join(relays[0].WaitReady(w.ctx()), relays[1].WaitReady(w.ctx()))
		})
	}
	awaitBalance()

	ledger, jobsBook, backlogBook := w.ledger(orders), w.book(jobs), w.book(backlog)
	w.sendLoad(ledger, each, month, 2*month)
	for i := range int32(each) {
		backlogBook.TellWithoutID(harness.Step{Kind: harness.Default, Partition: i % partitions, Delay: time.Second})
		backlogBook.Tell(harness.Step{Kind: harness.At, Partition: i % partitions, Delay: time.Second})
	}
	for partition := range int32(partitions) {
		jobsBook.Tell(harness.Step{Kind: harness.Repeat, Partition: partition, Delay: time.Second})
		// These keep the commits before the dead letters, so that each replay reads them.
		w.produce(inPartition(partition, record(faulty.delay, "pending", "deliver-after=30d")))
	}
	w.produceMany(4*each, func(i int) *kgo.Record {
		return inPartition(int32(i%partitions), record(timeouts.delay, "timeout", fmt.Sprint("delay-id=", i)))
	})
	w.awaitTotal(relays, 4*each, "kdelay_copies_total", "topic="+timeouts.delay)
	w.awaitTotal(relays, each, "kdelay_copies_total", "topic="+backlog.delay)
	w.awaitRead(ledger, orders)
	w.deleteAllRecords(orders)
	w.awaitTotal(relays, each/partitions, "kdelay_copies_total", "topic="+orders.delay)
	traffic := w.startTraffic(ledger)

	cancelTimeouts := func(quarter int) {
		w.produceMany(each, func(i int) *kgo.Record { // most in another partition than their record
			return inPartition(int32(i/partitions%partitions), record(timeouts.delay, "", fmt.Sprint("delay-cancel=", quarter*each+i)))
		})
	}
	deadLetters := w.watch(w.deadLetters)
	var bad []string
	// work gives each mix of releases some of everything, and leaves some of it under way.
	work := func(stage int) {
		awaitBalance()
		traffic.awaitFlow()
		cancelTimeouts(stage)
		for partition := range int32(partitions) {
			bad = append(bad, fmt.Sprint("bad ", stage, "/", partition))
			w.produce(inPartition(partition, record(faulty.delay, bad[len(bad)-1], "deliver-after=soon")))
		}
		if stage == len(relays) {
			rules.awaitNewRules()
			rules.writeCron(1)
		}
		rules.write(fmt.Sprint("stage ", stage), stage < len(relays))
		deadLetters.atLeast(len(bad) + len(rules.refused))
		w.awaitTotal(relays, (3-stage)*each, "kdelay_pending_records", "topic="+timeouts.delay)
		for i := range int32(each) {
			steps := []harness.Step{
				{Kind: harness.After, Partition: i % partitions, Delay: 3 * time.Second},
				{Kind: harness.Cancel, Partition: i / partitions % partitions, Pause: time.Duration(i) * 15 * time.Millisecond},
			}
			if i%3 == 0 {
				steps[1].Kind, steps[1].Delay = harness.At, time.Second
			}
			jobsBook.Tell(steps...)
		}
	}

	rules.writeCron(0)
	work(0)
	for i, relay := range relays {
		w.stop(relay)
		w.awaitShares(orders, partitions, relays[1-i])
		relay.Binary = binary
		w.start(relay)
		work(1 + i)
	}

	for _, relay := range relays {
		w.stop(relay)
		w.must(relay.Wipe())
	}
	for _, relay := range relays {
		relay.Args = w.flags(flags...)
		w.start(relay)
	}
	w.awaitShares(orders, partitions/2, relays...)

	traffic.finish()
	w.judge(jobsBook)
	w.judge(backlogBook)
	w.awaitTotal(relays, each, "kdelay_pending_records", "topic="+orders.delay)
	w.awaitTotal(relays, each, "kdelay_pending_records", "topic="+timeouts.delay)
	cancelTimeouts(3)
	w.expectOnly(timeouts)
	w.flush(w.ledger(faulty), faulty)
	rules.finish()
	bad = slices.Sorted(slices.Values(append(bad, rules.refused...)))
	if got := valuesOf(deadLetters.exactly(len(bad))); !slices.Equal(slices.Sorted(slices.Values(got)), bad) {
		t.Errorf("the dead letters are %q, want %q", got, bad)
	}
	w.awaitTotal(relays, 0, "kdelay_lost_offsets_total")
	w.awaitTotal(relays, 0, "kdelay_problems")
}

// awaitTotal waits until a metric adds up to want over several relays.
func (w *world) awaitTotal(relays []*harness.Relay, want int, name string, labels ...string) {
	w.Helper()
	w.eventually(func() error {
		var total float64
		for _, relay := range relays {
			total += w.metric(relay, name, labels...)
		}
		if total != float64(want) {
			return fmt.Errorf("%s%v adds up to %v, want %d", name, labels, total, want)
		}
		return nil
	})
}
