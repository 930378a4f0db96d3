package inspect

import (
	"context"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// replay returns the pending offsets of some of a topic's partitions, by
// number. The caller has added the partitions' spans to progress.
func (in *Inspector) replay(ctx context.Context, topic *cluster.DelayTopic, partitions []cluster.DelayPartition, progress *Progress) (map[int32]*offsets.Set, error) {
	pending := make(map[int32]*offsets.Set)
	return pending, in.reader.Replay(ctx, topic, partitions, progress, func(replay *partition.Replay) error {
		for _, p := range partitions {
			pending[p.Number] = replay.Pending(p.Number)
		}
		return nil
	})
}
