package partition

import (
	"iter"
	"math"
	"slices"
)

// EndOffsetRequest is one asking of the brokers for where partitions end. Once a partition
// has been read to the answer, all that was written to it before At is known.
type EndOffsetRequest struct {
	At int64
	// High asks for the high watermark, and not the last stable offset. A
	// cancel can lie between the two, behind a producer's open transaction.
	High bool

	tick   uint64
	newest int64 // timestamp heard before asking
}

// tracker is what a topic knows of one partition, owned or not.
type tracker struct {
	owner     *Partition
	requested EndOffsetRequest // the last one sent

	scanning  bool
	scannedTo int64 // offset
	scanned   readBarrier
}

// readBarrier follows a reader towards the ends that it has been told of.
type readBarrier struct {
	ahead []endOffset
	// The latest asks, of either kind and High, whose answers it has reached.
	latest, latestHigh EndOffsetRequest
}

type endOffset struct {
	EndOffsetRequest
	end     int64
	arrived uint64 // tick
}

func (g *readBarrier) expect(a endOffset) {
	// The oldest are kept, so that a reader that never catches up still reaches some.
	const most = 16
	g.ahead = append(g.ahead[:min(len(g.ahead), most-1)], a)
}

func (g *readBarrier) reach(position int64) {
	g.ahead = slices.DeleteFunc(g.ahead, func(a endOffset) bool {
		if a.end > position {
			return false
		}
		if a.tick > g.latest.tick {
			g.latest = a.EndOffsetRequest
		}
		if a.High && a.tick > g.latestHigh.tick {
			g.latestHigh = a.EndOffsetRequest
		}
		return true
	})
}

// through returns the time up to which the ask vouches for a partition.
func (a EndOffsetRequest) through() int64 {
	if a.tick == 0 {
		return math.MinInt64
	}
	return a.At
}

// NewEndOffsetRequest returns the ask to send now.
func (t *Topic) NewEndOffsetRequest(now int64) EndOffsetRequest {
	return EndOffsetRequest{At: now, High: t.session != 0 || t.hasIDs(), tick: t.store.tick(), newest: min(t.newest, now)}
}

// EndOffsetsNeeded lists the partitions whose ends something is waiting for. One may be
// past the topic's last: if it does not exist, its end is 0.
func (t *Topic) EndOffsetsNeeded(now int64) iter.Seq[int32] {
	const scannedEveryMs = 1000
	return func(yield func(int32) bool) {
		ids := t.hasIDs()
		idDue := int64(math.MinInt64)
		for _, p := range t.owned {
			if due, hasID := p.nextTurn(); hasID && due <= now {
				idDue = max(idDue, due)
			}
		}
		for number := range t.trackers {
			l := &t.trackers[number]
			requested := l.requested.through()
			wanted := false
			if l.scanning || l.owner != nil {
				wanted = l.requested.tick == 0 || ids && !l.requested.High || requested < idDue
			}
			if l.scanning && l.requested.newest < min(t.newest, now) && requested+scannedEveryMs <= now {
				wanted = true // so that heard moves, though nothing is due
			}
			if l.owner != nil {
				due, _ := l.owner.nextTurn()
				wanted = wanted || requested < due && due <= now || len(t.events) > 0 && l.requested.tick < t.events[0].tick
			}
			if wanted && !yield(int32(number)) {
				return
			}
		}
	}
}

// Requested notes that a partition's end is being asked for.
func (t *Topic) Requested(request EndOffsetRequest, number int32) {
	t.trackers[number].requested = request
}

// RequestFailed notes that no answer will come.
func (t *Topic) RequestFailed(request EndOffsetRequest, number int32) {
	if l := &t.trackers[number]; l.requested == request {
		l.requested = EndOffsetRequest{}
	}
}

// EndOffset takes the end of a partition. That of one which was past the topic's
// last when it was asked for must not be given if the topic has grown since.
func (t *Topic) EndOffset(request EndOffsetRequest, number int32, end int64) {
	if request.tick <= t.voidThrough {
		return
	}
	l, a := &t.trackers[number], endOffset{EndOffsetRequest: request, end: end, arrived: t.store.tick()}
	if p := l.owner; p != nil {
		p.barrier.expect(a)
		p.barrier.reach(p.Position)
	}
	if l.scanning && request.High {
		l.scanned.expect(a)
		l.scanned.reach(l.scannedTo)
	}
}

// forgetEndOffsets is for a clock that has stepped back. An ask then vouches for times
// that are still to come, in which a cancel may yet be written.
func (t *Topic) forgetEndOffsets() {
	t.voidThrough = t.store.tick()
	for number := range t.trackers {
		l := &t.trackers[number]
		l.requested, l.scanned = EndOffsetRequest{}, readBarrier{}
		if l.owner != nil {
			l.owner.barrier = readBarrier{}
		}
	}
	t.scanned, t.marked = EndOffsetRequest{}, 0
	t.events = slices.DeleteFunc(t.events, func(w idEvent) bool { return w.marks != nil })
}
