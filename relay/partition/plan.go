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
	// Lone allows a batch that only moves the checkpoint.
	Lone bool
}

// planner is a batch in the making.
type planner struct {
	*Batch
	p      *Partition
	limit  Limit
	outlet Outlet
	// A copy that gives a record its time may belong before any record that is
	// due from this time on, so none of those may follow it in the batch.
	timedFrom int64

	record            kgo.Record // the one at hand
	lastDue, lastSent stamp
}

// How long a partition waits after a refusal, and after using up its rate.
const (
	refusalRestMs = 250
	rateRestMs    = 20
)

// nextTurn returns the time that must have come, and must have been read up to,
// before the first record can leave, and whether that record has an id.
func (p *Partition) nextTurn() (due int64, named bool) {
	filed, ok := p.wheel.First()
	if !ok {
		return Never, false
	}
	// The frontier's time stands for that of any record behind it.
	return max(filed.Due, p.Checkpoint.Frontier.Due), p.Named.Has(filed.ID)
}

// clearedThrough returns the latest due time of a record that may leave, as far
// as cancels go. unwritten says that some words heard are not yet written.
func (p *Partition) clearedThrough(named, unwritten bool) int64 {
	switch {
	case !named:
		return p.seen.latest.through() // read-before-release
	case p.topic.ProducerTimestamps:
		return p.seen.latestHigh.through()
	case unwritten:
		return math.MinInt64
	}
	return min(p.seen.latestHigh.through(), p.topic.heard.through()) // hear-before-release
}

// WakeAt returns when [Partition.Plan] next has work, other than a lone
// checkpoint. It is Never while the partition waits for a read or an answer.
func (p *Partition) WakeAt(now int64) int64 {
	if !p.Ready() && !p.Rescuing() {
		return Never
	}
	wake := int64(Never)
	if p.Rescuing() || p.carrying.need != "" || len(p.Owed) > 0 || len(p.outdone) > 0 {
		if wake = now; p.appendRest.covers(now) {
			wake = p.appendRest.until
		}
	}
	due, named := p.nextTurn()
	switch {
	case p.Rescuing() || p.ClockBehind(now):
	case due > now:
		wake = min(wake, due)
	case p.releaseRest.covers(now):
		wake = min(wake, p.releaseRest.until)
	case due <= p.clearedThrough(named, len(p.outdone) > 0):
		wake = now
	}
	return wake
}

// Retry has the partition try again at once what was refused.
func (p *Partition) Retry() { p.releaseRest, p.appendRest = rest{}, rest{} }

// Plan returns the partition's next batch, or nil. If the ledger has failed by
// the time it returns, the batch must not be written.
func (p *Partition) Plan(now int64, limit Limit, outlet Outlet) *Batch {
	if !p.Ready() && !p.Rescuing() {
		return nil
	}
	b := &planner{
		Batch: p.newBatch(now), p: p, limit: limit, outlet: outlet, timedFrom: Never,
	}
	defer func() { p.lent = offsets.Set{} }()
	if p.Rescuing() {
		b.rescueTruncated()
	} else {
		b.cancelStaleCopies()
		b.cancelOutdone()
		b.release()
		b.carry()
		b.advance()
	}
	if len(b.Writes) == 0 && !b.rebuilds {
		// Words that turned out to supersede nothing need no transaction.
		p.outdone, b.outdone = p.outdone[b.outdone:], 0
		if !limit.Lone || p.Rescuing() || b.Next == p.Checkpoint && !p.uncommitted {
			return nil
		}
	}
	b.Next.Sequence++
	return b.Batch
}

func (b *planner) full() bool { return len(b.Writes) >= b.limit.Writes || b.Bytes >= b.limit.Bytes }

func (b *planner) mayAppend() bool { return !b.full() && !b.p.appendRest.covers(b.now) }

// take moves a record from the partition to the batch.
func (b *planner) take(offset int64) {
	b.settled = append(b.settled, settled{offset, b.p.Named.Remove(offset)})
	b.p.Pending.Remove(offset)
}

