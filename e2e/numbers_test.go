package e2e_test

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// numbers follows a target whose values start with a number from 0, up to a
// space. It is for loads that a ledger cannot send, and an inbox could not hold.
type numbers struct {
	w        *world
	follower *harness.Follower

	mu       sync.Mutex
	arrived  map[int]bool
	missing  int      // all below it have arrived
	others   []string // the starts of repeats, and of values with no number
	mostLate time.Duration
}

func (w *world) followNumbers(topic string) *numbers {
	w.Helper()
	n := &numbers{w: w, arrived: map[int]bool{}}
	var err error
	n.follower, err = w.kafka.Follow(topic, func(r *kgo.Record, seen time.Time) {
		start, _, _ := bytes.Cut(r.Value, []byte(" "))
		number, err := strconv.Atoi(string(start))
		n.mu.Lock()
		defer n.mu.Unlock()
		if err != nil || n.arrived[number] {
			n.others = append(n.others, string(start))
			return
		}
		for n.arrived[number] = true; n.arrived[n.missing]; {
			n.missing++
		}
		if due, err := time.Parse(time.RFC3339, harness.Header(r, "delay-due")); err == nil {
			n.mostLate = max(n.mostLate, seen.Sub(due))
		}
	})
	w.must(err)
	w.Cleanup(n.follower.Close)
	return n
}

func (n *numbers) firstMissing() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.missing
}

// expectEachOnce waits for the numbers below count, and expects the topic to
// hold nothing else. It returns the greatest lateness.
func (n *numbers) expectEachOnce(count int) time.Duration {
	n.w.Helper()
	n.w.eventually(func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.missing < count {
			return fmt.Errorf("%d of %d records have arrived", len(n.arrived), count)
		}
		return nil
	})
	n.w.must(n.follower.CatchUp(n.w.ctx()))
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.arrived) > count || len(n.others) > 0 {
		n.w.Errorf("%d numbers arrived, want %d, and %d other records: %.20q", len(n.arrived), count, len(n.others), n.others[:min(len(n.others), 10)])
	}
	return n.mostLate
}
