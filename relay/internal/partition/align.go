package partition

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"example.com/kdelay/offsets"
)

// This file finds a layout's segments among a mirror's records. A record is mapped to
// its source offset only if the digest of a whole segment proves it.

// Mark is what the alignment needs of one record of a mirror. It has a fixed size.
type Mark struct {
	Offset, Ms  int64
	Fingerprint uint64
	Producer    int64 // Kafka's id for it, or -1
	// Bound means that a relay or a command wrote it to another topic, and Control that
	// it is a control record.
	Bound, Control bool
}

// match is a segment that was found, less any offsets that an earlier match has.
type match struct {
	*Segment
	mirrorFrom, mirrorEnd int64
	// It accounts for the source's offsets from covers on, and has its first record at sourceFrom.
	covers, sourceFrom int64
	firstMs, lastMs    int64
	// shiftable means that its records are so few or so alike that their neighbours could
	// pass for them, and periodic the latter.
	shiftable, periodic bool
	// continued means that the record after it has the same timestamp.
	continued   bool
	hasUserData bool
}

// alignment maps a mirror's offsets to its source's. Both ascend together, so the nth
// of one set is the nth of the other.
type alignment struct {
	mirror, source offsets.Set
	matches        []match
	// producers has the ids that are known to be the mirroring's own.
	producers map[int64]bool
	// complete means that every segment was found.
	complete bool

	members []Mark // of the segment that is being looked for
	// The last pair that was looked up.
	atMirror, atSource int64
}

// lookahead is how many records the members of one segment can be spread over.
const lookahead = 32 * maxSegmentRecords

// align takes segments in any order. They may overlap, repeat and leave holes.
func align(segments []Segment, marks iter.Seq[Mark], producers map[int64]bool) *alignment {
	slices.SortStableFunc(segments, func(a, b Segment) int { return cmp.Compare(a.From, b.From) })
	byFirst := map[uint64][]*Segment{}
	for i := range segments {
		byFirst[segments[i].First] = append(byFirst[segments[i].First], &segments[i])
	}
	a := &alignment{producers: producers, atMirror: NoOffset}
	var window []Mark
	var last Mark
	search := func(keep int) {
		starts := max(0, len(window)-keep)
		for i, mark := range window[:starts] {
			for _, s := range byFirst[mark.Fingerprint] {
				// Only a segment that overlaps the last match can start inside it.
				if s.End() > a.end() && (s.From < a.end() || mark.Offset >= a.mirrorEnd()) {
					a.find(s, window[i:], mark.Fingerprint != last.Fingerprint || last.Offset+1 == a.mirrorEnd())
				}
			}
			last = mark
		}
		window = slices.Delete(window, 0, starts)
	}
	for mark := range marks {
		if window = append(window, mark); len(window) == 2*lookahead {
			search(lookahead)
		}
	}
	search(0)
	a.distrustShiftable(segments)
	return a
}

// end returns the source offset after the last that is mapped.
func (a *alignment) end() int64 {
	if len(a.matches) == 0 {
		return 0
	}
	return a.matches[len(a.matches)-1].End()
}

// mirrorEnd returns the mirror's offset after the last that is mapped.
func (a *alignment) mirrorEnd() int64 {
	if len(a.matches) == 0 {
		return 0
	}
	return a.matches[len(a.matches)-1].mirrorEnd
}

// find looks for a segment at the start of a window: as it is, without others' records,
// and if it is to be thorough also without those that were written twice.
func (a *alignment) find(s *Segment, window []Mark, thorough bool) {
	for _, view := range []struct{ ownOnly, onceEach bool }{{}, {ownOnly: true}, {onceEach: true}, {true, true}} {
		members, digest := window[:min(len(window), int(s.Records))], uint64(0)
		if view.onceEach && !thorough {
			return
		} else if view.ownOnly || view.onceEach {
			members = a.members[:0]
			seen, producer, own := map[uint64]bool{}, window[0].Producer, a.producers[window[0].Producer]
			for i := 0; i < len(window) && len(members) < int(s.Records); i++ {
				mark := &window[i]
				if mark.Producer != producer {
					producer, own = mark.Producer, a.producers[mark.Producer]
				}
				if view.onceEach && i > 0 && mark.Fingerprint == s.First {
					return // the segment may start there, and this record be one of its own
				}
				if view.ownOnly && !own || view.onceEach && seen[mark.Fingerprint] {
					continue
				}
				if members = append(members, *mark); view.onceEach {
					seen[mark.Fingerprint] = true
				}
			}
			a.members = members
		}
		for i := range members {
			digest = fold(digest, members[i].Fingerprint)
		}
		if len(members) == int(s.Records) && digest == s.Digest && a.accept(s, members) {
			m := &a.matches[len(a.matches)-1]
			next := sort.Search(len(window), func(i int) bool { return window[i].Offset >= m.mirrorEnd })
			m.continued = next < len(window) && window[next].Ms == m.lastMs
			return
		}
	}
}