// takeOutOfTurn takes a record of this size that is still in the wheel.
func (b *planner) takeOutOfTurn(offset, size int64) {
	b.take(offset)
	b.p.lent.Add(offset)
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
		filed, ok := b.p.wheel.First()
		if !ok || !b.p.lent.Has(filed.ID) {
			return filed, ok
		}
		if item, ok := b.pop(); ok {
			b.popped = append(b.popped, item)
			b.deadBytes -= min(b.deadBytes, int64(len(item.Payload)))
		}
	}
}

// cancelStaleCopies writes what repeat-cancel owes.
func (b *planner) cancelStaleCopies() {
	for _, o := range b.p.Owed {
		if !b.mayAppend() || !b.cancel(o.ID, o.WinnerOrigin, o.Offset) {
			return
		}
		b.owed++
	}
}

// cancelOutdone writes down in this partition what was heard from the others, so
// that a replay needs only this one (write-what-was-heard).
func (b *planner) cancelOutdone() {
	p := b.p
	for i := range p.outdone {
		w := &p.outdone[i]
		holders := p.ledger.holders(w.key)
		if at := p.holderIn(holders); at >= 0 && p.Pending.Has(holders[at].offset) && w.supersedes(holders[at], p) {
			h := holders[at]
			if !b.mayAppend() || !b.cancel(w.id, h.origin+1, h.offset) {
				return
			}
			b.takeOutOfTurn(h.offset, h.size)
			b.superseded.count(w.cancel)
		}
		b.outdone++
	}
	if p.OldestNamed != Never {
		b.Next.Heard = max(b.Next.Heard, p.topic.heard.newest)
	}
}

// release takes the records whose turn has come: those behind the frontier by
// offset, then the others by key, which moves the frontier.
func (b *planner) release() {
	p := b.p
	if p.releaseRest.covers(b.now) || p.ClockBehind(b.now) {
		return
	}
	unwritten := b.outdone < len(p.outdone)
	for !b.full() {
		filed, ok := b.first()
		due := max(filed.Due, p.Checkpoint.Frontier.Due)
		if !ok || due > b.now || filed.Due >= b.timedFrom || due > p.clearedThrough(p.Named.Has(filed.ID), unwritten) {
			return
		}
		if filed.Due != offsets.Timeless && b.overRate() {
			return
		}
		item, ok := b.pop()
		if !ok {
			return
		}
		r := p.unpack(item, &b.record)
		if !b.dispose(&r, r.Offset) {
			p.wheel.Add(item, b.now)
			if !p.releaseRest.covers(b.now) {
				p.releaseRest = restFor(b.now, refusalRestMs)
			}
			return
		}
		b.take(filed.ID)
		b.popped = append(b.popped, item)
		if key := keyOf(filed); !b.Next.Behind(key) {
			b.Next.Frontier = key
		}
	}
}

// overRate reports that no more may be delivered for now.
func (b *planner) overRate() bool {
	if b.Deliveries < b.limit.Deliveries {
		return false
	}
	b.p.releaseRest = restFor(b.now, rateRestMs)
	return true
}

// advance moves the rest of the checkpoint over what the batch settles.
func (b *planner) advance() {
	p, next := b.p, &b.Next
	resetting := p.ClockBehind(b.now)
	switch filed, ok := b.first(); {
	case resetting: // read stands still, so that low can reach it
	case ok && next.Behind(keyOf(filed)):
		next.Read = filed.ID
	default:
		next.Read = p.Position
	}
	if b.owed == len(p.Owed) { // hold-low
		next.Low = next.Read
		if first, ok := p.Pending.First(); ok {
			next.Low = min(next.Low, first)
		}
	}
	if resetting && next.Low == next.Read {
		// The frontier describes nothing now. Without it, new records are in order again.
		next.Frontier, next.Lineage, b.rebuilds = offsets.NoFrontier, p.ledger.newLineage(), true
	}
	next.Pending, next.NextDue, next.Overdue = p.Pending.Len(), p.NextDue(), p.Overdue(b.now)
}
