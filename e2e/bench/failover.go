package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"example.com/kdelay/e2e/harness"
)

// failover is a measurement of the operations on one backlog.
type failover struct {
	name string
	shape
}

// failovers lists the small backlogs first, so that a fault shows early.
func failovers(s sizes) []failover {
	of := func(count int, withIDs bool) shape {
		return shape{count: count, valueBytes: valueBytes, partitions: partitions, withIDs: withIDs}
	}
	return []failover{
		{"failover-small", of(s.Backlog/10, false)},
		{"failover-small-ids", of(s.Backlog/10, true)},
		{"failover", of(s.Backlog, false)},
		{"failover-ids", of(s.Backlog, true)},
	}
}

// operation changes a pair, and returns once it has settled again.
type operation struct {
	name string
	bar  time.Duration // for the worst lateness
	run  func(*pair, context.Context) error
}

// operations lead from one relay to two, and back to one.
var operations = []operation{
	{"adding a second relay", 1500 * time.Millisecond, (*pair).add},
	{"restarting one of two", 1500 * time.Millisecond, (*pair).restart},
	{"kill -9 of one of two", 8 * time.Second, (*pair).kill},
}

func (o operation) worst() quantity { return quantity{"worst lateness, " + o.name, "ms"} }
func (o operation) took() quantity  { return quantity{"settled in, " + o.name, "s"} }

// pair is two relays of one group, on a backlog. Between runs only the first is up.
type pair struct {
	*bench
	*backlog
	first, second *harness.Relay
}

func (b *bench) measureFailovers(ctx context.Context) {
	for _, f := range failovers(b.sizes) {
		b.share(ctx, []string{f.name}, func(ctx context.Context, t *trial) (err error) {
			p := &pair{bench: b}
			if p.backlog, err = t.newBacklog(ctx, f.shape); err != nil {
				return err
			}
			group := t.uniqueName()
			if p.first, err = t.newRelay(group); err != nil {
				return err
			}
			if p.second, err = t.newRelay(group); err != nil {
				return err
			}
			if err := p.first.Start(); err != nil {
				return err
			}
			b.inTurn(ctx, measurement{f.name, p.measure})
			return nil
		})
	}
}

// measure does the operations in turn under one unbroken flow. Each one's window
// lasts until the next begins, so no late record falls between two.
func (p *pair) measure(ctx context.Context, t *trial) error {
	t.logs = append(t.logs, p.first.LogPath, p.second.LogPath)
	endFlow := p.startFlow(ctx, t)
	if err := p.settle(ctx, p.first); err != nil {
		return fmt.Errorf("with one relay: %w", err)
	}
	otherBefore, err := otherCPU()
	if err != nil {
		return err
	}
	edges := []time.Time{time.Now()}
	for i, o := range operations {
		t.say("    %s", o.name)
		if err := o.run(p, ctx); err != nil {
			return fmt.Errorf("%s: %w", o.name, err)
		}
		edges = append(edges, time.Now())
		t.say("        settled; the worst record was %v late", p.route.inbox.worst(edges[i], edges[i+1]).Round(time.Millisecond))
	}
	if err := endFlow(); err != nil {
		return err
	}
	if err := p.route.verify(ctx); err != nil {
		return err
	}
	for i, o := range operations {
		until := edges[i+1]
		if i == len(operations)-1 {
			until = time.Now()
		}
		t.note(o.worst(), milliseconds(p.route.inbox.worst(edges[i], until)))
		t.note(o.took(), (edges[i+1].Sub(edges[i]) - calm).Seconds())
	}
	other, err := otherCPU()
	t.note(disturbance, math.Round(max(0, 100*(other-otherBefore)/time.Since(edges[0]).Seconds())))
	p.route.relay = p.first
	return errors.Join(err, p.route.hold(ctx, p.load.count))
}

// startFlow sends a trickle, a second's worth at a time, until end is called.
// Its delays are short, so that little is left to wait for then.
func (p *pair) startFlow(ctx context.Context, t *trial) (end func() error) {
	part := trickle{PerSecond: t.sizes.Trickle.PerSecond, Lasts: time.Second, MinDelay: time.Second, MaxDelay: 2 * time.Second}
	var ending atomic.Bool
	ended := make(chan struct{})
	t.background(ctx, func(ctx context.Context) error {
		for start := time.Now(); !ending.Load(); start = start.Add(part.Lasts) {
			l := part.from(start)
			l.withIDs = p.load.withIDs
			if _, err := p.route.expect(l); err != nil {
				return err
			}
			if err := send(ctx, p.route, l); err != nil {
				return err
			}
		}
		close(ended)
		return nil
	})
	return func() error {
		ending.Store(true)
		select {
		case <-ended:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p *pair) add(ctx context.Context) error {
	if err := errors.Join(p.second.Wipe(), p.second.Start()); err != nil {
		return err
	}
	return p.settle(ctx, p.first, p.second)
}

// restart starts the relay again as soon as the other has its partitions, so
// that they are sure to move both ways.
func (p *pair) restart(ctx context.Context) error {
	stopping, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := p.first.Stop(stopping); err != nil {
		return err
	}
	if err := p.await(ctx, []*harness.Relay{p.second}, func() error {
		_, err := p.ownsItsShare(ctx, p.second, 1)
		return err
	}); err != nil {
		return err
	}
	if err := p.first.Start(); err != nil {
		return err
	}
	return p.settle(ctx, p.first, p.second)
}

// kill strikes in the middle of a transaction, which is the worst moment: it
// holds up the target's consumers until somebody ends it.
func (p *pair) kill(ctx context.Context) error {
	if err := p.await(ctx, []*harness.Relay{p.first, p.second}, func() error {
		if err := p.second.Freeze(); err != nil {
			return err
		}
		if err := p.targetIsHeld(ctx); err != nil {
			return errors.Join(err, p.second.Thaw())
		}
		return nil
	}); err != nil {
		return err
	}
	p.second.Kill()
	return p.settle(ctx, p.first)
}

// targetIsHeld fails unless a transaction that has written to the target stays
// open for far longer than a running relay's do.
func (p *pair) targetIsHeld(ctx context.Context) error {
	ends, err := p.kafka.Ends(ctx, p.route.target)
	if err = errors.Join(err, sleep(ctx, 200*time.Millisecond)); err != nil {
		return err
	}
	stable, err := p.kafka.Admin.ListCommittedOffsets(ctx, p.route.target)
	if err = errors.Join(err, stable.Error()); err != nil {
		return err
	}
	for partition, offset := range stable[p.route.target] {
		if offset.Offset < ends[partition] {
			return nil
		}
	}
	return errors.New("the relay to be killed has no open transaction")
}
