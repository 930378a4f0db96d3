package cluster

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/relay/internal/partition"
)

// Search bounds the reading that it takes to find each partition's backup in force.
type Search struct {
	Offsets int64         // back from a partition's end
	Timeout time.Duration // for all partitions together
}

var (
	// QuickSearch finds the backups of a topic that is being served, or has been lately.
	QuickSearch = Search{Offsets: 4096, Timeout: 2 * time.Second}
	// FullSearch reads as far as it must. A partition that it cannot read has an error.
	FullSearch = Search{Offsets: math.MaxInt64, Timeout: math.MaxInt64}
)

// restore gives each partition the checkpoint that a relay would go on from.
func (r *Reader) restore(ctx context.Context, topics []DelayTopic, search Search) {
	ctx, cancel := context.WithTimeout(ctx, search.Timeout)
	defer cancel()
	var searches errgroup.Group
	searches.SetLimit(8)
	for _, topic := range topics {
		for i := range topic.Partitions {
			if p := &topic.Partitions[i]; p.Err == nil {
				searches.Go(func() error {
					switch err := r.findBackup(ctx, p, search.Offsets); {
					case partition.IsNewerFormat(err), err != nil && search == FullSearch:
						p.Err = err
					default:
						p.Unsure = p.Unsure || err != nil
						p.restore(r.Config.Group)
					}
					return nil
				})
			}
		}
	}
	_ = searches.Wait() // each error is its partition's
}

// findBackup reads a partition backwards, in growing steps. It reads past open
// transactions, and tells by the markers which backups are committed.
func (r *Reader) findBackup(ctx context.Context, p *DelayPartition, maxOffsets int64) error {
	const firstStep, maxStep = 16, 1 << 16
	// An owner stops at a backup that overrides its own, so there is none below what it has read.
	floor := p.Start
	if p.Checkpoint.Confirmed {
		floor = max(floor, p.Checkpoint.Read)
	}
	var found []partition.Backup // the last first
	defer func() {
		for _, backup := range slices.Backward(found) {
			p.Backup.Note(backup)
		}
	}()
	commits := map[int64]bool{} // by producer id, what its next marker says
	for to, step := p.End, int64(firstStep); to > floor; step = min(4*step, maxStep) {
		if p.Unsure = p.End-to >= maxOffsets; p.Unsure {
			return nil
		}
		from := max(floor, to-step)
		sightings, err := r.sightings(ctx, p, from, to)
		if err != nil {
			return err
		}
		for _, s := range slices.Backward(sightings) {
			switch {
			case s.backup == nil:
				commits[s.producer] = s.commits
			case s.producer < 0 || commits[s.producer]:
				found = append(found, *s.backup)
				if c := &s.backup.Checkpoint; c.Confirmed && !s.backup.Mirrored {
					floor = max(floor, c.Read)
				}
			}
		}
		to = from
	}
	return nil
}

// sighting is a backup, or else a transaction's marker.
type sighting struct {
	backup   *partition.Backup
	producer int64 // -1 outside a transaction
	commits  bool
}

func (r *Reader) sightings(ctx context.Context, p *DelayPartition, from, to int64) (found []sighting, err error) {
	err = r.read(ctx, p.PartitionLog, from, to, true, nil, func(records []*kgo.Record) error {
		for _, record := range records {
			s := sighting{producer: -1}
			if record.Attrs.IsTransactional() {
				s.producer = record.ProducerID
			}
			if record.Attrs.IsControl() {
				const commitMarker = 1 // the key is a version and a type
				s.commits = len(record.Key) == 4 && binary.BigEndian.Uint16(record.Key[2:]) == commitMarker
				found = append(found, s)
			} else if backup, ok, err := partition.ParseControl(&p.Checkpoint, record); err != nil {
				return p.Wrap(err)
			} else if ok {
				backup.Layout, s.backup = nil, &backup
				found = append(found, s)
			}
		}
		return nil
	})
	return found, err
}
