package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/relay/internal/catalog"
)

// ErrNoTopicIDs refuses a cluster. Checkpoints, copies, receipts and the store
// are all keyed by topic id, so topics whose ids are zero would be mixed up.
var ErrNoTopicIDs = errors.New("the broker has no topic ids, which kdelay needs to tell topics apart; use brokers, and any proxy before them, that speak Metadata v10, as Kafka does since 2.8")

// Metadata asks for the named topics, or with nil for all that the caller may
// see. With create, the broker may create them. No topic that exists comes back
// with a zero id: that is [ErrNoTopicIDs].
func Metadata(ctx context.Context, broker kmsg.Requestor, topics []string, create bool) (*kmsg.MetadataResponse, error) {
	request := metadataRequest(topics)
	request.AllowAutoTopicCreation = create
	return requestMetadata(ctx, broker, request)
}

func metadataRequest(topics []string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	if topics != nil {
		request.Topics = []kmsg.MetadataRequestTopic{}
	}
	for _, name := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func requestMetadata(ctx context.Context, broker kmsg.Requestor, request *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	const firstVersionWithIDs = 10
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	if response.Version < firstVersionWithIDs {
		return nil, ErrNoTopicIDs
	}
	for _, t := range response.Topics {
		if len(t.Partitions) > 0 && t.TopicID == [16]byte{} {
			return nil, ErrNoTopicIDs
		}
	}
	return response, nil
}

// RequireTopicIDs asks every broker, since in the middle of an upgrade only some
// have topic ids. One that does not answer passes, until [Metadata] reaches it.
func RequireTopicIDs(ctx context.Context, client *kgo.Client) error {
	cluster, err := Metadata(ctx, client, []string{}, false)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var asking errgroup.Group
	for _, broker := range cluster.Brokers {
		asking.Go(func() error {
			if _, err := Metadata(ctx, client.Broker(int(broker.NodeID)), nil, false); errors.Is(err, ErrNoTopicIDs) {
				return fmt.Errorf("broker %d: %w", broker.NodeID, err)
			}
			return nil
		})
	}
	return asking.Wait()
}

// ListTopics returns a catalog of the topics that the relay uses, with only their
// ids and partitions filled in. It asks for all topics: one that the caller may
// not see is then simply left out, where naming it would be an error.
func ListTopics(ctx context.Context, client *kgo.Client, rules catalog.Rules) (*catalog.Catalog, error) {
	c := &catalog.Catalog{At: time.Now().UnixMilli(), Topics: map[string]*catalog.Topic{}, Forbidden: map[string]bool{}}
	response, err := Metadata(ctx, client, nil, false)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(response.Topics))
	for i, t := range response.Topics {
		names[i] = *t.Topic
	}
	used := rules.Uses(names)
	for _, t := range response.Topics {
		if name := *t.Topic; len(t.Partitions) > 0 && used[name] {
			c.Topics[name] = NewTopic(t)
			if rules.Matches(name) {
				c.Topics[name].State = catalog.Undecided
			}
		}
	}
	return c, nil
}

// NewTopic reads a topic's metadata. Until more is known, the topic has every
// permission and the default config.
func NewTopic(from kmsg.MetadataResponseTopic) *catalog.Topic {
	t := &catalog.Topic{
		Name: *from.Topic, ID: from.TopicID, Partitions: make([]catalog.Partition, len(from.Partitions)),
		MayRead: true, MayWrite: true, Config: catalog.DefaultConfig(),
	}
	for _, p := range from.Partitions {
		t.Partitions[p.Partition] = catalog.Partition{Leader: max(p.Leader, catalog.NoLeader), Replicas: len(p.Replicas), InSync: len(p.ISR)}
	}
	return t
}
