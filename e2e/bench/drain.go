package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	largeValueBytes = 900_000
	// afterDrain is how long a store has to give its disk back.
	afterDrain = 15 * time.Second
)

// timeToLoad is ample for writing and indexing so many records.
func timeToLoad(count, valueBytes int) time.Duration {
	const recordsPerSecond, bytesPerSecond = 250_000, 100e6
	seconds := 2 + float64(count)/recordsPerSecond + float64(count)*float64(valueBytes)/bytesPerSecond
	return time.Duration(seconds * float64(time.Second))
}

// fill writes a load, and waits until the queue has it pending beside so many
// others. Past the deadline, a measurement would take in some of that work.
func fill(ctx context.Context, q queue, l *load, others int, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := send(ctx, q, l)
	if err == nil {
		err = q.hold(ctx, others+l.count)
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%d records were not all pending in time to be measured; is the machine busy?", l.count)
	}
	return err
}

func relayDrain(ctx context.Context, t *trial) error {
	peak, err := t.newRoute(ctx, partitions)
	if err != nil {
		return err
	}
	other, err := t.newRoute(ctx, partitions)
	if err != nil {
		return err
	}
	relay, err := t.readyRelay(ctx, peak, other)
	if err != nil {
		return err
	}
	return t.drain(ctx, peak, other, func() (*meter, error) { return t.meterRelay(ctx, relay) })
}

func redisDrain(ctx context.Context, t *trial) error {
	server, err := t.startRedis(ctx)
	if err != nil {
		return err
	}
	return t.drain(ctx, t.newSortedSet(ctx, server), t.newSortedSet(ctx, server), func() (*meter, error) {
		return t.startMeter(ctx, server.process.PID(), server.dir)
	})
}

// drain has a peak come due in one queue, while another queue of the same
// system has a record due every few milliseconds.
func (t *trial) drain(ctx context.Context, peak, other queue, startMeter func() (*meter, error)) error {
	const (
		otherGap = 10 * time.Millisecond
		// The other queue's records last as long as a drain at this rate.
		slowestPerSecond = 100_000
		meterLead        = 200 * time.Millisecond
	)
	lead := timeToLoad(t.sizes.Peak, valueBytes) + 20*t.setup.roundTrip
	if t.setup.withIDs {
		lead += lead / 2
	}
	due := time.Now().Add(lead).Truncate(time.Millisecond)
	otherSpan := time.Duration(t.sizes.Peak) * time.Second / slowestPerSecond
	crowd, bystanders := scattered(t.sizes.Peak, due, 0), spaced(int(otherSpan/otherGap)+1, due, otherGap)
	crowd.withIDs = t.setup.withIDs

	gotCrowd, err := peak.expect(crowd)
	if err != nil {
		return err
	}
	gotBystanders, err := other.expect(bystanders)
	if err != nil {
		return err
	}
	ready := due.Add(-meterLead)
	if err := fill(ctx, other, bystanders, 0, ready); err != nil {
		return err
	}
	if err := fill(ctx, peak, crowd, 0, ready); err != nil {
		return err
	}
	if err := sleepUntil(ctx, ready); err != nil {
		return err
	}
	m, err := startMeter()
	if err != nil {
		return err
	}
	if err := peak.verify(ctx); err != nil {
		return err
	}
	took := gotCrowd.last().Sub(due)
	t.note(throughput, perSecond(crowd.count, took))
	if _, err := m.read(crowd.count); err != nil {
		return err
	}
	if err := other.verify(ctx); err != nil {
		return err
	}
	if took > otherSpan {
		t.say("    the drain outlasted the other topic's records, so their worst is not known")
		return nil
	}
	t.note(otherWorst, milliseconds(percentile(gotBystanders.lateness(due), 100)))
	return nil
}

// fillAndDrain has a new relay take in a load and deliver all of it, and meters
// both. It returns the relay's route and when the last record arrived.
func (t *trial) fillAndDrain(ctx context.Context, count, valueBytes int, span time.Duration) (*route, time.Time, error) {
	r, err := t.newRoute(ctx, partitions)
	if err != nil {
		return nil, time.Time{}, err
	}
	relay, err := t.readyRelay(ctx, r)
	if err != nil {
		return nil, time.Time{}, err
	}
	m, err := t.meterRelay(ctx, relay)
	if err != nil {
		return nil, time.Time{}, err
	}
	due := time.Now().Add(timeToLoad(count, valueBytes)).Truncate(time.Millisecond)
	l := scattered(count, due, span)
	l.valueBytes = valueBytes
	got, err := r.expect(l)
	if err == nil {
		err = fill(ctx, r, l, 0, due)
	}
	if err == nil {
		err = r.verify(ctx)
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	t.note(arrivals, float64(got.arrived))
	t.note(drainTime, got.last().Sub(due).Seconds())
	t.note(pendingBytes, mebibytes(l.bytes()))
	_, err = m.read(count)
	return r, got.last(), err
}

func largeRecords(ctx context.Context, t *trial) error {
	_, _, err := t.fillAndDrain(ctx, t.sizes.Large, largeValueBytes, 0)
	return err
}

// emptiedStore drains more than the store may keep afterwards, which a peak
// alone would not.
func emptiedStore(ctx context.Context, t *trial) error {
	r, drained, err := t.fillAndDrain(ctx, t.sizes.Emptied, valueBytes, 2*time.Second)
	if err != nil {
		return err
	}
	if err := sleepUntil(ctx, drained.Add(afterDrain)); err != nil {
		return err
	}
	use, err := diskUseOf(r.relay.DataDir)
	t.note(diskAfter, mebibytes(use.allocated))
	t.note(diskAfterApparent, mebibytes(use.apparent))
	return errors.Join(err, r.hold(ctx, 0), r.verify(ctx))
}
