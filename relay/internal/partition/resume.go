package partition

import "example.com/kdelay/offsets"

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
	Warm bool // the store was reused
	// ResetTo, unless NoOffset, is where an operator had moved the group's offset.
	ResetTo int64
	// Restored means that no commit counted, so the checkpoint is a backup or the store's own.
	Restored bool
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
	how := Resumption{ResetTo: NoOffset, TruncatedAt: NoOffset}
	from, err := p.startingPoint(log, t.MixedGroup, role == Active && p.claiming.searched)
	if err != nil {
		return how, err
	}
	checkpoint, uncommitted := from.checkpoint, from.source != fromCommit
	if b := p.unknown; b != nil && b.Next == checkpoint {
		b.apply()
		how.Committed = true
	}
	p.unknown = nil
	if checkpoint.Epoch == 0 && !t.MixedGroup && role == Active && !from.searching {
		// What the first release may have read keeps its meaning.
		checkpoint.Epoch, checkpoint.Confirmed, checkpoint.Rules2From, uncommitted = 1, hasServed(&checkpoint), log.End, true
	}
	if from.resetTo != NoOffset && !from.searching {
		how.ResetTo = from.resetTo
		checkpoint.Rewind(from.resetTo)
	}

	cut, epochEnd := log.End, map[checkpointSource]int64{fromCommit: log.CommitEpochEnd, fromStore: log.OwnEpochEnd, fromBackup: NoOffset, fromStart: NoOffset}[from.source]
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
	if how.Restored = !from.searching && (from.source == fromStore || from.source == fromBackup); how.Restored {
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
		p.noteMissed(log.Start)
		p.skipTo(log.Start)
	}
	switch {
	case p.Rescuing():
	case !how.Warm && epochEnd != NoOffset: // other commands may now lie where the checkpoint's did
		p.lookAgain(min(log.End, epochEnd))
	default:
		p.lookAgain(log.End)
	}

	c := &p.state.Checkpoint
	*p = Partition{
		store: p.store, wheel: p.wheel, state: p.state, topic: t, role: role, following: following{last: commit{log.Committed, log.Metadata}},
		uncommitted: uncommitted, readyAt: max(c.Read, c.Wrote), resumed: logEnd{log.End, now, p.store.tick()}, lookTo: log.End,
		claiming: claiming{searching: from.searching, restores: from.source != fromStart || from.resetTo != NoOffset, founderEnd: NoOffset},
		backups:  backups{wanted: true},
	}
	if p.restartPasses(); p.Rescuing() {
		p.lookTo = 0 // it cannot read on until it has finished
	}
	how.Lost += p.LogStartsAt(log.Start)
	t.hold(p)
	p.store.wheels.Changed()
	return how, nil
}

// noteMissed counts the offsets that Kafka has dropped unread, but for the last owner's backups.
func (p *Partition) noteMissed(logStart int64) {
	s := &p.state
	from, c := s.Position, &s.Checkpoint
	backups := max(0, min(logStart, c.Read+c.BackupOffsets)-max(from, c.Read))
	s.Missed, s.MissedBelow = s.Missed+logStart-from-backups, logStart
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

// untouched reports that the store has only read, and settled nothing by a checkpoint.
func (p *Partition) untouched() bool {
	c := &p.state.Checkpoint
	return (c.Sequence == 0 || !hasServed(c)) && c.Read == c.Low && c.Frontier == offsets.NoFrontier && !p.Rescuing()
}

// canFollow reports whether what the store has worked out still holds under a checkpoint.
func (p *Partition) canFollow(checkpoint offsets.Checkpoint) bool {
	own := &p.state.Checkpoint
	differFrom, differTo := min(own.Rules2(), checkpoint.Rules2()), max(own.Rules2(), checkpoint.Rules2())
	switch {
	case max(differFrom, own.Low) < min(differTo, p.state.Position):
		return false // it has read some records by other rules
	case checkpoint.Low < own.Low:
		return false
	case checkpoint.Floor > own.Floor:
		return false // it has let a mirror's records supersede their own copies
	case p.untouched():
		return checkpoint.Sequence > 0 || checkpoint.Follows(*own)
	}
	return checkpoint.Follows(*own) && checkpoint.Read >= own.Read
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
		if !hasServed(&checkpoint) && checkpoint.Epoch > 0 || p.state.Backup.refuses(p.store.group, &checkpoint) {
			return false // the records are not this group's to rescue
		}
		p.state.Truncated = min(ownCut, cut)
	} else if cut < max(checkpoint.Read, checkpoint.Wrote) {
		return false
	}

	p.follow(checkpoint)
	return true
}
