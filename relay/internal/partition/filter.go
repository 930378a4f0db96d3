package partition

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// A filter is a cancel or a move by command. It acts on the records whose origin is
// before it, and so also on a copy that raced it. Every record goes through the filters
// before it leaves or is copied (filter-before-leaving), and a copy says which it has been
// through. A pass over the wheel applies them to the rest.
//
// A cancel mostly writes nothing: a replay meets it after its records, and applies it again.

// filter is a command that has yet to reach every pending record. Its Origin is its offset.
type filter struct {
	Command
	Rank
	// Below is an offset before which lie all the records that it can act on, or 0
	// until that is known. Passed means that a pass has met all of those, and Partly that
	// one has met all but the evicted.
	Below          int64
	Passed, Partly bool

	tick uint64 // batches that were planned later have been through it
}

// urgentTime is the key time of a record that was moved to now. No frontier reaches it,
// so it is settled by an append, and can leave out of turn.
const urgentTime = Never - 1

// Urgent reports whether the record was moved to now, ahead of any backlog.
func (p *Provenance) Urgent() bool { return p.KeyTime == urgentTime }

func (p *Partition) addFilter(f filter) {
	f.tick = p.store.tick()
	p.state.Filters = append(p.state.Filters, &f)
	if p.filterIndex != nil {
		p.filterIndex.add(&f)
	}
}

func (p *Partition) dropFilters(done func(*filter) bool) {
	before := len(p.state.Filters)
	if p.state.Filters = slices.DeleteFunc(p.state.Filters, done); len(p.state.Filters) < before {
		p.filterIndex = nil
		p.store.wheels.Changed()
	}
}

// filterIndex finds the filters that a record can match, however many there are. It
// lists each under its most selective condition.
type filterIndex struct {
	byCondition   map[string][]*filter
	fields        [ByDueFrom]bool // that any is listed under
	prefixLengths []int
	others        []*filter

	key   []byte
	found []*filter
}

func (x *filterIndex) keyOf(field Field, name string, value []byte) []byte {
	x.key = append(append(append(x.key[:0], byte(field)), name...), value...)
	return x.key
}

func (x *filterIndex) add(f *filter) {
	c := Condition{Field: ByDueFrom}
	if len(f.Conditions) > 0 {
		c = slices.MinFunc(f.Conditions, func(a, b Condition) int { return cmp.Compare(a.Field, b.Field) })
	}
	switch c.Field {
	case ByDueFrom, ByDueTo:
		x.others = append(x.others, f)
		return
	case BySource:
		c.Value = strconv.FormatInt(c.Number, 10)
	case ByIDPrefix:
		if !slices.Contains(x.prefixLengths, len(c.Value)) {
			x.prefixLengths = append(x.prefixLengths, len(c.Value))
		}
	default:
	}
	key := string(x.keyOf(c.Field, c.Name, []byte(c.Value)))
	x.byCondition[key], x.fields[c.Field] = append(x.byCondition[key], f), true
}

// candidates returns filters in the order of the log, until the next call.
func (x *filterIndex) candidates(record *kgo.Record, r *ParsedRecord) []*filter {
	x.found = append(x.found[:0], x.others...)
	look := func(field Field, name string, value []byte) {
		if x.fields[field] {
			x.found = append(x.found, x.byCondition[string(x.keyOf(field, name, value))]...)
		}
	}
	look(ByID, "", r.ID)
	look(ByKey, "", record.Key)
	if x.fields[BySource] {
		look(BySource, "", strconv.AppendInt(make([]byte, 0, 20), r.Source, 10))
	}
	for _, h := range record.Headers {
		look(ByHeader, h.Key, h.Value)
	}
	for _, length := range x.prefixLengths {
		look(ByIDPrefix, "", r.ID[:min(length, len(r.ID))])
	}
	if len(x.found) > len(x.others) {
		slices.SortFunc(x.found, func(a, b *filter) int { return cmp.Compare(a.Origin, b.Origin) })
		x.found = slices.Compact(x.found)
	}
	return x.found
}

// Verdict is what the filters and moves make of a pending record.
type Verdict uint8

// The verdicts.
const (
	Untouched Verdict = iota
	Moved
	Cancelled
	// cancelledByAppend is for a cancel that a replay might not come to by itself.
	cancelledByAppend
)

