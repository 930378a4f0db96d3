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
// been read. The ledger keeps it after it is released, in case it comes back.
type Partition struct {
	store *StateStore
	topic *Topic // nil unless owned
	wheel *wheel.Wheel
	state

	// What follows holds for one spell of ownership.

	uncommitted    bool        // Kafka does not hold the checkpoint yet
	barrier        readBarrier // towards the partition's end
	logStart       int64
	lastLow        int64     // before the last commit
	pendingCancels []idEvent // scanned from other partitions, and yet to be written here
	rejections     map[writeID]string
	carrying       carrying
	immovable      offsets.Set // too large to carry
	// After a refusal, releases and appends each wait for a while.
	deliveryBackoff, appendBackoff backoff

	// inFlight holds the records that the batch being planned has taken out of turn.
	// They must stay in the wheel, in case it aborts.
	inFlight offsets.Set

	unknown *Batch // the last batch, if its outcome is unknown
	spare   weak.Pointer[Batch]
}

// state is the part of a partition that is saved with its wheel.
type state struct {
	TopicID    [16]byte
	Number     int32
	WheelID    uint64
	Checkpoint offsets.Checkpoint

	Position int64 // the next offset to read
	Epoch    int32 // the leader epoch of the record before it, or -1
	// Truncated, unless NoOffset, is where Kafka cut the log. Pending records
	// from there on exist only in the wheel.
	Truncated int64
	RescuedTo int64 // the offset after the last of those that has been written again

	Pending *offsets.Set
	WithID  *offsets.Set // those of Pending that have an id
	// OldestWithID is at or before the first timestamp of every pending record
	// with an id, on its way to a copy or not. It is Never without any.
	OldestWithID    int64
	LastIndexed     int64            // the highest offset in the id index
	RequiredCancels []requiredCancel // cancels to append
	Ages            ages
}

// requiredCancel is a copy that was already superseded when it was read. Once low passes
// the winner, only a cancel further on keeps a replay from reviving the copy.
type requiredCancel struct {
	ID           []byte
	Offset       int64 // of the copy
	WinnerOrigin int64
}

// backoff is a pause that a clock stepping back cannot lengthen.
type backoff struct{ from, until int64 }

func (r backoff) covers(now int64) bool { return r.from <= now && now < r.until }

// backoffFor ends on a multiple of ms, so that partitions wake together.
func backoffFor(now, ms int64) backoff { return backoff{now, (now/ms + 1) * ms} }

// reset empties the partition, to be read again from the checkpoint's low.
func (p *Partition) reset(checkpoint offsets.Checkpoint) {
	p.dropWheel()
	p.wheel = p.store.wheels.NewWheel(p.isLive)
	p.store.byWheel[p.wheel.ID()] = p
	p.state = state{
		TopicID: p.TopicID, Number: p.Number, WheelID: p.wheel.ID(), Checkpoint: checkpoint,
		Position: checkpoint.Low, Epoch: -1, Truncated: NoOffset,
		Pending: new(offsets.Set), WithID: new(offsets.Set), OldestWithID: Never, LastIndexed: NoOffset,
	}
}

func (p *Partition) dropWheel() {
	if p.wheel != nil {
		delete(p.store.byWheel, p.wheel.ID())
		p.wheel.Drop()
	}
	p.store.wheels.Changed()
}

// isLive tells the wheel which of its records to keep.
func (p *Partition) isLive(offset int64) bool { return p.Pending.Has(offset) || p.inFlight.Has(offset) }

// Ready reports whether the partition may join a transaction: it has been read
// up to its checkpoint and past the relay's own appends (read-own-appends).
func (p *Partition) Ready() bool {
	return p.Position >= p.Checkpoint.Read && p.Position >= p.Checkpoint.Wrote
}

// Ingest takes the partition's next records, with the markers of transactions
// but not the records of aborted ones.
func (p *Partition) Ingest(records []*kgo.Record, now int64) {
	for _, record := range records {
		var r ParsedRecord
		if p.admit(record, &r, now) {
			l := p.store
			l.scratch = pack(l.scratch[:0], record)
			p.wheel.Add(wheel.Item{Key: p.wheelKey(r.Key()), Payload: l.scratch}, now)
		}
	}
	p.barrier.reach(p.Position)
	p.store.wheels.Changed()
}

// admit gives a record its effect on the others, and reports whether it is
// pending itself.
func (p *Partition) admit(record *kgo.Record, r *ParsedRecord, now int64) bool {
	if record.Offset < p.Position {
		return false
	}
	p.Position, p.Epoch = record.Offset+1, record.LeaderEpoch
	if record.Attrs.IsControl() {
		return false
	}
	*r = Parse(p.TopicID, record)
	size := footprint(record)
	p.Ages.note(record.Offset, r.Replaces, record.Timestamp.UnixMilli(), size)

	if r.Replaces != NoOffset { // copy-clears-original
		p.discard(r.Replaces, size)
		p.cancelWritten(r.Replaces)
	}
	// settled-still-replaces: this comes before the test of the checkpoint.
	if r.ID != nil && !p.takeID(r, size) {
		return false
	}
	if r.Cancel || p.Checkpoint.Settles(r.Key()) {
		return false
	}
	p.Pending.Add(r.Offset)
	if r.ID != nil {
		p.WithID.Add(r.Offset)
		p.OldestWithID = min(p.OldestWithID, r.Sent, now)
	}
	return true
}

// wheelKey returns a record's key in the wheel. Those that the frontier has passed
// go before all others, in the order of their offsets.
func (p *Partition) wheelKey(key offsets.Key) wheel.Key {
	if p.Checkpoint.Behind(key) {
		return wheel.Key{Due: offsets.Timeless, Rank: key.Offset, ID: key.Offset}
	}
	return wheel.Key{Due: key.Due, Rank: key.Origin, ID: key.Offset}
}

func keyOf(queued wheel.Key) offsets.Key {
	return offsets.Key{Due: queued.Due, Origin: queued.Rank, Offset: queued.ID}
}

// unpack reads a record of the wheel.
func (p *Partition) unpack(item wheel.Item, record *kgo.Record) ParsedRecord {
	unpack(record, item.Payload)
	record.Partition, record.Offset = p.Number, item.ID
	return Parse(p.TopicID, record)
}

// discard settles a record that is still in the wheel, if it is pending.
func (p *Partition) discard(offset, size int64) bool {
	if !p.settle(offset) {
		return false
	}
	p.wheel.Discard(size)
	return true
}

func (p *Partition) settle(offset int64) bool {
	p.WithID.Remove(offset)
	return p.Pending.Remove(offset)
}

// LogStartsAt notes the first offset that Kafka still has. Pending records below
// it are rescued from the wheel.
func (p *Partition) LogStartsAt(offset int64) { p.logStart = offset }
