package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
)

// FetchPosition is where to fetch from.
type FetchPosition struct {
	catalog.TopicPartition
	TopicID [16]byte
	Leader  int32
	Offset  int64
}

// Fetch makes one request, and also returns the offset to go on from. With uncommitted, it
// does not wait, and also returns transaction markers and the records of open and aborted
// transactions.
func Fetch(ctx context.Context, client *kgo.Client, at FetchPosition, uncommitted bool) ([]*kgo.Record, int64, error) {
	const fetchBytes = 1 << 20
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = at.Partition, at.Offset, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: at.Topic, TopicID: at.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	request.MinBytes, request.MaxBytes = 1, fetchBytes
	parse := kgo.ProcessFetchPartitionOpts{Topic: at.Topic, Partition: at.Partition, Offset: at.Offset, KeepControlRecords: uncommitted}
	if !uncommitted {
		request.MaxWaitMillis = 500
		request.IsolationLevel, parse.IsolationLevel = 1, kgo.ReadCommitted()
	}
	if at.Leader < 0 {
		return nil, 0, kerr.LeaderNotAvailable
	}

	response, err := request.RequestWith(ctx, client.Broker(int(at.Leader)))
	if err != nil {
		return nil, 0, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return nil, at.Offset, kerr.ErrorForCode(response.ErrorCode) // a throttled answer is empty
	}
	fetched, next := kgo.ProcessFetchPartition(parse, &response.Topics[0].Partitions[0], new(DecompressLimit), nil)
	if errors.Is(fetched.Err, ErrExpanded) {
		fetched.Err = nil
	}
	return fetched.Records, next, fetched.Err
}
