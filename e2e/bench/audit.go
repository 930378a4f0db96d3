package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/kdelay/e2e/harness"
)

// audit is what a consumer got of one load. Read it once its inbox is verified.
type audit struct {
	load    *load
	seenAt  []int64 // Unix nanoseconds by record number; 0 until it arrives
	arrived int
}

// lateness returns how late each record was that was due from then on, rising.
func (a *audit) lateness(from time.Time) []time.Duration {
	var late []time.Duration
	for n, seenAt := range a.seenAt {
		if due := a.load.due(n); !due.Before(from) {
			late = append(late, time.Unix(0, seenAt).Sub(due))
		}
	}
	slices.Sort(late)
	return late
}

// first returns when the first record arrived.
func (a *audit) first() time.Time { return time.Unix(0, slices.Min(a.seenAt)) }

// last returns when the last record arrived.
func (a *audit) last() time.Time { return time.Unix(0, slices.Max(a.seenAt)) }

// inbox checks each record that one consumer gets. Unlike a [harness.Ledger]
// it is cheap enough to share two cores with what is being measured.
type inbox struct {
	mu      sync.Mutex
	audits  []*audit
	faults  map[harness.Fault]int
	scratch []byte
}

// stray is a record that was not sent, or is not due for hours.
const stray harness.Fault = "unexpected"

func (in *inbox) add(l *load) *audit {
	a := &audit{load: l, seenAt: make([]int64, l.count)}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.audits = append(in.audits, a)
	return a
}

func (in *inbox) receive(key, value []byte, seen time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, a := range slices.Backward(in.audits) {
		n, ok := a.load.number(key)
		if !ok {
			continue
		}
		if a.seenAt[n] != 0 {
			in.fault(harness.Doubled)
			return
		}
		a.seenAt[n] = seen.UnixNano()
		a.arrived++
		if in.scratch = a.load.appendValue(in.scratch[:0], n); !bytes.Equal(value, in.scratch) {
			in.fault(harness.Changed)
		}
		if seen.UnixMilli() < a.load.dueMs(n) {
			in.fault(harness.Early)
		}
		return
	}
	in.fault(stray)
}

func (in *inbox) fault(fault harness.Fault) {
	if in.faults == nil {
		in.faults = map[harness.Fault]int{}
	}
	in.faults[fault]++
}

// missing returns how many records have yet to arrive, and any faults so far.
func (in *inbox) missing() (count int, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, a := range in.audits {
		count += a.load.count - a.arrived
	}
	for _, fault := range []harness.Fault{harness.Early, harness.Doubled, harness.Changed, stray} {
		if n := in.faults[fault]; n > 0 {
			err = errors.Join(err, fmt.Errorf("%s records: %d", fault, n))
		}
	}
	return count, err
}

// overdue returns how long the consumer has waited for the earliest record that
// it lacks.
func (in *inbox) overdue(now time.Time) (longest time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, a := range in.audits {
		if a.arrived == a.load.count {
			continue
		}
		for n, seenAt := range a.seenAt {
			if seenAt == 0 {
				longest = max(longest, now.Sub(a.load.due(n)))
			}
		}
	}
	return longest
}

// worst returns the greatest lateness of the records that arrived between two
// times. By due time, one in flight at a kill would count against what came before.
func (in *inbox) worst(from, to time.Time) (worst time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, a := range in.audits {
		for n, seenAt := range a.seenAt {
			if seen := time.Unix(0, seenAt); !seen.Before(from) && seen.Before(to) {
				worst = max(worst, seen.Sub(a.load.due(n)))
			}
		}
	}
	return worst
}

// await returns once every record has arrived, or a wrong one has.
func (in *inbox) await(ctx context.Context) error {
	_, err := approach(ctx, "records lost", in.missing)
	return err
}

// patience is how long a count may stand still before its measurement fails.
// No load here leaves a longer gap between its records.
const patience = 90 * time.Second

// approach polls a count of what is left until it is 0, and returns when each
// new value was first seen. The relay and the copy are both timed by it.
func approach(ctx context.Context, what string, left func() (int, error)) (countdown, error) {
	const every = 50 * time.Millisecond
	var steps countdown
	for {
		count, err := left()
		if err != nil {
			return nil, err
		}
		if len(steps) == 0 || count != steps.end().left {
			steps = append(steps, step{time.Now(), count})
		}
		if count == 0 {
			return steps, nil
		}
		if time.Since(steps.end().at) > patience {
			return nil, fmt.Errorf("%s: still %d after %v", what, count, patience)
		}
		if err := sleep(ctx, every); err != nil {
			return nil, err
		}
	}
}
