package partition

import (
	"iter"
	"sort"

	"example.com/kdelay/offsets"
)

// This file decides what the records are that an alignment leaves over, and gives every
// record of a mirror a position. Positions are the source's offsets, moved apart to
// make room for those records, so both keep their order and the rules need no change.

// placement is all that is known of where a mirror's records come from.
type placement struct {
	*alignment
	// doubled has the records that the mirroring wrote again. They have no position.
	doubled offsets.Set
	// below has the mirrored records that no layout covers, but which lie below the checkpoint's low.
	below offsets.Set
	// direct has those that producers wrote to the mirror itself. Any others that are not
	// mapped may be the source's, and may be settled; doubtful counts those before the last match.
	direct   offsets.Set
	doubtful int64
	// inherited has the unmapped records whose timestamp no delay may count from.
	inherited offsets.Set

	insertions []insertion
	// tailFrom is the first unmapped record after the last match, or Never.
	tailFrom int64
	// firstLive is the first record that can be pending, or Never.
	firstLive int64
}

// insertion is the room for unmapped records, just before the source offset at.
type insertion struct {
	at                    int64
	mirrorFrom, mirrorEnd int64
	shift                 int64 // the room of all earlier insertions
}

func (in *insertion) nextShift() int64 { return in.shift + in.mirrorEnd - in.mirrorFrom }

// place takes the offset below which all of the source's records are settled.
func place(a *alignment, marks iter.Seq[Mark], low int64) *placement {
	p := &placement{alignment: a, tailFrom: Never, firstLive: Never}
	p.findDoubled(marks)
	ownInGap := map[int]int64{}
	for mark := range marks {
		if !a.mirror.Has(mark.Offset) && !p.doubled.Has(mark.Offset) && a.producers[mark.Producer] {
			if g := a.gapAt(mark.Offset); g.room > 0 {
				ownInGap[g.index]++
			}
		}
	}

	var at, newestMs int64
	for mark := range marks {
		mapped := a.mirror.Has(mark.Offset)
		if mapped || mark.Bound {
			newestMs = max(newestMs, mark.Ms)
		}
		if mapped {
			source, _ := a.sourceOf(mark.Offset)
			if at = source + 1; source >= low {
				p.firstLive = min(p.firstLive, mark.Offset)
			}
			continue
		}
		if p.doubled.Has(mark.Offset) {
			continue
		}
		g := a.gapAt(mark.Offset)
		own := g.room > 0 && a.producers[mark.Producer]
		switch {
		case !own:
			p.direct.Add(mark.Offset)
		case g.tail:
		case g.next.covers <= low && ownInGap[g.index] <= g.room && (mark.Ms <= g.next.firstMs || !g.next.Stamped):
			p.below.Add(mark.Offset)
		case !mark.Control:
			p.doubtful++
		}
		// The source's broker gave ever later timestamps, so an old one is its producer's.
		if (!own || g.tail) && (newestMs == 0 || mark.Ms < newestMs-arrivalSlackMs) {
			p.inherited.Add(mark.Offset)
		}
		if !p.below.Has(mark.Offset) {
			p.firstLive = min(p.firstLive, mark.Offset)
		}
		p.insert(mark.Offset, at, g.tail)
	}
	return p
}

func (p *placement) insert(offset, at int64, tail bool) {
	switch last := len(p.insertions) - 1; {
	case tail:
		p.tailFrom = min(p.tailFrom, offset)
	case last < 0:
		p.insertions = append(p.insertions, insertion{at, offset, offset + 1, 0})
	case p.insertions[last].at == at:
		p.insertions[last].mirrorEnd = offset + 1
	default:
		p.insertions = append(p.insertions, insertion{at, offset, offset + 1, p.insertions[last].nextShift()})
	}
}

// findDoubled looks for records that have a twin, and cannot be records of their own:
// the source has no offset left for them, or had gone on to later timestamps.
func (p *placement) findDoubled(marks iter.Seq[Mark]) {
	const maxSuspects = 1 << 21 // any more are delivered twice
	type twins struct {
		first  int64
		mapped bool
		// A periodic match may have passed over records, and taken their later twins instead.
		periodic bool
	}
	suspects := map[uint64]twins{}
	eachSuspect := func(visit func(mark Mark, noRoom bool, newest Mark)) {
		var newest Mark
		for mark := range marks {
			if mapped := p.mirror.Has(mark.Offset); !mapped {
				g := p.gapAt(mark.Offset)
				if overtaken := mark.Ms < newest.Ms && g.index > 0 && p.matches[g.index-1].Stamped; overtaken || g.room == 0 {
					visit(mark, g.room == 0, newest)
				}
				if !mark.Bound {
					continue
				}
			}
			if mark.Ms > newest.Ms {
				newest = mark
			}
		}
	}
	eachSuspect(func(mark Mark, _ bool, _ Mark) {
		if len(suspects) < maxSuspects {
			suspects[mark.Fingerprint] = twins{first: Never}
		}
	})
	if len(suspects) == 0 {
		return
	}
	for mark := range marks {
		if t, ok := suspects[mark.Fingerprint]; ok {
			if t.first = min(t.first, mark.Offset); p.mirror.Has(mark.Offset) {
				t.mapped, t.periodic = true, t.periodic || p.matches[p.begun(mark.Offset)-1].periodic
			}
			suspects[mark.Fingerprint] = t
		}
	}
	eachSuspect(func(mark Mark, noRoom bool, newest Mark) {
		if t, ok := suspects[mark.Fingerprint]; ok && (noRoom && t.mapped && !t.periodic || !noRoom && t.first < newest.Offset) {
			p.doubled.Add(mark.Offset)
		}
	})
}

// moved returns the position of one of the source's offsets. From the end of the last
// match on, that need not be the position of the record which had the offset.
func (p *placement) moved(source int64) int64 {
	if count := sort.Search(len(p.insertions), func(i int) bool { return p.insertions[i].at > source }); count > 0 {
		return source + p.insertions[count-1].nextShift()
	}
	return source
}

// position returns that of a record which is not doubled, and its match if it is mapped.
func (p *placement) position(offset int64) (int64, *match) {
	switch {
	case p.mirror.Has(offset):
		source, m := p.sourceOf(offset)
		return p.moved(source), m
	case offset >= p.tailFrom:
		return p.moved(p.end()) + offset - p.tailFrom, nil
	}
	in := &p.insertions[sort.Search(len(p.insertions), func(i int) bool { return p.insertions[i].mirrorEnd > offset })]
	return in.at + in.shift + offset - in.mirrorFrom, nil
}
