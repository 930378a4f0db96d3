package partition

import (
	"math"
	"weak"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// Never is later than every time.
const Never = math.MaxInt64

// Partition is one delay partition: what is pending in it, and how far it has
// been read. The store keeps it after it is revoked, in case it comes back.
type Partition struct {
	// AwaitsClock is set by the caller while it does not know the time of the partition's
	// leader. Only backups are planned then, and tell that time.
	AwaitsClock bool

	store *StateStore
	topic *Topic // nil unless held
	wheel *wheel.Wheel
	state state

	// What follows starts afresh each time that the partition is resumed.

	role        Role
	following   following
	uncommitted bool  // Kafka does not hold the checkpoint yet
	readyAt     int64 // the offset to read to before the first batch
	resumed     logEnd
	lookTo      int64 // where the log ended when it became active
	claiming    claiming
	backups     backups
	logStart    int64
	barrier     readBarrier
	ownAppends  ownAppends
	unread      unreadCopies
	reload      reload

	readToEndAt   int64 // when it first was, or 0
	coverage      coverage
	coveredFromMs int64

	// pendingCancels are id events from other partitions that supersede a record
	// here, and are yet to be written down. deferredCancels wait for a copy to be read.
	pendingCancels, deferredCancels []idEvent

	filterIndex *filterIndex // nil until it is needed
	pass        pass

	refusals  map[writeID]refusal
	carrying  carrying
	wasFull   bool        // the last batch had no room left for carrying
	immovable offsets.Set // too large to carry
	// After a rejection, deliveries and appends each wait for a while.
	deliveryBackoff, appendBackoff backoff

	inFlight *Batch
	unknown  *Batch // the last batch, if its outcome is unknown
	spare    weak.Pointer[Batch]
}

// logEnd is a partition's high watermark at a time.
type logEnd struct {
	offset, atMs int64
	tick         uint64
}

// state is the part of a partition that is saved with its wheel. Its fields are
// exported for gob.
type state struct {
	TopicID [16]byte
	Number  int32
	// IndexID names the partition in the id index, until it is reset.
	IndexID, WheelID uint64
	Checkpoint       offsets.Checkpoint
	Sweep            sweep

	Position int64 // the next offset to read
	Epoch    int32 // the leader epoch of the record before it, or -1
	// Truncated, unless NoOffset, is where Kafka cut the log. Pending records
	// from there on exist only in the wheel.
	Truncated int64
	RescuedTo int64 // the offset after the last of those that has been written again

	Pending *offsets.Set // including those in flight
	WithID  *offsets.Set // those of Pending that have an id and a time
	Evicted evicted
	// UrgentDue is the latest time at which a record was moved to now.
	UrgentDue int64
	// OldestWithID is at or before the first timestamp of every pending record with
	// an id, on its way to a copy or not. OldestStamped is the same for those that
	// the broker stamped. Both are Never without any.
	OldestWithID, OldestStamped int64
	LastIndexed                 int64 // the highest offset in the id index
	// FirstContested is the first offset of a move, or of an id that another partition has too.
	FirstContested int64
	// IDRecords spans the records from low on that name an id, cancels and moves too.
	IDRecords       OffsetRange
	RequiredCancels []requiredCancel
	Arrivals        arrivals
	Ages            ages
	Heirs           map[int64]heir

	// Looked is the offset below which the store has had every control record.
	Looked     int64
	Controls   offsets.Controls // which can be ahead of the checkpoint's
	Filters    []*filter        // in the order of the log
	Moves      map[wheel.IndexKey]*move
	Backup     Backup // the one in force, of those that were read
	Layout     layout
	Unreadable string // about a control record in a newer format

	WasCaughtUp bool
	// Missed counts the offsets below MissedBelow that Kafka dropped before a standby
	// had them. They are lost only if it takes over before the owner has settled them.
	Missed, MissedBelow int64
}

// requiredCancel is for a copy that was already superseded when it was read. Once
// low passes the winner, only a cancel further on keeps a replay from reviving the copy.
type requiredCancel struct {
	ID           []byte
	Offset       int64 // of the copy
	WinnerOrigin int64
}

// backoff is a pause that a clock stepping back cannot lengthen.
type backoff struct{ from, until int64 }

func (b backoff) covers(now int64) bool { return b.from <= now && now < b.until }

// backoffFor ends on a multiple of ms, so that partitions wake together.
func backoffFor(now, ms int64) backoff { return backoff{now, (now/ms + 1) * ms} }

// TopicID returns the id of the partition's topic.
func (p *Partition) TopicID() [16]byte { return p.state.TopicID }

// Number returns the partition's number.
func (p *Partition) Number() int32 { return p.state.Number }

// Position returns the next offset to read, and the leader epoch of the record
// before it, or -1.
func (p *Partition) Position() (offset int64, epoch int32) { return p.state.Position, p.state.Epoch }

// Checkpoint returns the last checkpoint that is known to be committed, or else
// the one that the partition starts from.
func (p *Partition) Checkpoint() offsets.Checkpoint { return p.state.Checkpoint }

// reset empties the partition, to be read again from the checkpoint's low.
func (p *Partition) reset(checkpoint offsets.Checkpoint) {
	p.drop()
	p.wheel = p.store.wheels.NewWheel(p.isLive)
	p.store.byIndexID[p.wheel.ID()] = p
	p.state = state{
		TopicID: p.state.TopicID, Number: p.state.Number, IndexID: p.wheel.ID(), WheelID: p.wheel.ID(), Checkpoint: checkpoint,
		Truncated: NoOffset,
		Pending:   new(offsets.Set), WithID: new(offsets.Set), Evicted: noneEvicted(),
		OldestWithID: Never, OldestStamped: Never, LastIndexed: NoOffset, FirstContested: Never,
		Controls: checkpoint.Controls,
	}
	p.skipTo(checkpoint.Low)
	p.filterIndex, p.pass = nil, pass{}
}

// skipTo has reading go on from a later offset.
func (p *Partition) skipTo(offset int64) {
	s := &p.state
	s.Position, s.Epoch, s.Looked = offset, -1, max(s.Looked, offset)
	s.Layout.skipTo(offset)
}

// drop gives up the partition's wheel and its entries in the id index.
func (p *Partition) drop() {
	if p.wheel != nil {
		delete(p.store.byIndexID, p.state.IndexID)
		p.wheel.Drop()
	}
	p.store.wheels.Changed()
}

// isLive tells the wheel which of its records to keep.
func (p *Partition) isLive(offset int64) bool { return p.state.Pending.Has(offset) }

// Ready reports whether the partition knows what is pending in it: it has been
// read up to the checkpoint that it resumed from, and past every earlier owner's
// appends (read-earlier-appends).
func (p *Partition) Ready() bool { return p.state.Position >= p.readyAt && p.state.Sweep == swept }

// Ingest takes the partition's next records, with the markers of transactions
// but not the records of aborted ones.
func (p *Partition) Ingest(records []*kgo.Record, now int64) {
	room, copies := p.room(), p.unread.originals.Len()
	for i, record := range records {
		if i%lookaheadRecords == 0 {
			p.prefetchIDs(records[i:])
		}
		var r ParsedRecord
		if p.admit(record, &r, now) {
			p.keepOrEvict(record, p.wheelKey(r.Key()), &room, now)
		}
	}
	p.prefetchIDs(nil) // what is left is of no use to another topic, and would keep the fetch in memory
	p.state.Looked = max(p.state.Looked, p.state.Position)
	p.state.Controls.Through = max(p.state.Controls.Through, p.state.Looked)
	p.barrier.reach(p.state.Position)
	if p.unread.reach(p.state.Position); p.unread.originals.Len() < copies {
		p.pendingCancels, p.deferredCancels = append(p.pendingCancels, p.deferredCancels...), nil
	}
	p.store.wheels.Changed()
}

// admit gives a record its effect on the others, and reports whether it is
// pending itself.
func (p *Partition) admit(record *kgo.Record, r *ParsedRecord, now int64) bool {
	s := &p.state
	if record.Offset < s.Position {
		return false
	}
	s.Position, s.Epoch = record.Offset+1, record.LeaderEpoch
	if record.Attrs.IsControl() {
		return false
	}
	*r = Parse(&s.Checkpoint, record)
	size := footprint(record)
	if r.IsControl() {
		s.Ages.Trailing += size
	} else {
		s.Ages.note(record.Offset, r.Replaces, r.timestamp, size)
	}
	s.Layout.note(record, r)
	p.noteArrival(record, r, now)
	if IsControlRecord(record) { // also one of another topic, which shows that this is a mirror
		p.readControl(record, r, true, now)
	}
	if r.ID != nil {
		p.noteID(r.Offset)
	}
	if r.Move {
		s.FirstContested = min(s.FirstContested, r.Offset)
		p.readMove(r, now)
		return false
	}

	if r.Replaces != NoOffset { // copy-clears-original
		p.discard(r.Replaces, size)
		p.cancelWritten(r.Replaces)
		p.unread.originals.Remove(r.Replaces)
	}
	if r.needsDefaultDelay() && (!p.topic.HasDefaultDelay || s.Checkpoint.Settles(r.Key())) {
		r.ID = nil // it is a dead letter, or its copy has the id
	}
	// settled-still-replaces: this comes before the test of the checkpoint.
	if r.ID != nil && !p.takeID(r, size, now) {
		return false
	}
	if r.Cancel || s.Checkpoint.Settles(r.Key()) {
		return false
	}
	s.Pending.Add(r.Offset)
	if r.Urgent() {
		s.UrgentDue = max(s.UrgentDue, r.Due)
	}
	if r.ID != nil {
		// One with no time can only be copied or dead-lettered, and need not wait for the id scan.
		if r.KeyTime != offsets.Timeless {
			s.WithID.Add(r.Offset)
		}
		s.OldestWithID = min(s.OldestWithID, r.Sent, now)
		if r.Stamped {
			s.OldestStamped = min(s.OldestStamped, r.Sent)
		}
	}
	return true
}

// addToWheel returns the bytes that the record takes there.
func (p *Partition) addToWheel(record *kgo.Record, key wheel.Key, now int64) int64 {
	p.store.scratch = pack(p.store.scratch[:0], record)
	p.wheel.Add(wheel.Item{Key: key, Payload: p.store.scratch}, now)
	return int64(len(p.store.scratch))
}

// wheelKey returns a record's key in the wheel. Records that the frontier has
// passed go before all others, in the order of their offsets.
//
// So do those that the batch in flight would pass. If that aborts they are early
// in the queue, which is harmless: their true keys are checked when they come out.
func (p *Partition) wheelKey(key offsets.Key) wheel.Key {
	if key.Due == urgentTime {
		return wheel.Key{Due: offsets.Timeless, Rank: urgentRank, ID: key.Offset}
	}
	if p.state.Checkpoint.Behind(key) || p.inFlight != nil && p.inFlight.Next.Behind(key) {
		return wheel.Key{Due: offsets.Timeless, Rank: key.Offset, ID: key.Offset}
	}
	return wheel.Key{Due: key.Due, Rank: key.Origin, ID: key.Offset}
}

// urgentRank puts the records that were moved to now before even those.
const urgentRank = -1

func isUrgent(queued wheel.Key) bool {
	return queued.Due == offsets.Timeless && queued.Rank == urgentRank
}

func keyOf(queued wheel.Key) offsets.Key {
	return offsets.Key{Due: queued.Due, Origin: queued.Rank, Offset: queued.ID}
}

// head is the front of a partition's queue.
type head struct {
	wheel.Key
	// present is false if the key is only a lower bound: that of a settled record
	// which is yet to be trimmed, or of an evicted one.
	present bool
}

// head returns the front of the queue, unless that is empty. It does no I/O.
func (p *Partition) head() (head, bool) {
	key, ok := p.wheel.Head()
	if e := &p.state.Evicted; e.Offsets.Len() > 0 && (!ok || e.From.Compare(key) < 0) {
		return head{Key: e.From}, true
	}
	return head{key, ok && p.isLive(key.ID)}, ok
}

// trimBytes bounds a step of dropping settled records from the front of a wheel.
const trimBytes = 256 << 10

// unpack reads a record of the wheel.
func (p *Partition) unpack(item wheel.Item, record *kgo.Record) ParsedRecord {
	unpack(record, item.Payload)
	record.Partition, record.Offset = p.state.Number, item.ID
	return Parse(&p.state.Checkpoint, record)
}

// discard settles a record of about this size, and reports whether that took it
// out of the queue. One that is in flight has left the queue already.
func (p *Partition) discard(offset, size int64) bool {
	inWheel := !p.state.Evicted.Offsets.Has(offset)
	if !p.settle(offset) {
		return false
	}
	if p.inFlight != nil && p.inFlight.taken.Has(offset) {
		p.wheel.Discard(p.inFlight.leftWheel(offset))
		return false
	}
	if inWheel {
		p.wheel.Discard(size)
	}
	return true
}

func (p *Partition) settle(offset int64) bool {
	p.state.WithID.Remove(offset)
	p.state.Evicted.Offsets.Remove(offset)
	return p.state.Pending.Remove(offset)
}

func (p *Partition) settleAll(settled *offsets.Set) {
	p.state.WithID.RemoveAll(settled)
	p.state.Evicted.Offsets.RemoveAll(settled)
	p.state.Pending.RemoveAll(settled)
}

// LogStartsAt notes the first offset that Kafka still has. Pending records below it
// are rescued from the wheel. It returns how many are lost: evicted, or never read.
func (p *Partition) LogStartsAt(offset int64) (lost int64) {
	p.logStart = offset
	s := &p.state
	if evicted := s.Evicted.Offsets.CountBelow(offset); evicted > 0 {
		gone := s.Evicted.Offsets.Clone()
		gone.RemoveFrom(offset)
		p.settleAll(gone)
		s.Missed, s.MissedBelow = s.Missed+evicted, offset
	}
	if p.role == Active && p.decided() {
		lost, s.Missed = s.Missed, 0
	}
	return lost
}
