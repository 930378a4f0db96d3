package inspect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

// replay returns the pending offsets of some of a topic's partitions, by
// number. It runs the relay's own protocol, on a temporary store for the ids.
// The caller has added the partitions' spans to progress.
func (in *Inspector) replay(ctx context.Context, topic *cluster.DelayTopic, partitions []cluster.DelayPartition, progress *Progress) (_ map[int32]*offsets.Set, err error) {
	dir, err := os.MkdirTemp("", "kdelay-replay-")
	if err != nil {
		return nil, fmt.Errorf("a replay needs a temporary directory; set TMPDIR: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	backend, err := disk.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()
	store, err := partition.Open(backend, wheel.DefaultLimits(), in.reader.Config.Group, rand.Uint64)
	if err != nil {
		return nil, err
	}

	policy := partition.Policy{ProducerTimestamps: in.reader.Config.Timestamps == relay.ProducerTimestamps}
	replay := store.NewReplay(topic.Name, partitions[0].TopicID, policy)
	now := time.Now().UnixMilli()
	pending := make(map[int32]*offsets.Set)
	for _, p := range topic.Partitions {
		replay.Know(p.Number, p.Checkpoint)
	}
	for _, p := range partitions {
		from := replay.Begin(p.Number, p.Start, p.End, now)
		_, to := p.Span()
		if err := in.reader.ReadEach(ctx, p.PartitionLog, from, to, progress, func(record *kgo.Record) error { return replay.Read(record, now) }); err != nil {
			return nil, err
		}
		pending[p.Number] = replay.Pending(p.Number)
	}

	if from, needed := replay.ScanFrom(); needed && len(topic.Partitions) > 1 {
		if err = in.readArrivedSince(ctx, topic.Logs(), time.UnixMilli(from), progress, replay.Scan); err == nil {
			err = replay.EndScan()
		}
	}
	return pending, err
}

// readArrivedSince reads a delay topic's logs from a time on. Old timestamps can hide
// records that arrived since, so before it hands on an arrival it goes back for those.
func (in *Inspector) readArrivedSince(ctx context.Context, logs []cluster.PartitionLog, since time.Time, progress *Progress, handle func(*kgo.Record) error) error {
	var log cluster.PartitionLog
	readFrom := int64(partition.NoOffset)
	return in.reader.ReadSince(ctx, logs, since, progress, func(record *kgo.Record) error {
		if readFrom == partition.NoOffset || record.Partition != log.Number {
			log = logs[slices.IndexFunc(logs, func(l cluster.PartitionLog) bool { return l.Number == record.Partition })]
			readFrom = record.Offset
		}
		if first, ok := partition.FirstArrived(log.TopicID, record); ok && max(first, log.Start) < readFrom {
			first = max(first, log.Start)
			progress.Expect(readFrom - first)
			if err := in.reader.ReadEach(ctx, log, first, readFrom, progress, handle); err != nil {
				return err
			}
			readFrom = first
		}
		return handle(record)
	})
}
