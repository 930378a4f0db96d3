package partition

import (
	"errors"
	"slices"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// Found is what Kafka holds of a partition. The commit must be stable, and be
// fetched before the rest.
type Found struct {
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
func (t *Topic) Resume(p *Partition, found Found, now int64) (Resumption, error) {
	p.Release()
	how := Resumption{TruncatedAt: NoOffset}
	checkpoint, uncommitted, err := p.checkpointIn(found, &how)
	if err != nil {
		return how, err
	}
	if b := p.doubt; b != nil && b.Next == checkpoint {
		b.applyLate()
		how.Committed = b
	}
	p.doubt = nil

	cut, epochEnd := found.End, found.CommitEpochEnd
	if how.StoodIn {
		epochEnd = found.OwnEpochEnd
	} else if uncommitted {
		epochEnd = NoOffset
	}
	if epochEnd != NoOffset && epochEnd < checkpoint.Read {
		cut = min(cut, epochEnd)
	}
	how.Warm = p.adopt(checkpoint, found, cut, now)
	if !how.Warm {
		if written := max(checkpoint.Read, checkpoint.Wrote); cut < written {
			how.TruncatedAt, how.Lost = cut, written-cut
			checkpoint.Truncate(cut, p.ledger.newLineage())
			uncommitted = true
		}
		p.reset(checkpoint)
	}
	if how.StoodIn {
		// Other owners may have gone on from this checkpoint, with appends anywhere
		// and with stores that must not take what follows here for their future.
		p.Checkpoint.Lineage, p.Checkpoint.Wrote, p.RescuedTo = p.ledger.newLineage(), found.End, found.End
	}
	if p.Rescuing() {
		how.TruncatedAt = p.Truncated
	} else if p.Position < found.Start {
		how.Lost += found.Start - p.Position
		p.Position, p.Epoch = found.Start, -1
	}

	*p = Partition{ledger: p.ledger, wheel: p.wheel, state: p.state, topic: t, uncommitted: uncommitted, logStart: found.Start, lastLow: p.Checkpoint.Low}
	t.own(p)
	p.ledger.store.Changed()
	return how, nil
}

// Release ends the caller's ownership, until the next [Topic.Resume].
func (p *Partition) Release() {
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

// checkpointIn returns the checkpoint to go on from, and whether Kafka lacks it.
func (p *Partition) checkpointIn(found Found, how *Resumption) (offsets.Checkpoint, bool, error) {
	low := found.Start
	if found.Committed == NoOffset {
		if how.StoodIn = p.Checkpoint.Sequence > 0; how.StoodIn {
			return p.Checkpoint, true, nil
		}
	} else {
		checkpoint, err := offsets.Parse(found.Committed, found.Metadata)
		switch {
		case errors.Is(err, offsets.ErrForeign):
			how.Reset, low = true, min(max(found.Committed, found.Start), found.End)
		case err != nil || checkpoint.TopicID == p.TopicID:
			return checkpoint, false, err
		}
	}
	begun := offsets.Begin(p.TopicID, p.ledger.newLineage(), low, found.End)
	if p.hasOnlyRead(low, found) {
		p.Checkpoint = begun
	}
	return begun, true, nil
}

// hasOnlyRead reports that the store holds the log from low on, as it still is, and
// has settled nothing. That is how any lineage begins, so a first reading of a
// long backlog outlives a crash.
func (p *Partition) hasOnlyRead(low int64, found Found) bool {
	untouched := p.Checkpoint == offsets.Begin(p.TopicID, p.Checkpoint.Lineage, low, p.Checkpoint.Wrote)
	return untouched && !p.Rescuing() && p.Position <= min(found.End, found.OwnEpochEnd)
}

// adopt brings the store up to a checkpoint, and reports whether it could. What
// the checkpoint says of offsets from cut on no longer holds.
func (p *Partition) adopt(checkpoint offsets.Checkpoint, found Found, cut, now int64) bool {
	if !checkpoint.Follows(p.Checkpoint) {
		return false
	}
	ownCut := found.End
	if found.OwnEpochEnd != NoOffset {
		ownCut = min(ownCut, found.OwnEpochEnd)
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
	p.Named.RemoveBelow(checkpoint.Low)
	if before > 0 {
		p.wheel.Discard(p.wheel.Bytes() / before * (before - p.Pending.Len()))
	}
	p.Owed = slices.DeleteFunc(p.Owed, func(o owed) bool { return o.Offset < checkpoint.Low })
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
		filed, ok := p.wheel.First()
		unread := filed.ID >= p.Checkpoint.Read
		if !ok || !p.Checkpoint.Behind(keyOf(filed)) || unread && !frontierMoved {
			break
		}
		item, ok := p.wheel.Pop()
		if !ok || !unread {
			p.settle(filed.ID)
			continue
		}
		if bytes += len(item.Payload); bytes > mostBytes {
			return false
		}
		behind = append(behind, wheel.Item{Key: p.filing(keyOf(filed)), Payload: slices.Clone(item.Payload)})
	}
	for _, item := range behind {
		p.wheel.Add(item, now)
	}
	return true
}
