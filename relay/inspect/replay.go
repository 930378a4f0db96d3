package inspect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

// span returns the offsets that decide what is pending. The relay's last copies
// count even behind an open transaction, as the checkpoint has let go of their originals.
func (p *delayPartition) span() (from, to int64) {
	from, to = max(p.start, p.checkpoint.Low), p.stable
	if p.committed {
		to = max(to, min(p.checkpoint.Wrote, p.end))
	}
	return min(from, to), to
}

func (p *delayPartition) spanned() int64 {
	from, to := p.span()
	return to - from
}

// replay returns the pending offsets of some of a topic's partitions, by
// number. It runs the relay's own protocol, on a temporary store for the ids.
// The caller has told the meter to expect the partitions' spans.
func (in *Inspector) replay(ctx context.Context, topic *delayTopic, partitions []delayPartition, meter *Progress) (_ map[int32]*offsets.Set, err error) {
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
	ledger, err := partition.Open(backend, wheel.DefaultLimits(), in.cfg.Group, rand.Uint64)
	if err != nil {
		return nil, err
	}

	policy := partition.Policy{ProducerTimestamps: in.cfg.Timestamps == relay.ProducerTimestamps}
	replay := ledger.NewReplay(topic.name, partitions[0].topicID, policy)
	now := time.Now().UnixMilli()
	pending := make(map[int32]*offsets.Set)
	for _, p := range partitions {
		found := partition.LogState{
			Committed: p.checkpoint.Low, Start: p.start, End: p.end,
			CommitEpochEnd: partition.NoOffset, OwnEpochEnd: partition.NoOffset,
		}
		if p.committed {
			found.Metadata = p.checkpoint.Metadata()
		}
		from, err := replay.Begin(p.number, found, now)
		if err != nil {
			return nil, p.fail(err)
		}
		_, to := p.span()
		if err := in.readEach(ctx, p.partitionLog, from, to, meter, func(record *kgo.Record) error { return replay.Read(record, now) }); err != nil {
			return nil, err
		}
		pending[p.number] = replay.Pending(p.number)
	}

	if from, needed := replay.ScanFrom(); needed && len(topic.partitions) > 1 {
		err = in.readSince(ctx, topic.logs(), time.UnixMilli(from), meter, replay.Scan)
	}
	return pending, err
}
