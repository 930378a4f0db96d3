package partition

import (
	"iter"
	"math"
	"slices"
)

// Ask is one asking of the brokers for where partitions end. Once a partition
// has been read to the answer, all that was written to it before At is known.
type Ask struct {
	At int64
	// High asks for the high watermark, and not the last stable offset. A
	// cancel can lie between the two, behind a producer's open transaction.
	High bool

	tick   uint64
	newest int64 // timestamp heard before asking
}

// lane is what a topic knows of one partition, owned or not.
type lane struct {
	owner *Partition
	asked Ask // the last one sent

	listened bool
	heardTo  int64 // offset
	heard    progress
}

// progress follows a reader towards the ends that it has been told of.
type progress struct {
	ahead []answer
	// The latest asks, of either kind and High, whose answers it has reached.
	latest, latestHigh Ask
}

type answer struct {
	Ask
	end     int64
	arrived uint64 // tick
}

func (g *progress) expect(a answer) {
	// The oldest are kept, so that a reader that never catches up still reaches some.
	const most = 16
	g.ahead = append(g.ahead[:min(len(g.ahead), most-1)], a)
}

func (g *progress) reach(position int64) {
	g.ahead = slices.DeleteFunc(g.ahead, func(a answer) bool {
		if a.end > position {
			return false
		}
		if a.tick > g.latest.tick {
			g.latest = a.Ask
		}
		if a.High && a.tick > g.latestHigh.tick {
			g.latestHigh = a.Ask
		}
		return true
	})
}

// through returns the time up to which the ask vouches for a partition.
func (a Ask) through() int64 {
	if a.tick == 0 {
		return math.MinInt64
	}
	return a.At
}

// NewAsk returns the ask to send now.
func (t *Topic) NewAsk(now int64) Ask {
	return Ask{At: now, High: t.session != 0 || t.hasIDs(), tick: t.ledger.tick(), newest: min(t.newest, now)}
}

// Unasked lists the partitions whose ends something is waiting for. One may be
// past the topic's last: if it does not exist, its end is 0.
func (t *Topic) Unasked(now int64) iter.Seq[int32] {
	const heardEveryMs = 1000
	return func(yield func(int32) bool) {
		ids := t.hasIDs()
		namedDue := int64(math.MinInt64)
		for _, p := range t.owned {
			if due, named := p.nextTurn(); named && due <= now {
				namedDue = max(namedDue, due)
			}
		}
		for number := range t.lanes {
			l := &t.lanes[number]
			asked := l.asked.through()
			wanted := false
			if l.listened || l.owner != nil {
				wanted = l.asked.tick == 0 || ids && !l.asked.High || asked < namedDue
			}
			if l.listened && l.asked.newest < min(t.newest, now) && asked+heardEveryMs <= now {
				wanted = true // so that heard moves, though nothing is due
			}
			if l.owner != nil {
				due, _ := l.owner.nextTurn()
				wanted = wanted || asked < due && due <= now || len(t.words) > 0 && l.asked.tick < t.words[0].tick
			}
			if wanted && !yield(int32(number)) {
				return
			}
		}
	}
}

// Asked notes that a partition's end is being asked for.
func (t *Topic) Asked(ask Ask, number int32) { t.lanes[number].asked = ask }

// Unanswered notes that no answer will come.
func (t *Topic) Unanswered(ask Ask, number int32) {
	if l := &t.lanes[number]; l.asked == ask {
		l.asked = Ask{}
	}
}

// Answer takes the end of a partition. That of one which was past the topic's
// last when it was asked for must not be given if the topic has grown since.
func (t *Topic) Answer(ask Ask, number int32, end int64) {
	if ask.tick <= t.voidThrough {
		return
	}
	l, a := &t.lanes[number], answer{Ask: ask, end: end, arrived: t.ledger.tick()}
	if p := l.owner; p != nil {
		p.seen.expect(a)
		p.seen.reach(p.Position)
	}
	if l.listened && ask.High {
		l.heard.expect(a)
		l.heard.reach(l.heardTo)
	}
}

// forgetAsks is for a clock that has stepped back. An ask then vouches for times
// that are still to come, in which a cancel may yet be written.
func (t *Topic) forgetAsks() {
	t.voidThrough = t.ledger.tick()
	for number := range t.lanes {
		l := &t.lanes[number]
		l.asked, l.heard = Ask{}, progress{}
		if l.owner != nil {
			l.owner.seen = progress{}
		}
	}
	t.heard, t.marked = Ask{}, 0
	t.words = slices.DeleteFunc(t.words, func(w word) bool { return w.marks != nil })
}
