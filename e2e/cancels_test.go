package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/kdelay/e2e/harness"
)

// book returns a ledger for stories on a route, whose delay topic must be stampedByBroker.
func (w *world) book(r route) *harness.Ledger {
	w.Helper()
	return w.ledgerWith(harness.LedgerOptions{DelayTopic: r.delay, Target: r.target, Group: w.group, ValueBytes: 8})
}

// judge brings a book's stories to their end, and expects no fault.
func (w *world) judge(book *harness.Ledger) harness.Report {
	w.Helper()
	err := book.Finish(w.ctx())
	verdict := book.Audit()
	w.Log(verdict)
	w.must(verdict.Err())
	w.must(err)
	return verdict
}

func TestOfManyOrderTimeoutsOnlyTheUnpaidArriveThoughRelaysAreKilledAndWiped(t *testing.T) {
	w := newHeavyWorld(t)
	const partitions = 6
	orders := w.route("orders", partitions, stampedByBroker)
	book := w.book(orders)
	first, second := w.startRelay(failoverFlags...), w.startRelay(failoverFlags...)
	count, span := sized(5000, 1_000_000), sized(5*time.Second, 50*time.Second)

	var sending errgroup.Group
	sending.Go(func() error {
		random := rand.New(rand.NewPCG(1, 1))
		limiter := rate.NewLimiter(rate.Limit(float64(count)/span.Seconds()), count/500)
		for i := range count {
			if err := limiter.Wait(w.Context()); err != nil {
				return err
			}
			steps := []harness.Step{
				{Kind: harness.After, Partition: random.Int32N(partitions), Delay: span},
				{Kind: harness.Cancel, Partition: random.Int32N(partitions), Pause: time.Duration(random.Int64N(int64(span / 2)))},
			}
			switch i % 20 {
			case 0:
				steps = steps[:1]
			case 1:
				steps[1].Kind, steps[1].Delay = harness.At, span*3/4
			}
			book.Tell(steps...)
		}
		return nil
	})
	// The faults fall among the orders, the cancels and the deliveries.
	for i, relay := range []*harness.Relay{first, second, second, first} {
		time.Sleep(span * 2 / 5)
		if relay.Kill(); i%2 == 1 {
			w.must(relay.Wipe())
		}
		w.must(relay.Start())
	}
	w.must(sending.Wait())

	// Only on a machine that could not send a cancel in time may others arrive.
	verdict := w.judge(book)
	if verdict.Delivered != count/10 && (fullSize || verdict.Undecided == 0) {
		t.Errorf("%d arrived, want %d", verdict.Delivered, count/10)
	}
}

