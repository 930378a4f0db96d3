package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/kafka"

	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
)

const (
	// LeaderTimeout outlasts a broker's crash, which leaves its partitions without
	// a leader for up to 15 s.
	LeaderTimeout = 20 * time.Second
	// RetryBackoff is the wait before a request is sent again.
	RetryBackoff = 100 * time.Millisecond
)

// PartitionLog is where a partition is, and the offsets that it held when asked.
type PartitionLog struct {
	Topic   string
	TopicID [16]byte
	Number  int32
	Leader  int32

	Start  int64
	Stable int64 // where the first open transaction begins, or else End
	End    int64
	Err    error // why the offsets are unknown
}

// Wrap adds the partition's name to an error.
func (l *PartitionLog) Wrap(err error) error {
	return fmt.Errorf("partition %d of %s: %w", l.Number, l.Topic, err)
}

// listLogs returns each topic's partitions by number. A partition with no answer
// has its own error, and spoils no other.
func (r *Reader) listLogs(ctx context.Context, topics map[string]*catalog.Topic) (map[string][]PartitionLog, error) {
	if len(topics) == 0 {
		return nil, nil // to kadm, no topics means all
	}
	var lists [3]kadm.ListedOffsets
	unanswered := errors.New("its leader did not answer")
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){
		r.Admin.ListStartOffsets, r.Admin.ListCommittedOffsets, r.Admin.ListEndOffsets,
	} {
		var err error
		lists[i], err = list(ctx, slices.Collect(maps.Keys(topics))...)
		if shards, partial := errors.AsType[*kadm.ShardErrors](err); partial {
			unanswered = shards.Errs[0].Err
		} else if err != nil {
			return nil, fmt.Errorf("listing offsets: %w", err)
		}
	}

	logs := make(map[string][]PartitionLog, len(topics))
	for name, topic := range topics {
		for number, p := range topic.Partitions {
			log := PartitionLog{Topic: name, TopicID: topic.ID, Number: int32(number), Leader: p.Leader}
			for i, offset := range []*int64{&log.Start, &log.Stable, &log.End} {
				listed, ok := lists[i].Lookup(name, log.Number)
				if !ok || listed.Err != nil {
					log.Err = log.Wrap(cmp.Or(listed.Err, unanswered))
				}
				*offset = listed.Offset
			}
			logs[name] = append(logs[name], log)
		}
	}
	return logs, ctx.Err()
}

// Logs returns all of one topic's partitions by number, or fails.
func (r *Reader) Logs(ctx context.Context, topic string) ([]PartitionLog, error) {
	detail, err := r.DescribeTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	logs, err := r.listLogs(ctx, map[string]*catalog.Topic{topic: detail})
	for _, log := range logs[topic] {
		err = cmp.Or(err, log.Err)
	}
	return logs[topic], err
}

// ErrStop ends a read early, and without an error.
var ErrStop = errors.New("read enough")

// Read calls handle with the committed records of the offsets [from, to) in batches,
// each with the offset that follows it. What retention has taken is skipped.
//
// It fetches for itself because a consumer never says that it has passed
// aborted or compacted offsets, so that a read could not tell that it is done.
func (r *Reader) Read(ctx context.Context, log PartitionLog, from, to int64, handle func(records []*kgo.Record, next int64) error) error {
	return r.read(ctx, log, from, to, false, handle)
}

func (r *Reader) read(ctx context.Context, log PartitionLog, from, to int64, uncommitted bool, handle func(records []*kgo.Record, next int64) error) error {
	answered := time.Now()
	for from = max(from, log.Start); from < to; {
		records, next, err := r.Fetch(ctx, log, from, uncommitted)
		if err != nil {
			transient := kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err) || errors.Is(err, kerr.OffsetOutOfRange)
			if !transient || time.Since(answered) > LeaderTimeout || Sleep(ctx, RetryBackoff) != nil {
				return acl.OnTopic(acl.Read, log.Topic).Explain(log.Wrap(cmp.Or(ctx.Err(), err)))
			}
			if logs, _ := r.Logs(ctx, log.Topic); int(log.Number) < len(logs) && logs[log.Number].TopicID == log.TopicID {
				log.Leader, from = logs[log.Number].Leader, max(from, logs[log.Number].Start)
			}
			continue
		}
		if next == from {
			if time.Since(answered) > LeaderTimeout {
				return log.Wrap(fmt.Errorf("a transaction is still open at offset %d; try again once it has ended", from))
			}
			if uncommitted { // the broker has not waited
				_ = Sleep(ctx, RetryBackoff) // the next fetch tests for the end
			}
			continue
		}
		for len(records) > 0 && records[len(records)-1].Offset >= to {
			records = records[:len(records)-1]
		}
		from = min(next, to)
		if err := handle(records, from); errors.Is(err, ErrStop) {
			return nil
		} else if err != nil {
			return err
		}
		answered = time.Now()
	}
	return nil
}

// ReadEach is Read, a record at a time.
func (r *Reader) ReadEach(ctx context.Context, log PartitionLog, from, to int64, progress *Progress, handle func(*kgo.Record) error) error {
	from = max(from, log.Start)
	return r.Read(ctx, log, from, to, func(records []*kgo.Record, next int64) error {
		for _, record := range records {
			if err := handle(record); err != nil {
				return err
			}
		}
		progress.Advance(next - from)
		from = next
		return nil
	})
}

// ReadSince reads some partitions of one topic in turn, each from a time to
// where it ended when it was listed.
func (r *Reader) ReadSince(ctx context.Context, logs []PartitionLog, since time.Time, progress *Progress, handle func(*kgo.Record) error) error {
	if len(logs) == 0 {
		return nil
	}
	from, err := r.OffsetsAt(ctx, logs[0].Topic, since)
	if err != nil {
		return err
	}
	for _, log := range logs {
		progress.Expect(log.Stable - from[log.Number])
	}
	for _, log := range logs {
		if err := r.ReadEach(ctx, log, from[log.Number], log.Stable, progress, handle); err != nil {
			return err
		}
	}
	return nil
}

// Fetch is [kafka.Fetch].
func (r *Reader) Fetch(ctx context.Context, log PartitionLog, from int64, uncommitted bool) ([]*kgo.Record, int64, error) {
	tp := catalog.TopicPartition{Topic: log.Topic, Partition: log.Number}
	return kafka.Fetch(ctx, r.Client, kafka.FetchPosition{TopicPartition: tp, TopicID: log.TopicID, Leader: log.Leader, Offset: from}, uncommitted)
}

// OffsetsAt returns, by partition, where a topic's records from a time on begin.
func (r *Reader) OffsetsAt(ctx context.Context, topic string, at time.Time) (map[int32]int64, error) {
	listed, err := r.Admin.ListOffsetsAfterMilli(ctx, max(0, at.UnixMilli()), topic)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("topic %s: %w", topic, err)
	}
	found := make(map[int32]int64)
	listed.Each(func(o kadm.ListedOffset) { found[o.Partition] = o.Offset })
	return found, nil
}

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// BrokerStamped reports whether the broker set a record's timestamp.
func BrokerStamped(record *kgo.Record) bool {
	const logAppendTime = 1
	return record.Attrs.TimestampType() == logAppendTime
}