// accept maps those members that are new, unless that would put offsets out of order.
func (a *alignment) accept(s *Segment, members []Mark) bool {
	var sources []int64
	for offset := range s.offsets() {
		if sources = append(sources, offset); len(sources) > len(members) {
			return false
		}
	}
	first, _ := slices.BinarySearch(sources, a.end())
	if len(sources) != len(members) || first == len(members) || members[first].Offset < a.mirrorEnd() {
		return false
	}
	const fewRecords = 16
	last := members[len(members)-1]
	m := match{Segment: s, mirrorFrom: members[first].Offset, mirrorEnd: last.Offset + 1, firstMs: members[first].Ms, lastMs: last.Ms}
	m.covers, m.sourceFrom = max(s.From, a.end()), sources[first]
	if members[0].Ms == last.Ms && !members[0].Bound {
		m.periodic = slices.ContainsFunc(members[1:], func(other Mark) bool { return other.Fingerprint == s.First })
		m.shiftable = m.periodic || len(members) < fewRecords
	}
	for i, mark := range members[first:] {
		a.mirror.Add(mark.Offset)
		a.source.Add(sources[first+i])
		a.producers[mark.Producer], m.hasUserData = true, m.hasUserData || !mark.Control
	}
	a.matches = append(a.matches, m)
	return true
}

// distrustShiftable undoes the matches that may have taken a missing segment's records, or
// those after the layout's end. That takes identical records with one timestamp, all the
// way from one to the other.
func (a *alignment) distrustShiftable(segments []Segment) {
	doubted := make([]bool, len(a.matches))
	a.complete = len(a.matches) > 0
	for i := range segments {
		s := &segments[i]
		if a.source.CountBelow(s.End())-a.source.CountBelow(s.From) >= s.Records {
			continue
		}
		a.complete = false
		next := sort.Search(len(a.matches), func(i int) bool { return a.matches[i].End() >= s.End() })
		for _, step := range []int{-1, 1} {
			nearest := next + min(step, 0)
			for j := nearest; 0 <= j && j < len(a.matches) && a.matches[j].shiftable && a.matches[j].lastMs == a.matches[nearest].lastMs && !doubted[j]; j += step {
				doubted[j] = true
			}
		}
	}
	// Nothing holds a run of periodic matches in place unless another match adjoins it.
	adjoins := func(i int) bool { return 0 < i && i < len(a.matches) && a.matches[i].covers == a.matches[i-1].End() }
	for first := range a.matches {
		if adjoins(first) {
			continue
		}
		for last := first; a.matches[last].periodic && a.matches[last].continued; last++ {
			if !adjoins(last + 1) {
				for i := first; i <= last; i++ {
					doubted[i] = true
				}
				break
			}
		}
	}
	var kept []match
	for i, m := range a.matches {
		if !doubted[i] {
			kept = append(kept, m)
			continue
		}
		for offset := range m.offsets() {
			if offset >= m.sourceFrom {
				a.source.Remove(offset)
			}
		}
		for offset := m.mirrorFrom; offset < m.mirrorEnd; offset++ {
			a.mirror.Remove(offset)
		}
	}
	a.matches = kept
}

// begun returns how many matches begin at or before a mirror's offset.
func (a *alignment) begun(offset int64) int {
	return sort.Search(len(a.matches), func(i int) bool { return a.matches[i].mirrorFrom > offset })
}

// sourceOf returns the source offset of a mapped record, and its match. It is quickest
// for ascending offsets.
func (a *alignment) sourceOf(offset int64) (int64, *match) {
	m := &a.matches[a.begun(offset)-1]
	if a.atMirror < m.mirrorFrom || a.atMirror > offset {
		a.atMirror, a.atSource = m.mirrorFrom, m.sourceFrom
	}
	for a.atMirror < offset {
		a.atMirror, a.atSource = after(&a.mirror, a.atMirror), after(&a.source, a.atSource)
	}
	return a.atSource, m
}

func after(set *offsets.Set, offset int64) int64 {
	if set.Has(offset + 1) {
		return offset + 1
	}
	next, _ := set.Next(offset + 1)
	return next
}

// gap is the place of a record that is not mapped.
type gap struct {
	// index is the same for the records between two matches.
	index int
	// room is how many of the source's offsets there are not accounted for.
	room int64
	next *match // nil inside a match, and after the last
	tail bool
}

func (a *alignment) gapAt(offset int64) gap {
	g, end := gap{index: a.begun(offset)}, int64(0)
	if g.index > 0 {
		if end = a.matches[g.index-1].End(); offset < a.matches[g.index-1].mirrorEnd {
			return g
		}
	}
	if g.index == len(a.matches) {
		g.room, g.tail = Never, true
		return g
	}
	g.next = &a.matches[g.index]
	g.room = max(0, g.next.covers-end)
	return g
}
