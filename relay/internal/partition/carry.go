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
	// evictedBelow is the offset below which evicted records must be carried too,
	// and so be reloaded.
	evictedBelow int64
	// A round is followed by a back-off, so that one which achieves nothing, or a
	// wrong clock, cannot cause endless copies.
	backoff, retentionBackoff backoff
	checked                   backoff // until the need for a round is next considered
}

// isUrgent reports that the round's records are at risk where they are.
func (c *carrying) isUrgent() bool { return c.need != "" && c.doomedFrom != Never }

// ClockBehind reports that the frontier is so far ahead of the clock that new
// records would queue behind it. The partition then carries everything, to be
// able to start a new frontier. A short wait is cheaper than that.
func (p *Partition) ClockBehind(now int64) bool {
	const toleranceMs, carriedPerMs = 5000, 100
	return p.state.Checkpoint.Frontier.Due-now > toleranceMs+p.state.Checkpoint.Pending/carriedPerMs
}

// considerCarrying starts a round if there is a need for one.
func (p *Partition) considerCarrying(now int64) {
	const slack, soonMs, longestStallMs, checkEveryMs = 100_000, 30_000, 60_000, 100
	c, t := &p.carrying, p.topic
	if c.checked.covers(now) {
		return
	}
	c.checked = backoffFor(now, checkEveryMs)
	first, ok := p.state.Pending.First()
	if !ok || c.need != "" || c.backoff.covers(now) || !p.Ready() || !p.claimed() || p.Rescuing() || p.reload.session != 0 && p.reload.toCarry {
		return
	}
	start := func(need Reason, below, dueFrom, doomedFrom int64) {
		c.need, c.scan, c.doomedFrom = need, wheel.Scan{BelowID: below, DueFrom: dueFrom}, doomedFrom
	}
	oldest, brokerNow := p.state.Ages.at(first), max(now, p.state.Ages.Newest)
	// A record that cannot be carried must not have the others carried without end.
	p.immovable.RemoveBelow(first)
	movable := first
	for ok && p.immovable.Has(movable) {
		movable, ok = p.state.Pending.Next(movable + 1)
	}
	incomplete := p.unread.any() || p.state.Evicted.Offsets.Len() > 0 // the wheel lacks some of what is pending
	// Either estimate can be far too low, and then a round would free nothing.
	pendingBytes := max(p.wheel.Bytes(), p.wheel.BytesOf(p.state.Pending.Len()))
	var logBytes, span int64
	if ok {
		logBytes, span = p.state.Ages.Bytes-p.state.Ages.at(movable).BytesBefore, p.state.Position-movable
	}
	switch {
	case first < p.logStart:
		start(Rescue, p.logStart, 0, 0)
	case t.RetentionMs > 0 && brokerNow-oldest.Timestamp >= t.RetentionMs/2 && !c.retentionBackoff.covers(now):
		// Take those that will soon be as old too, for a round costs a scan.
		start(Carry, p.state.Ages.firstAfter(brokerNow-t.RetentionMs/8*3, p.state.Position), 0, oldest.Timestamp+t.RetentionMs/8*7)
		c.retentionBackoff, c.evictedBelow = backoff{now, now + t.RetentionMs/16}, c.scan.BelowID
	case t.RetentionBytes > 0 && logBytes > t.RetentionBytes/2 && logBytes > pendingBytes*3/2 && !incomplete:
		start(Carry, p.state.Position, 0, Never)
	case p.ClockBehind(now):
		doomedFrom := int64(Never)
		if p.state.Checkpoint.Frontier.Due-now > longestStallMs {
			doomedFrom = 0 // one record would hold up all the others until then
		}
		start(Carry, p.state.Checkpoint.Read, 0, doomedFrom)
		c.evictedBelow = c.scan.BelowID
	case span > 2*(p.state.Pending.Len()+p.unread.originals.Len())+slack && p.state.Evicted.Offsets.Len() == 0:
		// Carry as few as will halve the excess, so that the cost is constant by
		// the record; and none that is about to leave anyway.
		goal := p.state.Pending.Len()*3/2 + slack/2
		below := movable + int64(sort.Search(int(span), func(i int) bool {
			cut := movable + int64(i)
			return p.state.Position-cut+p.state.Pending.CountBelow(cut) <= goal
		}))
		start(Carry, below, now+soonMs, Never)
	}
}

