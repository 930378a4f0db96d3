package partition

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// Limit bounds a batch. It can exceed Writes and Bytes by one record's worth.
type Limit struct {
	Writes, Bytes int
	// Deliveries is what the topic's rate allows.
	Deliveries int
	// CheckpointOnly allows a batch with no writes, which only moves the checkpoint.
	CheckpointOnly bool
	// Last means that no batch will follow, so a backup must be whole.
	Last bool
}

// planner is a batch in the making.
type planner struct {
	*Batch
	limit     Limit
	validator WriteValidator
	holdsLow  bool // a required cancel did not fit
	// filteredLimit is the last offset that a copy may say it has been filtered to.
	filteredLimit int64
	trimmed       int64 // settled records that it has had to drop from the wheel

	record            kgo.Record // the one at hand
	lastDue, lastSent timeText
}

// How long a partition waits after a rejection, and after using up its rate.
const (
	rejectionBackoffMs = 250
	rateBackoffMs      = 20
)

// turnOf returns the time that must have come, and must have been read up to,
// before a record can leave. The frontier's time stands for any record behind it.
// The end of a pause counts too, so that a cancel which was written during it wins.
func (p *Partition) turnOf(key wheel.Key) int64 {
	s := &p.state
	if isUrgent(key) {
		key.Due = s.UrgentDue
	}
	return max(key.Due, s.Checkpoint.Frontier.Due, s.Controls.PausedUntil)
}

// mayLeave reports whether the front of the queue is cleared to leave once it is due.
func (p *Partition) mayLeave(h head, unreadKeyTime int64) bool {
	hasID := p.state.WithID.Has(h.ID)
	if h.Due == offsets.Timeless && len(p.state.Heirs) > 0 && p.awaitsLateCopy(h.ID) {
		return false
	}
	return h.present && h.Due < unreadKeyTime && p.turnOf(h.Key) <= p.readThrough(hasID) && (!hasID || len(p.pendingCancels) == 0)
}

func (p *Partition) mayPlan() bool {
	return p.role == Active && p.inFlight == nil && (p.Ready() || p.Rescuing() && p.state.Sweep == swept)
}

// WakeAt returns when [Partition.Plan] next has writes to make. It is Never while
// the partition waits for a read, an end offset or its batch in flight.
func (p *Partition) WakeAt(now int64) int64 {
	if !p.mayPlan() {
		return Never
	}
	wake := p.BackupAt(now)
	if !p.serves() {
		return wake
	}
	if p.hasAppends() && p.appendBackoff.covers(now) {
		wake = min(wake, p.appendBackoff.until)
	} else if p.hasAppends() {
		wake = now
	}
	h, ok := p.head()
	switch due := p.turnOf(h.Key); {
	case !ok || p.Rescuing() || p.ClockBehind(now):
	case due > now:
		wake = min(wake, due)
	case p.deliveryBackoff.covers(now):
		wake = min(wake, p.deliveryBackoff.until)
	case p.mayLeave(h, p.unread.firstKeyTime()):
		wake = now
	}
	return wake
}

func (p *Partition) hasAppends() bool {
	s := &p.state
	return p.Rescuing() || p.carrying.need != "" || len(s.RequiredCancels)+len(p.pendingCancels)+len(p.pass.found) > 0 || s.Arrivals.firstUnwritten() < len(s.Arrivals)
}

// NextWork returns when anything but a backup is next to be written, were nothing in its way.
func (p *Partition) NextWork() int64 {
	switch h, ok := p.head(); {
	case p.hasAppends():
		return 0
	case ok:
		return p.turnOf(h.Key)
	}
	return Never
}

// Retry has the partition try again at once what was rejected.
func (p *Partition) Retry() { p.deliveryBackoff, p.appendBackoff = backoff{}, backoff{} }

