package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/feed"
)

const (
	fetchBytes = 1 << 20
	// A broker's crash leaves its partitions without a leader for up to 15 s.
	leaderPatience = 20 * time.Second
	retryPause     = 100 * time.Millisecond
)

// partitionLog is where a partition is, and the offsets that it held when asked.
type partitionLog struct {
	topic   string
	topicID [16]byte
	number  int32
	leader  int32

	start  int64
	stable int64 // where the first open transaction begins, or else end
	end    int64
	err    error // why the offsets are unknown
}

func (l *partitionLog) fail(err error) error {
	return fmt.Errorf("partition %d of %s: %w", l.number, l.topic, err)
}

// logs returns each topic's partitions by number. A partition with no answer
// has its own error, and spoils no other.
func (in *Inspector) logs(ctx context.Context, topics kadm.TopicDetails) (map[string][]partitionLog, error) {
	if len(topics) == 0 {
		return nil, nil // to kadm, no topics means all
	}
	var lists [3]kadm.ListedOffsets
	unanswered := errors.New("its leader did not answer")
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){
		in.admin.ListStartOffsets, in.admin.ListCommittedOffsets, in.admin.ListEndOffsets,
	} {
		var err error
		lists[i], err = list(ctx, topics.Names()...)
		if shards, partial := errors.AsType[*kadm.ShardErrors](err); partial {
			unanswered = shards.Errs[0].Err
		} else if err != nil {
			return nil, fmt.Errorf("listing offsets: %w", err)
		}
	}

	logs := make(map[string][]partitionLog, len(topics))
	for name, topic := range topics {
		for _, p := range topic.Partitions.Sorted() {
			log := partitionLog{topic: name, topicID: topic.ID, number: p.Partition, leader: p.Leader}
			for i, offset := range []*int64{&log.start, &log.stable, &log.end} {
				listed, ok := lists[i].Lookup(name, p.Partition)
				if !ok || listed.Err != nil {
					log.err = log.fail(cmp.Or(listed.Err, unanswered))
				}
				*offset = listed.Offset
			}
			logs[name] = append(logs[name], log)
		}
	}
	return logs, ctx.Err()
}

// describeTopic comes before reading a topic. It fails with
// kerr.UnknownTopicOrPartition if there is none.
func (in *Inspector) describeTopic(ctx context.Context, topic string) (kadm.TopicDetail, error) {
	details, err := in.admin.ListTopics(ctx, topic)
	if err = cmp.Or(err, details[topic].Err); err != nil {
		return kadm.TopicDetail{}, topicPermission(opRead, topic).blame(fmt.Errorf("topic %s: %w", topic, err))
	}
	return details[topic], nil
}

// logsOf returns all of one topic's partitions by number, or fails.
func (in *Inspector) logsOf(ctx context.Context, topic string) ([]partitionLog, error) {
	detail, err := in.describeTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	logs, err := in.logs(ctx, kadm.TopicDetails{topic: detail})
	for _, log := range logs[topic] {
		err = cmp.Or(err, log.err)
	}
	return logs[topic], err
}

// errEnough ends a read early, and without an error.
var errEnough = errors.New("read enough")

// read gives take the committed records of the offsets [from, to) in batches,
// each with the offset that follows it. What retention has taken is skipped.
//
// It fetches for itself because a consumer never says that it has passed
// aborted or compacted offsets, so that a read could not tell that it is done.
func (in *Inspector) read(ctx context.Context, log partitionLog, from, to int64, take func(records []*kgo.Record, next int64) error) error {
	answered := time.Now()
	for from = max(from, log.start); from < to; {
		records, next, err := in.fetch(ctx, log, from, false)
		if err != nil {
			transient := kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err) || errors.Is(err, kerr.OffsetOutOfRange)
			if !transient || time.Since(answered) > leaderPatience || pause(ctx, retryPause) != nil {
				return topicPermission(opRead, log.topic).blame(log.fail(cmp.Or(ctx.Err(), err)))
			}
			if logs, _ := in.logsOf(ctx, log.topic); int(log.number) < len(logs) && logs[log.number].topicID == log.topicID {
				log.leader, from = logs[log.number].leader, max(from, logs[log.number].start)
			}
			continue
		}
		if next == from {
			if time.Since(answered) > leaderPatience {
				return log.fail(fmt.Errorf("a transaction is still open at offset %d; try again once it has ended", from))
			}
			continue
		}
		for len(records) > 0 && records[len(records)-1].Offset >= to {
			records = records[:len(records)-1]
		}
		from = min(next, to)
		if err := take(records, from); errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
		answered = time.Now()
	}
	return nil
}

// readEach is read, a record at a time.
func (in *Inspector) readEach(ctx context.Context, log partitionLog, from, to int64, meter *Progress, take func(*kgo.Record) error) error {
	from = max(from, log.start)
	return in.read(ctx, log, from, to, func(records []*kgo.Record, next int64) error {
		for _, record := range records {
			if err := take(record); err != nil {
				return err
			}
		}
		meter.advance(next - from)
		from = next
		return nil
	})
}

// readSince reads some partitions of one topic in turn, each from a time to
// where it ended when it was listed.
func (in *Inspector) readSince(ctx context.Context, logs []partitionLog, since time.Time, meter *Progress, take func(*kgo.Record) error) error {
	if len(logs) == 0 {
		return nil
	}
	from, err := in.offsetsAt(ctx, logs[0].topic, since)
	if err != nil {
		return err
	}
	for _, log := range logs {
		meter.expect(log.stable - from[log.number])
	}
	for _, log := range logs {
		if err := in.readEach(ctx, log, from[log.number], log.stable, meter, take); err != nil {
			return err
		}
	}
	return nil
}

// fetch makes one request. With everything, it does not wait, and also returns
// transaction markers and the records of open and aborted transactions.
func (in *Inspector) fetch(ctx context.Context, log partitionLog, from int64, everything bool) ([]*kgo.Record, int64, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = log.number, from, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: log.topic, TopicID: log.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	request.MinBytes, request.MaxBytes = 1, fetchBytes
	parse := kgo.ProcessFetchPartitionOpts{Topic: log.topic, Partition: log.number, Offset: from, KeepControlRecords: everything}
	if !everything {
		request.MaxWaitMillis = 500
		request.IsolationLevel, parse.IsolationLevel = 1, kgo.ReadCommitted()
	}
	if log.leader < 0 {
		return nil, 0, kerr.LeaderNotAvailable
	}

	response, err := request.RequestWith(ctx, in.client.Broker(int(log.leader)))
	if err != nil {
		return nil, 0, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return nil, from, kerr.ErrorForCode(response.ErrorCode) // a throttled answer is empty
	}
	fetched, next := kgo.ProcessFetchPartition(parse, &response.Topics[0].Partitions[0], new(feed.Allowance), nil)
	if errors.Is(fetched.Err, feed.ErrExpanded) {
		fetched.Err = nil
	}
	return fetched.Records, next, fetched.Err
}

// offsetsAt returns, by partition, where a topic's records from a time on begin.
func (in *Inspector) offsetsAt(ctx context.Context, topic string, at time.Time) (map[int32]int64, error) {
	listed, err := in.admin.ListOffsetsAfterMilli(ctx, max(0, at.UnixMilli()), topic)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("topic %s: %w", topic, err)
	}
	found := make(map[int32]int64)
	listed.Each(func(o kadm.ListedOffset) { found[o.Partition] = o.Offset })
	return found, nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
