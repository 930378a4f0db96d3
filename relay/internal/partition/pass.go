package partition

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// pass is a search of the wheel for the records that filters and moves act on. All
// that are waiting share one. It cancels as it goes, and leaves what takes a write
// to the next batch. A standby only cancels.
type pass struct {
	on      bool
	scan    wheel.Scan
	filters []*filter // that it will have applied
	// found is the records that need a write.
	found      []wheel.Item
	foundBytes int

	wanted  bool    // a move has come
	checked backoff // until the need for a pass is next considered
	young   backoff // while any new filter has it start again
}

// passSome takes the pass a step further, and reports whether that took a whole step.
func (p *Partition) passSome(now int64) bool {
	const stepBytes, maxFoundBytes = 512 << 10, 4 << 20
	a := &p.pass
	if !p.hasFilters() && !a.on || !p.Ready() || p.Rescuing() || !p.claimed() {
		return false
	}
	if p.inFlight == nil {
		p.trimFound()
		p.considerPass(now)
	}
	if !a.on || a.foundBytes >= maxFoundBytes {
		return false
	}
	var record kgo.Record
	over := p.wheel.Scan(&a.scan, stepBytes, func(item wheel.Item) bool {
		r := p.unpack(item, &record)
		switch verdict, by := p.applyFilters(&record, &r, now); {
		case verdict == Cancelled:
			p.cancelByFilter(item.ID, int64(len(item.Payload)), by)
		case verdict != Untouched && p.role == Active:
			a.found, a.foundBytes = append(a.found, wheel.Item{Key: item.Key, Payload: slices.Clone(item.Payload)}), a.foundBytes+len(item.Payload)
		}
		return true
	})
	if over && p.inFlight == nil && len(a.found) == 0 { // or an abort could bring records back
		p.finishPass()
		return true
	}
	return !over
}

func (p *Partition) trimFound() {
	a := &p.pass
	for len(a.found) > 0 && !p.isLive(a.found[0].ID) {
		a.foundBytes, a.found[0], a.found = a.foundBytes-len(a.found[0].Payload), wheel.Item{}, a.found[1:]
	}
}

// considerPass starts one for the filters whose records have all been read. It starts
// again if more come soon or if they have doubled, so that many cost little more than one.
func (p *Partition) considerPass(now int64) {
	const checkEveryMs, youngMs = 50, 1000
	s, a := &p.state, &p.pass
	if a.checked.covers(now) && (a.on || !a.wanted) {
		return
	}
	a.checked = backoffFor(now, checkEveryMs)
	p.dropMoves()
	// An owner too waits for the commit. It may have lost the partition, to one whose copies raced the filter.
	p.dropFilters(func(f *filter) bool {
		return f.Origin < s.Controls.Applied && (f.Action != CancelAll || f.Passed)
	})
	var waiting []*filter
	for _, f := range s.Filters {
		if f.Below == 0 && f.Origin < s.Position && f.tick < p.unread.firstTick() {
			f.Below = s.Position
		}
		if f.Below != 0 && !f.Passed && (!f.Partly || !p.lacksRecordsOf(f)) && (p.role == Active || f.Action == CancelAll) {
			waiting = append(waiting, f)
		}
	}
	switch more := len(waiting) - len(a.filters); {
	case !a.on:
		a.young = backoff{now, now + youngMs}
	case len(waiting) < 2*max(len(a.filters), 1) && (more <= 0 || !a.young.covers(now)):
		return
	}
	a.scan, a.filters, a.wanted = wheel.Scan{BelowID: s.Position}, waiting, false
	only, narrow := p.offsetsFor(waiting)
	if a.on = len(waiting) > 0 || only.Len() > 0; narrow {
		a.scan.NextID = only.Next
	}
}

// offsetsFor returns the records that the moves and some filters can act on, if the id
// index knows them all.
func (p *Partition) offsetsFor(filters []*filter) (only *offsets.Set, known bool) {
	const maxLookUps = 2000
	only = new(offsets.Set)
	for _, m := range p.state.Moves {
		if p.role == Active && p.isLive(m.Offset) && !p.state.Evicted.Offsets.Has(m.Offset) {
			only.Add(m.Offset)
		}
	}
	// The index lacks the records that wait to be dead-lettered as no-time.
	if h, queued := p.head(); len(filters) > 0 && queued && h.Due == offsets.Timeless && !p.topic.HasDefaultDelay {
		return only, false
	}
	for _, f := range filters {
		at := slices.IndexFunc(f.Conditions, func(c Condition) bool { return c.Field == ByID })
		if at < 0 || len(filters) > maxLookUps {
			return only, false
		}
		holders := p.store.holders(indexKey(p.state.TopicID, []byte(f.Conditions[at].Value)))
		if at := p.holderIn(holders); at >= 0 {
			only.Add(holders[at].offset)
		}
	}
	return only, true
}

// lacksRecordsOf reports that some records which a filter may act on are evicted.
func (p *Partition) lacksRecordsOf(f *filter) bool {
	first, some := p.state.Evicted.Offsets.First()
	return some && first < f.Below
}

func (p *Partition) finishPass() {
	for _, f := range p.pass.filters {
		f.Passed, f.Partly = !p.lacksRecordsOf(f), true
	}
	p.pass = pass{wanted: p.pass.wanted}
}

// restartPasses is for a new owner, whose passes must also find what an earlier one wrote.
func (p *Partition) restartPasses() {
	p.pass = pass{wanted: true}
	for _, f := range p.state.Filters {
		f.Below, f.Passed, f.Partly, f.tick = 0, false, false, 0
	}
}

// writeFound writes what the pass has found.
func (b *planner) writeFound() {
	a, kept := &b.p.pass, 0
	for i, item := range a.found {
		if !b.mayAppend() {
			a.found = append(a.found[:kept], a.found[i:]...)
			return
		}
		acted, ok := true, false
		if b.p.isLive(item.ID) && !b.taken.Has(item.ID) {
			r := b.p.unpack(item, &b.record)
			acted, ok = b.obey(&r, int64(len(item.Payload)))
		}
		if !acted || !b.p.isLive(item.ID) {
			a.foundBytes -= len(item.Payload)
			continue
		}
		if a.found[kept], kept = item, kept+1; ok {
			b.takeOutOfTurn(item.ID, int64(len(item.Payload)))
		}
	}
	a.found = a.found[:kept]
}
