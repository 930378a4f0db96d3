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

// best returns the member for a replica among those that will do, or nil. That is
// the one with the best copy, then with the least of its topic, then with the least.
func (l *layout) best(r *replica, willDo func(*member) bool) (best *member) {
	for _, m := range l.members {
		full := l.limited && m.MaxStandbys != nil && l.loads[m] >= *m.MaxStandbys
		if m == r.on || full || !m.topics[r.Topic] || r.siblings != nil && slices.Contains(*r.siblings, m) || !willDo(m) {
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
// subscriptions allow. It prefers moves to members that have a copy already, and
// among those, moves that also spread a topic, since topics differ in their traffic.
func (l *layout) balance(replicas []*replica) {
	if len(l.members) == 0 {
		return
	}
	least := len(replicas) / len(l.members)
	most := (len(replicas) + len(l.members) - 1) / len(l.members)
	evens := func(from, to *member) bool {
		return l.loads[from] > most && l.loads[to] < most || l.loads[from] > least && l.loads[to] < least
	}
	for _, atLeast := range []Progress{CaughtUp, Behind, Partial, NoCopy} {
		for _, spreads := range []bool{true, false} {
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
	}
}
