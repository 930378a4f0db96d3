package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// pollEvery lets a command be found behind an open transaction, and committed, within a second.
const pollEvery = 2 * Tick

// watermarks polls what no record tells the relay: where logs
// start and end, and what holds them up.
type watermarks struct {
	nextAt  time.Duration
	hurried bool           // that is worth waking for
	polling map[int32]bool // by broker
}

// hold is something that readers of a partition cannot get past: a producer's open
// transaction at an offset, or a leader that does not answer.
type hold struct {
	offset int64
	err    error
	since  time.Time
	// confirmed means that it was there twice, and so is no passing one.
	confirmed bool
}

func (e *Engine) pollWatermarks() {
	w := &e.watermarks
	if e.now.Uptime < w.nextAt {
		if w.hurried {
			e.wakeBy(w.nextAt)
		}
		return
	}
	w.nextAt, w.hurried = e.now.Uptime+pollEvery, false
	e.forgetClocks()
	e.forgetUnowned()

	var groups byLeader[catalog.TopicPartition]
	for _, t := range e.topics {
		all := t.waitsForAll()
		for number := range t.Partitions() {
			switch leader := e.catalog.Leader(t.partition(number)); {
			case !all && t.claim(number) == nil:
				delete(t.holds, number)
			case leader == catalog.NoLeader:
				e.noteHold(t, number, hold{err: kerr.LeaderNotAvailable})
			case !w.polling[leader]:
				groups.add(leader, t.partition(number))
			}
		}
	}
	specs := []kafka.OffsetSpec{kafka.LogStart, kafka.HighWatermark, kafka.LastStable}
	for _, group := range groups {
		w.polling[group.leader] = true
		topics := make([]*topic, len(group.values))
		for i, tp := range group.values {
			topics[i] = e.topic(tp.Topic)
		}
		e.send(&ListOffsets{Broker: group.leader, Partitions: group.values, Specs: specs, then: func(listed []Offsets) {
			delete(w.polling, group.leader)
			for i, tp := range group.values {
				e.noteWatermarks(topics[i], tp.Partition, listed[0][tp], listed[1][tp], listed[2][tp])
			}
		}})
	}
}

func (e *Engine) noteWatermarks(t *topic, number int32, start, end, stable kafka.ListedOffset) {
	if err := cmp.Or(start.Err, end.Err, stable.Err); err != nil {
		e.noteHold(t, number, hold{err: err})
		e.refreshCatalog()
		return
	}
	if c := t.claim(number); c != nil && c.resumed {
		e.noteLost(c, c.LogStartsAt(start.Offset))
		c.highWatermark = max(c.highWatermark, end.Offset)
		if c.lastStable, c.heldAt = stable.Offset, partition.NoOffset; stable.Offset < end.Offset && !c.MayHold(stable.Offset) {
			c.heldAt = stable.Offset
		}
	}
	if stable.Offset < end.Offset {
		e.noteHold(t, number, hold{offset: stable.Offset})
	} else {
		delete(t.holds, number)
	}
}

// waitsForAll reports that records have ids, so that any partition can hold their cancels.
func (t *topic) waitsForAll() bool { return t.HasIDs() && !t.ProducerTimestamps && len(t.active()) > 0 }

func (e *Engine) noteHold(t *topic, number int32, next hold) {
	if c := t.claim(number); (c == nil || c.role == partition.Standby) && !t.waitsForAll() {
		delete(t.holds, number)
		return
	}
	next.since = e.now.Wall
	if last, held := t.holds[number]; held && last.offset == next.offset && (last.err == nil) == (next.err == nil) {
		next.since, next.confirmed = last.since, last.confirmed || e.now.Wall.Sub(last.since).Abs() >= 500*time.Millisecond
	}
	t.holds[number] = next
}

// noteHolds raises a problem for the first partition that a topic cannot read.
// Producers' transactions are no fault, and have only their metric.
func (e *Engine) noteHolds(t *topic) {
	for _, number := range slices.Sorted(maps.Keys(t.holds)) {
		h := t.holds[number]
		if h.err == nil || !h.confirmed {
			continue
		}
		cause, waiting := "has no leader", "its records wait"
		if e.catalog.Leader(t.partition(number)) != catalog.NoLeader {
			cause = "has a leader that does not answer (" + connect.Describe(h.err) + ")"
		}
		if t.waitsForAll() {
			waiting = "every record of the topic that has an id waits, as that partition could hold its cancel"
		}
		e.note(ProblemTopic, t.Name, "leader", fmt.Sprintf("partition %d of %s %s, so %s; bring its brokers back", number, t.Name, cause, waiting))
		return
	}
}
