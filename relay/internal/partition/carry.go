package partition

import (
	"math"
	"sort"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// carrying is a round of writing the oldest pending records again, at the end of
// the partition, so that low can pass them. They come from the wheel, which
// serves whether or not Kafka still has them.
type carrying struct {
	need Reason // empty between rounds
	scan wheel.Scan
	// doomedFrom is the due time from which a record that cannot be carried
	// would not survive in place.
	doomedFrom int64
	// A round is followed by a rest, so that one which achieves nothing, or a
	// wrong clock, cannot cause endless copies.
	backoff, retentionBackoff backoff
}

// ClockBehind reports that the frontier is so far ahead of the clock that new
// records would queue behind it. The partition then carries everything, to be
// able to start a new frontier. A short wait is cheaper than that.
func (p *Partition) ClockBehind(now int64) bool {
	const toleranceMs, carriedPerMs = 5000, 100
	return p.Checkpoint.Frontier.Due-now > toleranceMs+p.Checkpoint.Pending/carriedPerMs
}

// considerCarrying starts a round if there is a need for one.
func (p *Partition) considerCarrying(now int64) {
	const slack, soonMs, longestStallMs = 100_000, 30_000, 60_000
	c, t := &p.carrying, p.topic
	first, ok := p.Pending.First()
	if !ok || c.need != "" || c.backoff.covers(now) || !p.Ready() || p.Rescuing() {
		return
	}
	start := func(need Reason, below, dueFrom, doomedFrom int64) {
		c.need, c.scan, c.doomedFrom = need, wheel.Scan{BelowID: below, DueFrom: dueFrom}, doomedFrom
	}
	oldest, brokerNow := p.Ages.at(first), max(now, p.Ages.Newest)
	// A record that cannot be carried must not have the others carried without end.
	p.immovable.RemoveBelow(first)
	movable := first
	for ok && p.immovable.Has(movable) {
		movable, ok = p.Pending.Next(movable + 1)
	}
	var logBytes, span int64
	if ok {
		logBytes, span = p.Ages.Bytes-p.Ages.at(movable).BytesBefore, p.Position-movable
	}
	switch {
	case first < p.logStart:
		start(Rescue, p.logStart, 0, 0)
	case t.RetentionMs > 0 && brokerNow-oldest.Timestamp >= t.RetentionMs/2 && !c.retentionBackoff.covers(now):
		// Take those that will soon be as old too, for a round costs a scan.
		start(Carry, p.Ages.firstAfter(brokerNow-t.RetentionMs/8*3, p.Position), 0, oldest.Timestamp+t.RetentionMs/8*7)
		c.retentionBackoff = backoff{now, now + t.RetentionMs/16}
	case t.RetentionBytes > 0 && logBytes > t.RetentionBytes/2 && logBytes > p.wheel.Bytes()*3/2:
		start(Carry, p.Position, 0, Never)
	case p.ClockBehind(now):
		doomedFrom := int64(Never)
		if p.Checkpoint.Frontier.Due-now > longestStallMs {
			doomedFrom = 0 // one record would hold up all the others until then
		}
		start(Carry, p.Checkpoint.Read, 0, doomedFrom)
	case span > 2*p.Pending.Len()+slack:
		// Carry as few as will halve the excess, so that the cost is constant by
		// the record; and none that is about to leave anyway.
		goal := p.Pending.Len()*3/2 + slack/2
		below := movable + int64(sort.Search(int(span), func(i int) bool {
			cut := movable + int64(i)
			return p.Position-cut+p.Pending.CountBelow(cut) <= goal
		}))
		start(Carry, below, now+soonMs, Never)
	}
}

// carry takes the round a step further.
func (b *planner) carry() {
	const backoffMs = 1000
	c := &b.p.carrying
	if c.need != "" && b.scan(&c.scan, func(r *ParsedRecord) bool { return b.carryOne(r, r.Offset, c.need, c.doomedFrom) }) {
		c.need, c.backoff = "", backoff{b.now, b.now + backoffMs}
	}
}

// scan shows move the next records of a scan, and takes those that it writes
// anything for. It reports whether the scan is over.
func (b *planner) scan(scan *wheel.Scan, move func(*ParsedRecord) bool) bool {
	// Carrying is never urgent, and deliveries wait for the transaction.
	const mostWrites, mostBytesRead = 5000, 2 << 20
	limit := len(b.Writes) + mostWrites
	return b.mayAppend() && b.p.wheel.Scan(scan, mostBytesRead, func(item wheel.Item) bool {
		if b.p.inFlight.Has(item.ID) {
			return true
		}
		if b.full() || len(b.Writes) >= limit {
			return false
		}
		item.Payload = b.keep(item.Payload)
		r, mark := b.p.unpack(item, &b.record), len(b.Writes)
		if !move(&r) {
			b.Writes = b.Writes[:mark]
			b.p.appendBackoff = backoffFor(b.now, rejectionBackoffMs)
			return false
		}
		if len(b.Writes) > mark {
			b.takeOutOfTurn(item.ID, int64(len(item.Payload)))
		}
		return true
	})
}

// carryOne writes the record at hand again as it is, or leaves it. It reports
// false if the partition cannot be written to now.
func (b *planner) carryOne(r *ParsedRecord, replaces int64, need Reason, doomedFrom int64) bool {
	if r.KeyTime == offsets.Timeless {
		// A copy needs a time, so this record has its turn now.
		if !b.route(r, replaces) {
			return false
		}
	} else {
		same := r.Provenance
		same.Replaces = replaces
		switch rejection := b.copy(r, same, need); {
		case rejection == nil:
		case rejection.Reason != Invalid:
			return false
		case r.KeyTime < doomedFrom:
			b.p.immovable.Add(r.Offset)
			return true
		case !b.deadLetter(r, Rejected, "the record cannot stay where it is until it is due, and "+rejection.Detail):
			return false
		}
	}
	// The frontier does not cover a dead letter out of turn, so an append must.
	return b.Writes[len(b.Writes)-1].Kind == Append || replaces == NoOffset || b.cancel(nil, replaces, replaces)
}

// rescueTruncated writes again the pending records that Kafka has cut off. Their
// offsets will be used again, so no copy may name one, and when all are written
// the store starts afresh.
func (b *planner) rescueTruncated() {
	p, cut := b.p, b.p.Truncated
	b.scan(&wheel.Scan{FromID: cut, BelowID: math.MaxInt64}, func(r *ParsedRecord) bool {
		replaces := r.Replaces
		if replaces >= cut {
			replaces = NoOffset
		}
		r.Origin = min(r.Origin, cut-1) // before all that is written from now on
		return b.carryOne(r, replaces, Rescue, 0)
	})
	_, more := p.Pending.Next(cut)
	if b.rebuilds = !more; b.rebuilds || len(b.Writes) > 0 {
		// A new lineage each time: a store that missed this batch must not repeat it.
		b.Next.Truncate(cut, p.store.newLineage())
		b.Next.Wrote = max(b.Next.Wrote, p.RescuedTo)
	}
}
