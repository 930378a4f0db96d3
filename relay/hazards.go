package relay

import (
	"maps"
	"time"

	"example.com/kdelay/relay/internal/catalog"
)

// hazards remembers the topics and partitions that take no writes.
type hazards struct {
	outages map[string]*outage
	// doubts holds partitions that failed a write though the catalog saw no reason.
	doubts map[catalog.TopicPartition]*doubt
}

// outage is a spell in which a topic has refused writes.
type outage struct {
	sinceMs int64
	lastAt  time.Time
	waiting map[string]string // by delay topic, why its records wait
}

type doubt struct {
	err   error
	rest  time.Duration
	until time.Time
}

func newHazards() hazards {
	return hazards{outages: map[string]*outage{}, doubts: map[catalog.TopicPartition]*doubt{}}
}

// noteOutage notes a refused write, and returns when the outage began.
func (h *hazards) noteOutage(topic string, now int64) int64 {
	o := h.outages[topic]
	if o == nil {
		o = &outage{sinceMs: now, waiting: map[string]string{}}
		h.outages[topic] = o
	}
	o.sinceMs, o.lastAt = min(o.sinceMs, now), time.Now()
	return o.sinceMs
}

// distrust keeps writes from a partition for a while. Each try can stall every
// other partition, so the while doubles.
func (h *hazards) distrust(place catalog.TopicPartition, err error) {
	const shortest, longest = 500 * time.Millisecond, 30 * time.Second
	rest := shortest
	if earlier := h.doubts[place]; earlier != nil {
		rest = min(2*earlier.rest, longest)
	}
	h.doubts[place] = &doubt{err: err, rest: rest, until: time.Now().Add(rest)}
}

func (h *hazards) distrusted(place catalog.TopicPartition) error {
	if d := h.doubts[place]; d != nil && time.Now().Before(d.until) {
		return d.err
	}
	return nil
}

// review forgets what is over, by a new catalog or because nothing asks any more.
func (h *hazards) review(topics *catalog.Catalog) {
	const forgiveAfter, longerThanAnyRetry = 10 * time.Second, 70 * time.Second
	maps.DeleteFunc(h.doubts, func(_ catalog.TopicPartition, d *doubt) bool { return time.Since(d.until) > forgiveAfter })
	maps.DeleteFunc(h.outages, func(name string, o *outage) bool {
		return time.Since(o.lastAt) > longerThanAnyRetry || h.sound(topics.Topics[name])
	})
}

func (h *hazards) sound(t *catalog.Topic) bool {
	if t == nil || !t.MayWrite {
		return false
	}
	for number := range int32(len(t.Partitions)) {
		if !t.Writable(number) || h.distrusted(catalog.TopicPartition{Topic: t.Name, Partition: number}) != nil {
			return false
		}
	}
	return true
}
