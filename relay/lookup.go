package relay

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// query is what the relay believes of a partition that it looks up.
type query struct {
	topicID [16]byte
	epoch   int32 // of the last record in its store, or -1
}

type lookedUp struct {
	partition.LogState
	err error
}

// lookUp finds what Kafka holds of some partitions.
func lookUp(ctx context.Context, client *kgo.Client, topics *catalog.Catalog, group string, queries map[catalog.TopicPartition]query) map[catalog.TopicPartition]lookedUp {
	places := slices.Collect(maps.Keys(queries))
	commits, commitsErr := fetchCommits(ctx, client, group, places, queries)
	commitEpochs, ownEpochs := map[catalog.TopicPartition]int32{}, map[catalog.TopicPartition]int32{}
	for place, q := range queries {
		if commit := commits[place]; commit.Offset >= 0 && commit.LeaderEpoch >= 0 {
			commitEpochs[place] = commit.LeaderEpoch
		}
		if q.epoch >= 0 {
			ownEpochs[place] = q.epoch
		}
	}
	starts, ends := kafka.ListOffsets(ctx, client, topics, places, kafka.LogStart), kafka.ListOffsets(ctx, client, topics, places, kafka.HighWatermark)
	commitEnds, ownEnds := kafka.EpochEnds(ctx, client, topics, commitEpochs), kafka.EpochEnds(ctx, client, topics, ownEpochs)
	// All that went by name. A topic created anew would look like a truncated one.
	ids, idsErr := fetchTopicIDs(ctx, client, slices.Collect(maps.Keys(catalog.ByTopic(places))))

	results := make(map[catalog.TopicPartition]lookedUp, len(places))
	for place, q := range queries {
		commit, answered := commits[place]
		result := lookedUp{
			LogState: partition.LogState{
				Committed: max(commit.Offset, partition.NoOffset), Start: starts[place].Offset, End: ends[place].Offset,
				CommitEpochEnd: offsetOr(commitEnds, place), OwnEpochEnd: offsetOr(ownEnds, place),
			},
			err: cmp.Or(commitsErr, kerr.ErrorForCode(commit.ErrorCode), starts[place].Err, ends[place].Err, commitEnds[place].Err, ownEnds[place].Err, idsErr),
		}
		if commit.Metadata != nil {
			result.Metadata = *commit.Metadata
		}
		if result.err == nil && (!answered || ids[place.Topic] != q.topicID) {
			result.err = kerr.UnknownTopicID
		}
		results[place] = result
	}
	return results
}

func offsetOr(listed map[catalog.TopicPartition]kafka.ListedOffset, place catalog.TopicPartition) int64 {
	if found, ok := listed[place]; ok {
		return max(found.Offset, partition.NoOffset)
	}
	return partition.NoOffset
}

// fetchCommits names each partition: a list of all would leave out one whose
// first commit is in a transaction that is still open.
func fetchCommits(ctx context.Context, client *kgo.Client, group string, places []catalog.TopicPartition, queries map[catalog.TopicPartition]query) (map[catalog.TopicPartition]kmsg.OffsetFetchResponseGroupTopicPartition, error) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	names := map[[16]byte]string{}
	for name, numbers := range catalog.ByTopic(places) {
		id := queries[catalog.TopicPartition{Topic: name, Partition: numbers[0]}].topicID
		names[id] = name
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: id, Partitions: numbers})
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.RequireStable, request.Groups = true, []kmsg.OffsetFetchRequestGroup{asked}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	commits := map[catalog.TopicPartition]kmsg.OffsetFetchResponseGroupTopicPartition{}
	for _, answer := range response.Groups {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return nil, err
		}
		for _, topic := range answer.Topics {
			for _, commit := range topic.Partitions {
				commits[catalog.TopicPartition{Topic: cmp.Or(topic.Topic, names[topic.TopicID]), Partition: commit.Partition}] = commit
			}
		}
	}
	return commits, nil
}

func fetchTopicIDs(ctx context.Context, client *kgo.Client, names []string) (map[string][16]byte, error) {
	response, err := kafka.Metadata(ctx, client, names, false)
	if err != nil {
		return nil, err
	}
	ids := map[string][16]byte{}
	for _, topic := range response.Topics {
		ids[*topic.Topic] = topic.TopicID
	}
	return ids, nil
}
