package partition

import (
	"slices"

	"example.com/kdelay/offsets"
)

// A standby reads and scans as the owner does, but writes nothing. It follows the
// owner's commits to drop what is settled. To take over, it only has to follow the
// last one.

// Role says what a relay does with a partition.
type Role uint8

// The roles.
const (
	Active Role = iota
	Standby
)

// following is a standby's progress with the owner's commits.
type following struct {
	last     commit              // that it was given
	next     *offsets.Checkpoint // that it has yet to read up to
	takeOver bool                // once it has
	pruning  bool                // the owner may have written some pending cancels
}

type commit struct {
	offset   int64
	metadata string
}

// Role returns the partition's role as of now. A standby that is taking over is
// still one until it has read the last owner's appends.
func (p *Partition) Role() Role { return p.role }

// Demote makes the partition a standby, and keeps all that it knows.
func (p *Partition) Demote() { p.role, p.following.takeOver, p.pass = Standby, false, pass{} }

// Follow gives a standby the latest commit, which was asked for when it was at an
// offset. To become Active, the commit must be stable. Follow reports false if the
// partition cannot simply read on, and must be resumed.
func (p *Partition) Follow(log LogState, askedAt int64, role Role) bool {
	// It is quicker to skip more offsets than this than to read them.
	const maxSkipped = 100_000
	s, f := &p.state, &p.following
	latest := commit{log.Committed, log.Metadata}
	if role == Standby && latest == f.last {
		return true
	}
	checkpoint, kind, err := CheckpointOf(s.TopicID, log)
	if role == Standby && kind == RelayCommit && checkpoint.Sequence < s.Checkpoint.Sequence && s.Checkpoint.Follows(checkpoint) {
		return true // the markers of its own last transaction are not written yet
	}
	before := func(end, offset int64) bool { return end != NoOffset && end < offset }
	truncated := p.Rescuing() || before(log.OwnEpochEnd, askedAt) || before(log.CommitEpochEnd, checkpoint.Read) ||
		log.End < max(askedAt, checkpoint.Read, checkpoint.Wrote)
	if err != nil || kind != RelayCommit || truncated || !p.canFollow(checkpoint) || checkpoint.Low > s.Position+maxSkipped {
		return false
	}
	*f = following{last: latest, next: &checkpoint, takeOver: role == Active}
	p.lookTo = log.End
	p.followWhenRead()
	return true
}

// followWhenRead waits for the owner's copies. Without them, a record that has been
// carried would look settled, and the scan would drop its cancel (read-before-following).
func (p *Partition) followWhenRead() {
	f := &p.following
	if f.next == nil || p.state.Position < max(f.next.Low, f.next.Wrote) {
		return
	}
	p.follow(*f.next)
	if p.uncommitted, p.claiming = false, (claiming{founderEnd: NoOffset}); f.takeOver {
		p.backups = backups{wanted: true}
		p.restartPasses()
		p.role, p.carrying, p.readyAt = Active, carrying{}, max(p.readyAt, f.next.Read, f.next.Wrote)
		// The owner's transactions may have held the last stable offset, so ask again.
		p.barrier.latest, p.topic.trackers[p.state.Number].requested = p.barrier.latestHigh, EndOffsetRequest{}
	}
	*f = following{last: f.last, pruning: !f.takeOver}
	p.store.wheels.Changed()
}

// AwaitsCommit reports that the owner's next commit is likely to settle something.
func (p *Partition) AwaitsCommit(now int64) bool {
	h, queued := p.head()
	return p.state.Position > p.state.Checkpoint.Read || queued && h.Due <= now || len(p.pendingCancels) > 0
}

// Following reports that the partition has yet to read up to the commit that it was given.
func (p *Partition) Following() bool { return p.following.next != nil }

// pruneCancels forgets some pending cancels that the owner has dealt with, and
// reports whether that took a whole step.
func (p *Partition) pruneCancels() bool {
	f := &p.following
	for range maxEventsAtOnce {
		if f.pruning = f.pruning && p.role == Standby && len(p.pendingCancels) > 0 && !p.unread.any(); !f.pruning || !p.Ready() {
			return false
		}
		if h, ok := p.supersededBy(&p.pendingCancels[0]); ok && p.state.Pending.Has(h.offset) {
			f.pruning = false
			return false
		}
		p.pendingCancels = p.pendingCancels[1:]
	}
	return true
}

// CaughtUp reports whether the partition has been read to an offset, and could go on
// from there at once if it were active.
func (p *Partition) CaughtUp(offset int64) bool {
	s := &p.state
	scanned := s.OldestWithID == Never || p.topic.ProducerTimestamps || p.coverage == covered && p.topic.scanned.tick != 0
	caughtUp := p.Rescuing() || s.Position >= offset && p.Ready() && scanned && s.Missed == 0
	if caughtUp && !s.WasCaughtUp {
		s.WasCaughtUp = true
		p.store.wheels.Changed()
	}
	return caughtUp
}

// WasCaughtUp reports whether the store's copy has ever caught up.
func (p *Partition) WasCaughtUp() bool { return p.state.WasCaughtUp }

// Bytes returns the size of the partition's wheel.
func (p *Partition) Bytes() int64 { return p.wheel.Bytes() }

// forgetUnwritten drops the arrivals that an owner has read past without writing them.
func (list *arrivals) forgetUnwritten(read int64) {
	*list = slices.DeleteFunc(*list, func(a arrival) bool { return !a.Written && a.Last < read })
}
