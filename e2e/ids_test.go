package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// produceInTurn writes each record in a later millisecond than the one before,
// which is what orders records of different partitions.
func (w *world) produceInTurn(records ...*kgo.Record) {
	w.Helper()
	for _, r := range records {
		w.produce(r)
		time.Sleep(time.Millisecond)
	}
}

// produceMany writes n records without holding them all.
func (w *world) produceMany(n int, nth func(i int) *kgo.Record) {
	w.Helper()
	promise := kgo.AbortingFirstErrPromise(w.kafka.Client)
	for i := range n {
		w.kafka.Client.Produce(w.Context(), nth(i), promise.Promise())
	}
	w.must(promise.Err())
}

// expectOnly waits until a route has settled, and expects its target to hold
// just these values, in any order.
func (w *world) expectOnly(r route, values ...string) {
	w.Helper()
	w.awaitSettled(r)
	got := valuesOf(w.watch(r.target).exactly(len(values)))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(values))) {
		w.Fatalf("%s has %.40q, want %.40q", r.target, got, values)
	}
}

// needsTimeLeft ends a test whose setting up has outlasted a delay that it
// depends on. That says nothing about the relay.
func (w *world) needsTimeLeft(due time.Time) {
	w.Helper()
	if !time.Now().Before(due) {
		w.Skip("the machine was too slow to set this up before the records were due")
	}
}

func TestCancelsAndReplacementsAreCountedInWhicheverPartitionTheyLand(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 3, stampedByBroker)
	relay := w.startRelay()
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		w.produceInTurn(record(orders.delay, "old "+id, "delay-id="+id, "deliver-after=30d"))
	}
	w.awaitPending(relay, orders, 5)

	w.produceInTurn(
		record(orders.delay, "", "delay-cancel=a"),
		inPartition(1, record(orders.delay, "old b", "delay-id=b", "deliver-after=30d", "delay-cancel=true")),
		inPartition(2, record(orders.delay, "", "delay-cancel=b")),
		record(orders.delay, "", "delay-cancel=never scheduled"),
		record(orders.delay, "new c", "delay-id=c", "deliver-after=1s"),
		inPartition(1, record(orders.delay, "new d", "delay-id=d", "deliver-after=1s")),
		inPartition(2, record(orders.delay, "new e", "delay-id=e", "deliver-after=1s")),
	)

	w.expectOnly(orders, "new c", "new d", "new e")
	w.awaitMetric(relay, 2, "kdelay_cancelled_total", "topic="+orders.delay)
	w.awaitMetric(relay, 3, "kdelay_replaced_total", "topic="+orders.delay)
	w.awaitMetric(relay, 0, "kdelay_dead_letters_total")
}

func TestAnIDIsFreeAgainOnceCancelledOrDeliveredAndBelongsToItsTopic(t *testing.T) {
	w := newWorld(t)
	orders, refunds := w.route("orders", 2, stampedByBroker), w.route("refunds", 2, stampedByBroker)
	relay := w.startRelay()
	w.produceInTurn(
		record(refunds.delay, "another topic's", "delay-id=42", "deliver-after=30d"),
		record(orders.delay, "cancelled", "delay-id=42", "deliver-after=30d"),
		inPartition(1, record(orders.delay, "", "delay-cancel=42")),
		record(orders.delay, "after the cancel", "delay-id=42", "deliver-after=1s"),
	)
	w.expectOnly(orders, "after the cancel")

	w.produce(inPartition(1, record(orders.delay, "after the delivery", "delay-id=42", "deliver-after=1s")))

	w.expectOnly(orders, "after the cancel", "after the delivery")
	w.awaitPending(relay, refunds, 1)
}

func TestTheCancelCommandCancelsOneRecordInAnyPartition(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 3, stampedByBroker)
	relay := w.startRelay()
	for partition := range int32(3) {
		w.produceInTurn(inPartition(partition, record(orders.delay, "v", fmt.Sprint("delay-id=订单 ", partition), "deliver-after=30d")))
	}
	w.awaitPending(relay, orders, 3)

	// One key sends every cancel to one partition.
	for i, topic := range []string{orders.target, orders.delay, orders.target} {
		got := w.kdelay("cancel", topic, "--id", fmt.Sprint("订单 ", i), "--key", "k", "--prefix", w.prefix, "--brokers", strings.Join(w.addrs, ","))
		if got.status != 0 || !strings.Contains(got.stdout, orders.delay) {
			t.Fatalf("cancel ended with %+v", got)
		}
		w.awaitPending(relay, orders, 2-i)
	}
	w.expectOnly(orders)
}

