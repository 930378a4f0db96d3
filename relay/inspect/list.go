package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// List gives each the pending records that match, by topic, partition and
// offset. It leaves out records written after it began. Cancels and moves count
// whether or not a relay has applied them yet.
//
// Any later record may cancel an earlier one, so it reads a topic twice, and
// keeps about one bit for each record in between.
func (in *Inspector) List(ctx context.Context, filter Filter, progress *Progress, each func(*ParsedRecord) error) error {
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
		return !slices.ContainsFunc(partitionsFor(&topic, &filter), func(p cluster.DelayPartition) bool { return p.SpanLength() > 0 }) || discovered.Ignores(topic.Name)
	})
	for _, topic := range topics {
		for _, p := range partitionsFor(&topic, &filter) {
			progress.Expect(2 * p.SpanLength())
		}
	}
	for _, topic := range topics {
		if err := in.listTopic(ctx, &topic, &filter, progress, each); err != nil {
			return err
		}
	}
	return refusals
}

func (in *Inspector) listTopic(ctx context.Context, topic *cluster.DelayTopic, filter *Filter, progress *Progress, each func(*ParsedRecord) error) error {
	partitions := partitionsFor(topic, filter)
	return in.replay(ctx, topic, partitions, progress, func(replay *partition.Replay) error {
		now := time.Now().UnixMilli()
		for _, p := range partitions {
			err := in.readOffsets(ctx, p, replay.Pending(p.Number), progress, func(record *kgo.Record) error {
				parsed, verdict, _ := replay.Apply(record, now)
				if r := in.describe(record, parsed); verdict != partition.Cancelled && filter.matches(topic.Name, record, r.Source, r.ID, r.Due) {
					return each(r)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func partitionsFor(topic *cluster.DelayTopic, filter *Filter) []cluster.DelayPartition {
	return slices.DeleteFunc(slices.Clone(topic.Partitions), func(p cluster.DelayPartition) bool { return !filter.mayMatchIn(topic.Name, p.Number) })
}

// readOffsets calls handle with the records at some offsets of a partition's span,
// and jumps the gaps between them.
func (in *Inspector) readOffsets(ctx context.Context, p cluster.DelayPartition, wanted *offsets.Set, progress *Progress, handle func(*kgo.Record) error) error {
	position, to := p.Span()
	for from, more := wanted.Next(position); more && from < to; from, more = wanted.Next(position) {
		reached := to // stays if retention has taken all the rest
		err := in.reader.Read(ctx, p.PartitionLog, from, to, func(records []*kgo.Record, next int64) error {
			for _, record := range records {
				if !wanted.Has(record.Offset) {
					continue
				}
				if err := handle(record); err != nil {
					return err
				}
			}
			reached = next
			return cluster.ErrStop
		})
		if err != nil {
			return err
		}
		progress.Advance(reached - position)
		position = reached
	}
	progress.Advance(to - position)
	return nil
}
