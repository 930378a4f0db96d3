package main

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

// startFloor returns a route that the floor serves, and that no relay takes for its own.
func (t *trial) startFloor(ctx context.Context) (*route, *meter, error) {
	r, err := t.newRouteFrom(ctx, "floor-", partitions)
	if err != nil {
		return nil, nil, err
	}
	process, logPath, err := t.startBaseline("floor", r)
	if err != nil {
		return nil, nil, err
	}
	if err := awaitLine(ctx, logPath, baselineReady); err != nil {
		return nil, nil, err
	}
	m, err := t.startMeter(ctx, process.PID(), "")
	return r, m, err
}

func floorLateness(ctx context.Context, t *trial) error {
	r, m, err := t.startFloor(ctx)
	if err != nil {
		return err
	}
	return t.lateness(ctx, r, m)
}

// cascadeFloor gives the floor the same flow and window as a cascade has. The
// broker's pauses decide the 99th percentile, and they grow as the benchmark goes on.
func cascadeFloor(ctx context.Context, t *trial) error {
	r, m, err := t.startFloor(ctx)
	if err != nil {
		return err
	}
	from := time.Now().Add(t.sizes.Trickle.MaxDelay)
	return t.latenessOf(ctx, r, m, cascadeFlow(t.sizes.Trickle, from.Add(cascadeLead)), from)
}

func relayLateness(ctx context.Context, t *trial) error {
	r, err := t.newRoute(ctx, partitions)
	if err != nil {
		return err
	}
	relay, err := t.readyRelay(ctx, r)
	if err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, relay)
	if err != nil {
		return err
	}
	return t.lateness(ctx, r, m)
}

func redisLateness(ctx context.Context, t *trial) error {
	server, err := t.startRedis(ctx)
	if err != nil {
		return err
	}
	m, err := t.startMeter(ctx, server.process.PID(), server.dir)
	if err != nil {
		return err
	}
	return t.lateness(ctx, t.newSortedSet(ctx, server), m)
}

// lateness sends a trickle through a queue, and notes how late it arrives.
func (t *trial) lateness(ctx context.Context, q queue, m *meter) error {
	if t.setup.roundTrip == 0 {
		return t.latenessOf(ctx, q, m, t.sizes.Trickle.from(time.Now()), time.Time{})
	}
	// The first transactions open connections, at several round trips each. In
	// so short a sample that would decide the 99th percentile.
	now := time.Now()
	return t.latenessOf(ctx, q, m, t.sizes.Distant.from(now), now.Add(t.sizes.Distant.MaxDelay))
}

// latenessOf counts only the records that are due from a time on.
func (t *trial) latenessOf(ctx context.Context, q queue, m *meter, flow *load, from time.Time) error {
	flow.withIDs = t.setup.withIDs
	got, err := q.expect(flow)
	if err != nil {
		return err
	}
	if err := send(ctx, q, flow); err != nil {
		return err
	}
	if err := q.verify(ctx); err != nil {
		return err
	}
	t.noteLateness(got.lateness(from))
	_, err = m.read(flow.count)
	return err
}

func (t *trial) noteLateness(sorted []time.Duration) {
	t.note(medianLateness, milliseconds(percentile(sorted, 50)))
	t.note(p99Lateness, milliseconds(percentile(sorted, 99)))
	t.note(worstLateness, milliseconds(percentile(sorted, 100)))
}

// The wheel's slots of level 1 start at multiples of slotWidth from the Unix
// epoch, and each cascades within the cascadeLead before it starts.
const (
	slotWidth   = 65_536 * time.Millisecond
	cascadeLead = slotWidth / 4
)

// nextSlot returns the start of the first slot that cascades after earliest.
func nextSlot(earliest time.Time) time.Time {
	width := slotWidth.Milliseconds()
	return time.UnixMilli((earliest.Add(cascadeLead).UnixMilli()/width + 1) * width)
}

// cascadeFlow returns a trickle that is at its full rate when a slot begins to
// cascade, and is all due before the slot starts.
func cascadeFlow(flow trickle, slot time.Time) *load {
	flow.Lasts = cascadeLead
	return flow.from(slot.Add(-cascadeLead - flow.MaxDelay))
}

// cascade adds a slot's worth of records to the backlog, and measures the
// lateness of a trickle in the same partitions while that slot cascades.
func (k *backlog) cascade(ctx context.Context, t *trial) error {
	// The records fill only the start of their slot, so that they are delivered
	// and checked before the next run needs the machine.
	const leavingPerSecond = 64_000
	span := time.Duration(t.sizes.Slot) * time.Second / leavingPerSecond
	slot := nextSlot(time.Now().Add(timeToLoad(t.sizes.Slot, valueBytes) + t.sizes.Trickle.MaxDelay))
	crowd, flow := scattered(t.sizes.Slot, slot, span), cascadeFlow(t.sizes.Trickle, slot)
	t.say("    the slot cascades in %v", time.Until(slot.Add(-cascadeLead)).Round(time.Second))

	if _, err := k.route.expect(crowd); err != nil {
		return err
	}
	if err := fill(ctx, k.route, crowd, k.load.count, flow.sendAt(0)); err != nil {
		return err
	}
	syscall.Sync()
	if time.Now().After(flow.sendAt(0)) {
		return fmt.Errorf("the disk took until after the trickle's start to write %d records", crowd.count)
	}
	got, err := k.route.expect(flow)
	if err != nil {
		return err
	}
	if err := sleepUntil(ctx, flow.sendAt(0)); err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, k.route.relay)
	if err != nil {
		return err
	}
	if err := send(ctx, k.route, flow); err != nil {
		return err
	}
	if err := sleepUntil(ctx, slot); err != nil {
		return err
	}
	if _, err := m.read(0); err != nil {
		return err
	}
	if err := k.route.verify(ctx); err != nil {
		return err
	}
	t.noteLateness(got.lateness(slot.Add(-cascadeLead)))
	t.note(pendingBytes, mebibytes(k.load.bytes()+crowd.bytes()))
	return k.route.hold(ctx, k.load.count)
}
