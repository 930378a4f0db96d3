package adopt

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// takeOver adopts a topic that another group has served on this cluster.
func (a *adopter) takeOver(ctx context.Context, p *plan, result *Result) error {
	if err := a.countInPlace(ctx, p, result); err != nil || a.options.DryRun {
		return err
	}
	// The count can take long, and the other group could have come back meanwhile.
	topics, err := a.StableDelayTopics(ctx, p.Name)
	if err != nil {
		return err
	}
	if p, err = a.plan(ctx, topics[0]); err != nil {
		return err
	} else if p.mirrored() {
		return errStillMirrored(p.Name)
	}
	w, err := a.newWriter(p.Name)
	if err != nil {
		return err
	}
	defer w.Close()
	if err := a.resetOffsets(ctx, p); err != nil {
		return err
	}
	return w.writeBackups(ctx, a.Config.Group, p)
}

// countInPlace counts what will be pending in the partitions that are not written again.
func (a *adopter) countInPlace(ctx context.Context, p *plan, result *Result) error {
	topic := cluster.DelayTopic{Name: p.Name, Partitions: slices.Clone(p.Partitions)}
	var counted []cluster.DelayPartition
	for i := range topic.Partitions {
		own := &topic.Partitions[i]
		switch p.steps[i].action {
		case rewrite:
			own.Checkpoint.Floor = own.End
			continue
		case handOver:
			own.Backup = p.backup(a.Config.Group, own.Number)
			own.Backup.Offset = own.Backup.Checkpoint.Wrote - 1
			var err error
			if own.Checkpoint, err = partition.Restore(own.TopicID, a.Config.Group, own.State, own.Backup); err != nil {
				return own.Wrap(err)
			}
			own.Committed = true
		case keep:
		}
		if a.options.Replay {
			own.Checkpoint.Rewind(own.Start)
		}
		a.options.Progress.Expect(2 * own.SpanLength())
		counted = append(counted, *own)
	}
	if len(counted) == 0 {
		return nil
	}
	return a.Replay(ctx, &topic, counted, a.options.Progress, func(replay *partition.Replay) error {
		now := time.Now().UnixMilli()
		result.Controls = replay.Controls(counted[0].Number)
		for _, own := range counted {
			from, to := own.Span()
			err := a.ReadEach(ctx, own.PartitionLog, from, to, a.options.Progress, func(record *kgo.Record) error {
				if replay.Pending(own.Number).Has(record.Offset) {
					if r, verdict, _ := replay.Apply(record, now); verdict != partition.Cancelled {
						result.count(r.Due, now)
					}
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
