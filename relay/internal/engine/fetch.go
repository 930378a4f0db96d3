package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/kafka"
)

// reader is what a subscription's records are for.
type reader struct {
	consumer Purpose
	full     func() bool // nil if it always has room
	take     func(records []*kgo.Record, highWatermark int64)
	fail     func(error)
}

func (e *Engine) subscribe(s kafka.Subscription, r reader) *kafka.Subscription {
	e.readers[&s] = r
	e.send(&Subscribe{Subscription: &s, Consumer: r.consumer})
	return &s
}

// unsubscribe ends a subscription, if there is one. Its reader is not called again.
func (e *Engine) unsubscribe(s **kafka.Subscription) {
	if *s != nil {
		e.send(&Unsubscribe{Subscription: *s, Consumer: e.readers[*s].consumer})
		delete(e.readers, *s)
		*s = nil
	}
}

// takeFetches gives a step's worth of each consumer's records to their readers, and
// reports whether more are ready.
func (e *Engine) takeFetches() (busy bool) {
	const maxConsumers = 4
	var taken []*Fetched // go to the back, so that all have their turn
	e.fetches = slices.DeleteFunc(e.fetches, func(f *Fetched) bool {
		if len(taken) == maxConsumers {
			return false
		}
		if e.mustWait(f) {
			if e.store.open.Full() {
				e.pollDisk()
			}
			return false
		}
		if e.takeSome(f); len(f.Partitions) > 0 {
			taken = append(taken, f)
		} else {
			e.fetchMore(f)
		}
		return true
	})
	e.fetches = append(e.fetches, taken...)
	return len(taken) > 0
}

// fetchMore lets a consumer go on. Under a long commit interval, one that has caught up
// rests until the next barrier, since a fetch for every few records costs more than they do.
func (e *Engine) fetchMore(f *Fetched) {
	const shortestRest, longestRest = 10 * time.Millisecond, 100 * time.Millisecond
	if rest := e.scheduler.intervalEnd - e.now.Uptime; rest >= shortestRest && !f.behind {
		e.after(min(rest, longestRest), func() { e.send(&FetchMore{Fetched: f}) })
	} else {
		e.send(&FetchMore{Fetched: f})
	}
}

// mustWait reports that a fetch's next records have no room yet.
func (e *Engine) mustWait(f *Fetched) bool {
	r := e.readers[f.Partitions[0].Subscription]
	return r.full != nil && r.full()
}

func (e *Engine) takeSome(f *Fetched) {
	for budget := e.settings.StepRecords; budget > 0 && len(f.Partitions) > 0 && !e.mustWait(f); {
		p := &f.Partitions[0]
		records := p.Records[:min(budget, len(p.Records))]
		if len(p.Records) > 0 {
			f.behind = f.behind || p.Records[len(p.Records)-1].Offset+1 < p.HighWatermark || len(p.Records) > budget
		}
		p.Records, budget = p.Records[len(records):], budget-len(records)
		if r, ok := e.readers[p.Subscription]; ok && len(records) > 0 {
			r.take(records, p.HighWatermark)
		}
		r, ok := e.readers[p.Subscription]
		if ok && len(p.Records) > 0 {
			return
		}
		if ok && p.Err != nil {
			r.fail(p.Err)
		}
		f.Partitions = f.Partitions[1:]
	}
}

func (e *Engine) startIngest(c *claim) {
	offset, epoch := c.Position()
	c.ingest = e.subscribe(kafka.Subscription{TopicPartition: c.tp, TopicID: c.topic.ID, Offset: offset, Epoch: epoch}, reader{
		consumer: Ingest,
		full:     e.store.open.Full,
		take: func(records []*kgo.Record, highWatermark int64) {
			c.Ingest(records, e.nowMs)
			c.highWatermark = max(c.highWatermark, highWatermark)
		},
		fail: func(err error) { e.resumeAfter(c, err) },
	})
}

func (e *Engine) resumeAfter(c *claim, err error) {
	pause := time.Second
	if e.readFailed(c.topic, err) {
		pause = 20 * time.Millisecond
	}
	e.suspend(c, pause)
}

// readFailed reports whether the cause is merely that the log has moved on, which
// looking it up again will show. Anything else is a problem.
func (e *Engine) readFailed(t *topic, err error) (logMoved bool) {
	if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || errors.Is(err, kerr.OffsetOutOfRange) {
		return true
	}
	if !errors.Is(err, kerr.UnknownTopicID) {
		e.raise(ProblemTopic, t.Name, "read", 4*time.Second, fmt.Sprintf("%s cannot be read: %s", t.Name, connect.Describe(err)))
	}
	e.examine(t.Name)
	e.refreshCatalog()
	return false
}

// tendReload reads a partition again while it wants evicted records back.
func (e *Engine) tendReload(c *claim) {
	if !c.resumed {
		return
	}
	session, from := c.Reloading()
	if session == c.reloadSession {
		return
	}
	e.unsubscribe(&c.reload)
	if c.reloadSession = 0; session == 0 || e.now.Uptime < c.reloadAt {
		return
	}
	c.reloadSession = session
	c.reload = e.subscribe(kafka.Subscription{TopicPartition: c.tp, TopicID: c.topic.ID, Offset: from, Epoch: -1}, reader{
		consumer: Reload,
		full:     e.store.open.Full,
		take: func(records []*kgo.Record, _ int64) {
			if current, _ := c.Reloading(); current == session {
				c.Reload(records, e.nowMs)
			}
		},
		fail: func(err error) {
			e.readFailed(c.topic, err)
			e.unsubscribe(&c.reload)
			c.reloadSession, c.reloadAt = 0, e.now.Uptime+time.Second // by when the log's start is known
		},
	})
}

// noteEvictions raises a problem for a topic whose backlog does not fit the disk.
func (e *Engine) noteEvictions(t *topic) {
	const passing = 2 * time.Second
	var total int64
	for _, c := range t.active() {
		if _, evicted := c.Pending(); evicted == 0 {
			c.evicting = spell{}
		} else if c.evicting.lasted(e.now) > passing {
			total += evicted
		}
	}
	if total > 0 {
		e.note(ProblemDisk, t.Name, "room", fmt.Sprintf(
			"the volume of %s has no room for %d pending records of %s, so they are read from Kafka again when their turn comes, and may be late; enlarge it or add a relay",
			e.settings.DataDir, total, t.Name))
	}
}
