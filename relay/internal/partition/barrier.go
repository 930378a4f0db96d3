package partition

import (
	"iter"
	"math"
	"slices"

	"example.com/kdelay/offsets"
)

// EndOffsetRequest is one request for the partitions' end offsets. Once a partition
// has been read to the answer, all that was written to it before At is known.
type EndOffsetRequest struct {
	At int64
	// High asks for the high watermark, and not the last stable offset. A
	// cancel can lie between the two, behind a producer's open transaction.
	High bool

	tick   uint64
	newest int64 // the newest timestamp that the id scan had come across
}

// through returns the time up to which the request vouches for a partition.
func (r EndOffsetRequest) through() int64 {
	if r.tick == 0 {
		return math.MinInt64
	}
	return r.At
}

// tracker is what a topic knows of one partition, held or not.
type tracker struct {
	held      *Partition
	requested EndOffsetRequest // the last one sent
	scans     [2]partitionScan
	rules     *offsets.Checkpoint // any that says which rules its records are read by

	arrivals arrivals // these outlast a scan
	// rankedFrom is the offset from which no unstamped record has been passed over
	// without its arrival.
	rankedFrom int64
}

// readBarrier follows a reader towards the end offsets that it has been told of.
type readBarrier struct {
	ahead []endOffset // in the order that they came
	// The latest requests, of either kind and High, whose end offsets it has reached.
	latest, latestHigh EndOffsetRequest
}

type endOffset struct {
	EndOffsetRequest
	end     int64
	arrived uint64 // tick
}

func (b *readBarrier) expect(next endOffset) {
	// The oldest is kept, so that a reader that never catches up still reaches some.
	const maxAhead = 32
	if len(b.ahead) == maxAhead {
		b.ahead = everyOther(b.ahead)
	}
	b.ahead = append(b.ahead, next)
}

func (b *readBarrier) reach(position int64) {
	if len(b.ahead) == 0 {
		return
	}
	b.ahead = slices.DeleteFunc(b.ahead, func(e endOffset) bool {
		if e.end > position {
			return false
		}
		if e.tick > b.latest.tick {
			b.latest = e.EndOffsetRequest
		}
		if e.High && e.tick > b.latestHigh.tick {
			b.latestHigh = e.EndOffsetRequest
		}
		return true
	})
}

// knownBy returns the first tick at which the log was known to reach past offset.
func (b *readBarrier) knownBy(offset int64) uint64 {
	for i := range b.ahead {
		if b.ahead[i].end > offset {
			return b.ahead[i].arrived
		}
	}
	return math.MaxUint64
}

// NewEndOffsetRequest returns the request to send now.
func (t *Topic) NewEndOffsetRequest(now int64) EndOffsetRequest {
	return EndOffsetRequest{At: now, High: t.scans[MainScan].session != 0 || t.HasIDs(), tick: t.store.tick(), newest: min(t.newest, now)}
}

// RequestFor returns the request as it must be sent for one partition.
func (t *Topic) RequestFor(request EndOffsetRequest, number int32) EndOffsetRequest {
	if p := t.trackers[number].held; p != nil && p.mayHoldLastStable() {
		request.High = true
	}
	return request
}

// mayHoldLastStable reports that a relay's own transaction may be open in the
// partition, as its markers are written after it has ended. The last stable offset
// would then leave out records that were written in time, and they would be overtaken.
func (p *Partition) mayHoldLastStable() bool {
	return p.barrier.latestHigh.tick < p.ownAppends.suspectTick || p.inFlight != nil && p.inFlight.appends()
}

// ownAppends is where the relay's own transactions may be open. The high watermark would
// make deliveries wait for producers' transactions too, so it is asked for only on suspicion.
type ownAppends struct {
	OffsetRange        // of those that have committed, and that have not been read past
	suspectTick uint64 // when one was found or feared to hold the last stable offset
}

// OffsetRange is the first and the last of some offsets, if there are Any.
type OffsetRange struct {
	First, Last int64
	Any         bool
}

func (r *OffsetRange) has(offset int64) bool { return r.Any && r.First <= offset && offset <= r.Last }

// Add widens the range to hold an offset.
func (r *OffsetRange) Add(offset int64) {
	if !r.Any {
		*r = OffsetRange{offset, offset, true}
	}
	r.First, r.Last = min(r.First, offset), max(r.Last, offset)
}

// noteAppends follows a batch's end. Where an aborted one wrote is not known.
func (b *Batch) noteAppends(committed bool) {
	own, s := &b.p.ownAppends, &b.p.state
	if s.Position > own.Last {
		own.Any = false
	}
	switch {
	case committed && b.Appends.Any:
		own.Add(b.Appends.First)
		own.Add(b.Appends.Last)
	case b.appends() && b.looked == s.Position: // or else an earlier transaction holds it
		own.suspectTick = b.p.store.tick()
	case b.appends():
		own.Add(b.looked)
		own.Add(max(b.looked, s.Looked))
	}
}

// MayHold reports that the relay's own transaction may be the one that is open at an offset.
func (p *Partition) MayHold(offset int64) bool {
	b := p.inFlight
	return p.ownAppends.has(offset) || b != nil && offset >= b.looked && b.appends()
}

