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
	"github.com/twmb/franz-go/pkg/kgo"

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

	wanted  func(from int64) (int64, bool) // see Skipping
	excerpt *excerpt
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
