package inspect

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// List gives each the pending records that match, by topic, partition and
// offset. It leaves out records written after it began.
//
// Only a topic's last record can tell whether its first is cancelled. So it
// reads a topic twice, and holds about a bit a record in between.
func (in *Inspector) List(ctx context.Context, filter Filter, meter *Progress, each func(*Reading) error) error {
	topics, err := in.surveyExactly(ctx, filter.Topics...)
	if err != nil {
		return err
	}
	topics = slices.DeleteFunc(topics, func(topic delayTopic) bool {
		return !slices.ContainsFunc(topic.partitions, func(p delayPartition) bool { return p.spanned() > 0 }) || in.bystander(ctx, &topic)
	})
	for _, topic := range topics {
		for _, p := range topic.partitions {
			meter.expect(2 * p.spanned())
		}
	}
	for _, topic := range topics {
		pending, err := in.replay(ctx, &topic, topic.partitions, meter)
		if err != nil {
			return err
		}
		for _, p := range topic.partitions {
			err := in.readOffsets(ctx, p, pending[p.number], meter, func(record *kgo.Record) error {
				if r := in.interpret(p.topicID, record); filter.matches(topic.name, record.Key, r.ID, r.Due) {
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

// readOffsets gives take the records at some offsets of a partition's span,
// and jumps the gaps between them.
func (in *Inspector) readOffsets(ctx context.Context, p delayPartition, wanted *offsets.Set, meter *Progress, take func(*kgo.Record) error) error {
	position, to := p.span()
	for from, more := wanted.Next(position); more && from < to; from, more = wanted.Next(position) {
		reached := to // stays if retention has taken all the rest
		err := in.read(ctx, p.partitionLog, from, to, func(records []*kgo.Record, next int64) error {
			for _, record := range records {
				if !wanted.Has(record.Offset) {
					continue
				}
				if err := take(record); err != nil {
					return err
				}
			}
			reached = next
			return errEnough
		})
		if err != nil {
			return err
		}
		meter.advance(reached - position)
		position = reached
	}
	meter.advance(to - position)
	return nil
}
