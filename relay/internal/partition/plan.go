package partition

import (
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// Limit bounds a batch. It can exceed Writes and Bytes by one record's worth.
type Limit struct {
	Writes, Bytes int
	// Deliveries is what the topic's rate allows.
	Deliveries int
	// CheckpointOnly allows a batch that only moves the checkpoint.
	CheckpointOnly bool
}

// planner is a batch in the making.
type planner struct {
	*Batch
	p         *Partition
	limit     Limit
	validator WriteValidator
	// A copy that gives a record its time may belong before any record that is
	// due from this time on, so none of those may follow it in the batch.
	timedFrom int64

	record            kgo.Record // the one at hand
	lastDue, lastSent timeText
}

// How long a partition waits after a refusal, and after using up its rate.
const (
	rejectionBackoffMs = 250
	rateBackoffMs      = 20
)

// nextTurn returns the time that must have come, and must have been read up to,
// before the first record can leave, and whether that record has an id.
func (p *Partition) nextTurn() (due int64, hasID bool) {
	queued, ok := p.wheel.First()
	if !ok {
		return Never, false
	}
	// The frontier's time stands for that of any record behind it.
	return max(queued.Due, p.Checkpoint.Frontier.Due), p.WithID.Has(queued.ID)
}

// clearedThrough returns the latest due time of a record that may leave, as far
// as cancels go. unwritten says that some words heard are not yet written.
func (p *Partition) clearedThrough(hasID, unwritten bool) int64 {
	switch {
	case !hasID:
		return p.barrier.latest.through() // read-before-release
	case p.topic.ProducerTimestamps:
		return p.barrier.latestHigh.through()
	case unwritten:
		return math.MinInt64
	}
	return min(p.barrier.latestHigh.through(), p.topic.scanned.through()) // hear-before-release
}

// WakeAt returns when [Partition.Plan] next has work, other than a lone
// checkpoint. It is Never while the partition waits for a read or an answer.
func (p *Partition) WakeAt(now int64) int64 {
	if !p.Ready() && !p.Rescuing() {
		return Never
	}
	wake := int64(Never)
	if p.Rescuing() || p.carrying.need != "" || len(p.RequiredCancels) > 0 || len(p.pendingCancels) > 0 {
		if wake = now; p.appendBackoff.covers(now) {
			wake = p.appendBackoff.until
		}
	}
	due, hasID := p.nextTurn()
	switch {
	case p.Rescuing() || p.ClockBehind(now):
	case due > now:
		wake = min(wake, due)
	case p.deliveryBackoff.covers(now):
		wake = min(wake, p.deliveryBackoff.until)
	case due <= p.clearedThrough(hasID, len(p.pendingCancels) > 0):
		wake = now
	}
	return wake
}

// Retry has the partition try again at once what was refused.
func (p *Partition) Retry() { p.deliveryBackoff, p.appendBackoff = backoff{}, backoff{} }

// Plan returns the partition's next batch, or nil. If the ledger has failed by
// the time it returns, the batch must not be written.
func (p *Partition) Plan(now int64, limit Limit, validator WriteValidator) *Batch {
	if !p.Ready() && !p.Rescuing() {
		return nil
	}
	b := &planner{
		Batch: p.newBatch(now), p: p, limit: limit, validator: validator, timedFrom: Never,
	}
	defer func() { p.inFlight = offsets.Set{} }()
	if p.Rescuing() {
		b.rescueTruncated()
	} else {
		b.writeRequiredCancels()
		b.writePendingCancels()
		b.takeDue()
		b.carry()
		b.advance()
	}
	if len(b.Writes) == 0 && !b.rebuilds {
		// Words that turned out to supersede nothing need no transaction.
		p.pendingCancels, b.pendingCancels = p.pendingCancels[b.pendingCancels:], 0
		if !limit.CheckpointOnly || p.Rescuing() || b.Next == p.Checkpoint && !p.uncommitted {
			return nil
		}
	}
	b.Next.Sequence++
	return b.Batch
}

func (b *planner) full() bool { return len(b.Writes) >= b.limit.Writes || b.Bytes >= b.limit.Bytes }

func (b *planner) mayAppend() bool { return !b.full() && !b.p.appendBackoff.covers(b.now) }

// take moves a record from the partition to the batch.
func (b *planner) take(offset int64) {
	b.settled = append(b.settled, settled{offset, b.p.WithID.Remove(offset)})
	b.p.Pending.Remove(offset)
}

// takeOutOfTurn takes a record of this size that is still in the wheel.
func (b *planner) takeOutOfTurn(offset, size int64) {
	b.take(offset)
	b.p.inFlight.Add(offset)
	b.deadBytes += size
}

// pop takes the wheel's first record, for as long as the batch lasts.
func (b *planner) pop() (wheel.Item, bool) {
	item, ok := b.p.wheel.Pop()
	item.Payload = b.keep(item.Payload)
	return item, ok
}

// first returns the wheel's first record that the batch has not taken.
func (b *planner) first() (wheel.Key, bool) {
	for {
		queued, ok := b.p.wheel.First()
		if !ok || !b.p.inFlight.Has(queued.ID) {
			return queued, ok
		}
		if item, ok := b.pop(); ok {
			b.popped = append(b.popped, item)
			b.deadBytes -= min(b.deadBytes, int64(len(item.Payload)))
		}
	}
}

// writeRequiredCancels writes what repeat-cancel owes.
func (b *planner) writeRequiredCancels() {
	for _, o := range b.p.RequiredCancels {
		if !b.mayAppend() || !b.cancel(o.ID, o.WinnerOrigin, o.Offset) {
			return
		}
		b.requiredCancels++
	}
}

// writePendingCancels writes down in this partition what was heard from the others, so
// that a replay needs only this one (write-what-was-heard).
func (b *planner) writePendingCancels() {
	p := b.p
	for i := range p.pendingCancels {
		w := &p.pendingCancels[i]
		holders := p.store.holders(w.key)
		if at := p.holderIn(holders); at >= 0 && p.Pending.Has(holders[at].offset) && w.supersedes(holders[at], p) {
			h := holders[at]
			if !b.mayAppend() || !b.cancel(w.id, h.origin+1, h.offset) {
				return
			}
			b.takeOutOfTurn(h.offset, h.size)
			b.superseded.count(w.cancel)
		}
		b.pendingCancels++
	}
	if p.OldestWithID != Never {
		b.Next.Scanned = max(b.Next.Scanned, p.topic.scanned.newest)
	}
}

// takeDue takes the records whose turn has come: those behind the frontier by
// offset, then the others by key, which moves the frontier.
func (b *planner) takeDue() {
	p := b.p
	if p.deliveryBackoff.covers(b.now) || p.ClockBehind(b.now) {
		return
	}
	unwritten := b.pendingCancels < len(p.pendingCancels)
	for !b.full() {
		queued, ok := b.first()
		due := max(queued.Due, p.Checkpoint.Frontier.Due)
		if !ok || due > b.now || queued.Due >= b.timedFrom || due > p.clearedThrough(p.WithID.Has(queued.ID), unwritten) {
			return
		}
		if queued.Due != offsets.Timeless && b.overRate() {
			return
		}
		item, ok := b.pop()
		if !ok {
			return
		}
		r := p.unpack(item, &b.record)
		if !b.route(&r, r.Offset) {
			p.wheel.Add(item, b.now)
			if !p.deliveryBackoff.covers(b.now) {
				p.deliveryBackoff = backoffFor(b.now, rejectionBackoffMs)
			}
			return
		}
		b.take(queued.ID)
		b.popped = append(b.popped, item)
		if key := keyOf(queued); !b.Next.Behind(key) {
			b.Next.Frontier = key
		}
	}
}

// overRate reports that no more may be delivered for now.
func (b *planner) overRate() bool {
	if b.Deliveries < b.limit.Deliveries {
		return false
	}
	b.p.deliveryBackoff = backoffFor(b.now, rateBackoffMs)
	return true
}

// advance moves the rest of the checkpoint over what the batch settles.
func (b *planner) advance() {
	p, next := b.p, &b.Next
	resetting := p.ClockBehind(b.now)
	switch queued, ok := b.first(); {
	case resetting: // read stands still, so that low can reach it
	case ok && next.Behind(keyOf(queued)):
		next.Read = queued.ID
	default:
		next.Read = p.Position
	}
	if b.requiredCancels == len(p.RequiredCancels) { // hold-low
		next.Low = next.Read
		if first, ok := p.Pending.First(); ok {
			next.Low = min(next.Low, first)
		}
	}
	if resetting && next.Low == next.Read {
		// The frontier describes nothing now. Without it, new records are in order again.
		next.Frontier, next.Lineage, b.rebuilds = offsets.NoFrontier, p.store.newLineage(), true
	}
	next.Pending, next.NextDue, next.Overdue = p.Pending.Len(), p.NextDue(), p.Overdue(b.now)
}
