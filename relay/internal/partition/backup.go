package partition

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Backup is a checkpoint that lies in the delay partition itself. It outlives the
// group's commit, travels to a mirror, and is the group's claim on the topic.
//
// An owner writes its last committed checkpoint in a later transaction. So a backup
// is fenced as a commit is, and never says more than was delivered.
type Backup struct {
	Group      string // empty if there is no backup
	Checkpoint offsets.Checkpoint
	// Layout is the next part of the partition's layout, for a mirror to be read by.
	Layout []Segment
	// Nonce lets its writer know it again, and so learn the broker's time.
	Nonce int64

	Offset int64
	// Mirrored means that it was written to another topic, whose offsets it speaks of.
	Mirrored bool
}

func (b *Backup) value() []byte {
	w := newControl(backupControl).text(b.Group).ints(b.Nonce, b.Checkpoint.Low).text(b.Checkpoint.Metadata())
	for i := range b.Layout {
		w = b.Layout[i].appendTo(w)
	}
	return w.withSum()
}

// Record returns the backup as a record for its partition.
func (b *Backup) Record(topic string, number int32) *kgo.Record {
	return controlRecord(topic, b.Checkpoint.TopicID, number, b.value())
}

// ParseBackup returns the backup that a record of the topic with this id holds, if
// it holds one. An error means that a later release wrote it.
func ParseBackup(topicID [16]byte, record *kgo.Record) (Backup, bool, error) {
	writtenTo, ok := controlTopic(record)
	if !ok {
		return Backup{}, false, nil
	}
	kind, fields, err := openControl(record)
	if kind != backupControl {
		return Backup{}, false, err
	}
	b := Backup{Group: fields.text(), Nonce: fields.int(), Offset: record.Offset, Mirrored: writtenTo != topicID}
	if b.Checkpoint, err = offsets.Parse(fields.int(), fields.text()); errors.Is(err, offsets.ErrNewerFormat) {
		return Backup{}, false, err
	}
	for fields.more() {
		b.Layout = append(b.Layout, readSegment(&fields))
	}
	placed := b.Checkpoint.TopicID == writtenTo && (b.Mirrored || b.Checkpoint.Read <= b.Offset)
	return b, err == nil && fields.whole() && placed && b.Group != "" && b.Checkpoint.Epoch > 0, nil
}

// Note takes the log's next backup, and keeps the one that is in force: of the highest
// epoch the latest that is confirmed, or else the first.
func (b *Backup) Note(next Backup) {
	held, other := &b.Checkpoint, &next.Checkpoint
	switch {
	case b.Group == "":
	case b.Mirrored != next.Mirrored:
		if next.Mirrored {
			return
		}
	case b.Mirrored && held.TopicID != other.TopicID: // a mirror of a mirror
	case other.Epoch < held.Epoch, other.Epoch == held.Epoch && !other.Confirmed:
		return
	case other.Epoch == held.Epoch && held.Confirmed && other.Lineage == held.Lineage && other.Sequence < held.Sequence:
		return // a late or a doubled write
	}
	*b = next
	b.Layout = nil
}

// backups is an owner's schedule for writing them.
type backups struct {
	wanted bool
	wait   backoff

	// The last one that this owner committed, if at is not 0.
	at, offset, bytesBefore int64

	nonce int64 // of one that is yet to be read back, or 0
	stamp *Stamp
}

// Stamp is the timestamp that a backup got. Unless the broker set it, it tells no time.
type Stamp struct {
	Ms       int64
	ByBroker bool
}

// backupEveryMs is the longest that the backup lags behind what is settled, but for
// the time to write it.
const backupEveryMs = 3000

// BackUpSoon has the next batch hold a backup.
func (p *Partition) BackUpSoon() { p.backups.wanted, p.backups.wait = true, backoff{} }

func (p *Partition) backUpLater(now int64) {
	if b := &p.backups; !b.wanted {
		b.wanted, b.wait = true, backoffFor(now, backupEveryMs)
	}
}

