package partition

import (
	"errors"

	"example.com/kdelay/offsets"
)

// This file decides which checkpoint a group goes on from. That is its commit, unless the
// commit is gone, an operator has reset it, or the topic has been adopted since.

// CommitKind says what a group's commit is to a partition.
type CommitKind uint8

// The kinds of commit.
const (
	NoCommit    CommitKind = iota // there is none, or it is of an earlier topic of this name
	ResetCommit                   // an operator moved the offset
	RelayCommit                   // it holds a checkpoint
)

// CheckpointOf returns what a commit says by itself. Unless it is a relay's, that is the
// start of a lineage that has no name yet. An error means that it must be left alone.
func CheckpointOf(topicID [16]byte, log LogState) (offsets.Checkpoint, CommitKind, error) {
	start, kind := log.Start, NoCommit
	if log.Committed != NoOffset {
		checkpoint, err := offsets.Parse(log.Committed, log.Metadata)
		switch {
		case errors.Is(err, offsets.ErrForeign):
			start, kind = min(max(log.Committed, log.Start), log.End), ResetCommit
		case err != nil || checkpoint.TopicID == topicID:
			return checkpoint, RelayCommit, err
		}
	}
	checkpoint := offsets.Begin(topicID, 0, start, log.End)
	checkpoint.Epoch = 1
	return checkpoint, kind, nil
}

// Restore returns the checkpoint that a relay with an empty disk would go on from, given
// the backup that is in force. The error can be a [ServedError].
func Restore(topicID [16]byte, group string, log LogState, backup Backup) (offsets.Checkpoint, error) {
	checkpoint, kind, err := CheckpointOf(topicID, log)
	switch {
	case err != nil:
	case backup.refuses(group, &checkpoint):
		err = &ServedError{Group: backup.Group, Mirrored: backup.Mirrored}
	case backup.isOf(group) && kind != RelayCommit || backup.adopts(group, &checkpoint):
		resetTo := checkpoint.Low
		if checkpoint = backup.restored(); kind == ResetCommit {
			checkpoint.Rewind(resetTo)
		}
	}
	return checkpoint, err
}

func (b *Backup) restored() offsets.Checkpoint {
	c := b.Checkpoint
	c.Sequence, c.Wrote, c.BackupOffsets = max(c.Sequence, 1), max(c.Wrote, b.Offset+1), 0
	return c
}

type checkpointSource uint8

const (
	fromCommit checkpointSource = iota
	fromStore
	fromBackup
	fromStart // nothing is known to be settled
)

type startingPoint struct {
	checkpoint offsets.Checkpoint
	source     checkpointSource
	resetTo    int64 // or NoOffset
	// searching means that it holds only until the log has been read for backups.
	searching bool
}

func (p *Partition) startingPoint(log LogState, mixed, searched bool) (startingPoint, error) {
	committed, kind, err := CheckpointOf(p.state.TopicID, log)
	known, source := p.latestKnown()
	adopted := source != fromStart && known.Epoch > max(committed.Epoch, 1) && known.Wrote > committed.Wrote
	if kind == RelayCommit && (err != nil || !adopted) {
		return startingPoint{checkpoint: committed, source: fromCommit, resetTo: NoOffset}, err
	}

	from := startingPoint{checkpoint: known, source: source, resetTo: NoOffset, searching: !searched}
	if kind == ResetCommit {
		from.resetTo = committed.Low
	}
	switch {
	case searched && source != fromStart:
	case !searched && !p.untouched():
		from.checkpoint, from.source = p.state.Checkpoint, fromStore
	default:
		low := log.Start
		if searched && kind == ResetCommit {
			low = committed.Low
		}
		from.checkpoint, from.source = offsets.Begin(p.state.TopicID, p.store.newLineage(), low, log.End), fromStart
		if !mixed {
			from.checkpoint.Epoch = 1
		}
		if p.hasOnlyRead(&from.checkpoint, log) {
			p.state.Checkpoint = from.checkpoint
		}
	}
	return from, nil
}

// latestKnown returns the store's own checkpoint, or a later one from a backup that it has read.
func (p *Partition) latestKnown() (offsets.Checkpoint, checkpointSource) {
	own, backup := p.state.Checkpoint, &p.state.Backup
	other := &backup.Checkpoint
	// A lineage begins with Wrote at the log's end, so only a later one has backups past that.
	later := other.Lineage == own.Lineage && other.Sequence > own.Sequence || other.Lineage != own.Lineage && backup.Offset >= own.Wrote
	switch {
	case backup.isOf(p.store.group) && (p.untouched() || other.Epoch > own.Epoch || other.Epoch == own.Epoch && later):
		return backup.restored(), fromBackup
	case p.untouched():
		return offsets.Checkpoint{}, fromStart
	}
	return own, fromStore
}

// hasOnlyRead reports that the store holds the log from a checkpoint's low on, as it still
// is, and has settled nothing. That is how any lineage begins, so a first reading of a
// long backlog outlives a crash.
func (p *Partition) hasOnlyRead(begun *offsets.Checkpoint, log LogState) bool {
	own := &p.state.Checkpoint
	return p.untouched() && own.Low == begun.Low && own.Rules2() == begun.Rules2() && p.state.Position <= min(log.End, log.OwnEpochEnd)
}
