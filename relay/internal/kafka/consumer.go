package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
)

// Subscription is one run of reading a partition. Every record comes with the
// subscription that it was fetched for, so a reader that has since moved the
// partition can tell the stale ones.
type Subscription struct {
	catalog.TopicPartition
	TopicID [16]byte
	Offset  int64
	Epoch   int32 // of the record before Offset, or -1
}

// Consumer reads chosen partitions from chosen offsets, outside any group. It hands
// over one fetch at a time, so a slow reader holds back Kafka instead of filling memory.
type Consumer struct {
	client *kgo.Client
	limit  *DecompressLimit
	close  context.CancelFunc
	resume chan struct{}

	mu        sync.Mutex
	changes   []change
	interrupt context.CancelFunc // ends the poll under way
}

type change struct {
	subscription *Subscription
	add          bool
}

const largestFetch, largestPartitionFetch = 2 << 20, 1 << 20

// NewConsumer starts a consumer, which calls deliver from its own goroutine.
func NewConsumer(connect []kgo.Opt, isolation kgo.IsolationLevel, deliver func(*Consumer, []Fetched)) (*Consumer, error) {
	limit := new(DecompressLimit)
	client, err := kgo.NewClient(slices.Concat(connect, []kgo.Opt{
		kgo.FetchIsolationLevel(isolation),
		// Without the markers, a reader would stay for ever short of the end.
		kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(largestFetch), kgo.FetchMaxPartitionBytes(largestPartitionFetch),
		kgo.FetchMaxWait(2 * time.Second), kgo.WithDecompressor(limit),
		// To the client, a partition that the limit left out has failed.
		kgo.RetryBackoffFn(func(fails int) time.Duration { return time.Duration(min(fails, 50)) * 20 * time.Millisecond }),
	})...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &Consumer{client: client, limit: limit, close: cancel, resume: make(chan struct{}, 1), interrupt: func() {}}
	go c.run(ctx, deliver)
	return c, nil
}

// Close ends the consumer, without waiting.
func (c *Consumer) Close() { c.close() }

// Subscribe starts to read a partition that has no other subscription.
func (c *Consumer) Subscribe(s *Subscription) { c.change(change{s, true}) }

// Unsubscribe ends a subscription. A fetch that is on its way can still name it.
func (c *Consumer) Unsubscribe(s *Subscription) { c.change(change{s, false}) }

// Resume lets the consumer go on, once for each fetch that it has delivered.
func (c *Consumer) Resume() { c.resume <- struct{}{} }

func (c *Consumer) change(next change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes = append(c.changes, next)
	c.interrupt()
}

func (c *Consumer) run(ctx context.Context, deliver func(*Consumer, []Fetched)) {
	defer c.client.Close()
	active := map[string]map[int32]*Subscription{}
	var waiting latecomers
	for fetchBytes := int32(largestFetch); ctx.Err() == nil; {
		pollCtx, cancel := context.WithCancel(ctx)
		c.mu.Lock()
		changes := c.changes
		c.changes, c.interrupt = nil, cancel
		c.mu.Unlock()

		if len(active) > 0 {
			waiting.note(changes)
		}
		c.apply(changes, active)
		fetches := waiting.poll(pollCtx, c.client)
		cancel()
		fetchBytes = c.limit.release(fetches, fetchBytes)
		c.client.UpdateFetchMaxBytes(fetchBytes, largestPartitionFetch)
		if fetched := fetchedFor(active, fetches); len(fetched) > 0 {
			waiting.served(fetched)
			deliver(c, fetched)
			select {
			case <-c.resume:
			case <-ctx.Done():
			}
		}
	}
}

// latecomers are the subscriptions that began while a fetch may have been waiting at their
// broker, and that have had no answer yet. The client would ask for them only when that
// fetch ends, which takes its whole wait if the other partitions are idle.
type latecomers struct {
	subscriptions map[*Subscription]bool
	restartAt     time.Time
}

func (l *latecomers) note(changes []change) {
	// The client first has to fetch metadata, and does not say when it has.
	const headStart = 100 * time.Millisecond
	for _, next := range changes {
		if !next.add {
			delete(l.subscriptions, next.subscription)
			continue
		}
		if len(l.subscriptions) == 0 {
			l.subscriptions = map[*Subscription]bool{}
		}
		l.subscriptions[next.subscription], l.restartAt = true, time.Now().Add(headStart)
	}
}

func (l *latecomers) served(fetched []Fetched) {
	for i := range fetched {
		delete(l.subscriptions, fetched[i].Subscription)
	}
}

// poll restarts the client's fetches once, if a latecomer is still waiting by then.
func (l *latecomers) poll(ctx context.Context, client *kgo.Client) kgo.Fetches {
	if len(l.subscriptions) > 0 && !time.Now().Before(l.restartAt) {
		client.RemoveConsumePartitions(map[string][]int32{"": {0}}) // any removal does that
		l.subscriptions = nil
	}
	if len(l.subscriptions) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, l.restartAt)
		defer cancel()
	}
	return client.PollFetches(ctx)
}

// apply makes changes between two polls, in as few calls as their order allows:
// each one restarts the client's fetches.
func (c *Consumer) apply(changes []change, active map[string]map[int32]*Subscription) {
	removed := map[string][]int32{}
	added := map[*Subscription]bool{}
	for _, next := range changes {
		switch s := next.subscription; {
		case next.add:
			added[s] = true
		case added[s]:
			delete(added, s)
		default:
			removed[s.Topic] = append(removed[s.Topic], s.Partition)
			delete(active[s.Topic], s.Partition)
		}
	}
	c.client.RemoveConsumePartitions(removed)
	for topic := range removed {
		if len(active[topic]) == 0 {
			// The client must not remember the id of a topic that may be created anew.
			c.client.PurgeTopicsFromClient(topic)
			delete(active, topic)
		}
	}

	offsets := map[string]map[int32]kgo.Offset{}
	for s := range added {
		if active[s.Topic] == nil {
			active[s.Topic] = map[int32]*Subscription{}
		}
		if offsets[s.Topic] == nil {
			offsets[s.Topic] = map[int32]kgo.Offset{}
		}
		active[s.Topic][s.Partition] = s
		offsets[s.Topic][s.Partition] = kgo.NoResetOffset().At(s.Offset).WithEpoch(s.Epoch)
	}
	c.client.AddConsumePartitions(offsets)
}

// Fetched is what a poll brought for one subscription: committed records and the
// markers of transactions, in order. After Err the subscription can go no further.
type Fetched struct {
	*Subscription
	Records       []*kgo.Record
	HighWatermark int64
	Err           error
}

func fetchedFor(active map[string]map[int32]*Subscription, fetches kgo.Fetches) (all []Fetched) {
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, p := range topic.Partitions {
				s := active[topic.Topic][p.Partition]
				if s == nil {
					continue
				}
				if errors.Is(p.Err, ErrExpanded) {
					p.Err = nil
				}
				if topic.TopicID != ([16]byte{}) && topic.TopicID != s.TopicID {
					p.Records, p.Err = nil, kerr.UnknownTopicID
				}
				all = append(all, Fetched{s, p.Records, p.HighWatermark, p.Err})
			}
		}
	}
	return all
}
