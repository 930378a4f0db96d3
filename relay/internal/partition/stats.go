package partition

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Pending returns how many records are pending, and how many of those are evicted.
func (p *Partition) Pending() (all, evicted int64) {
	return p.state.Pending.Len(), p.state.Evicted.Offsets.Len()
}

// NextDue returns the time of the record that leaves next, or 0 if none is
// pending. For one without a time, it is its timestamp.
func (p *Partition) NextDue() int64 {
	if p.inFlight != nil && p.inFlight.firstDue != 0 {
		return p.inFlight.firstDue
	}
	h, ok := p.head()
	switch {
	case !ok || p.state.Pending.Len() == 0:
		return 0
	case h.Due != offsets.Timeless:
		return h.Due
	case !h.present:
		return max(p.state.Checkpoint.Frontier.Due, p.OldestTimestamp(), 1)
	}
	item, ok := p.wheel.Peek()
	if !ok {
		return 0
	}
	r := p.unpack(item, new(kgo.Record))
	return cmp.Or(r.turn(), max(r.Sent, 1))
}

// overdue estimates how many pending records are over a second past their time.
func (p *Partition) overdue(now int64) int64 {
	const graceMs = 1000
	if next := p.NextDue(); next == 0 || next >= now-graceMs || p.state.Controls.PausedUntil > now {
		return 0
	}
	var count [1]int64
	p.Forecast(count[:], 0, now-graceMs)
	return max(count[0], 1)
}

// Forecast adds to each of counts an estimate of the pending records that come
// due in its step of time, from start on.
func (p *Partition) Forecast(counts []int64, start, stepMs int64) {
	inWheel := min(p.state.Pending.Len()-p.state.Evicted.Offsets.Len(), p.wheel.Len())
	if inWheel == 0 {
		return
	}
	// The wheel's counts include records that are settled but not tidied away.
	live, carried := float64(inWheel)/float64(p.wheel.Len()), 0.5
	end := start + stepMs*int64(len(counts))
	p.wheel.Spread(end, func(from, widthMs, count int64) {
		for at := max(from, start); at < min(from+widthMs, end); {
			step := (at - start) / stepMs
			until := min(from+widthMs, start+(step+1)*stepMs)
			carried += live * float64(count) * float64(until-at) / float64(widthMs)
			counts[step] += int64(carried)
			carried -= float64(int64(carried))
			at = until
		}
	})
}

// OldestTimestamp returns the timestamp by which retention judges the oldest
// pending record, or 0 if none is pending.
func (p *Partition) OldestTimestamp() int64 {
	first, ok := p.state.Pending.First()
	if !ok {
		return 0
	}
	return p.state.Ages.at(first).Timestamp
}

// PendingBelow returns how many records are pending below an offset.
func (p *Partition) PendingBelow(offset int64) int64 { return p.state.Pending.CountBelow(offset) }
