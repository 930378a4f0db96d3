package partition

import (
	"cmp"
	"maps"
	"slices"
	"weak"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// Kind says where a write goes.
type Kind uint8

// The kinds of write.
const (
	Delivery   Kind = iota // to the target
	DeadLetter             // to the dead-letter topic
	Append                 // to the delay partition itself
)

// Reason is why a dead letter or an append is written.
type Reason string

// The values of the delay-error header.
const (
	NoTime            Reason = "no-time"
	BadHeader         Reason = "bad-header"
	TargetDenied      Reason = "target-denied"
	TargetUnavailable Reason = "target-unavailable"
	Rejected          Reason = "rejected"
	Expired           Reason = "expired"
)

// The needs for an append. All but Cancel are copies.
const (
	Carry  Reason = "carry"
	Rescue Reason = "rescue"
	Time   Reason = "time"
	Retry  Reason = "retry"
	Repeat Reason = "repeat"
	Cancel Reason = "cancel"
)

// Write is one record to produce.
type Write struct {
	Record *kgo.Record
	Reason Reason
	// ReadyAt is when a delivery could first have left.
	ReadyAt int64
	writeID
}

type writeID struct {
	Kind   Kind
	Source int64 // the offset that it settles
	cancel bool  // a record's copy can be refused where its cancel is not
}

// Batch is one partition's part in a transaction. Its records are out of the
// partition until it ends, and then it is of no more use.
type Batch struct {
	Partition *Partition
	Writes    []Write
	// Next is the checkpoint to commit with the writes, once each append has
	// been reported to [Batch.Appended].
	Next offsets.Checkpoint
	// Bytes and Deliveries are what it has used of its [Limit].
	Bytes, Deliveries int

	arena
	popped          []wheel.Item
	settled         []settled
	deadBytes       int64 // of settled records that are still in the wheel
	requiredCancels int   // how many of the partition's it writes
	pendingCancels  int
	superseded      Superseded
	carrying        carrying // the partition's, before
	rebuilds        bool     // the store is of no use under Next
	now             int64
}

type settled struct {
	offset int64
	hasID  bool
}

// newBatch reuses the memory of the last batch that was committed, unless the
// garbage collector has taken it. So a peak allocates little, and leaves nothing.
func (p *Partition) newBatch(now int64) *Batch {
	b := cmp.Or(p.spare.Value(), new(Batch))
	p.spare = weak.Pointer[Batch]{}
	*b = Batch{
		Partition: p, Next: p.Checkpoint, carrying: p.carrying, now: now,
		Writes: b.Writes[:0], popped: b.popped[:0], settled: b.settled[:0], arena: b.rewound(),
	}
	return b
}

// Appended notes the offset that Kafka gave to an append.
func (b *Batch) Appended(offset int64) { b.Next.Wrote = max(b.Next.Wrote, offset+1) }

// Commit ends a batch that Kafka has committed. It reports whether the partition
// must be resumed again before any other use.
func (b *Batch) Commit() (resume bool) {
	p := b.Partition
	p.topic.Superseded.Cancelled += b.superseded.Cancelled
	p.topic.Superseded.Replaced += b.superseded.Replaced
	p.pendingCancels = slices.Delete(p.pendingCancels, 0, b.pendingCancels)
	maps.DeleteFunc(p.rejections, func(w writeID, _ string) bool { return !p.Pending.Has(w.Source) })
	p.uncommitted, p.spare = false, weak.Make(b)
	b.apply()
	if b.rebuilds {
		p.Revoke()
	}
	return b.rebuilds
}

func (b *Batch) apply() {
	p := b.Partition
	p.store.wheels.Changed()
	if b.rebuilds {
		p.reset(b.Next)
		return
	}
	p.lastLow, p.Checkpoint = p.Checkpoint.Low, b.Next
	if p.Rescuing() {
		p.RescuedTo = b.Next.Wrote
	}
	p.RequiredCancels = slices.Delete(p.RequiredCancels, 0, b.requiredCancels)
	p.Ages.forgetBelow(b.Next.Low)
	p.wheel.Discard(b.deadBytes)
}

// Abort ends a batch that surely had no effect.
func (b *Batch) Abort() {
	p := b.Partition
	for _, s := range b.settled {
		p.Pending.Add(s.offset)
		if s.hasID {
			p.WithID.Add(s.offset)
		}
	}
	for _, item := range b.popped {
		p.wheel.Add(item, b.now)
	}
	p.carrying = b.carrying
}

// CommitUnknown ends a batch whose outcome is unknown, and releases the partition.
// Resuming it finds out.
func (b *Batch) CommitUnknown() {
	b.Abort()
	for _, item := range b.popped {
		b.deadBytes += int64(len(item.Payload))
	}
	b.popped, b.arena = nil, arena{}
	for i := range b.Writes {
		b.Writes[i].Record = nil
	}
	b.Partition.unknown = b
	b.Partition.Revoke()
}

// applyLate commits a batch that was in doubt.
func (b *Batch) applyLate() {
	for _, s := range b.settled {
		b.Partition.settle(s.offset)
	}
	b.apply()
}

// Reject notes, after an abort, that Kafka refused this very write. detail is a
// sentence with the cause and the cure.
func (p *Partition) Reject(w Write, detail string) {
	if p.rejections == nil {
		p.rejections = map[writeID]string{}
	}
	p.rejections[w.writeID] = detail
}
