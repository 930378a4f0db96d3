package inspect

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/internal/unread"
)

// replay works out what is pending in some of a topic's partitions. Like a relay, it obeys
// the commands behind an open transaction. The caller has added the spans to progress.
func (in *Inspector) replay(ctx context.Context, topic *cluster.DelayTopic, partitions []cluster.DelayPartition, progress *Progress, use func(*partition.Replay) error) error {
	return in.reader.Replay(ctx, topic, partitions, progress, func(replay *partition.Replay) error {
		now := time.Now().UnixMilli()
		for _, p := range partitions {
			_, from := p.Span()
			if err := unread.Each(ctx, in.reader, &p, from, p.End, func(record *kgo.Record) { replay.Look(record, now) }); err != nil {
				return err
			}
		}
		return use(replay)
	})
}
