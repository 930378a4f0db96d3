package group

import (
	"cmp"
	"maps"
	"slices"

	"example.com/kdelay/relay/internal/catalog"
)

// Subscription is a member as the assignor sees it.
type Subscription struct {
	ID     string
	Topics []string
	// Owned is what it still has of the assignment of that generation.
	Owned      []catalog.TopicPartition
	Generation int32
	// Report is nil if it cannot be read. Such a member keeps what it owns, and gets
	// nothing more while there is any other.
	Report *Report
}

// Assign shares out the topics' partitions, by member id. It depends on its
// arguments alone.
//
// It first works out where everything belongs: balanced, and as near as can be to
// what the members hold. A partition goes there only once that member has caught up
// on it as a standby. Members ask for another rebalance when they have, so the group
// gets there in a few rounds and then stays still.
func Assign(subscriptions []Subscription, topics map[string]int32) map[string]Assignment {
	members := newMembers(subscriptions)
	settings, served := electSettings(members)
	var serving, others []*member
	for _, m := range members {
		m.assignment = Assignment{Process: m.Process, Revision: m.Revision, Settings: settings, Served: served}
		if m.readable && maps.Equal(m.Settings, settings) {
			serving = append(serving, m)
		} else if m.readable {
			others = append(others, m)
		}
	}
	// One that cannot write has partitions only if no other can.
	owners := slices.DeleteFunc(slices.Clone(serving), func(m *member) bool { return m.Failing })
	if len(owners) == 0 {
		owners = serving
	}
	if len(owners) == 0 {
		owners = members
	}
	standbys := 0
	for _, m := range serving {
		standbys = max(standbys, m.Standbys)
	}

	partitions := newPartitions(topics, members, owners)
	assignActives(partitions, owners, standbys)
	assignStandbys(partitions, serving, standbys)
	for len(others) > 0 {
		first := others[0]
		alike := func(m *member) bool { return maps.Equal(m.Settings, first.Settings) }
		share := (len(partitions)*min(1+standbys, len(members)) + len(members) - 1) / len(members)
		party := slices.DeleteFunc(slices.Clone(others), func(m *member) bool { return !alike(m) })
		if len(party) > len(serving) {
			// They are about to take over, and need every partition between them.
			share = max(share, (len(partitions)+len(party)-1)/len(party))
		}
		assignShares(partitions, party, share)
		others = slices.DeleteFunc(others, alike)
	}

	assignments := make(map[string]Assignment, len(members))
	for _, m := range members {
		assignments[m.id] = m.assignment
	}
	return assignments
}

// member is a subscription, and what it has been given so far.
type member struct {
	Report
	id         string
	readable   bool
	topics     map[string]bool
	owned      []catalog.TopicPartition
	generation int32
	assignment Assignment
}

func newMembers(subscriptions []Subscription) (members []*member) {
	for _, s := range subscriptions {
		m := &member{id: s.ID, readable: s.Report != nil, topics: map[string]bool{}, owned: s.Owned, generation: s.Generation}
		if m.readable {
			m.Report = *s.Report
		}
		for _, topic := range s.Topics {
			m.topics[topic] = true
		}
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.id, b.id) })
	return members
}

func (m *member) progress(p *partition) Progress {
	return min(m.Copies[p.Topic][p.Partition], CaughtUp)
}

// hasRoom reports whether the member's disk takes one more than so many standbys.
func (m *member) hasRoom(standbys int) bool {
	return m.MaxStandbys == nil || standbys < *m.MaxStandbys
}

// addStandby reports whether the member now has a copy of p, or is to make one.
func (m *member) addStandby(p *partition) bool {
	if slices.Contains(p.holders, m) {
		return true
	}
	if !m.hasRoom(len(m.assignment.Standby)) {
		return false
	}
	p.holders, m.assignment.Standby = append(p.holders, m), append(m.assignment.Standby, p.TopicPartition)
	return true
}

// partition is one that some member may own.
type partition struct {
	catalog.TopicPartition
	owner   *member   // until now
	home    *member   // where it belongs
	active  *member   // from now on, or once its owner has let go
	holders []*member // that have it in their assignment, in either role
}

// readyToMove reports whether the partition is at home, or loses nothing by going there.
func (p *partition) readyToMove() bool {
	return p.active == p.home || p.home.progress(p) == CaughtUp || p.active != p.owner && p.home.progress(p) >= p.active.progress(p)
}