// EndOffsetsNeeded lists the partitions whose end offsets something is waiting for.
// One may be past the topic's last: if it does not exist, its end is 0.
//
// Unless everyMs is 0, a partition whose records are just coming due asks that often, also
// while its batch is in flight. Its next batch then has a recent answer, without waiting for one.
func (t *Topic) EndOffsetsNeeded(now, everyMs int64) iter.Seq[int32] {
	const scannedEveryMs, standbyEveryMs = 1000, 100
	return func(yield func(int32) bool) {
		ids, idsAsOf := t.HasIDs(), int64(math.MinInt64)
		active := slices.ContainsFunc(t.held, func(p *Partition) bool { return p.role == Active })
		if ids {
			for _, p := range t.held {
				if asOf, hasID := p.needsEndOffset(now, everyMs); hasID {
					idsAsOf = max(idsAsOf, asOf)
				}
			}
		}
		for number := range t.trackers {
			tr := &t.trackers[number]
			if !tr.scans[MainScan].active && tr.held == nil {
				continue
			}
			requested := tr.requested.through()
			wanted := tr.requested.tick == 0 || ids && !tr.requested.High || requested < idsAsOf
			if tr.scans[MainScan].active && tr.requested.newest < min(t.newest, now) && requested+scannedEveryMs <= now {
				wanted = true // so that the checkpoint's Scanned moves, though nothing is due
			}
			if tr.held != nil && !wanted {
				asOf, _ := tr.held.needsEndOffset(now, everyMs)
				wanted = requested < asOf || tr.requested.tick < tr.held.ownAppends.suspectTick || tr.requested.tick <= t.blockedTick && (active || requested+standbyEveryMs <= now)
			}
			if wanted && !yield(int32(number)) {
				return
			}
		}
	}
}

// needsEndOffset returns the time as of which the first record needs end offsets,
// and whether it needs those of the whole topic.
//
// A producer's open transaction can keep the barrier shut for long. Requests go on
// meanwhile, so that its end clears all that has come due, and not just this record.
func (p *Partition) needsEndOffset(now, everyMs int64) (asOf int64, hasID bool) {
	const repeatMs = 200
	const recentRequests = 30
	if p.inFlight != nil && everyMs == 0 || p.role == Standby {
		return math.MinInt64, false // a later request clears more
	}
	h, ok := p.head()
	due := p.turnOf(h.Key)
	hasID = ok && p.state.WithID.Has(h.ID)
	recent := ok && due <= now && now-due < recentRequests*everyMs && !p.deliveryBackoff.covers(now)
	if recent && (hasID || p.inFlight == nil || !p.inFlight.appends()) { // or its own append would hold the answer
		return max(due, now-everyMs+1), hasID
	} else if p.inFlight != nil {
		return math.MinInt64, false
	}
	if unread := p.unread.firstKeyTime(); unread <= now && (!ok || unread <= h.Due) {
		return max(unread, now-repeatMs), p.state.OldestWithID != Never
	}
	if !ok || due > now || due <= p.readThrough(hasID) {
		return math.MinInt64, false
	}
	return max(due, now-repeatMs), hasID
}

// readThrough returns the latest due time for which the barrier has been met.
func (p *Partition) readThrough(hasID bool) int64 {
	switch {
	case !hasID:
		return p.barrier.latest.through() // read-before-delivery
	case p.topic.ProducerTimestamps:
		return p.barrier.latestHigh.through()
	case p.coverage != covered:
		return math.MinInt64
	}
	return min(p.barrier.latestHigh.through(), p.topic.cleared) // scan-before-delivery
}

// Requested notes that a partition's end offset is being asked for.
func (t *Topic) Requested(request EndOffsetRequest, number int32) {
	t.trackers[number].requested = request
}

// RequestFailed notes that no answer will come.
func (t *Topic) RequestFailed(request EndOffsetRequest, number int32) {
	if tr := &t.trackers[number]; tr.requested == request {
		tr.requested = EndOffsetRequest{}
	}
}

// EndOffset takes the end of a partition. That of one which was past the topic's
// last when it was asked for must not be given if the topic has grown since.
func (t *Topic) EndOffset(request EndOffsetRequest, number int32, end int64) {
	if request.tick <= t.voidThrough {
		return
	}
	tr, answer := &t.trackers[number], endOffset{EndOffsetRequest: request, end: end, arrived: t.store.tick()}
	if p := tr.held; p != nil && !request.High && (end < p.readyAt || p.ownAppends.has(end)) {
		p.ownAppends.suspectTick, tr.requested = answer.arrived, EndOffsetRequest{}
	} else if p != nil {
		p.barrier.expect(answer)
		p.barrier.reach(p.state.Position)
	}
	if tr.scans[MainScan].active && request.High {
		tr.scans[MainScan].barrier.expect(answer)
	}
}

// forgetEndOffsets is for a clock that has stepped back. A request then vouches for
// times that are still to come, in which a cancel may yet be written.
func (t *Topic) forgetEndOffsets() {
	t.voidThrough, t.scanned, t.cleared = t.store.tick(), EndOffsetRequest{}, math.MinInt64
	for number := range t.trackers {
		tr := &t.trackers[number]
		tr.requested, tr.scans[MainScan].barrier = EndOffsetRequest{}, readBarrier{}
		if tr.held != nil {
			tr.held.barrier = readBarrier{}
		}
	}
}
