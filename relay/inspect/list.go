package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// List gives each the pending records that match, by topic, partition and
// offset. It leaves out records written after it began. Cancels and moves count
// whether or not a relay has applied them yet.
//
// Any later record may cancel an earlier one, so unless the filter has an id it reads a
// topic twice, and keeps about one bit for each record in between.
func (in *Inspector) List(ctx context.Context, filter Filter, progress *Progress, each func(*ParsedRecord) error) error {
	return in.eachReplay(ctx, &filter, progress, func(replay *partition.Replay, partitions []cluster.DelayPartition) error {
		for _, p := range partitions {
			from, to := p.Span()
			err := in.readPending(ctx, replay, &p, from, to, &filter, progress, func(record *kgo.Record, parsed *partition.ParsedRecord) error {
				return each(in.describe(record, *parsed))
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// eachReplay replays, a topic at a time, the partitions in which a filter may match. It
// adds a second read of their spans to progress, which is for use to make.
func (in *Inspector) eachReplay(ctx context.Context, filter *Filter, progress *Progress, use func(*partition.Replay, []cluster.DelayPartition) error) error {
	topics, err := in.reader.StableDelayTopics(ctx, filter.Topics...)
	if err != nil {
		return err
	}
	discovered, err := in.reader.Discover(ctx, filter.Topics...)
	if err != nil {
		return err
	}
	var refusals error // what is pending there is for another group to say
	topics = slices.DeleteFunc(topics, func(topic cluster.DelayTopic) bool {
		if refusal := topic.Refusal(); refusal != nil {
			refusals = cmp.Or(refusals, errors.New(refusal.Sentence(topic.Name)))
			return true
		}
		return spanLength(partitionsFor(&topic, filter)) == 0 || discovered.Ignores(topic.Name)
	})
	if filter.ID == nil {
		for _, topic := range topics {
			progress.Expect(2 * spanLength(partitionsFor(&topic, filter)))
		}
	}
	for _, topic := range topics {
		if filter.ID != nil {
			if topic, err = in.reader.Narrow(ctx, topic, filter.ID, func(p *cluster.DelayPartition) int64 { return p.Checkpoint.Low }, progress); err != nil {
				return err
			}
			progress.Expect(2 * spanLength(partitionsFor(&topic, filter)))
		}
		partitions := partitionsFor(&topic, filter)
		if err := in.replay(ctx, &topic, partitions, progress, func(replay *partition.Replay) error { return use(replay, partitions) }); err != nil {
			return err
		}
	}
	return refusals
}

func partitionsFor(topic *cluster.DelayTopic, filter *Filter) []cluster.DelayPartition {
	return slices.DeleteFunc(slices.Clone(topic.Partitions), func(p cluster.DelayPartition) bool { return !filter.mayMatchIn(topic.Name, p.Number) })
}

func spanLength(partitions []cluster.DelayPartition) (length int64) {
	for i := range partitions {
		length += partitions[i].SpanLength()
	}
	return length
}

// readPending calls each with the pending records of the offsets [from, to) that match.
func (in *Inspector) readPending(ctx context.Context, replay *partition.Replay, p *cluster.DelayPartition, from, to int64, filter *Filter, progress *Progress,
	each func(*kgo.Record, *partition.ParsedRecord) error,
) error {
	pending, wanted, now := replay.Pending(p.Number), partition.Command{Conditions: filter.Conditions()}, time.Now().UnixMilli()
	var parsed partition.ParsedRecord
	return in.reader.ReadEach(ctx, p.Skipping(pending.Next), from, to, progress, func(record *kgo.Record) error {
		if !pending.Has(record.Offset) {
			return nil
		}
		var verdict partition.Verdict
		if parsed, verdict, _ = replay.Apply(record, now); verdict == partition.Cancelled || !matchesPending(&wanted, record, parsed) {
			return nil
		}
		return each(record, &parsed)
	})
}
