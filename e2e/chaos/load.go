package main

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/kdelay/e2e/harness"
)

const (
	// distantRecords are pending from the start to the end, and so must be carried.
	distantRecords = 1000
	// Most delays are up to usualDelay, and every record is due at most that
	// long after the load has ended.
	usualDelay   = 10 * time.Second
	defaultDelay = 7 * time.Second
)

// sendPlain sends half of the records, all with a deliver-at and nothing else.
func (r *run) sendPlain(ctx context.Context) error {
	const year = 365 * 24 * time.Hour
	if err := r.plain.Send(ctx, harness.Load{Records: distantRecords, MinDelay: year, MaxDelay: 2 * year}); err != nil {
		return err
	}
	long, steady := r.records/50, r.records/2-r.records/50
	var sending errgroup.Group
	sending.Go(func() error {
		return r.plain.Send(ctx, harness.Load{Records: long, PerSecond: float64(long) / usualDelay.Seconds(), MaxDelay: r.duration})
	})
	sending.Go(func() error {
		return r.plain.Send(ctx, harness.Load{Records: steady, PerSecond: float64(steady) / r.duration.Seconds(), MaxDelay: usualDelay})
	})
	if err := sending.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// sendOrders sends the other half, as stories.
func (r *run) sendOrders(ctx context.Context) error {
	records, random := r.records/2, r.random(1)
	perSecond := float64(records) / r.duration.Seconds()
	limiter := rate.NewLimiter(rate.Limit(perSecond), mostSteps+int(perSecond/10))
	for sent := 0; sent < records; {
		left := r.duration / time.Duration(records) * time.Duration(records-sent)
		steps := inventStory(random, left+usualDelay, r.retention)
		if len(steps) == 1 && steps[0].Kind < harness.Repeat && random.IntN(2) == 0 {
			r.orders.TellWithoutID(steps[0])
		} else {
			r.orders.Tell(steps...)
		}
		scheduled := 0
		for _, step := range steps {
			if step.Kind != harness.Cancel {
				scheduled++
			}
		}
		sent += scheduled
		if err := limiter.WaitN(ctx, scheduled); err != nil {
			return err
		}
	}
	return nil
}

const mostSteps = 4

// inventStory returns the steps of a story that is over within the time left,
// unless it ends in a repeat. Each lands in any partition.
func inventStory(random *rand.Rand, left, retention time.Duration) []harness.Step {
	longest := usualDelay
	if random.IntN(10) == 0 {
		longest = 2 * retention // so that it is carried, and its cancels race the copies
	}
	var steps []harness.Step
	var pause time.Duration
	for range 1 + random.IntN(mostSteps) {
		if left -= pause; left < 0 {
			break
		}
		step := harness.Step{Partition: random.Int32N(partitions), Pause: pause, Delay: between(random, 0, min(longest, left))}
		switch roll := random.IntN(1000); {
		case roll < 2:
			step.Kind, step.Delay = harness.Repeat, between(random, time.Second, usualDelay/2)
		case roll < 400 && len(steps) > 0, roll < 20: // a few cancels come before their id's first record
			step.Kind = harness.Cancel
		case roll < 500 && defaultDelay <= left:
			step.Kind, step.Delay = harness.Default, defaultDelay
		case roll%2 == 0:
			step.Kind = harness.After
		default:
			step.Kind = harness.At
		}
		steps = append(steps, step)

		switch roll := random.IntN(10); {
		case step.Kind == harness.Repeat:
			pause = between(random, 0, 10*step.Delay)
		case roll < 2: // on its heels
			pause = 0
		case roll < 4: // at the last moment
			pause = max(0, step.Delay-between(random, 0, 200*time.Millisecond))
		default: // and now and then too late
			pause = between(random, 0, step.Delay*11/10)
		}
	}
	return steps
}
