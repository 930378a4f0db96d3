package kafka

import (
	"context"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
)

// OffsetSpec is a point in a partition's log.
type OffsetSpec struct {
	Timestamp int64
	Isolation int8
}

// The offsets that every partition has.
var (
	LogStart      = OffsetSpec{Timestamp: -2}
	HighWatermark = OffsetSpec{Timestamp: -1}
	LastStable    = OffsetSpec{Timestamp: -1, Isolation: 1}
)

// FirstSince is the first record with a timestamp of at least ms. Its offset is
// -1 if there is none.
func FirstSince(ms int64) OffsetSpec { return OffsetSpec{Timestamp: ms} }

// ListedOffset is an offset, or why there is none.
type ListedOffset struct {
	Offset int64
	Err    error
}

// ListOffsets asks each partition's leader for the offset that spec names. Unlike
// the client's own routing it never retries, so a broker that is down holds up no other.
func ListOffsets(ctx context.Context, client *kgo.Client, c *catalog.Catalog, partitions []catalog.TopicPartition, spec OffsetSpec) map[catalog.TopicPartition]ListedOffset {
	return askLeaders(c, partitions, func(leader int32, partitions []catalog.TopicPartition) map[catalog.TopicPartition]ListedOffset {
		return ListOffsetsAt(ctx, client.Broker(int(leader)), partitions, spec)
	})
}

// ListOffsetsAt asks one broker for the offset that spec names.
func ListOffsetsAt(ctx context.Context, broker *kgo.Broker, partitions []catalog.TopicPartition, spec OffsetSpec) map[catalog.TopicPartition]ListedOffset {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = spec.Isolation
	for name, numbers := range catalog.ByTopic(partitions) {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: number, CurrentLeaderEpoch: -1, Timestamp: spec.Timestamp})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(ctx, broker)
	listed := unanswered(partitions, err)
	if err != nil {
		return listed
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			listed[catalog.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = ListedOffset{p.Offset, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return listed
}

func askLeaders(c *catalog.Catalog, partitions []catalog.TopicPartition, ask func(leader int32, partitions []catalog.TopicPartition) map[catalog.TopicPartition]ListedOffset) map[catalog.TopicPartition]ListedOffset {
	byLeader := map[int32][]catalog.TopicPartition{}
	for _, tp := range partitions {
		leader := c.Leader(tp)
		byLeader[leader] = append(byLeader[leader], tp)
	}
	all := unanswered(byLeader[catalog.NoLeader], kerr.LeaderNotAvailable)
	delete(byLeader, catalog.NoLeader)

	var mu sync.Mutex
	var asking sync.WaitGroup
	for leader, partitions := range byLeader {
		asking.Go(func() {
			listed := ask(leader, partitions)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, listed)
		})
	}
	asking.Wait()
	return all
}

// unanswered gives every partition an error, for a response to overwrite.
func unanswered(partitions []catalog.TopicPartition, err error) map[catalog.TopicPartition]ListedOffset {
	if err == nil {
		err = kerr.UnknownServerError
	}
	listed := make(map[catalog.TopicPartition]ListedOffset, len(partitions))
	for _, tp := range partitions {
		listed[tp] = ListedOffset{Err: err}
	}
	return listed
}
