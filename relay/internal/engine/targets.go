package engine

import (
	"fmt"
	"maps"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

// targetHealth remembers the topics and partitions that take no writes.
type targetHealth struct {
	outages map[string]*outage
	// failing holds partitions that failed a write though the catalog shows no reason.
	failing map[catalog.TopicPartition]*failure
}

// outage is a spell in which a topic has rejected writes.
type outage struct {
	sinceMs     int64 // by the earlier clock, which records go by
	sinceWallMs int64 // by the wall clock, which the catalog goes by
	lastAt      time.Duration
	waiting     map[string]string // by delay topic, why its records wait
}

type failure struct {
	err            error
	backoff, until time.Duration
}

func newTargetHealth() targetHealth {
	return targetHealth{outages: map[string]*outage{}, failing: map[catalog.TopicPartition]*failure{}}
}

// rejected notes a write that could not go to a topic, and returns its outage.
func (h *targetHealth) rejected(topic string, now Time, nowMs int64) *outage {
	o := h.outages[topic]
	if o == nil {
		o = &outage{sinceMs: nowMs, sinceWallMs: now.Wall.UnixMilli(), waiting: map[string]string{}}
		h.outages[topic] = o
	}
	o.sinceMs, o.sinceWallMs, o.lastAt = min(o.sinceMs, nowMs), min(o.sinceWallMs, now.Wall.UnixMilli()), now.Uptime
	return o
}

// failed keeps writes from a partition for a while. Each try costs a producer, and
// aborts whatever shares its transaction, so the while doubles.
func (h *targetHealth) failed(tp catalog.TopicPartition, err error, now time.Duration) {
	const minBackoff, maxBackoff = 500 * time.Millisecond, 30 * time.Second
	backoff := minBackoff
	if earlier := h.failing[tp]; earlier != nil {
		backoff = min(2*earlier.backoff, maxBackoff)
	}
	h.failing[tp] = &failure{err: err, backoff: backoff, until: now + backoff}
}

func (h *targetHealth) acknowledged(produced []kafka.Produced) {
	if len(h.failing) > 0 {
		for _, to := range produced {
			delete(h.failing, to.TopicPartition)
		}
	}
}

// backingOff returns why a partition is not to be tried now, or nil.
func (h *targetHealth) backingOff(tp catalog.TopicPartition, now time.Duration) error {
	if f := h.failing[tp]; f != nil && now < f.until {
		return f.err
	}
	return nil
}

// review forgets what is over, by a new catalog or because nothing asks any more.
func (h *targetHealth) review(topics *catalog.Catalog, now time.Duration) {
	const longerThanAnyRetry = 70 * time.Second
	maps.DeleteFunc(h.failing, func(_ catalog.TopicPartition, f *failure) bool { return now-f.until > longerThanAnyRetry })
	maps.DeleteFunc(h.outages, func(name string, o *outage) bool {
		return now-o.lastAt > longerThanAnyRetry || h.sound(topics.Topics[name])
	})
}

func (h *targetHealth) sound(t *catalog.Topic) bool {
	if t == nil || !t.MayWrite {
		return false
	}
	for number := range int32(len(t.Partitions)) {
		if !t.Writable(number) || h.failing[catalog.TopicPartition{Topic: t.Name, Partition: number}] != nil {
			return false
		}
	}
	return true
}

func (e *Engine) noteOutages() {
	for target, o := range e.targets.outages {
		maps.DeleteFunc(o.waiting, func(name, _ string) bool {
			t := e.topic(name)
			return t == nil || t.pending() == 0 && e.since(o.lastAt) > time.Second
		})
		for name, detail := range o.waiting {
			e.note(ProblemTarget, name, target, fmt.Sprintf("records of %s are waiting: %s", name, detail))
		}
	}
}