// Plan returns the partition's next batch, or nil. If the store has failed by the
// time it returns, the batch must not be written.
func (p *Partition) Plan(now int64, limit Limit, validator WriteValidator) *Batch {
	if !p.mayPlan() {
		return nil
	}
	b := &planner{Batch: p.newBatch(now), limit: limit, validator: validator, filteredLimit: Never}
	b.writeBackups()
	switch {
	case !p.serves():
		if b.Backups == 0 {
			return nil
		}
		b.noteControls()
	case p.Rescuing():
		b.rescueTruncated()
	default:
		b.writeArrivals()
		b.writeRequiredCancels()
		b.writePendingCancels()
		b.writeFound()
		// Deliveries that are behind fill every batch, and retention would not wait for them.
		if p.carrying.isUrgent() && p.wasFull {
			p.wasFull = false
			b.carry()
			b.takeDue()
		} else {
			b.takeDue()
			p.wasFull = b.full()
			b.carry()
		}
		b.advance()
	}
	if len(b.Writes) == 0 && !b.rebuilds && (!limit.CheckpointOnly || p.Rescuing() || b.Next == p.state.Checkpoint && !p.uncommitted) {
		return nil
	}
	b.Next.Sequence++
	for i := range b.Writes {
		b.appendCount += int(intOf(b.Writes[i].Kind == Append))
	}
	p.inFlight = b.Batch
	return b.Batch
}

func (b *planner) full() bool { return len(b.Writes) >= b.limit.Writes || b.Bytes >= b.limit.Bytes }

func (b *planner) mayAppend() bool { return !b.full() && !b.p.appendBackoff.covers(b.now) }

// takeOutOfTurn takes a record of this size, and leaves it where it is in the wheel.
func (b *planner) takeOutOfTurn(offset, size int64) {
	b.taken.Add(offset)
	b.leaveInWheel(offset, size)
}

// pop takes the wheel's first record, for as long as the batch lasts.
func (b *planner) pop() (wheel.Item, bool) {
	item, ok := b.p.wheel.Pop()
	item.Payload = b.keep(item.Payload)
	return item, ok
}

// head returns the front of the queue, after the records that the batch has taken.
func (b *planner) head() (head, bool) {
	const maxTrimmed = 10_000
	w := b.p.wheel
	for {
		h, ok := b.p.head()
		switch inWheel, _ := w.Head(); {
		case h.present && b.inWheel.Has(h.ID):
			if item, ok := b.pop(); ok {
				b.popped = append(b.popped, item)
				b.leftWheel(h.ID)
			}
		case ok && !h.present && h.Key == inWheel && b.trimmed < maxTrimmed && !b.p.isLive(h.ID):
			before := w.Len()
			if !w.Trim(trimBytes) {
				b.trimmed = maxTrimmed
			}
			b.trimmed += max(1, before-w.Len())
		default:
			return h, ok
		}
	}
}

// writeRequiredCancels keeps repeat-cancel.
func (b *planner) writeRequiredCancels() {
	for _, c := range b.p.state.RequiredCancels {
		if !b.mayAppend() || !b.cancel(c.ID, c.WinnerOrigin, c.Offset) {
			b.holdsLow = true
			return
		}
		b.requiredThrough = c.Offset
	}
}

// writePendingCancels writes down in this partition what the id scan found in the
// others, so that a replay needs only this one (write-what-was-scanned).
func (b *planner) writePendingCancels() {
	p := b.p
	for ; len(p.pendingCancels) > 0; p.pendingCancels = p.pendingCancels[1:] {
		event := &p.pendingCancels[0]
		switch h, ok := p.supersededBy(event); {
		case !ok:
		case p.unread.originals.Has(h.offset):
			p.deferredCancels = append(p.deferredCancels, *event)
		case !p.state.Pending.Has(h.offset) || b.taken.Has(h.offset):
		case !b.mayAppend() || !b.cancel(event.id, h.origin+1, h.offset):
			return
		default:
			b.takeOutOfTurn(h.offset, h.size)
			b.cancels = append(b.cancels, *event)
		}
	}
	if p.state.OldestWithID != Never && p.coverage == covered {
		scanned := min(p.topic.scanned.newest, p.firstForeignMove())
		for i := range p.deferredCancels {
			scanned = min(scanned, p.deferredCancels[i].sent)
		}
		b.Next.Scanned = max(b.Next.Scanned, scanned)
	}
}

