package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/kdelay/e2e/harness"
)

const (
	// calm is how long a group must stay as it should be to count as settled. It
	// spans four heartbeats, so a rebalance that was still to come would show.
	calm = 2 * time.Second
	// behind is how overdue a record may be in a group that has settled: the
	// lowest bar. Less would keep a busy machine from ever giving a figure. It is
	// under calm, so all that an operation held up arrives within its own window.
	behind = 1500 * time.Millisecond
)

// settle waits until these relays are all ready, share the partitions evenly,
// hold the backlog and each deliver, and the consumer is up to date.
func (p *pair) settle(ctx context.Context, relays ...*harness.Relay) error {
	var since time.Time
	var before []float64
	upset := errors.New("the wait began")
	return p.await(ctx, relays, func() error {
		delivered, err := p.inspect(ctx, relays)
		if err != nil {
			before, upset = nil, err
			return err
		}
		if before == nil {
			since, before = time.Now(), delivered
		}
		if time.Since(since) < calm {
			return fmt.Errorf("the group has not been calm for %v since %w", calm, upset)
		}
		for i, relay := range relays {
			if delivered[i] == before[i] {
				return fmt.Errorf("%s delivers nothing", p.nameOf(relay))
			}
		}
		return nil
	})
}

// inspect returns how many records each relay has delivered, or what is not yet
// as it should be.
func (p *pair) inspect(ctx context.Context, relays []*harness.Relay) (delivered []float64, err error) {
	topic := "topic=" + p.route.delay
	allPending := 0
	for _, relay := range relays {
		metrics, err := p.ownsItsShare(ctx, relay, len(relays))
		if err != nil {
			return nil, err
		}
		if ready, _ := metrics.Sum("kdelay_ready"); ready != 1 {
			return nil, fmt.Errorf("%s is not ready", p.nameOf(relay))
		}
		// A release that keeps no standbys lacks the series, and can still be measured.
		want := partitions - partitions/len(relays)
		if standbys, found := metrics.Sum("kdelay_standby_partitions", topic); found && int(standbys) != want {
			return nil, fmt.Errorf("%s has %.0f standbys, not %d", p.nameOf(relay), standbys, want)
		}
		pending, _ := metrics.Sum("kdelay_pending_records", topic)
		count, _ := metrics.Sum("kdelay_delivered_total", topic)
		allPending, delivered = allPending+int(pending), append(delivered, count)
	}
	if allPending < p.load.count {
		return nil, fmt.Errorf("only %d of %d records are pending", allPending, p.load.count)
	}
	if overdue := p.route.inbox.overdue(time.Now()); overdue > behind {
		return nil, fmt.Errorf("the consumer lacks a record that was due %v ago", overdue.Round(time.Millisecond))
	}
	return delivered, nil
}

// ownsItsShare returns a relay's metrics, if it owns its part in a group of that size.
func (p *pair) ownsItsShare(ctx context.Context, relay *harness.Relay, members int) (harness.Metrics, error) {
	metrics, err := relay.Metrics(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s does not answer: %w", p.nameOf(relay), err)
	}
	if owned, _ := metrics.Sum("kdelay_owned_partitions", "topic="+p.route.delay); int(owned) != partitions/members {
		return nil, fmt.Errorf("%s owns %.0f partitions, not %d", p.nameOf(relay), owned, partitions/members)
	}
	return metrics, nil
}

func (p *pair) nameOf(relay *harness.Relay) string {
	if relay == p.first {
		return "the first relay"
	}
	return "the second relay"
}

// await polls until check passes, and says now and then why it does not. It
// gives up at once if one of the relays exits or a wrong record arrives.
func (p *pair) await(ctx context.Context, relays []*harness.Relay, check func() error) error {
	const (
		every    = 100 * time.Millisecond
		sayEvery = 10 * time.Second
		// A relay may have to read the whole backlog first.
		slowestPerSecond = 50_000
	)
	limit := patience + time.Duration(p.load.count)*time.Second/slowestPerSecond
	for began, said := time.Now(), time.Now(); ; {
		if at := slices.IndexFunc(relays, func(r *harness.Relay) bool { return !r.Running() }); at >= 0 {
			return errors.New(p.nameOf(relays[at]) + " exited")
		}
		if _, err := p.route.inbox.missing(); err != nil {
			return err
		}
		reason := check()
		if reason == nil {
			return nil
		}
		if time.Since(began) > limit {
			return fmt.Errorf("after %v, %w", limit.Round(time.Second), reason)
		}
		if time.Since(said) > sayEvery {
			said = time.Now()
			p.say("        waiting: %v", reason)
		}
		if err := sleep(ctx, every); err != nil {
			return err
		}
	}
}
