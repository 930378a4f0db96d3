// Package feed reads chosen partitions from chosen offsets, outside any group.
//
// Every record comes with the subscription that it was fetched for, so a reader
// that has since moved a partition can tell the stale ones. And a feed hands over
// one fetch at a time, so a slow reader holds back Kafka instead of filling memory.
package feed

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

// Subscription is one run of reading a partition. Its functions are only ever
// called by [Haul.Serve].
type Subscription struct {
	catalog.TopicPartition
	TopicID [16]byte
	Offset  int64
	Epoch   int32 // of the record before Offset, or -1

	// Take gets committed records and the markers of transactions, in order.
	Take func(records []*kgo.Record, highWatermark int64)
	// Fail is told that the subscription can go no further.
	Fail func(error)

	ended bool
}

// Feed is a client and the goroutine that polls it.
type Feed struct {
	client    *kgo.Client
	allowance *Allowance
	close     context.CancelFunc

	mu        sync.Mutex
	changes   []change
	interrupt context.CancelFunc // ends the poll under way
}

type change struct {
	subscription *Subscription
	add          bool
}

const largestFetch, largestPartitionFetch = 2 << 20, 1 << 20

// Open starts a feed, which calls deliver from its own goroutine.
func Open(connect []kgo.Opt, deliver func(*Haul)) (*Feed, error) {
	allowance := new(Allowance)
	client, err := kgo.NewClient(slices.Concat(connect, []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Without the markers, a reader would stay for ever short of the end.
		kgo.KeepControlRecords(),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(largestFetch), kgo.FetchMaxPartitionBytes(largestPartitionFetch),
		kgo.FetchMaxWait(2 * time.Second), kgo.WithDecompressor(allowance),
		// To the client, a partition that the allowance left out has failed.
		kgo.RetryBackoffFn(func(fails int) time.Duration { return time.Duration(min(fails, 50)) * 20 * time.Millisecond }),
	})...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	f := &Feed{client: client, allowance: allowance, close: cancel, interrupt: func() {}}
	go f.run(ctx, deliver)
	return f, nil
}

// Close ends the feed, without waiting.
func (f *Feed) Close() { f.close() }

// Subscribe starts to read a partition that has no other subscription.
func (f *Feed) Subscribe(s *Subscription) { f.change(change{s, true}) }

// Unsubscribe ends a subscription: its functions are not called again. It is for
// the goroutine that serves hauls.
func (f *Feed) Unsubscribe(s *Subscription) {
	s.ended = true
	f.change(change{s, false})
}

func (f *Feed) change(c change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes = append(f.changes, c)
	f.interrupt()
}

func (f *Feed) run(ctx context.Context, deliver func(*Haul)) {
	defer f.client.Close()
	active := map[string]map[int32]*Subscription{}
	for fetchBytes := int32(largestFetch); ctx.Err() == nil; {
		pollCtx, cancel := context.WithCancel(ctx)
		f.mu.Lock()
		changes := f.changes
		f.changes, f.interrupt = nil, cancel
		f.mu.Unlock()

		f.apply(changes, active)
		fetches := f.client.PollFetches(pollCtx)
		cancel()
		fetchBytes = f.allowance.renew(fetchBytes)
		f.client.UpdateFetchMaxBytes(fetchBytes, largestPartitionFetch)
		haul := newHaul(fetches, active)
		if len(haul.parts) > 0 {
			deliver(haul)
			select {
			case <-haul.served:
			case <-ctx.Done():
			}
		}
	}
}

// apply makes changes between two polls, in as few calls as their order allows:
// each one restarts the client's fetches.
func (f *Feed) apply(changes []change, active map[string]map[int32]*Subscription) {
	removed := map[string][]int32{}
	added := map[*Subscription]bool{}
	for _, c := range changes {
		switch s := c.subscription; {
		case c.add:
			added[s] = true
		case added[s]:
			delete(added, s)
		default:
			removed[s.Topic] = append(removed[s.Topic], s.Partition)
			delete(active[s.Topic], s.Partition)
		}
	}
	f.client.RemoveConsumePartitions(removed)
	for topic := range removed {
		if len(active[topic]) == 0 {
			// The client must not remember the id of a topic that may be created anew.
			f.client.PurgeTopicsFromClient(topic)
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
	f.client.AddConsumePartitions(offsets)
}

// Haul is what one poll brought.
type Haul struct {
	parts  []part
	served chan struct{}
}

type part struct {
	*Subscription
	kgo.FetchPartition
}

func newHaul(fetches kgo.Fetches, active map[string]map[int32]*Subscription) *Haul {
	haul := &Haul{served: make(chan struct{})}
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, fetched := range topic.Partitions {
				s := active[topic.Topic][fetched.Partition]
				if s == nil {
					continue
				}
				if errors.Is(fetched.Err, ErrExpanded) {
					fetched.Err = nil
				}
				if topic.TopicID != ([16]byte{}) && topic.TopicID != s.TopicID {
					fetched.Records, fetched.Err = nil, kerr.UnknownTopicID
				}
				haul.parts = append(haul.parts, part{s, fetched})
			}
		}
	}
	return haul
}

// Serve hands the next few records to their subscription, and reports whether the
// haul has more. When it has not, the feed goes on.
func (h *Haul) Serve() bool {
	const step = 256
	p := &h.parts[0]
	records := p.Records[:min(step, len(p.Records))]
	if p.Records = p.Records[len(records):]; !p.ended && len(records) > 0 {
		p.Take(records, p.HighWatermark)
	}
	if !p.ended && len(p.Records) > 0 {
		return true
	}
	if !p.ended && p.Err != nil {
		p.Fail(p.Err)
	}
	if h.parts = h.parts[1:]; len(h.parts) == 0 {
		close(h.served)
	}
	return len(h.parts) > 0
}
