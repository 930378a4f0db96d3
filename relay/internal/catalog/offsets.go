package catalog

import (
	"context"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Mark is a point in a partition's log.
type Mark struct {
	timestamp int64
	isolation int8
}

// The marks that every partition has.
var (
	Start         = Mark{timestamp: -2}
	HighWatermark = Mark{timestamp: -1}
	LastStable    = Mark{timestamp: -1, isolation: 1}
)

// FirstSince is the first record with a timestamp of at least ms. Its offset is
// -1 if there is none.
func FirstSince(ms int64) Mark { return Mark{timestamp: ms} }

// Listed is an offset, or why there is none.
type Listed struct {
	Offset int64
	Err    error
}

// List asks each partition's leader for the offset of a mark. Unlike the client's
// own routing it never retries, so a broker that is down holds up no other.
func (c *Catalog) List(ctx context.Context, client *kgo.Client, places []Place, mark Mark) map[Place]Listed {
	return c.askLeaders(places, func(leader int32, places []Place) map[Place]Listed {
		return ListAt(ctx, client.Broker(int(leader)), places, mark)
	})
}

// ListAt asks one broker for the offset of a mark.
func ListAt(ctx context.Context, broker *kgo.Broker, places []Place, mark Mark) map[Place]Listed {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = mark.isolation
	for name, numbers := range ByTopic(places) {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: number, CurrentLeaderEpoch: -1, Timestamp: mark.timestamp})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(ctx, broker)
	listed := unanswered(places, err)
	if err != nil {
		return listed
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			listed[Place{topic.Topic, p.Partition}] = Listed{p.Offset, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return listed
}

// EpochEnds asks where a leader epoch of each partition ends. If that is before
// an offset that was read in it, the log has been truncated.
func (c *Catalog) EpochEnds(ctx context.Context, client *kgo.Client, epochs map[Place]int32) map[Place]Listed {
	var places []Place
	for place := range epochs {
		places = append(places, place)
	}
	return c.askLeaders(places, func(leader int32, places []Place) map[Place]Listed {
		request := kmsg.NewPtrOffsetForLeaderEpochRequest()
		request.ReplicaID = -1
		for name, numbers := range ByTopic(places) {
			topic := kmsg.OffsetForLeaderEpochRequestTopic{Topic: name}
			for _, number := range numbers {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{
					Partition: number, CurrentLeaderEpoch: -1, LeaderEpoch: epochs[Place{name, number}],
				})
			}
			request.Topics = append(request.Topics, topic)
		}
		response, err := request.RequestWith(ctx, client.Broker(int(leader)))
		listed := unanswered(places, err)
		if err != nil {
			return listed
		}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				listed[Place{topic.Topic, p.Partition}] = Listed{p.EndOffset, kerr.ErrorForCode(p.ErrorCode)}
			}
		}
		return listed
	})
}

func (c *Catalog) askLeaders(places []Place, ask func(leader int32, places []Place) map[Place]Listed) map[Place]Listed {
	byLeader := map[int32][]Place{}
	for _, place := range places {
		leader := c.Leader(place)
		byLeader[leader] = append(byLeader[leader], place)
	}
	all := unanswered(byLeader[NoLeader], kerr.LeaderNotAvailable)
	delete(byLeader, NoLeader)

	var mu sync.Mutex
	var asking sync.WaitGroup
	for leader, places := range byLeader {
		asking.Go(func() {
			listed := ask(leader, places)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, listed)
		})
	}
	asking.Wait()
	return all
}

// unanswered is what stands for each place until a response says otherwise.
func unanswered(places []Place, err error) map[Place]Listed {
	if err == nil {
		err = kerr.UnknownServerError
	}
	listed := make(map[Place]Listed, len(places))
	for _, place := range places {
		listed[place] = Listed{Err: err}
	}
	return listed
}

// ByTopic groups places as Kafka's requests want them.
func ByTopic(places []Place) map[string][]int32 {
	topics := map[string][]int32{}
	for _, place := range places {
		topics[place.Topic] = append(topics[place.Topic], place.Partition)
	}
	return topics
}