func TestABadScheduleIsDeadLetteredAndChangesNoPendingRecord(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	relay := w.startRelay(failoverFlags...)
	id := strings.Repeat("x", 512) // so that the one that is too long starts with it
	cases := map[string]struct {
		headers []string
		phrase  string
	}{
		"long id":      {[]string{"delay-id=" + id + "x", "deliver-after=0s"}, "512"},
		"long cancel":  {[]string{"delay-cancel=" + id + "x"}, "512"},
		"bad cron":     {[]string{"delay-id=" + id, "delay-repeat=61 * * * *"}, "delay-repeat"},
		"never fires":  {[]string{"delay-id=" + id, "delay-repeat=0 0 30 2 *"}, "never"},
		"no id":        {[]string{"delay-repeat=1m"}, "delay-id"},
		"too often":    {[]string{"delay-id=" + id, "delay-repeat=10ms"}, "delay-repeat"},
		"bad time":     {[]string{"delay-id=" + id, "deliver-after=30"}, "unit"},
		"bad expiry":   {[]string{"delay-id=" + id, "deliver-after=0s", "delay-expires=soon"}, "delay-expires"},
		"which of two": {[]string{"delay-id=" + id, "delay-cancel=another"}, "delay-cancel"},
	}
	w.produceInTurn(record(orders.delay, "pending", "delay-id="+id, "deliver-after=30d"))
	for name, c := range cases {
		w.produce(record(orders.delay, name, c.headers...), inPartition(1, record(orders.delay, name, c.headers...)))
	}
	for _, letter := range w.watch(w.deadLetters).exactly(2 * len(cases)) {
		w.expectReason(letter, "bad-header", cases[string(letter.Value)].phrase)
	}

	// A record with an id leaves only when all that was written before it has
	// had its effect. A replay must read the bad ones in the same way.
	target := w.watch(orders.target)
	for round := range 2 {
		w.produce(record(orders.delay, "probe", "delay-id=probe", "deliver-after=0s"))
		target.expect(slices.Repeat([]string{"probe"}, round+1)...)
		w.awaitPending(relay, orders, 1)
		w.stop(relay)
		w.must(relay.Wipe())
		w.start(relay)
	}
	w.watch(w.deadLetters).exactly(2 * len(cases))
}

func TestACancelWrittenWhileTheRelayIsDownWinsOverAnOverdueRecord(t *testing.T) {
	if !fullSize {
		t.Parallel()
	}
	for name, wiped := range map[string]bool{"with its wheel": false, "without its wheel": true} {
		t.Run(name, func(t *testing.T) {
			w := newHeavyWorld(t)
			orders := w.route("orders", 2, stampedByBroker)
			relay := w.startRelay()
			delay, between := sized(10*time.Second, 15*time.Second), sized(5000, 500_000)
			due := time.Now().Add(delay)
			for _, id := range []string{"cancelled here", "cancelled there", "moved here", "moved there", "kept"} {
				w.produce(record(orders.delay, id, "delay-id="+id, dueIn(delay)))
			}
			w.awaitPending(relay, orders, 5)
			w.stop(relay)
			if wiped {
				w.must(relay.Wipe())
			}

			w.produceMany(2*between, func(i int) *kgo.Record {
				return inPartition(int32(i%2), record(orders.delay, "between", fmt.Sprint("delay-id=", i), "deliver-after=30d"))
			})
			for partition, where := range []string{"here", "there"} {
				w.produce(
					inPartition(int32(partition), record(orders.delay, "", "delay-cancel=cancelled "+where)),
					inPartition(int32(partition), record(orders.delay, "later", "delay-id=moved "+where, "deliver-after=30d")),
				)
			}
			w.needsTimeLeft(due)
			time.Sleep(time.Until(due) + time.Second)
			w.start(relay)

			// It was due last, so any of the others would be ahead of it.
			w.watch(orders.target).expect("kept")
			w.awaitPending(relay, orders, 2*between+2)
		})
	}
}
