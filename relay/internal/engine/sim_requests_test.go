package engine_test

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/kafka"
)

// conditions is how the cluster is unwell. Partition n of every topic is on broker n.
type conditions struct {
	main, other, dead topicState
	appendsForbidden  bool
	// rejecting has the broker refuse some dead letters and cancels after all.
	rejecting bool
	// A dead broker answers nothing. Only if it is fenced does the metadata show that.
	deadBrokers [maxPartitions]bool
	fenced      bool
	latencyMs   int64                // of every request
	ackMs       [maxPartitions]int64 // of each batch, by partition of the main target
	quota       quota
}

type topicState uint8

const (
	up topicState = iota
	missing
	leaderless
	erring // it fails every write, though its metadata is sound
)

func (c *conditions) stateOf(topic string) topicState {
	return map[string]topicState{mainTarget: c.main, otherTarget: c.other, deadLetterTopic: c.dead}[topic]
}

const requestTimeoutMs = 10_000

// reach returns how long a request to a broker takes, and why it fails.
func (w *world) reach(broker int32) (ms int64, err error) {
	if w.conditions.deadBrokers[broker] {
		return requestTimeoutMs, context.DeadlineExceeded
	}
	if !w.calm && w.oneIn(20) {
		err = kerr.NotLeaderForPartition
	}
	return w.conditions.latencyMs, err
}

// refreshCatalog runs one refresh at a time, as the watcher does.
func (r *relay) refreshCatalog() {
	const intervalMs, gapMs = 3000, 100
	w := r.w
	if r.refreshAgain = r.refreshing; r.refreshing {
		return
	}
	wait := max(0, r.refreshAt-intervalMs+gapMs-w.now)
	r.refreshing = true
	r.later(wait, func() {
		event := &engine.CatalogRefreshed{Catalog: w.catalog(r.clock())}
		r.refreshAt, r.refreshAgain = w.now+intervalMs, false
		r.later(0, func() {
			r.handle(event)
			if r.refreshing = false; r.refreshAgain {
				r.refreshCatalog()
			}
		})
	})
}

func (w *world) catalog(at int64) *catalog.Catalog {
	c := &catalog.Catalog{At: at, Topics: map[string]*catalog.Topic{}}
	count := len(w.kafka.logs)
	if !w.calm && count > 1 && w.oneIn(20) {
		count-- // from a broker that lags
	}
	for _, name := range []string{delayTopic, mainTarget, otherTarget, deadLetterTopic} {
		state := w.conditions.stateOf(name)
		if state == missing {
			continue
		}
		t := &catalog.Topic{Name: name, MayRead: true, MayWrite: true, Config: catalog.Config{MaxBatchBytes: 1 << 20, MinInSync: 1}}
		for broker := range int32(count) {
			if state == leaderless || w.conditions.deadBrokers[broker] && w.conditions.fenced {
				broker = catalog.NoLeader
			}
			t.Partitions = append(t.Partitions, catalog.Partition{Leader: broker, Replicas: 1, InSync: 1})
		}
		c.Topics[name] = t
	}
	delay := c.Topics[delayTopic]
	delay.ID, delay.State, delay.MayWrite = topicID, catalog.Served, !w.conditions.appendsForbidden
	delay.RetentionMs, delay.RetentionBytes = w.policy.RetentionMs, w.policy.RetentionBytes
	return c
}

func (r *relay) lookUp(request *engine.LookUp) {
	w := r.w
	ms, err := w.reach(request.Leader)
	r.answer(ms, func() engine.Event {
		results := map[catalog.TopicPartition]kafka.LogResult{}
		for tp, query := range request.Queries {
			l := w.kafka.logs[tp.Partition]
			result := kafka.LogResult{LogState: l.state(r.group, query.Epoch), Err: err}
			if l.unstable[r.group] > 0 && request.Stable {
				result.Err = kerr.UnstableOffsetCommit
			}
			if results[tp] = result; query.Epoch < 0 && !strings.HasPrefix(result.Metadata, "kdelay") {
				w.noteBlindStandIn(l, query.Position)
			}
		}
		return &engine.LookedUp{Request: request, Results: results}
	})
}

