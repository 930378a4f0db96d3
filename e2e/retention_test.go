package e2e_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestADelayOfFiveRetentionsSurvivesALostDisk(t *testing.T) {
	w := newWorld(t)
	retention := sized(8*time.Second, 30*time.Second)
	orders := w.route("orders", 1, fmt.Sprint("retention.ms=", retention.Milliseconds()), "segment.ms=1000")
	target := w.watch(orders.target)
	relay := w.startRelay(failoverFlags...)
	sent, due := record(orders.delay, "long", dueIn(5*retention)), time.Now().Add(5*retention-time.Second)
	w.produce(sent)

	w.awaitLogStartPast(orders, sent.Offset)
	// An outage may last half the retention, and after a kill that includes the session timeout.
	if !fullSize {
		w.stop(relay)
	}
	w.must(relay.Wipe())
	w.start(relay)

	got := target.expect("long")[0]
	w.expectNotBefore(got, due)
	if got.header("delay-source") != sourceOf(sent) || len(got.Headers) != 3 {
		t.Errorf("the headers are %q, want the source and the two times of the original", got.Headers)
	}
	w.awaitSettled(orders)
	target.expect("long")
	w.awaitMetric(relay, 0, "kdelay_lost_offsets_total")
}

func TestRecordsThatKafkaDroppedAreRescuedFromTheWheel(t *testing.T) {
	t.Parallel()
	for name, stopped := range map[string]bool{"while the relay runs": false, "while it is stopped": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 1)
			ledger := w.ledger(orders)
			relay := w.startRelay()
			const held = 500
			w.sendLoad(ledger, held, month, 2*month)
			w.sendLoad(ledger, 500, 8*time.Second, 12*time.Second)
			w.awaitRead(ledger, orders)

			if stopped {
				w.stop(relay)
			}
			w.deleteAllRecords(orders)
			if stopped {
				w.start(relay)
			}
			w.awaitMetricThat(relay, func(n float64) bool { return n >= held }, "kdelay_copies_total", "topic="+orders.delay)
			w.awaitMetric(relay, 0, "kdelay_lost_offsets_total")

			// Kafka has them again, so the wheel can go.
			w.stop(relay)
			w.must(relay.Wipe())
			w.start(relay)
			w.audit(ledger)
			w.awaitPending(relay, orders, held)
		})
	}
}

func TestRecordsThatKafkaDroppedUnreadAreCountedAndTheRestGoOn(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	relay := w.startRelay()
	w.produce(record(orders.delay, "before", "deliver-after=0s"))
	w.awaitSettled(orders)
	w.stop(relay)
	w.awaitNoOpenTransaction(orders.delay)

	for range 7 {
		w.produce(record(orders.delay, "never read", "deliver-after=0s"))
	}
	w.deleteAllRecords(orders)
	w.produce(record(orders.delay, "after", "deliver-after=0s"))
	w.start(relay)

	target.expect("before", "after")
	// It counts offsets, and cannot tell a late marker from a record.
	w.awaitMetricThat(relay, func(lost float64) bool { return lost >= 7 && lost < 10 }, "kdelay_lost_offsets_total", "topic="+orders.delay)
	w.awaitLog(relay, orders.delay, "level=ERROR")
	w.awaitSettled(orders)
}

func (w *world) awaitLogStartPast(r route, offset int64) {
	w.Helper()
	w.eventually(func() error {
		starts, err := w.kafka.Starts(w.ctx(), r.delay)
		if err == nil && starts[0] <= offset {
			return fmt.Errorf("%s still holds offset %d", r.delay, offset)
		}
		return err
	})
}

// deleteAllRecords empties a delay topic's first partition, as kafka-delete-records does.
func (w *world) deleteAllRecords(r route) {
	w.Helper()
	var upTo kadm.Offsets
	upTo.AddOffset(r.delay, 0, w.ends(r.delay)[0], -1)
	deleted, err := w.kafka.Admin.DeleteRecords(w.ctx(), upTo)
	w.must(errors.Join(err, deleted.Error()))
}
