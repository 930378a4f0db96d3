package partition

import (
	"maps"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// heir is what a pending record takes over from the one of its id that it superseded.
// A key depends on its record alone, so only a copy can keep that for good. Until there
// is one, low stays at the earlier record, for a replay to come to the same.
type heir struct {
	From int64 // the earlier record's offset
	// Due is the pending time of a repeat that has been sent again, or 0.
	Due int64
	// Sent, unless 0, is the earlier record's timestamp, which was the later one. Ranked by
	// its own, the record could lose to one in another partition that lost to the earlier.
	Sent int64
	// Resent means that it is such a repeat. Barred means that it ended another series,
	// and so takes no due time from a late copy.
	Resent, Barred bool
}

// isResent reports whether a record is a repeat that leaves its time to any pending one.
func (r *ParsedRecord) isResent() bool {
	return r.Rules >= header.Rules2 && !r.Repeat.IsZero() && r.Timing == header.Untimed && r.KeyTime == offsets.Timeless
}

// inherit returns the timestamp that a producer's record ranks by, once it has
// superseded the last one of its id.
func (p *Partition) inherit(r *ParsedRecord, last holder, now int64) (sent int64) {
	s := &p.state
	earlier, wasHeir := s.Heirs[last.offset]
	next := heir{From: last.offset}
	if wasHeir {
		next.From = earlier.From
		delete(s.Heirs, last.offset)
	}
	if r.isResent() {
		next.Resent, next.Barred = true, last.repeat != r.Repeat.Fingerprint()
		if !next.Barred && p.hasPending(last.offset) {
			next.Due = max(last.due, earlier.Due)
		}
	}
	rankOf := func(stamped bool, offset, sent int64) int64 {
		if stamped {
			return sent
		}
		return s.Arrivals.covering(offset).timestampOf(sent)
	}
	if t := p.topic; !t.ProducerTimestamps && t.Partitions() > 1 && (!r.Stamped || !last.stamped || last.sent > r.Sent) {
		if ranked := rankOf(last.stamped, last.origin, last.sent); ranked > rankOf(r.Stamped, r.Offset, r.Sent) && ranked <= now+arrivalSlackMs {
			next.Sent = ranked
		}
	}
	if !r.Cancel && next != (heir{From: next.From}) {
		p.setHeir(r.Offset, next)
	}
	if next.Sent != 0 {
		return next.Sent
	}
	return r.Sent
}

// inheritLate takes a copy that was superseded while it was being written. If it is the
// next occurrence of a repeat that has been sent again, that is now the pending time.
func (p *Partition) inheritLate(r *ParsedRecord, winner holder) {
	next, isHeir := p.state.Heirs[winner.offset]
	if !winner.resent || next.Barred || winner.repeat != r.Repeat.Fingerprint() || !p.isLive(winner.offset) {
		return
	}
	if next.Due, next.Resent = r.Due, true; !isHeir {
		next.From = winner.offset
	}
	p.setHeir(winner.offset, next)
}

func (p *Partition) setHeir(offset int64, h heir) {
	if p.state.Heirs == nil {
		p.state.Heirs = map[int64]heir{}
	}
	p.state.Heirs[offset] = h
}

// awaitsLateCopy reports that a record with no time must not be given one yet.
func (p *Partition) awaitsLateCopy(offset int64) bool {
	_, isHeir := p.state.Heirs[offset]
	return isHeir && p.unread.any() && p.unread.batches[0].position <= offset
}

// firstTestator returns the offset that low must stay at for the heirs that a batch
// leaves pending. It forgets those that need it no more.
func (b *planner) firstTestator() int64 {
	s, first := &b.p.state, int64(Never)
	maps.DeleteFunc(s.Heirs, func(offset int64, h heir) bool {
		ranked := h.Sent != 0 && h.Sent >= s.Checkpoint.Scanned-skewMs
		if !s.Pending.Has(offset) || !ranked && !h.Resent {
			return true
		}
		if !b.taken.Has(offset) {
			first = min(first, h.From)
		}
		return false
	})
	return first
}