// OwesBackup reports that the log may lack a backup of all that the group has settled.
func (p *Partition) OwesBackup() bool {
	c := &p.state.Checkpoint
	return p.backups.wanted && c.Epoch > 0 && c.Confirmed && !p.refused()
}

// AwaitsStamp reports that a backup is on its way, and will tell the broker's time.
func (p *Partition) AwaitsStamp() bool { return p.backups.nonce != 0 }

// TakeStamp returns the stamp of the last backup that was planned, once.
func (p *Partition) TakeStamp() (stamp *Stamp) {
	stamp, p.backups.stamp = p.backups.stamp, nil
	return stamp
}

// considerBackup renews the backup before retention takes it.
func (p *Partition) considerBackup(now int64) {
	const maxLayoutBytes = 256 << 10
	b, t := &p.backups, p.topic
	if b.at == 0 || !p.state.Checkpoint.Confirmed {
		return
	}
	b.at = min(b.at, now)
	old := t.RetentionMs > 0 && now-b.at >= t.RetentionMs/2
	far := t.RetentionBytes > 0 && p.state.Ages.Bytes-b.bytesBefore > max(t.RetentionBytes/4, 4<<10)
	if old || far || b.offset < p.logStart || p.state.Layout.Bytes > maxLayoutBytes {
		p.BackUpSoon()
	}
}

// BackupAt returns when a backup is to be written.
func (p *Partition) BackupAt(now int64) int64 {
	switch b := &p.backups; {
	case !b.wanted || !p.mayBackUp():
		return Never
	case p.appendBackoff.covers(now):
		return p.appendBackoff.until
	case b.wait.covers(now):
		return b.wait.until
	}
	return now
}

// writeBackups writes one, and more if the layout does not fit in that.
func (b *planner) writeBackups() {
	const maxLayoutBytes = 16 << 10
	p, s := b.p, &b.p.state
	if p.BackupAt(b.now) > b.now {
		return
	}
	backup := Backup{Group: p.store.group, Checkpoint: s.Checkpoint, Nonce: int64(p.store.newLineage()) | 1}
	backup.Checkpoint.Controls = s.Controls
	for rest := s.Layout.close(); ; {
		backup.Layout, rest = firstSegments(rest, min(maxLayoutBytes, p.topic.MaxBatchBytes/4))
		if !b.control(backup.value(), BackUp, NoOffset) {
			return
		}
		if b.Backups, p.backups.nonce, p.backups.stamp = b.Backups+1, backup.Nonce, nil; len(backup.Layout) > 0 {
			b.layoutBelow = backup.Layout[len(backup.Layout)-1].End()
		}
		if len(rest) == 0 || b.full() && !b.limit.Last {
			p.backups.wanted = len(rest) > 0
			return
		}
	}
}

// noteBackups follows the batch's commit.
func (b *Batch) noteBackups() {
	p := b.p
	if b.Backups > 0 {
		p.backups.at, p.backups.offset, p.backups.bytesBefore = b.now, b.Appends.Last, p.state.Ages.Bytes
	}
	if b.taken.Len() > 0 {
		p.backUpLater(b.now)
	}
}

// readBackup takes one that has been read, or that the lookout has seen.
func (p *Partition) readBackup(backup Backup, r *ParsedRecord, committed bool) {
	s := &p.state
	if !backup.Mirrored && p.AwaitsStamp() && backup.Nonce == p.backups.nonce { // an adoption's has none
		p.backups.nonce, p.backups.stamp = 0, &Stamp{Ms: r.timestamp, ByBroker: r.batchStamped}
	}
	switch {
	case committed:
		if last := len(backup.Layout) - 1; last >= 0 && !backup.Mirrored {
			s.Layout.forgetBelow(backup.Layout[last].End())
		}
		s.Backup.Note(backup)
	case backup.refuses(p.store.group, &s.Checkpoint) || backup.adopts(p.store.group, &s.Checkpoint):
		p.readyAt = max(p.readyAt, backup.Offset+1) // only reading that far tells whether it counts
	}
}