// carry takes the round a step further.
func (b *planner) carry() {
	const backoffMs = 1000
	c := &b.p.carrying
	carryOne := func(r *ParsedRecord) bool {
		if acted, ok := b.obey(r, footprint(&b.record)); acted {
			return ok
		}
		return b.carryOne(r, r.Offset, c.need, c.doomedFrom)
	}
	if c.need != "" && b.scan(&c.scan, carryOne) {
		c.need, c.backoff = "", backoff{b.now, b.now + backoffMs}
	}
}

// scan shows move the next records of a scan, and takes those that it writes
// anything for. It reports whether the scan is over.
func (b *planner) scan(scan *wheel.Scan, move func(*ParsedRecord) bool) bool {
	// Deliveries wait for the transaction.
	const maxWrites, maxBytesRead = 5000, 2 << 20
	limit := len(b.Writes) + maxWrites
	return b.mayAppend() && b.p.wheel.Scan(scan, maxBytesRead, func(item wheel.Item) bool {
		if b.taken.Has(item.ID) {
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

// carryOne writes the record at hand again, or leaves it. It reports false if the
// partition cannot be written to now.
func (b *planner) carryOne(r *ParsedRecord, replaces int64, need Reason, doomedFrom int64) bool {
	if r.KeyTime == offsets.Timeless && b.p.awaitsLateCopy(r.Offset) && !b.p.Rescuing() {
		return false
	}
	same := r.Provenance
	same.Replaces = replaces
	if r.Err != nil {
		same.Refused = b.now // or the copy could pass for a sound record
	} else if due, ok := b.p.timeFor(r, b.now); ok {
		same.setDue(due)
		need = Time
	}
	switch rejection := b.copy(r, same, need); {
	case rejection == nil && same.KeyTime != offsets.Timeless:
		return true
	case rejection == nil:
		// It waits for the dead-letter topic. To an older relay such a copy is just a
		// bad record, which settles nothing.
	case rejection.Reason != Invalid:
		return false
	case doomedFrom == Never || max(r.turn(), b.p.state.Controls.PausedUntil, b.now) < doomedFrom:
		b.p.immovable.Add(r.Offset)
		return true
	case !b.deadLetterEarly(r, rejection):
		b.p.immovable.Add(r.Offset)
		return !b.p.Rescuing() // the others need not share its fate
	}
	// The frontier does not cover what leaves out of turn, so an append must.
	return replaces == NoOffset || b.cancelRecord(r, replaces)
}

// deadLetterEarly is for a record that can be neither copied nor left.
func (b *planner) deadLetterEarly(r *ParsedRecord, rejection *Rejection) bool {
	if r.Err != nil {
		return b.deadLetter(r, BadHeader, r.Err.Error())
	}
	return b.deadLetter(r, Rejected, "the record cannot stay where it is until it is due, and "+rejection.Detail)
}

// rescueTruncated writes again the pending records that Kafka has cut off. Their
// offsets will be used again, so no copy may name one, and when all are written
// the store starts afresh.
func (b *planner) rescueTruncated() {
	p, cut := b.p, b.p.state.Truncated
	b.filteredLimit = cut
	b.scan(&wheel.Scan{FromID: cut, BelowID: math.MaxInt64}, func(r *ParsedRecord) bool {
		replaces := r.Replaces
		if replaces >= cut {
			replaces = NoOffset
		}
		if verdict, by := p.applyFilters(&b.record, r, b.now); verdict >= Cancelled {
			p.cancelByFilter(r.Offset, footprint(&b.record), by)
			return true
		}
		r.Origin, r.Filtered = min(r.Origin, cut-1), min(r.Filtered, cut) // before all that is written from now on
		if r.Moved.Partition == p.state.Number {
			r.Moved.Origin = min(r.Moved.Origin, cut-1)
		}
		return b.carryOne(r, replaces, Rescue, 0)
	})
	more := p.state.Pending.Len()-p.state.Pending.CountBelow(cut) > b.taken.Len()
	if b.rebuilds = !more; b.rebuilds || len(b.Writes) > 0 {
		// A new lineage each time: a store that missed this batch must not repeat it.
		b.noteControls()
		b.Next.Truncate(cut, p.store.newLineage())
		b.Next.Wrote = max(b.Next.Wrote, p.state.RescuedTo)
	}
}
