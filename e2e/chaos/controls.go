package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kdelay/e2e/harness"
)

const (
	campaignEvery   = time.Second
	campaignRecords = 120
	// farDelay is for records that only a control brings within the run.
	farDelay = time.Hour
)

// operate sends campaigns to a topic of their own, and runs every control on them.
func (r *run) operate(ctx context.Context) error {
	end := time.Now().Add(r.duration)
	operating, running := errgroup.WithContext(ctx)
	operating.Go(func() error { return r.pauseAndSlow(running, end) })
	for number := 0; time.Now().Before(end) && running.Err() == nil; number++ {
		operating.Go(func() error { return r.runCampaign(running, number, end) })
		_ = sleep(running, campaignEvery) // the loop tests for the end
	}
	return operating.Wait()
}

// finishOperating uses each control once more, now that relays can confirm it, and brings
// every record that is left within the run.
func (r *run) finishOperating(ctx context.Context) error {
	last, err := r.mail.Send(ctx, "last", true, partitions, slices.Repeat([]time.Time{time.Now().Add(farDelay)}, campaignRecords))
	if err != nil {
		return err
	}
	if _, err := r.mail.Control(ctx, last.ByKey(0), harness.CancelPicked, 0); err != nil {
		return err
	}
	for written := false; !written; {
		if written, err = r.mail.Control(ctx, r.mail.All(), harness.MoveAfter, time.Second); err != nil {
			return err
		}
	}
	return errors.Join(r.mail.Slow(ctx, 5, 2*time.Second, "default"), r.mail.Pause(ctx, time.Second, false), r.mail.Finish(ctx))
}

func (r *run) pauseAndSlow(ctx context.Context, end time.Time) error {
	random := r.random(2)
	for turn := 0; time.Now().Before(end); turn++ {
		err := sleep(ctx, between(random, time.Second, 4*time.Second))
		switch lasts := between(random, 2*time.Second, failover); turn % 4 {
		case 0, 2:
			err = errors.Join(err, r.mail.Pause(ctx, lasts, turn%4 == 2))
		case 1:
			err = errors.Join(err, r.mail.Slow(ctx, 5, lasts, "off"))
		default:
			err = errors.Join(err, r.mail.Slow(ctx, 5, lasts, "default"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runCampaign aims its controls at the moments when records leave or are copied: their due
// times, the copies of the move before, and the copies that keep them from retention.
func (r *run) runCampaign(ctx context.Context, number int, end time.Time) error {
	random := r.random(uint64(100 + number))
	first, wait := between(random, 0, usualDelay/2), between(random, 0, usualDelay/2)
	if carried := r.retention/2 + between(random, -2*time.Second, 4*time.Second); number%3 == 0 && carried < time.Until(end) {
		first, wait = farDelay, carried
	}
	due := make([]time.Time, campaignRecords)
	for i := range due {
		due[i] = time.Now().Add(first + between(random, 0, usualDelay/2))
	}
	c, err := r.mail.Send(ctx, fmt.Sprint("campaign-", number), number%2 == 0, partitions, due)
	for step := 0; step < 1+number%4 && err == nil && time.Now().Before(end); step++ {
		if err = sleep(ctx, wait); err != nil {
			return err
		}
		// In turn, so that even a short run has every change with every filter that it can.
		change, delay := harness.Change((number+step)%harness.Changes), between(random, time.Millisecond, usualDelay/2)
		if change == harness.MoveBy && random.IntN(2) == 0 {
			delay = -delay
		}
		_, err = r.mail.Control(ctx, pickOf(random, c, number/harness.Changes+step, step == 0), change, delay)
		wait = between(random, -usualDelay/4, usualDelay/4) // half of them follow at once
	}
	if err != nil || number%4 != 0 {
		return err
	}
	if err := r.mail.MoveByHeader(ctx, c, partitions, time.Now().Add(between(random, 0, usualDelay/2))); err != nil {
		return err
	}
	_, err = r.mail.Control(ctx, c.ByKey(number%3), harness.CancelPicked, 0)
	return err
}

func pickOf(random *rand.Rand, c *harness.Campaign, turn int, unmoved bool) harness.Pick {
	switch i := random.IntN(campaignRecords); {
	case turn%6 == 0 && unmoved:
		return c.ByDueTime(i)
	case turn%6 == 1:
		return c.ByKey(i)
	case turn%6 == 2 && c.WithIDs:
		return c.ByIDPrefix(i)
	case turn%6 == 3:
		return c.BySource(i)
	case turn%6 == 4 && c.WithIDs:
		return c.ByID(i)
	}
	return c.ByHeader()
}

// judgeControls also fails if some control was never seen to work.
func judgeControls(report harness.OperatorReport) error {
	for _, failure := range report.Unconfirmed {
		log.Print("unconfirmed: ", failure)
	}
	err := report.Err()
	for _, command := range []string{"pause", "resume", "rate", "cancel", "move", "delay-move"} {
		if report.Calls[command] == 0 {
			err = errors.Join(err, fmt.Errorf("no %s was confirmed", command))
		}
	}
	return err
}