func (r *relay) listOffsets(request *engine.ListOffsets) {
	w := r.w
	if request.Urgent {
		w.activity++
	}
	ms, err := w.reach(request.Broker)
	r.answer(ms, func() engine.Event {
		event := &engine.OffsetsListed{Request: request}
		for _, spec := range request.Specs {
			listed := engine.Offsets{}
			for _, tp := range request.Partitions {
				switch {
				case err != nil:
					listed[tp] = kafka.ListedOffset{Err: err}
				case int(tp.Partition) >= len(w.kafka.logs):
					listed[tp] = kafka.ListedOffset{Err: kerr.UnknownTopicOrPartition}
				case tp.Partition != request.Broker:
					listed[tp] = kafka.ListedOffset{Err: kerr.NotLeaderForPartition}
				default:
					listed[tp] = kafka.ListedOffset{Offset: w.kafka.logs[tp.Partition].offsetOf(spec)}
				}
			}
			event.Listed = append(event.Listed, listed)
		}
		if request.Urgent {
			w.logf("relay %d is to be told of the ends %v", r.number, event.Listed)
		}
		return event
	})
}

// consumer hands over one fetch at a time.
type consumer struct {
	id      engine.Purpose
	cursors []*cursor
	waiting bool
}

type cursor struct {
	*kafka.Subscription
	next   int64
	failed bool
}

func (r *relay) consumer(id engine.Purpose) *consumer {
	at := slices.IndexFunc(r.consumers, func(c *consumer) bool { return c.id == id })
	if at < 0 {
		at, r.consumers = len(r.consumers), append(r.consumers, &consumer{id: id})
	}
	return r.consumers[at]
}

func (r *relay) subscribe(request *engine.Subscribe) {
	w, c := r.w, r.consumer(request.Consumer)
	if slices.ContainsFunc(c.cursors, func(other *cursor) bool { return other.Partition == request.Partition }) {
		w.failf("relay %d subscribes twice to p%d", r.number, request.Partition)
	}
	w.seen[map[engine.Purpose]string{engine.Reload: "reload", engine.Backfill: "backfill", engine.Lookout: "lookout"}[c.id]]++
	if c.id != engine.Lookout {
		w.subscriptions++
	}
	w.logf("relay %d subscribes to p%d at %d, for purpose %d", r.number, request.Partition, request.Offset, c.id)
	c.cursors = append(c.cursors, &cursor{Subscription: request.Subscription, next: request.Offset})
}

func (r *relay) unsubscribe(request *engine.Unsubscribe) {
	c := r.consumer(request.Consumer)
	c.cursors = slices.DeleteFunc(c.cursors, func(other *cursor) bool { return other.Subscription == request.Subscription })
}

// fetch reports whether a consumer got anything.
func (r *relay) fetch(c *consumer) bool {
	w := r.w
	var all []kafka.Fetched
	for _, at := range c.cursors {
		if c.waiting || at.failed || slices.Contains(r.stalled, c.id) || w.conditions.deadBrokers[at.Partition] || !w.calm && w.oneIn(3) {
			continue
		}
		l, size := w.kafka.logs[at.Partition], math.MaxInt
		if !w.calm {
			size = pick(w, 1, 2, 5, 100)
		}
		fetched := kafka.Fetched{Subscription: at.Subscription, HighWatermark: l.end()}
		if at.failed = at.next < l.start || !w.calm && w.oneIn(200); at.failed {
			fetched.Err = kerr.OffsetOutOfRange
		} else if fetched.Records = l.fetch(at.next, size, c.id == engine.Lookout); len(fetched.Records) == 0 {
			continue
		} else {
			at.next = fetched.Records[len(fetched.Records)-1].Offset + 1
		}
		w.logf("relay %d fetches p%d to %d, for purpose %d: %v", r.number, l.number, at.next, c.id, fetched.Err)
		all = append(all, fetched)
	}
	if len(all) > 0 {
		c.waiting = true
		r.handle(&engine.Fetched{Consumer: c.id, Partitions: all})
	}
	return len(all) > 0
}
