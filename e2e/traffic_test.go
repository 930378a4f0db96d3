package e2e_test

import (
	"context"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/offsets"
)

// month is a delay that no test waits for.
const month = 30 * 24 * time.Hour

// traffic is a steady stream of short delays, for a fault to fall into.
type traffic struct {
	w      *world
	ledger *harness.Ledger
	stop   func() error
}

func (w *world) startTraffic(ledger *harness.Ledger) *traffic {
	ctx, cancel := context.WithCancel(w.Context())
	var sending errgroup.Group
	sending.Go(func() error {
		return ledger.Send(ctx, harness.Load{Records: math.MaxInt, PerSecond: sized(50.0, 500), MaxDelay: time.Second})
	})
	return &traffic{w, ledger, func() error { cancel(); return sending.Wait() }}
}

// awaitFlow waits until more records have arrived.
func (t *traffic) awaitFlow() {
	t.w.Helper()
	_, before := t.ledger.Progress()
	t.w.eventually(func() error {
		if sent, arrived := t.ledger.Progress(); arrived < before+20 {
			return fmt.Errorf("deliveries stand at %d of %d", arrived, sent)
		}
		return nil
	})
}

// finish lets the traffic flow a little longer, ends it and audits its ledger.
func (t *traffic) finish(tolerated ...harness.Fault) harness.Report {
	t.w.Helper()
	t.awaitFlow()
	t.w.must(t.stop())
	return t.w.audit(t.ledger, tolerated...)
}

// flush sends one more record through each partition, and audits. Whatever the
// relay was about to repeat was due before those, and so has shown by then.
func (w *world) flush(ledger *harness.Ledger, r route) {
	w.Helper()
	w.sendLoad(ledger, len(w.ends(r.delay)), 0, 0)
	w.audit(ledger)
}

// awaitRead sends one more record through each partition, and waits until the
// checkpoints show that the relay has read that far.
func (w *world) awaitRead(ledger *harness.Ledger, r route) {
	w.Helper()
	ends := w.ends(r.delay)
	w.sendLoad(ledger, len(ends), 0, 0)
	w.awaitCheckpoints(r, func(partition int32, c offsets.Checkpoint) bool { return c.Read > ends[partition] })
}

// awaitSettled waits until the commits have passed every record of a route,
// and every copy and marker.
func (w *world) awaitSettled(r route) {
	w.Helper()
	ends := w.ends(r.delay)
	w.awaitCheckpoints(r, func(partition int32, c offsets.Checkpoint) bool { return c.Low >= ends[partition] && c.Pending == 0 })
}

func (w *world) awaitCheckpoints(r route, holds func(partition int32, c offsets.Checkpoint) bool) {
	w.Helper()
	ends := w.ends(r.delay)
	w.eventually(func() error {
		checkpoints, err := w.kafka.Checkpoints(w.ctx(), w.group, r.delay)
		for partition := range int32(len(ends)) {
			if err == nil && !holds(partition, checkpoints[partition]) {
				return fmt.Errorf("%s/%d ends at %d, and its checkpoint is %+v", r.delay, partition, ends[partition], checkpoints[partition])
			}
		}
		return err
	})
}
