package partition

import (
	"errors"
	"slices"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// LogState is what Kafka holds of a partition. The commit must be stable, and be
// fetched before the rest.
type LogState struct {
	Committed int64 // NoOffset if there is no commit
	Metadata  string
	Start     int64
	End       int64 // the high watermark
	// Where the leader epochs of the commit and of [Partition.Epoch] end in the
	// log as it is now, or NoOffset if that is not known.
	CommitEpochEnd, OwnEpochEnd int64
}

// Resumption says how a partition was taken up.
type Resumption struct {
	Warm    bool // the store was reused
	Reset   bool // the commit was not a relay's
	StoodIn bool // there was no commit, and the store's checkpoint may be stale
	// TruncatedAt, unless NoOffset, is where Kafka has cut the log.
	TruncatedAt int64
	// Lost counts offsets that Kafka dropped and that the store does not cover.
	Lost int64
	// Committed is the batch that was in doubt, if it turns out to have committed.
	Committed *Batch
}

// Resume makes the caller the partition's owner, which then reads on from
// Position unless it is [Partition.Rescuing]. An error means that the commit must
// be left alone.
func (t *Topic) Resume(p *Partition, log LogState, now int64) (Resumption, error) {
	p.Revoke()
	how := Resumption{TruncatedAt: NoOffset}
	checkpoint, uncommitted, err := p.checkpointIn(log, &how)
	if err != nil {
		return how, err
	}
	if b := p.unknown; b != nil && b.Next == checkpoint {
		b.applyLate()
		how.Committed = b
	}
	p.unknown = nil

	cut, epochEnd := log.End, log.CommitEpochEnd
	if how.StoodIn {
		epochEnd = log.OwnEpochEnd
	} else if uncommitted {
		epochEnd = NoOffset
	}
	if epochEnd != NoOffset && epochEnd < checkpoint.Read {
		cut = min(cut, epochEnd)
	}
	how.Warm = p.adopt(checkpoint, log, cut, now)
	if !how.Warm {
		if written := max(checkpoint.Read, checkpoint.Wrote); cut < written {
			how.TruncatedAt, how.Lost = cut, written-cut
			checkpoint.Truncate(cut, p.store.newLineage())
			uncommitted = true
		}
		p.reset(checkpoint)
	}
	if how.StoodIn {
		// Other owners may have gone on from this checkpoint, with appends anywhere
		// and with stores that must not take what follows here for their future.
		p.Checkpoint.Lineage, p.Checkpoint.Wrote, p.RescuedTo = p.store.newLineage(), log.End, log.End
	}
	if p.Rescuing() {
		how.TruncatedAt = p.Truncated
	} else if p.Position < log.Start {
		how.Lost += log.Start - p.Position
		p.Position, p.Epoch = log.Start, -1
	}

	*p = Partition{store: p.store, wheel: p.wheel, state: p.state, topic: t, uncommitted: uncommitted, logStart: log.Start, lastLow: p.Checkpoint.Low}
	t.own(p)
	p.store.wheels.Changed()
	return how, nil
}

// Revoke ends the caller's ownership, until the next [Topic.Resume].
func (p *Partition) Revoke() {
	if p.topic != nil {
		p.topic.disown(p)
		p.topic = nil
	}
}

// Owned reports whether the partition has been resumed and not released since.
func (p *Partition) Owned() bool { return p.topic != nil }

// Rescuing reports that Kafka has cut the log short of Position. Nothing may be
// ingested while the records that it lost are being written again.
func (p *Partition) Rescuing() bool { return p.Truncated != NoOffset }

// CommitKind says what a group's commit is to a partition.
type CommitKind uint8

// The kinds of commit.
const (
	NoCommit    CommitKind = iota // there is none, or it is of an earlier topic of this name
	ResetCommit                   // an operator moved the offset
	RelayCommit                   // it holds a checkpoint
)

// CheckpointOf returns where a relay with an empty disk would resume. Without a
// relay's commit, that is the start of a lineage that has no name yet. An error
// means that the commit must be left alone.
func CheckpointOf(topicID [16]byte, log LogState) (offsets.Checkpoint, CommitKind, error) {
	if log.Committed != NoOffset {
		checkpoint, err := offsets.Parse(log.Committed, log.Metadata)
		switch {
		case errors.Is(err, offsets.ErrForeign):
			return offsets.Begin(topicID, 0, min(max(log.Committed, log.Start), log.End), log.End), ResetCommit, nil
		case err != nil || checkpoint.TopicID == topicID:
			return checkpoint, RelayCommit, err
		}
	}
	return offsets.Begin(topicID, 0, log.Start, log.End), NoCommit, nil
}

// checkpointIn returns the checkpoint to go on from, and whether Kafka lacks it.
func (p *Partition) checkpointIn(log LogState, how *Resumption) (offsets.Checkpoint, bool, error) {
	if how.StoodIn = log.Committed == NoOffset && p.Checkpoint.Sequence > 0; how.StoodIn {
		return p.Checkpoint, true, nil
	}
	checkpoint, kind, err := CheckpointOf(p.TopicID, log)
	if kind == RelayCommit {
		return checkpoint, false, err
	}
	how.Reset, checkpoint.Lineage = kind == ResetCommit, p.store.newLineage()
	if p.hasOnlyRead(checkpoint.Low, log) {
		p.Checkpoint = checkpoint
	}
	return checkpoint, true, nil
}

// hasOnlyRead reports that the store holds the log from low on, as it still is, and
// has settled nothing. That is how any lineage begins, so a first reading of a
// long backlog outlives a crash.
func (p *Partition) hasOnlyRead(low int64, log LogState) bool {
	untouched := p.Checkpoint == offsets.Begin(p.TopicID, p.Checkpoint.Lineage, low, p.Checkpoint.Wrote)
	return untouched && !p.Rescuing() && p.Position <= min(log.End, log.OwnEpochEnd)
}

// adopt brings the store up to a checkpoint, and reports whether it could. What
// the checkpoint says of offsets from cut on no longer holds.
func (p *Partition) adopt(checkpoint offsets.Checkpoint, log LogState, cut, now int64) bool {
	if !checkpoint.Follows(p.Checkpoint) {
		return false
	}
	ownCut := log.End
	if log.OwnEpochEnd != NoOffset {
		ownCut = min(ownCut, log.OwnEpochEnd)
	}
	if p.Rescuing() {
		ownCut = min(ownCut, p.Truncated)
	}
	if ownCut < p.Position {
		if checkpoint.Read > ownCut && cut >= checkpoint.Read {
			return false // another owner has since read what now stands there
		}
		p.Truncated = min(ownCut, cut)
	} else if cut < max(checkpoint.Read, checkpoint.Wrote) {
		return false
	}

	if checkpoint.Low > p.Position {
		p.Position, p.Epoch = checkpoint.Low, -1
	}
	before := p.Pending.Len()
	p.Pending.RemoveBelow(checkpoint.Low)
	p.WithID.RemoveBelow(checkpoint.Low)
	if before > 0 {
		p.wheel.Discard(p.wheel.Bytes() / before * (before - p.Pending.Len()))
	}
	p.RequiredCancels = slices.DeleteFunc(p.RequiredCancels, func(o requiredCancel) bool { return o.Offset < checkpoint.Low })
	frontierMoved := checkpoint.Frontier != p.Checkpoint.Frontier
	p.Checkpoint = checkpoint
	return p.dropSettled(frontierMoved, now)
}

// dropSettled walks the wheel up to the frontier. Records there that were not
// read when it passed are still pending, and are filed as behind it. It gives up
// if those do not fit in memory.
func (p *Partition) dropSettled(frontierMoved bool, now int64) bool {
	const mostBytes = 16 << 20
	var behind []wheel.Item
	for bytes := 0; ; {
		queued, ok := p.wheel.First()
		unread := queued.ID >= p.Checkpoint.Read
		if !ok || !p.Checkpoint.Behind(keyOf(queued)) || unread && !frontierMoved {
			break
		}
		item, ok := p.wheel.Pop()
		if !ok || !unread {
			p.settle(queued.ID)
			continue
		}
		if bytes += len(item.Payload); bytes > mostBytes {
			return false
		}
		behind = append(behind, wheel.Item{Key: p.wheelKey(keyOf(queued)), Payload: slices.Clone(item.Payload)})
	}
	for _, item := range behind {
		p.wheel.Add(item, now)
	}
	return true
}
