package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

// WithReplay calls use with an empty replay, on a temporary store for the ids.
func (r *Reader) WithReplay(topic string, topicID [16]byte, use func(*partition.Replay) error) (err error) {
	dir, err := os.MkdirTemp("", "kdelay-replay-")
	if err != nil {
		return fmt.Errorf("a replay needs a temporary directory; set TMPDIR: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	backend, err := disk.Open(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()
	limits := wheel.DefaultLimits()
	limits.IndexChanges *= 5 // it holds no payloads, so the index can have their memory
	store, err := partition.Open(backend, limits, r.Config.Group, rand.Uint64)
	if err != nil {
		return err
	}
	policy := partition.Policy{ProducerTimestamps: r.Config.Timestamps == relay.ProducerTimestamps}
	if delay, ok := r.Rules().DefaultDelays[topic]; ok {
		policy.DefaultDelayMs, policy.HasDefaultDelay = (delay + time.Millisecond - 1).Milliseconds(), true
	}
	return use(store.NewReplay(topic, topicID, policy))
}

// Replay runs the relay's own protocol on some of a topic's partitions, and calls use
// with the outcome. The caller has added the partitions' spans to progress.
func (r *Reader) Replay(ctx context.Context, topic *DelayTopic, partitions []DelayPartition, progress *Progress, use func(*partition.Replay) error) error {
	return r.WithReplay(topic.Name, topic.Partitions[0].TopicID, func(replay *partition.Replay) error {
		now := time.Now().UnixMilli()
		for _, p := range topic.Partitions {
			replay.Know(p.Number, p.Checkpoint)
		}
		for _, p := range partitions {
			from := replay.Begin(p.Number, p.Start, p.End, now)
			_, to := p.Span()
			if err := r.Read(ctx, p.PartitionLog, from, to, progress, func(records []*kgo.Record) error { return replay.Read(now, records...) }); err != nil {
				return err
			}
		}
		if from, needed := replay.ScanFrom(); needed && len(topic.Partitions) > 1 {
			logs := topic.Logs()
			for i, log := range logs {
				logs[i] = log.Skipping(replay.ToScan(log.Number))
			}
			if err := r.ReadArrivedSince(ctx, logs, time.UnixMilli(from), progress, replay.Scan); err != nil {
				return err
			}
			if err := replay.EndScan(); err != nil {
				return err
			}
		}
		return use(replay)
	})
}

// ReadArrivedSince reads a delay topic's logs from a time on. Old timestamps can hide
// records that arrived since, so before it hands on an arrival it goes back for those.
func (r *Reader) ReadArrivedSince(ctx context.Context, logs []PartitionLog, since time.Time, progress *Progress, handle func(*kgo.Record) error) error {
	var log PartitionLog
	readFrom := int64(partition.NoOffset)
	return r.ReadSince(ctx, logs, since, progress, func(record *kgo.Record) error {
		if readFrom == partition.NoOffset || record.Partition != log.Number {
			log = logs[slices.IndexFunc(logs, func(l PartitionLog) bool { return l.Number == record.Partition })]
			readFrom = record.Offset
		}
		if first, ok := partition.FirstArrived(log.TopicID, record); ok && max(first, log.Start) < readFrom {
			first = max(first, log.Start)
			progress.Expect(readFrom - first)
			if err := r.ReadEach(ctx, log, first, readFrom, progress, handle); err != nil {
				return err
			}
			readFrom = first
		}
		return handle(record)
	})
}
