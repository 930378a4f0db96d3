package engine

import (
	"slices"
	"time"

	"example.com/kdelay/relay/internal/partition"
)

// counters is what has become of a delay topic's records since the process began.
type counters struct {
	delivered, cancelled, replaced, lostOffsets int64
	deadLetters, copies                         map[string]int64
	lateness                                    Histogram
}

func newCounters() *counters {
	return &counters{deadLetters: map[string]int64{}, copies: map[string]int64{}}
}

func (e *Engine) countersOf(topic string) *counters {
	if e.counters[topic] == nil {
		e.counters[topic] = newCounters()
	}
	return e.counters[topic]
}

// count adds writes that were committed at now.
func (c *counters) count(writes []partition.Write, now int64) {
	for i := range writes {
		switch write := &writes[i]; {
		case write.Kind == partition.Delivery:
			late := time.Duration(max(now-write.ReadyAt, 0)) * time.Millisecond
			bucket, _ := slices.BinarySearch(LatenessBounds[:], late)
			c.lateness.Buckets[bucket]++
			c.lateness.SumSeconds += late.Seconds()
			c.delivered++
		case write.Kind == partition.DeadLetter:
			c.deadLetters[string(write.Reason)]++
		case write.IsCopy():
			c.copies[string(write.Reason)]++
		}
	}
}

// add takes in what another has counted by count.
func (c *counters) add(other *counters) {
	c.delivered += other.delivered
	c.lateness.SumSeconds += other.lateness.SumSeconds
	for bucket, n := range other.lateness.Buckets {
		c.lateness.Buckets[bucket] += n
	}
	for reason, n := range other.deadLetters {
		c.deadLetters[reason] += n
	}
	for need, n := range other.copies {
		c.copies[need] += n
	}
}

func (c *counters) takeSuperseded(from *topic) {
	c.cancelled += from.Superseded.Cancelled
	c.replaced += from.Superseded.Replaced
	from.Superseded = partition.Superseded{}
}