// takeDue takes the records whose turn has come: those behind the frontier by
// offset, then the others by key, which moves the frontier.
func (b *planner) takeDue() {
	p := b.p
	if p.deliveryBackoff.covers(b.now) || p.ClockBehind(b.now) {
		return
	}
	unreadKeyTime := p.unread.firstKeyTime()
	for !b.full() {
		// The batch's own copies are unread too.
		h, ok := b.head()
		if !ok || p.turnOf(h.Key) > b.now || !p.mayLeave(h, min(unreadKeyTime, b.firstKeyTime)) || h.Due != offsets.Timeless && b.overRate() {
			return
		}
		item, ok := b.pop()
		if !ok {
			return
		}
		r := p.unpack(item, &b.record)
		if h.Due == offsets.Timeless && p.wheelKey(r.Key()) != h.Key { // queued for a batch that aborted
			p.wheel.Add(wheel.Item{Key: p.wheelKey(r.Key()), Payload: item.Payload}, b.now)
			b.Bytes += len(item.Payload) // or this could go on for any length of time
			continue
		}
		acted, ok := b.obey(&r, 0) // filter-before-leaving
		if !p.isLive(h.ID) {
			b.Bytes += len(item.Payload)
			continue
		}
		if !ok || !acted && !b.leave(&r) {
			p.wheel.Add(item, b.now)
			if !p.deliveryBackoff.covers(b.now) {
				p.deliveryBackoff = backoffFor(b.now, rejectionBackoffMs)
			}
			return
		}
		b.taken.Add(h.ID)
		if b.popped = append(b.popped, item); !acted {
			b.firstDue = cmp.Or(b.firstDue, r.turn())
		}
		switch key := keyOf(h.Key); {
		case isUrgent(h.Key):
		case b.Next.Behind(key):
			b.Next.Read = max(b.Next.Read, h.ID+1)
		default:
			b.Next.Frontier, b.Next.Read = key, p.state.Position
		}
	}
}

// leave is route, for a record that the frontier may not cover.
func (b *planner) leave(r *ParsedRecord) bool {
	mark := len(b.Writes)
	if !b.route(r) {
		return false
	}
	if r.Urgent() && !b.cancel(nil, r.Offset, r.Offset) {
		b.Writes = b.Writes[:mark]
		return false
	}
	return true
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
	switch h, ok := b.head(); {
	case resetting: // read stands still, so that low can reach it
	case ok && isUrgent(h.Key): // it hides what is behind the frontier
	case !ok || !next.Behind(keyOf(h.Key)):
		next.Read = p.state.Position
	case h.present:
		next.Read = max(next.Read, h.ID)
	}
	b.noteControls()
	if !b.holdsLow { // hold-low
		low := min(next.Read, p.unread.lowLimit(), p.firstUnapplied(), b.firstTestator())
		if first, ok := p.state.Pending.FirstNotIn(&b.taken); ok {
			low = min(low, first)
		}
		next.Low = max(next.Low, low)
	}
	if resetting && next.Low == next.Read {
		// The frontier describes nothing now. Without it, new records are in order again.
		next.Frontier, next.Lineage, b.rebuilds = offsets.NoFrontier, p.store.newLineage(), true
		next.Wrote = max(next.Wrote, p.state.Position) // so that no earlier backup looks later
	}
	if next.Pending, next.NextDue, next.Overdue = p.state.Pending.Len()-b.taken.Len(), 0, 0; next.Pending > 0 {
		next.NextDue, next.Overdue = p.NextDue(), min(p.overdue(b.now), next.Pending)
	}
}

// noteControls tells the commands that wait for the commit which of them are in force.
func (b *planner) noteControls() {
	if p, next := b.p, &b.Next; next.Epoch > 0 {
		next.Controls, next.BackupOffsets = p.Controls(), b.Backups+intOf(b.Backups > 0 && p.topic.Transactional)
		if next.Controls.Filters = int64(p.Filters()); next.Confirmed {
			next.Controls.Applied = p.firstUnapplied()
		}
	}
}
