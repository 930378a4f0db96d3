package harness

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Follower is a read_committed consumer of one whole topic.
type Follower struct {
	kafka  *Kafka
	topic  string
	client *kgo.Client
	done   chan struct{}

	mu        sync.Mutex
	positions map[int32]int64
	lastErr   error
}

// Follow reads a topic from its start until Close; it need not exist yet. One
// goroutine passes each record to visit, with the time at which it was fetched.
func (k *Kafka) Follow(topic string, visit func(record *kgo.Record, seen time.Time)) (*Follower, error) {
	client, err := k.NewClient(
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // or a last marker leaves the position short of the end
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MetadataMaxAge(2*time.Second),
	)
	if err != nil {
		return nil, err
	}
	f := &Follower{kafka: k, topic: topic, client: client, done: make(chan struct{}), positions: map[int32]int64{}}
	go f.run(visit)
	return f, nil
}

func (f *Follower) run(visit func(*kgo.Record, time.Time)) {
	defer close(f.done)
	for {
		fetches := f.client.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		seen := time.Now()
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			for _, record := range fetched.Records {
				if !record.Attrs.IsControl() {
					visit(record, seen)
				}
			}
			f.mu.Lock()
			defer f.mu.Unlock()
			if n := len(fetched.Records); n > 0 {
				f.positions[fetched.Partition] = fetched.Records[n-1].Offset + 1
			}
			if fetched.Err != nil {
				f.lastErr = fetched.Err
			}
		})
	}
}

// CatchUp waits until all that the topic holds now has been visited, or aborted.
func (f *Follower) CatchUp(ctx context.Context) error {
	var starts, ends []int64
	return Poll(ctx, func() (err error) {
		if ends == nil {
			if ends, err = f.kafka.Ends(ctx, f.topic); err != nil {
				return err
			}
		}
		if starts, err = f.kafka.Starts(ctx, f.topic); err != nil {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		for partition, end := range ends {
			if position := max(f.positions[int32(partition)], starts[partition]); position < end {
				return fmt.Errorf("%s/%d is read to %d of %d (last fetch error: %v)", f.topic, partition, position, end, f.lastErr)
			}
		}
		return nil
	})
}

// Close stops reading, and returns after the last visit.
func (f *Follower) Close() {
	f.client.Close()
	<-f.done
}
