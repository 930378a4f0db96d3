package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// LogQuery is what the relay believes of a partition that it looks up.
type LogQuery struct {
	TopicID  [16]byte
	Position int64 // the next offset that its store needs
	Epoch    int32 // of the record before that, or -1
}

// LogResult is what Kafka holds of a partition, or why that is not known.
type LogResult struct {
	partition.LogState
	Err error
}

// LookUp finds what Kafka holds of some partitions that one broker leads. It needs
// only that broker and the group's coordinator, so no other can hold it up.
func LookUp(ctx context.Context, client *kgo.Client, leader int32, group string, stable bool, queries map[catalog.TopicPartition]LogQuery) map[catalog.TopicPartition]LogResult {
	broker, partitions := client.Broker(int(leader)), slices.Collect(maps.Keys(queries))
	commits, commitsErr := fetchCommits(ctx, client, group, stable, partitions, queries)
	commitEpochs, ownEpochs := map[catalog.TopicPartition]int32{}, map[catalog.TopicPartition]int32{}
	for tp, q := range queries {
		if commit := commits[tp]; commit.Offset >= 0 && commit.LeaderEpoch >= 0 {
			commitEpochs[tp] = commit.LeaderEpoch
		}
		if q.Epoch >= 0 {
			ownEpochs[tp] = q.Epoch
		}
	}
	starts, ends := ListOffsetsAt(ctx, broker, partitions, LogStart), ListOffsetsAt(ctx, broker, partitions, HighWatermark)
	commitEnds, ownEnds := epochEnds(ctx, broker, commitEpochs), epochEnds(ctx, broker, ownEpochs)
	// All that went by name. A topic created anew would look like a truncated one.
	ids, idsErr := fetchTopicIDs(ctx, broker, slices.Collect(maps.Keys(catalog.ByTopic(partitions))))

	results := make(map[catalog.TopicPartition]LogResult, len(partitions))
	for tp, q := range queries {
		commit, answered := commits[tp]
		result := LogResult{
			LogState: partition.LogState{
				Committed: max(commit.Offset, partition.NoOffset), Start: starts[tp].Offset, End: ends[tp].Offset,
				CommitEpochEnd: offsetOr(commitEnds, tp), OwnEpochEnd: offsetOr(ownEnds, tp),
			},
			Err: cmp.Or(commitsErr, kerr.ErrorForCode(commit.ErrorCode), starts[tp].Err, ends[tp].Err, commitEnds[tp].Err, ownEnds[tp].Err, idsErr),
		}
		if commit.Metadata != nil {
			result.Metadata = *commit.Metadata
		}
		if result.Err == nil && (!answered || ids[tp.Topic] != q.TopicID) {
			result.Err = kerr.UnknownTopicID
		}
		results[tp] = result
	}
	return results
}

// epochEnds asks where a leader epoch of each partition ends. If that is before
// an offset that was read in it, the log has been truncated.
func epochEnds(ctx context.Context, broker *kgo.Broker, epochs map[catalog.TopicPartition]int32) map[catalog.TopicPartition]ListedOffset {
	if len(epochs) == 0 {
		return nil
	}
	partitions := slices.Collect(maps.Keys(epochs))
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	for name, numbers := range catalog.ByTopic(partitions) {
		topic := kmsg.OffsetForLeaderEpochRequestTopic{Topic: name}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{
				Partition: number, CurrentLeaderEpoch: -1, LeaderEpoch: epochs[catalog.TopicPartition{Topic: name, Partition: number}],
			})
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
			listed[catalog.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = ListedOffset{p.EndOffset, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return listed
}

func offsetOr(listed map[catalog.TopicPartition]ListedOffset, tp catalog.TopicPartition) int64 {
	if found, ok := listed[tp]; ok {
		return max(found.Offset, partition.NoOffset)
	}
	return partition.NoOffset
}

// fetchCommits names each partition: a list of all would leave out one whose
// first commit is in a transaction that is still open.
func fetchCommits(ctx context.Context, client *kgo.Client, group string, stable bool, partitions []catalog.TopicPartition, queries map[catalog.TopicPartition]LogQuery) (map[catalog.TopicPartition]kmsg.OffsetFetchResponseGroupTopicPartition, error) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	names := map[[16]byte]string{}
	for name, numbers := range catalog.ByTopic(partitions) {
		id := queries[catalog.TopicPartition{Topic: name, Partition: numbers[0]}].TopicID
		names[id] = name
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: id, Partitions: numbers})
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.RequireStable, request.Groups = stable, []kmsg.OffsetFetchRequestGroup{asked}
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

func fetchTopicIDs(ctx context.Context, broker *kgo.Broker, names []string) (map[string][16]byte, error) {
	response, err := Metadata(ctx, broker, names, false)
	if err != nil {
		return nil, err
	}
	ids := map[string][16]byte{}
	for _, topic := range response.Topics {
		ids[*topic.Topic] = topic.TopicID
	}
	return ids, nil
}
