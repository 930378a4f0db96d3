package kafka

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// With LogAppendTime a mirror would lose its source's timestamps, which its due times and
// its adoption depend on. So that is set only once the group serves the topic. Whether it
// may is for the partitions' owners to find out, who read all of it.

// adoptionInterval is how often the watcher asks whether a mirror has been adopted.
const adoptionInterval = time.Second

// awaitsAdoption reports whether a topic holds mirrored records, and has no commit to show
// that the group serves it. known is false if that is worth asking again soon.
func (w *Watcher) awaitsAdoption(ctx context.Context, c *catalog.Catalog, t *catalog.Topic) (awaits, known bool) {
	ctx, cancel := context.WithTimeout(ctx, 1500*time.Millisecond)
	defer cancel()
	h := w.history[t.ID]
	if h.firstLookAt.IsZero() {
		h.firstLookAt = time.Now()
	}
	if !h.mirrored {
		if h.mirrored, known = w.looksMirrored(ctx, c, t); !h.mirrored {
			return false, known || time.Since(h.firstLookAt) > configGrace
		}
	}
	commits, _ := kadm.NewClient(w.Client).FetchOffsets(ctx, w.Group) // without an answer it goes on waiting
	for _, commit := range commits[t.Name] {
		checkpoint, _, err := partition.CheckpointOf(t.ID, partition.LogState{Committed: max(commit.At, partition.NoOffset), Metadata: commit.Metadata})
		if commit.Err == nil && err == nil && partition.HasServed(&checkpoint) {
			return false, true
		}
	}
	return true, true
}

// looksMirrored reads the first and the last records of a few partitions. A relay leaves
// backups when it starts and stops, and every few seconds while it delivers.
func (w *Watcher) looksMirrored(ctx context.Context, c *catalog.Catalog, t *catalog.Topic) (mirrored, answered bool) {
	const maxPartitions, tailOffsets = 4, 1024
	var partitions []catalog.TopicPartition
	for number := range int32(min(len(t.Partitions), maxPartitions)) {
		partitions = append(partitions, catalog.TopicPartition{Topic: t.Name, Partition: number})
	}
	ends := ListOffsets(ctx, w.Client, c, partitions, HighWatermark)
	partitions = slices.DeleteFunc(partitions, func(tp catalog.TopicPartition) bool {
		answered = answered || ends[tp].Err == nil
		return ends[tp].Err != nil || ends[tp].Offset == 0
	})
	var found atomic.Bool
	var reading sync.WaitGroup
	for tp, start := range ListOffsets(ctx, w.Client, c, partitions, LogStart) {
		if end := ends[tp].Offset; start.Err == nil && start.Offset < end {
			for _, from := range slices.Compact([]int64{start.Offset, max(start.Offset, end-tailOffsets), max(start.Offset, end-2)}) {
				reading.Go(func() {
					records, _, _ := Fetch(ctx, w.Client, FetchPosition{TopicPartition: tp, TopicID: t.ID, Leader: c.Leader(tp), Offset: from}, true) // it is only a sample
					if slices.ContainsFunc(records, func(r *kgo.Record) bool { return partition.KindOf(t.ID, r) == partition.MirroredRecord }) {
						found.Store(true)
					}
				})
			}
		}
	}
	reading.Wait()
	return found.Load(), answered
}
