package inspect

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/cluster"
)

// List gives each the pending records that match, by topic, partition and
// offset. It leaves out records written after it began.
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
	topics = slices.DeleteFunc(topics, func(topic cluster.DelayTopic) bool {
		return !slices.ContainsFunc(topic.Partitions, func(p cluster.DelayPartition) bool { return p.SpanLength() > 0 }) || discovered.Ignores(topic.Name)
	})
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			progress.Expect(2 * p.SpanLength())
		}
	}
	for _, topic := range topics {
		pending, err := in.replay(ctx, &topic, topic.Partitions, progress)
		if err != nil {
			return err
		}
		for _, p := range topic.Partitions {
			err := in.readOffsets(ctx, p, pending[p.Number], progress, func(record *kgo.Record) error {
				if r := in.parse(p.TopicID, record); filter.matches(topic.Name, record.Key, r.ID, r.Due) {
					return each(r)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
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
