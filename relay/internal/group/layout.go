package group

import (
	"cmp"
	"slices"
)

// replica is a partition's place on one member, as its owner or as a standby.
type replica struct {
	*partition
	on *member
	// siblings, unless nil, has the members that have the partition already.
	siblings *[]*member
}

// layout spreads replicas of one kind evenly over some members.
type layout struct {
	members []*member
	// limited means that the replicas count against a member's room for standbys.
	limited bool
	loads   map[*member]int
	byTopic map[topicLoad]int
}

type topicLoad struct {
	member *member
	topic  string
}

func newLayout(members []*member) *layout {
	return &layout{members: members, loads: map[*member]int{}, byTopic: map[topicLoad]int{}}
}

func (l *layout) put(r *replica, on *member) {
	if r.on != nil {
		l.loads[r.on]--
		l.byTopic[topicLoad{r.on, r.Topic}]--
	}
	if r.siblings != nil {
		*r.siblings = append(slices.DeleteFunc(*r.siblings, func(m *member) bool { return m == r.on }), on)
	}
	r.on = on
	l.loads[on]++
	l.byTopic[topicLoad{on, r.Topic}]++
}

// fits reports whether a member could have a replica, whatever its load.
func (l *layout) fits(r *replica, m *member) bool {
	if m == r.on || !m.topics[r.Topic] || r.siblings != nil && slices.Contains(*r.siblings, m) {
		return false
	}
	// Before a partition moves it is a standby, and that takes room.
	return r.on == nil || m.hasRoom(0) || !l.limited && m.progress(r.partition) == CaughtUp
}

func (l *layout) full(m *member) bool { return l.limited && !m.hasRoom(l.loads[m]) }

// best returns the member for a replica among those that will do, or nil. That is
// the one with the best copy, then with the least of its topic, then with the least.
func (l *layout) best(r *replica, willDo func(*member) bool) (best *member) {
	for _, m := range l.members {
		if l.full(m) || !l.fits(r, m) || !willDo(m) {
			continue
		}
		if best == nil || cmp.Or(
			cmp.Compare(best.progress(r.partition), m.progress(r.partition)),
			cmp.Compare(l.byTopic[topicLoad{m, r.Topic}], l.byTopic[topicLoad{best, r.Topic}]),
			cmp.Compare(l.loads[m], l.loads[best]),
		) < 0 {
			best = m
		}
	}
	return best
}

// place puts a replica on its best member, and reports whether there was any.
func (l *layout) place(r *replica) bool {
	m := l.best(r, func(*member) bool { return true })
	if m != nil {
		l.put(r, m)
	}
	return m != nil
}

// balance moves replicas until the loads are within one of each other, as far as
// subscriptions and disks allow. It prefers moves to members that have a copy already,
// then moves that also spread a topic, since topics differ in their traffic, then the
// better copies, and then the replicas that come first.
func (l *layout) balance(replicas []*replica) {
	if len(l.members) == 0 {
		return
	}
	least := len(replicas) / len(l.members)
	most := (len(replicas) + len(l.members) - 1) / len(l.members)
	evens := func(from, to *member) bool {
		return l.loads[from] > most && l.loads[to] < most || l.loads[from] > least && l.loads[to] < least
	}
	move := func(atLeast Progress, spreads bool) {
		for _, r := range replicas {
			to := l.best(r, func(m *member) bool {
				return evens(r.on, m) && m.progress(r.partition) >= atLeast &&
					(!spreads || l.byTopic[topicLoad{r.on, r.Topic}] > l.byTopic[topicLoad{m, r.Topic}]+1)
			})
			if to != nil {
				l.put(r, to)
			}
		}
	}
	// A small topic catches up first, and must not make up a member's whole share.
	for _, tier := range [][]Progress{{CaughtUp, Behind, Partial}, {NoCopy}} {
		for _, atLeast := range tier {
			move(atLeast, true)
		}
		for _, atLeast := range tier {
			for move(atLeast, false); l.shift(replicas, atLeast, evens); {
			}
		}
	}
	// What one member cannot take, the others share.
	for l.shift(replicas, NoCopy, l.uneven) {
	}
}

// spreadTopics has pairs of members swap replicas, where that spreads a topic better and
// both have caught up on what they get. Otherwise a busy topic could stay on one member.
func (l *layout) spreadTopics(replicas []*replica) {
	// excess returns how many more of a replica's topic its member has than another that could take it.
	excess := func(r *replica, to *member) int {
		if to.progress(r.partition) < CaughtUp || !l.fits(r, to) {
			return 0
		}
		return l.byTopic[topicLoad{r.on, r.Topic}] - l.byTopic[topicLoad{to, r.Topic}]
	}
	for swapped := true; swapped; {
		swapped = false
		for _, r := range replicas {
			for _, to := range l.members {
				if excess(r, to) < 2 {
					continue
				}
				from := r.on
				if at := slices.IndexFunc(replicas, func(other *replica) bool { return other.on == to && excess(other, from) > 0 }); at >= 0 {
					l.put(replicas[at], from)
					l.put(r, to)
					swapped = true
				}
			}
		}
	}
}

func (l *layout) uneven(from, to *member) bool { return l.loads[from] > l.loads[to]+1 }

// shift makes one member's load less and another's more, if that evens them, and
// reports whether it did. It takes the shortest chain of moves in which each member
// has at least that good a copy of what it is given.
func (l *layout) shift(replicas []*replica, atLeast Progress, evens func(from, to *member) bool) bool {
	held := map[*member][]*replica{}
	for _, r := range replicas {
		held[r.on] = append(held[r.on], r)
	}
	for _, from := range l.members {
		wanted := func(to *member) bool { return evens(from, to) && !l.full(to) }
		if !slices.ContainsFunc(l.members, wanted) {
			continue
		}
		given := map[*member]*replica{from: nil}
		for queue := []*member{from}; len(queue) > 0; queue = queue[1:] {
			for _, r := range held[queue[0]] {
				for _, to := range l.members {
					if _, reached := given[to]; reached || !l.fits(r, to) || to.progress(r.partition) < atLeast {
						continue
					}
					if given[to], queue = r, append(queue, to); !wanted(to) {
						continue
					}
					for to != from {
						giver := given[to].on
						l.put(given[to], to)
						to = giver
					}
					return true
				}
			}
		}
	}
	return false
}
