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
	// Sent, unless 0, is the earlier record's timestamp, if its own producer gave an older one.
	// Ranked by that, the record could lose to one in another partition that lost to the earlier.
	Sent int64
	// Resent means that it is such a repeat. It takes no time from a late copy whose origin
	// is below SeriesFrom, as something has ended that series.
	Resent     bool
	SeriesFrom int64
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
		same := last.repeat == r.Repeat.Fingerprint()
		if next.Resent, next.SeriesFrom = true, last.origin; same && earlier.Resent {
			next.SeriesFrom = earlier.SeriesFrom
		}
		if same && p.hasPending(last.offset) {
			next.Due = max(last.due, earlier.Due)
			if next.Due == 0 && last.resent && (last.stamped || p.topic.ProducerTimestamps) { // no relay has given it its time yet
				next.Due, _ = r.Repeat.Next(last.sent, last.sent)
			}
		}
	}
	if t := p.topic; !r.Stamped && !t.ProducerTimestamps && t.Partitions() > 1 {
		ranked := last.sent
		if !last.stamped {
			ranked = s.Arrivals.covering(last.origin).timestampOf(last.sent)
		}
		if ranked > s.Arrivals.covering(r.Offset).timestampOf(r.Sent) && ranked <= now+arrivalSlackMs {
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
	if !winner.resent || r.Origin < next.SeriesFrom || winner.repeat != r.Repeat.Fingerprint() || !p.isLive(winner.offset) {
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
