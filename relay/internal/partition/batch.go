package partition

import (
	"cmp"
	"maps"
	"slices"
	"weak"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/catalog"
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

// The needs for an append. All but the last three are copies.
const (
	Carry   Reason = "carry"
	Rescue  Reason = "rescue"
	Time    Reason = "time"
	Retry   Reason = "retry"
	Repeat  Reason = "repeat"
	Move    Reason = "move"
	Cancel  Reason = "cancel"
	Control Reason = "control"
	BackUp  Reason = "backup"
)

// Write is one record to produce.
type Write struct {
	Record *kgo.Record
	Reason Reason
	// ReadyAt is when a delivery could first have left.
	ReadyAt int64
	writeID
}

// IsCopy reports whether the write is a pending record, written again.
func (w *Write) IsCopy() bool { return w.Kind == Append && !w.void }

// To returns where the record goes.
func (w *Write) To() catalog.TopicPartition {
	return catalog.TopicPartition{Topic: w.Record.Topic, Partition: w.Record.Partition}
}

type writeID struct {
	Kind   Kind
	Source int64 // the offset that it settles
	void   bool  // the append holds no record; a copy can be refused where its cancel is not
}

// Result is what a batch commits. It must be told where each append has gone.
type Result struct {
	Next    offsets.Checkpoint
	Appends OffsetRange
}

// Appended notes the offset that Kafka gave to an append. A backup settles nothing,
// so no later owner has to read as far, which could mean waiting for a producer.
func (r *Result) Appended(w *Write) {
	if r.Appends.Add(w.Record.Offset); w.Reason != BackUp {
		r.Next.Appended(w.Record.Offset)
	}
}

// Batch is one partition's part in a transaction. Its records stay pending while it
// is in flight. Once it has ended, it is of no more use.
type Batch struct {
	// Writes may be read by another goroutine until the batch ends.
	Writes []Write
	Result
	// Backups counts those among its writes. A [Stamp] will follow if there are any.
	Backups int64
	// Bytes and Deliveries are what it has used of its [Limit].
	Bytes, Deliveries int

	p *Partition
	arena
	taken     offsets.Set  // the records that it settles
	popped    []wheel.Item // those of them that are out of the wheel
	inWheel   offsets.Set  // the others
	deadBytes int64        // their size
	cancels   []idEvent    // the pending cancels that it writes
	// The last offsets whose required cancel and whose arrival it writes.
	requiredThrough, arrivalsThrough int64
	firstKeyTime                     int64 // the earliest among its copies
	firstDue                         int64 // of the first record that it takes in turn, or 0
	appendCount                      int
	layoutBelow                      int64    // the end of the layout that it writes
	filtered                         int64    // records that it cancels for a filter
	tick                             uint64   // when it was planned
	position, looked                 int64    // the partition's, then
	carrying                         carrying // likewise
	rebuilds                         bool     // the store is of no use under Next
	now                              int64
}

// newBatch reuses the memory of the last batch that was committed, unless the
// garbage collector has taken it. So a peak allocates little, and leaves nothing.
func (p *Partition) newBatch(now int64) *Batch {
	b := cmp.Or(p.spare.Value(), new(Batch))
	*b = Batch{
		p: p, Result: Result{Next: p.state.Checkpoint}, tick: p.store.tick(), position: p.state.Position, looked: p.state.Looked, carrying: p.carrying, now: now,
		requiredThrough: NoOffset, arrivalsThrough: NoOffset, firstKeyTime: Never,
		Writes: b.Writes[:0], popped: b.popped[:0], arena: b.rewound(),
	}
	return b
}

// Commit ends a batch that Kafka has committed. It reports whether the partition
// must be resumed again before any other use.
func (b *Batch) Commit() (resume bool) {
	p := b.p
	for i := range b.cancels {
		p.topic.Superseded.count(b.cancels[i].cancel)
	}
	p.topic.Superseded.Cancelled += b.filtered
	b.noteAppends(true)
	b.noteBackups()
	b.awaitCopies()
	b.apply()
	maps.DeleteFunc(p.refusals, func(w writeID, _ refusal) bool { return !p.state.Pending.Has(w.Source) })
	p.inFlight, p.uncommitted, p.spare = nil, false, weak.Make(b)
	if b.rebuilds {
		p.Revoke()
	}
	return b.rebuilds
}

func (b *Batch) appends() bool {
	return b.appendCount > 0
}

// awaitCopies notes the batch's copies, unless they have been read already.
func (b *Batch) awaitCopies() {
	p := b.p
	if b.firstKeyTime == Never || p.state.Position >= b.Next.Wrote {
		return
	}
	p.unread.add(unreadBatch{end: b.Next.Wrote, position: b.position, low: p.state.Checkpoint.Low, firstKeyTime: b.firstKeyTime, tick: b.tick})
	for i := range b.Writes {
		if w := &b.Writes[i]; w.IsCopy() && p.state.Pending.Has(w.Source) {
			p.unread.originals.Add(w.Source)
		}
	}
}

func (b *Batch) apply() {
	p, s := b.p, &b.p.state
	p.store.wheels.Changed()
	if b.rebuilds {
		p.reset(b.Next)
		return
	}
	s.Checkpoint = b.Next
	s.Controls.Merge(b.Next.Controls)
	s.Layout.forgetBelow(b.layoutBelow)
	if p.Rescuing() {
		s.RescuedTo = b.Next.Wrote
	}
	p.settleAll(&b.taken)
	p.wheel.Discard(b.deadBytes)
	s.RequiredCancels = slices.DeleteFunc(s.RequiredCancels, func(c requiredCancel) bool { return c.Offset <= b.requiredThrough })
	for i := s.Arrivals.firstUnwritten(); i < len(s.Arrivals) && s.Arrivals[i].Last <= b.arrivalsThrough; i++ {
		s.Arrivals[i].Written = true
	}
	s.Ages.forgetBelow(b.Next.Low)
}

// Abort ends a batch that surely had no effect. The client may still be reading its
// records, so its memory is not used again.
func (b *Batch) Abort() {
	p := b.p
	b.noteAppends(false)
	if b.Backups > 0 {
		p.BackUpSoon()
		p.backups.nonce = 0
	}
	b.unpop()
	p.pendingCancels = slices.Concat(b.cancels, p.pendingCancels)
	p.inFlight, p.spare, p.carrying = nil, weak.Pointer[Batch]{}, b.carrying
}

func (b *Batch) leaveInWheel(offset, size int64) {
	b.inWheel.Add(offset)
	b.deadBytes += size
}

// leftWheel stops counting a record among those that the batch has left in the
// wheel, and returns its share of their size.
func (b *Batch) leftWheel(offset int64) (size int64) {
	if b.inWheel.Remove(offset) {
		size = b.deadBytes / (b.inWheel.Len() + 1)
		b.deadBytes -= size
	}
	return size
}

// unpop puts the batch's records back in the wheel. They are still the batch's.
func (b *Batch) unpop() {
	for _, item := range b.popped {
		if b.p.isLive(item.ID) {
			b.p.wheel.Add(item, b.now)
			b.leaveInWheel(item.ID, int64(len(item.Payload)))
		}
	}
	b.popped = b.popped[:0]
}

// CommitUnknown ends a batch whose outcome is unknown, and revokes the partition.
// Resuming it finds out.
func (b *Batch) CommitUnknown() {
	b.Abort()
	b.Writes, b.popped, b.arena = nil, nil, arena{}
	b.p.unknown = b
	b.p.Revoke()
}

// refusal is Kafka's answer to one write.
type refusal struct {
	detail  string
	backoff backoff // until a write that has no alternative is tried again
}

// Refuse notes, after an abort, that Kafka refused this very write. detail is a
// sentence with the cause and the cure.
func (p *Partition) Refuse(w Write, detail string, now int64) {
	const retryMs = 2000
	if p.refusals == nil {
		p.refusals = map[writeID]refusal{}
	}
	p.refusals[w.writeID] = refusal{detail, backoff{now, now + retryMs}}
}