func newPartitions(topics map[string]int32, members, owners []*member) (partitions []*partition) {
	// A member that missed a generation may claim what another has been given since.
	claims := map[catalog.TopicPartition]*member{}
	for _, m := range members {
		for _, tp := range m.owned {
			if rival := claims[tp]; rival == nil || rival.generation < m.generation {
				claims[tp] = m
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		served := slices.ContainsFunc(owners, func(m *member) bool { return m.topics[topic] })
		for number := range topics[topic] {
			p := &partition{TopicPartition: catalog.TopicPartition{Topic: topic, Partition: number}}
			switch p.owner = claims[p.TopicPartition]; {
			case p.owner != nil && !p.owner.readable:
				p.owner.assignment.Active = append(p.owner.assignment.Active, p.TopicPartition)
			case served:
				partitions = append(partitions, p)
			}
		}
	}
	return partitions
}

func assignActives(partitions []*partition, owners []*member, standbys int) {
	layout := newLayout(owners)
	replicas := make([]*replica, len(partitions))
	for i, p := range partitions {
		replicas[i] = &replica{partition: p}
		// An owner that has lost its copy makes way for one that has it.
		bettered := slices.ContainsFunc(owners, func(m *member) bool { return m.topics[p.Topic] && m.progress(p) == CaughtUp })
		if slices.Contains(owners, p.owner) && p.owner.topics[p.Topic] && (p.owner.progress(p) == CaughtUp || !bettered) {
			layout.put(replicas[i], p.owner)
		}
	}
	var orphans, owned []*replica
	for _, r := range replicas {
		if r.on == nil {
			layout.place(r)
			orphans = append(orphans, r)
		} else {
			owned = append(owned, r)
		}
	}
	// Moving a partition that has no owner costs nothing, so those go first.
	for layout.shift(orphans, CaughtUp, layout.uneven) {
	}
	for _, r := range replicas {
		r.active = r.on
	}
	loads := maps.Clone(layout.loads)
	layout.balance(append(orphans, owned...))
	if len(owners) <= 1+standbys { // or a swap could have others make new standbys
		layout.spreadTopics(append(orphans, owned...))
	}
	for _, r := range replicas {
		r.home = r.on
	}

	// A move that only makes way for another waits for that one. Otherwise the next
	// round could undo it, and so on for as long as a member is catching up.
	allReady := !slices.ContainsFunc(partitions, func(p *partition) bool { return !p.readyToMove() })
	for _, p := range partitions {
		if p.readyToMove() && (allReady || loads[p.active] > loads[p.home]+1) {
			loads[p.active]--
			loads[p.home]++
			p.active = p.home
		}
		if p.owner == nil || p.owner == p.active {
			p.holders, p.active.assignment.Active = append(p.holders, p.active), append(p.active.assignment.Active, p.TopicPartition)
		} else {
			// The owner lets go first, and asks for another rebalance.
			p.holders, p.active.assignment.Standby = append(p.holders, p.active), append(p.active.assignment.Standby, p.TopicPartition)
		}
	}
	for _, p := range partitions {
		p.home.addStandby(p)
	}
}

func assignStandbys(partitions []*partition, members []*member, standbys int) {
	layout := newLayout(members)
	layout.limited = true
	var replicas, wanted []*replica
	for _, p := range partitions {
		siblings := &[]*member{p.home}
		for range min(standbys, len(members)-1) {
			wanted = append(wanted, &replica{partition: p, siblings: siblings})
		}
	}
	// Balancing can make room on a member whose disk was full.
	for before := -1; len(replicas) > before; {
		before = len(replicas)
		for _, r := range wanted {
			if r.on == nil && layout.place(r) {
				replicas = append(replicas, r)
			}
		}
		if len(replicas) > before {
			layout.balance(replicas)
		}
	}
	for _, r := range replicas {
		r.on.addStandby(r.partition)
	}

	// A copy that has caught up stays until those that replace it have too.
	for _, p := range partitions {
		caughtUp := 0
		for _, m := range p.holders {
			if m != p.active && m.progress(p) == CaughtUp {
				caughtUp++
			}
		}
		for _, m := range members {
			if caughtUp < standbys && m.progress(p) == CaughtUp && !slices.Contains(p.holders, m) && m.addStandby(p) {
				caughtUp++
			}
		}
	}
}

// assignShares has members with other settings keep as many copies as any member
// does, so that they can take over at once if their settings become the group's.
// Between them they cover as many partitions as they can.
func assignShares(partitions []*partition, members []*member, share int) {
	covered := map[*partition]bool{}
	give := func(atLeast Progress, again bool) {
		for _, m := range members {
			for _, p := range partitions {
				if len(m.assignment.Standby) < share && m.topics[p.Topic] && m.progress(p) >= atLeast && (again || !covered[p]) && m.addStandby(p) {
					covered[p] = true
				}
			}
		}
	}
	for _, atLeast := range []Progress{CaughtUp, Behind, Partial, NoCopy} {
		give(atLeast, false)
	}
	give(Behind, true)
}
