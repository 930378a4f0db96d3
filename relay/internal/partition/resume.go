package partition

import (
	"errors"

	"example.com/kdelay/offsets"
)

// LogState is what Kafka holds of a partition. The commit must be fetched before
// the rest, and be stable unless it is for a standby.
type LogState struct {
	Committed int64 // NoOffset if there is no commit
	Metadata  string
	Start     int64
	End       int64 // the high watermark
	// Where the leader epochs of the commit and of [Partition.Position] end in the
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
	// Committed means that the batch whose outcome was unknown did commit.
	Committed bool
}

// Resume has the caller hold the partition in a role. It then reads on from
// Position unless it is [Partition.Rescuing]. An error means that the commit must
// be left alone.
func (t *Topic) Resume(p *Partition, log LogState, role Role, now int64) (Resumption, error) {
	p.Revoke()
	how := Resumption{TruncatedAt: NoOffset}
	checkpoint, uncommitted, err := p.checkpointIn(log, &how)
	if err != nil {
		return how, err
	}
	if b := p.unknown; b != nil && b.Next == checkpoint {
		b.apply()
		how.Committed = true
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
	// A standby keeps what Kafka has lost only for as long as no owner has gone on without it.
	overtaken := role == Standby && checkpoint != p.state.Checkpoint
	how.Warm = p.adopt(checkpoint, log, cut) && (!overtaken || !p.Rescuing())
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
		p.state.Checkpoint.Lineage, p.state.Checkpoint.Wrote, p.state.RescuedTo = p.store.newLineage(), log.End, log.End
	}
	if p.Rescuing() {
		how.TruncatedAt = p.state.Truncated
		gone := p.state.Evicted.Offsets.RemoveFrom(p.state.Truncated)
		how.Lost += gone.Len()
		p.settleAll(gone)
	} else if p.state.Position < log.Start {
		p.state.Missed, p.state.MissedBelow = p.state.Missed+log.Start-p.state.Position, log.Start
		p.state.Position, p.state.Epoch = log.Start, -1
	}

	c := &p.state.Checkpoint
	*p = Partition{
		store: p.store, wheel: p.wheel, state: p.state, topic: t, role: role, following: following{last: commit{log.Committed, log.Metadata}},
		uncommitted: uncommitted, readyAt: max(c.Read, c.Wrote), resumed: logEnd{log.End, now},
	}
	how.Lost += p.LogStartsAt(log.Start)
	t.hold(p)
	p.store.wheels.Changed()
	return how, nil
}

// Revoke ends the caller's hold, until the next [Topic.Resume]. No batch may
// be in flight.
func (p *Partition) Revoke() {
	if p.topic != nil {
		p.topic.release(p)
		p.topic = nil
	}
}

// Held reports whether the partition has been resumed and not revoked since.
func (p *Partition) Held() bool { return p.topic != nil }

// Rescuing reports that Kafka has cut the log short of Position. Nothing may be
// ingested while the records that it lost are being written again.
func (p *Partition) Rescuing() bool { return p.state.Truncated != NoOffset }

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
	if how.StoodIn = log.Committed == NoOffset && p.state.Checkpoint.Sequence > 0; how.StoodIn {
		return p.state.Checkpoint, true, nil
	}
	checkpoint, kind, err := CheckpointOf(p.state.TopicID, log)
	if kind == RelayCommit {
		return checkpoint, false, err
	}
	how.Reset, checkpoint.Lineage = kind == ResetCommit, p.store.newLineage()
	if p.hasOnlyRead(checkpoint.Low, log) {
		p.state.Checkpoint = checkpoint
	}
	return checkpoint, true, nil
}

// hasOnlyRead reports that the store holds the log from low on, as it still is, and
// has settled nothing. That is how any lineage begins, so a first reading of a
// long backlog outlives a crash.
func (p *Partition) hasOnlyRead(low int64, log LogState) bool {
	return p.untouched() && p.state.Checkpoint.Low == low && p.state.Position <= min(log.End, log.OwnEpochEnd)
}

func (p *Partition) untouched() bool {
	c := &p.state.Checkpoint
	return *c == offsets.Begin(p.state.TopicID, c.Lineage, c.Low, c.Wrote) && !p.Rescuing()
}

// canFollow reports whether what the store has worked out still holds under a checkpoint.
func (p *Partition) canFollow(checkpoint offsets.Checkpoint) bool {
	return checkpoint.Follows(p.state.Checkpoint) || p.untouched() && checkpoint.Sequence > 0 && checkpoint.Low >= p.state.Checkpoint.Low
}

// adopt brings the store up to a checkpoint, and reports whether it could. What
// the checkpoint says of offsets from cut on no longer holds.
func (p *Partition) adopt(checkpoint offsets.Checkpoint, log LogState, cut int64) bool {
	if !p.canFollow(checkpoint) {
		return false
	}
	ownCut := log.End
	if log.OwnEpochEnd != NoOffset {
		ownCut = min(ownCut, log.OwnEpochEnd)
	}
	if p.Rescuing() {
		ownCut = min(ownCut, p.state.Truncated)
	}
	if ownCut < p.state.Position {
		if min(checkpoint.Read, cut) > ownCut {
			return false // another owner has since read what now stands there
		}
		p.state.Truncated = min(ownCut, cut)
	} else if cut < max(checkpoint.Read, checkpoint.Wrote) {
		return false
	}

	p.follow(checkpoint)
	return true
}