func TestACancelThatRacesACarryWins(t *testing.T) {
	w := newHeavyWorld(t)
	retention := sized(12*time.Second, 20*time.Second)
	orders := w.route("orders", 2, stampedByBroker, fmt.Sprint("retention.ms=", retention.Milliseconds()))
	proxy := w.proxy()
	relay := w.startRelay(through(proxy)...)

	// A race shows as a copy that follows its cancel.
	var races atomic.Int64
	cancelled := map[string]bool{}
	log, err := w.kafka.Follow(orders.delay, func(r *kgo.Record, _ time.Time) {
		switch cancel := harness.Header(r, "delay-cancel"); {
		case r.Partition != 0:
		case cancel != "":
			cancelled[cancel] = true
		case cancelled[harness.Header(r, "delay-id")]:
			races.Add(1)
		}
	})
	w.must(err)
	w.Cleanup(log.Close)

	// The ids fall into classes, of which 0 is kept. Half of a class's cancels
	// land in another partition than their records.
	const classes = 5
	perClass := sized(200, 20_000)
	cancelClass := func(class int) error {
		cancels := make([]*kgo.Record, perClass)
		for i := range cancels {
			cancels[i] = inPartition(int32(i%2), record(orders.delay, "", fmt.Sprint("delay-cancel=", i*classes+class)))
		}
		return w.kafka.Client.ProduceSync(w.Context(), cancels...).FirstErr()
	}
	w.produceMany(classes*perClass, func(i int) *kgo.Record {
		return record(orders.delay, "v", fmt.Sprint("delay-id=", i), "deliver-after=30d")
	})

	// Copies that have left the relay reach the broker only after a class's cancels.
	var raced atomic.Int64 // classes
	remove := proxy.RefuseBatches(orders.delay, func(batch []*kgo.Record) *kerr.Error {
		if !slices.ContainsFunc(batch, func(r *kgo.Record) bool { return string(r.Value) == "v" }) {
			return nil
		}
		if class := int(raced.Add(1)); class < classes {
			if err := cancelClass(class); err != nil {
				t.Error(err)
			}
		}
		return nil
	})
	w.eventually(func() error {
		if races.Load() == 0 {
			return fmt.Errorf("no cancel has raced a carry, in %d batches of copies", raced.Load())
		}
		return nil
	})
	remove()
	for class := int(raced.Add(1)); class < classes; class = int(raced.Add(1)) {
		w.must(cancelClass(class))
	}
	w.awaitPending(relay, orders, perClass)

	// A replay may start between a cancel and the copy that it raced.
	w.stop(relay)
	w.must(relay.Wipe())
	w.start(relay)
	w.produce(record(orders.delay, "probe", "delay-id=probe", "deliver-after=0s"))
	w.watch(orders.target).expect("probe")
	w.awaitPending(relay, orders, perClass)

	w.must(cancelClass(0))
	w.expectOnly(orders, "probe")
	t.Logf("%d copies were written after their cancels", races.Load())
}

func TestReschedulingTheSameIDsTakesNoMoreMemoryOrDisk(t *testing.T) {
	w := newHeavyWorld(t)
	const partitions, rounds, mebibyte = 3, 10, 1 << 20
	orders := w.route("orders", partitions, stampedByBroker)
	relay := w.startRelay("--pprof")
	ids, times, valueBytes := sized(500, 10_000), sized(50_000, 5_000_000), sized(4000, 200)
	reschedule := func(i int, value, delay string) *kgo.Record {
		return inPartition(int32(i%ids%partitions), record(orders.delay, value, "delay-id="+strconv.Itoa(i%ids), "deliver-after="+delay))
	}
	liveHeap := func() float64 {
		_, _, err := relay.Get(w.ctx(), "/debug/pprof/heap?gc=1")
		w.must(err)
		return w.metric(relay, "go_memstats_heap_alloc_bytes")
	}

	var memory, disk []float64 // in MiB, after each round
	values := noise(mebibyte)
	for round := range rounds {
		w.produceMany(times/rounds, func(i int) *kgo.Record {
			return reschedule(i, values[i*valueBytes%(mebibyte-valueBytes):][:valueBytes], "30d")
		})
		w.awaitMetric(relay, (round+1)*times/rounds-ids, "kdelay_replaced_total", "topic="+orders.delay)
		w.awaitPending(relay, orders, ids)
		memory, disk = append(memory, liveHeap()/mebibyte), append(disk, w.metric(relay, "kdelay_store_bytes")/mebibyte)
	}
	t.Logf("with %d records pending, after each %d replacements:\nMiB of memory %.0f\nMiB of disk   %.0f", ids, times/rounds, memory, disk)

	// Of all the values written, 2 MiB are pending. Buffers come and go, so what
	// counts is the size that the relay comes back to.
	written := float64(times * valueBytes)
	allowed := slices.Max(memory[:2])*mebibyte + min(written/4, 64*mebibyte)
	w.eventually(func() error {
		if heap := liveHeap(); heap > allowed {
			return fmt.Errorf("the heap has grown to %.0f MiB", heap/mebibyte)
		}
		return nil
	})
	w.awaitMetricThat(relay, func(bytes float64) bool { return bytes < min(written/2, 150*mebibyte) }, "kdelay_store_bytes")

	w.produceMany(ids, func(i int) *kgo.Record { return reschedule(i, "last", "0s") })
	w.expectOnly(orders, slices.Repeat([]string{"last"}, ids)...)
}
