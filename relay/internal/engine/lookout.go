package engine

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// tendLookout reads past a producer's open transaction, for control records. It stays
// for a while, as such producers often begin the next at once.
func (e *Engine) tendLookout(c *claim) {
	const staysFor = 10 * time.Second
	position, _ := c.Position()
	blocked := c.resumed && c.role == partition.Active && c.heldAt != partition.NoOffset && position == c.heldAt
	if blocked {
		c.blockedAt = e.now.Uptime
	}
	switch {
	case c.lookout != nil && (c.role != partition.Active || e.since(c.blockedAt) > staysFor):
		e.unsubscribe(&c.lookout)
	case c.lookout == nil && blocked && !c.Rescuing():
		c.lookout = e.subscribe(kafka.Subscription{TopicPartition: c.tp, TopicID: c.topic.ID, Offset: c.Looked(), Epoch: -1}, reader{
			consumer: Lookout,
			take:     func(records []*kgo.Record, _ int64) { c.Look(records, e.nowMs) },
			fail:     func(err error) { e.resumeAfter(c, err) },
		})
	}
}

// pollSoon has the watermarks polled early, in case an open transaction hides what a
// partition is waiting for.
func (e *Engine) pollSoon() {
	w := &e.watermarks
	w.nextAt, w.hurried = min(w.nextAt, e.now.Uptime+100*time.Millisecond), true
}
