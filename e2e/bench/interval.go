package main

import (
	"context"
	"errors"
	"time"
)

// longInterval is how a relay runs on a cluster that charges for requests.
var longInterval = setup{flags: []string{"--commit-interval", "100ms"}}

// steadyCost counts a relay's transactions and CPU while records both come and
// go at the trickle's full rate.
func steadyCost(ctx context.Context, t *trial) error {
	r, err := t.newRoute(ctx, partitions)
	if err != nil {
		return err
	}
	relay, err := t.readyRelay(ctx, r)
	if err != nil {
		return err
	}
	steady := t.sizes.Distant
	steady.Lasts = steady.MaxDelay + t.sizes.Idle
	start := time.Now()
	flow, from := steady.from(start), start.Add(steady.MaxDelay)
	got, err := r.expect(flow)
	if err != nil {
		return err
	}
	t.background(ctx, func(ctx context.Context) error { return send(ctx, r, flow) })

	if err := sleepUntil(ctx, from); err != nil {
		return err
	}
	before, err := metricOf(ctx, relay, "kdelay_transactions_total")
	if err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, relay)
	if err != nil {
		return err
	}
	if err := sleepUntil(ctx, start.Add(steady.Lasts)); err != nil {
		return err
	}
	used, err := m.read(0)
	if err != nil {
		return err
	}
	after, err := metricOf(ctx, relay, "kdelay_transactions_total")
	if err != nil {
		return err
	}
	if after == before {
		return errors.New("the relay counted no transactions")
	}
	t.note(transactionRate, perSecond(after-before, time.Since(m.began)))
	t.note(coreShare, 100*used.cpuSeconds/used.elapsed.Seconds())
	if err := r.verify(ctx); err != nil {
		return err
	}
	t.noteLateness(got.lateness(from))
	return nil
}
