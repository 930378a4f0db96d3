package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/kdelay/e2e/chaos/story"
	"example.com/kdelay/e2e/harness"
)

// book returns a book of stories on a route, whose delay topic must be stampedByBroker.
func (w *world) book(r route) *story.Book {
	w.Helper()
	book, err := story.Open(w.kafka, r.delay, r.target)
	w.must(err)
	w.Cleanup(book.Close)
	return book
}

// judge brings a book's stories to their end, and expects no fault.
func (w *world) judge(book *story.Book) story.Verdict {
	w.Helper()
	err := book.Finish(w.ctx(), w.group)
	verdict := book.Judge()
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
			steps := []story.Step{
				{Kind: story.After, Partition: random.Int32N(partitions), Delay: span},
				{Kind: story.Cancel, Partition: random.Int32N(partitions), Pause: time.Duration(random.Int64N(int64(span / 2)))},
			}
			switch i % 20 {
			case 0:
				steps = steps[:1]
			case 1:
				steps[1].Kind, steps[1].Delay = story.At, span*3/4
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
	book := w.book(orders)
	relay := w.startRelay()

	// A race shows as a copy that follows its cancel.
	cancelled, races := map[string]bool{}, 0
	log, err := w.kafka.Follow(orders.delay, func(r *kgo.Record, _ time.Time) {
		switch cancel := harness.Header(r, "delay-cancel"); {
		case r.Partition != 0:
		case cancel != "":
			cancelled[cancel] = true
		case cancelled[harness.Header(r, "delay-id")]:
			races++
		}
	})
	w.must(err)
	w.Cleanup(log.Close)

	// The cancels come thick from before the first carry until after it.
	count := sized(6000, 100_000)
	for i := range count {
		steps := []story.Step{
			{Kind: story.After, Delay: retention * 5 / 4},
			{Kind: story.Cancel, Partition: int32(i % 2), Pause: retention*3/8 + retention/4/time.Duration(count)*time.Duration(i*7919%count)},
		}
		if i%11 == 0 {
			steps = steps[:1]
		}
		book.Tell(steps...)
	}
	w.must(book.Flush(w.ctx()))
	w.awaitMetricThat(relay, positive, "kdelay_copies_total", "need=carry")

	// A replay may start between a cancel and the copy that it raced.
	w.stop(relay)
	w.must(relay.Wipe())
	w.start(relay)

	w.judge(book)
	log.Close()
	t.Logf("%d copies were written after their cancels", races)
	if fullSize && races == 0 {
		t.Error("no cancel raced a carry, so this run shows nothing")
	}
}

func TestReschedulingTheSameIDsTakesNoMoreMemoryOrDisk(t *testing.T) {
	w := newHeavyWorld(t)
	const partitions, rounds, mebibyte = 3, 10, 1 << 20
	orders := w.route("orders", partitions, stampedByBroker)
	relay := w.startRelay()
	ids, times := sized(500, 10_000), sized(30_000, 5_000_000)
	reschedule := func(i int, value, delay string) *kgo.Record {
		return inPartition(int32(i%ids%partitions), record(orders.delay, value, "delay-id="+strconv.Itoa(i%ids), "deliver-after="+delay))
	}

	var memory, disk []float64 // in MiB, after each round
	values := noise(mebibyte)
	for round := range rounds {
		w.produceMany(times/rounds, func(i int) *kgo.Record { return reschedule(i, values[i*200%(mebibyte-200):][:200], "30d") })
		w.awaitMetric(relay, (round+1)*times/rounds-ids, "kdelay_replaced_total", "topic="+orders.delay)
		w.awaitPending(relay, orders, ids)
		metrics, err := relay.Metrics(w.ctx())
		w.must(err)
		inMiB := func(name string) float64 {
			bytes, _ := metrics.Sum(name)
			return bytes / mebibyte
		}
		memory = append(memory, inMiB("go_memstats_sys_bytes")-inMiB("go_memstats_heap_released_bytes"))
		disk = append(disk, inMiB("kdelay_store_bytes"))
	}
	t.Logf("with %d records pending, after each %d replacements:\nMiB of memory %.0f\nMiB of disk   %.0f", ids, times/rounds, memory, disk)

	if fullSize {
		if early, late := slices.Max(memory[:rounds/2]), slices.Max(memory[rounds/2:]); late > early*5/4 {
			t.Errorf("the memory grew from %.0f to %.0f MiB", early, late)
		}
		// The values alone were 950 MiB, and those still pending are 2 MiB.
		w.awaitMetricThat(relay, func(bytes float64) bool { return bytes < 150*mebibyte }, "kdelay_store_bytes")
	}
	w.produceMany(ids, func(i int) *kgo.Record { return reschedule(i, "last", "0s") })
	w.expectOnly(orders, slices.Repeat([]string{"last"}, ids)...)
}