func (p *Partition) hasFilters() bool { return len(p.state.Filters)+len(p.state.Moves) > 0 }

// applyFilters gives r its new time if it is moved. by is the control that decided.
func (p *Partition) applyFilters(record *kgo.Record, r *ParsedRecord, now int64) (verdict Verdict, by Rank) {
	if p.filterIndex == nil {
		p.filterIndex = &filterIndex{byCondition: map[string][]*filter{}}
		for _, f := range p.state.Filters {
			p.filterIndex.add(f)
		}
	}
	var m *move
	movable := r.Err == nil && (!r.needsDefaultDelay() || p.topic.HasDefaultDelay)
	if movable {
		m = p.moveOf(r)
	}
	applyMove := func() {
		if m != nil && m.follows(r.Moved) {
			r.moveTo(m.Due, m.Rank)
			verdict = Moved
		}
		m = nil
	}
	for _, f := range p.filterIndex.candidates(record, r) {
		if r.Origin >= f.Origin || r.Filtered > f.Origin {
			continue
		}
		if m != nil && f.Follows(m.Rank) {
			applyMove()
		}
		switch {
		case !f.Matches(record, r):
		case f.Action != CancelAll:
			if movable && p.applyMove(f, r, now) {
				verdict = Moved
			}
		// Low can pass the filter and not the copy. Or a replay could see the moves in another order.
		case r.Offset > f.Origin, verdict == Moved, r.ID != nil && f.looksAtTime(), p.replacesWhilePending(r):
			return cancelledByAppend, f.Rank
		default:
			return Cancelled, f.Rank
		}
	}
	applyMove()
	return verdict, r.Moved
}

func (f *filter) looksAtTime() bool {
	return slices.ContainsFunc(f.Conditions, func(c Condition) bool { return c.Field >= ByDueFrom })
}

func (p *Partition) applyMove(f *filter, r *ParsedRecord, now int64) bool {
	switch f.Action {
	case MoveTo:
		r.moveTo(f.Ms, f.Rank)
	case MoveAfter:
		r.moveTo(f.Timestamp+f.Ms, f.Rank)
	case MoveNow:
		r.moveTo(min(f.Timestamp, now), f.Rank)
		r.KeyTime = urgentTime
	default:
		due, ok := p.timeFor(r, now)
		if r.Due == offsets.Timeless && !ok {
			return false
		}
		r.moveTo(cmp.Or(r.Due, due)+f.Ms, f.Rank)
	}
	return true
}

func (p *Provenance) moveTo(due int64, by Rank) {
	p.setDue(min(due, header.LatestMs))
	if by.follows(p.Moved) {
		p.Moved = by
	}
}

// obey deals with the record at hand if a filter or a move acts on it. ok is false if
// that takes a write which cannot be made now. A record that needs none is settled at once.
func (b *planner) obey(r *ParsedRecord, size int64) (acted, ok bool) {
	p := b.p
	if !p.hasFilters() {
		return false, true
	}
	mark, unmoved := len(b.Writes), *r
	switch verdict, by := p.applyFilters(&b.record, r, b.now); verdict {
	case Untouched:
		return false, true
	case Cancelled:
		p.cancelByFilter(r.Offset, size, by)
		return true, true
	case Moved:
		ok = b.carryOne(r, r.Offset, Move, 0) && len(b.Writes) > mark
	default:
		if ok = b.cancelRecord(&unmoved, r.Offset); ok {
			b.filtered++
		}
	}
	if !ok {
		b.Writes, p.appendBackoff = b.Writes[:mark], backoffFor(b.now, rejectionBackoffMs)
	}
	return true, ok
}

func (p *Partition) cancelByFilter(offset, size int64, by Rank) {
	if p.discard(offset, size) && p.role == Active && by.Origin >= p.state.Controls.Applied {
		p.topic.Superseded.Cancelled++
	}
	p.store.wheels.Changed()
}

// firstUnapplied returns the offset of the first filter or move that an owner has yet to finish.
func (p *Partition) firstUnapplied() int64 {
	s := &p.state
	first := s.Position
	for _, f := range s.Filters {
		if f.Origin >= s.Controls.Applied && !f.Passed {
			first = min(first, f.Origin)
			break
		}
	}
	for _, m := range s.Moves {
		if m.Partition == s.Number {
			first = min(first, m.Origin)
		}
	}
	return max(first, s.Controls.Applied)
}
