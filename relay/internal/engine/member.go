package engine

import (
	"slices"
	"time"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// member is the relay's place in the group.
type member struct {
	state      memberState
	membership *JoinGroup // events of any other are stale
	generation kafka.Generation
	assigned   map[catalog.TopicPartition]bool
	revoking   []*Revoking // that wait for transactions in flight

	assignment *group.Assignment // nil without the relays' own assignor
	assignedAt time.Duration
	standing   standing
	shedding   shedding
	abortAt    time.Duration // the earliest time to look for abandoned transactions again
}

type memberState uint8

const (
	// unannounced is the state at the start. The group may still count the last
	// process on this data directory as a member.
	unannounced memberState = iota
	outside
	joining
	joined
)

// tendMembership keeps the relay in the group only while it has a store that works,
// so that its partitions never wait for it while another relay could serve them.
func (e *Engine) tendMembership() {
	// The assignor must know what the store holds, and that takes the topics' names.
	mayJoin := e.store.open != nil && e.catalog.At != 0
	if mayJoin {
		e.tendReport()
	}
	switch m := &e.member; {
	case mayJoin && m.state <= outside:
		m.state, m.membership = joining, &JoinGroup{}
		e.send(m.membership)
	case e.storeIsBroken() && m.state != outside:
		e.forgetMembership()
		e.send(&LeaveGroup{})
	}
	e.member.revoking = slices.DeleteFunc(e.member.revoking, func(r *Revoking) bool {
		waits := r.Lost && len(e.scheduler.inFlight) > 0 || slices.ContainsFunc(r.Partitions, func(tp catalog.TopicPartition) bool { return e.scheduler.inFlight[tp] })
		if !waits {
			e.send(&Release{Revoking: r})
		}
		return !waits
	})
}

func (e *Engine) forgetMembership() {
	e.member.state, e.member.membership, e.member.assignment = outside, nil, nil
	clear(e.member.assigned)
	e.reconcile()
}

func (e *Engine) assigned(event *Assigned) {
	m := &e.member
	if event.Membership != m.membership {
		return
	}
	m.state, m.generation = joined, event.Generation
	for _, tp := range event.Partitions {
		m.assigned[tp] = true
	}
	e.logPartitions("gained partitions", event.Partitions)
	if len(event.Partitions) > 0 {
		m.abortAt = 0
		e.abortAbandoned()
	}
	if m.standing.askAt = 0; e.scheduler.refused {
		e.scheduler.failures, e.scheduler.failing, e.scheduler.backoffEnd = 0, spell{}, 0 // the rebalance was why
	}
	e.takeAssignment(event.Assignment)
}

func (e *Engine) takeAssignment(assignment *group.Assignment) {
	m := &e.member
	if assignment != m.assignment || assignment == nil {
		m.assignment, m.assignedAt = assignment, e.now.Uptime
	}
	if m.assignedAsReported(e.settings.Member.Process) {
		clear(m.shedding.dropped)
	}
	e.reconcile()
	for c := range e.claims() {
		c.announced = c.announced && c.caughtUp
	}
}

// roles returns what the relay is to do with each partition. With other settings than
// the group's it delivers nothing, whatever an earlier process was assigned.
func (e *Engine) roles() map[catalog.TopicPartition]partition.Role {
	m, roles := &e.member, map[catalog.TopicPartition]partition.Role{}
	if m.assignment != nil {
		for _, tp := range slices.Concat(m.assignment.Standby, m.assignment.Active) {
			if !m.shedding.dropped[tp] {
				roles[tp] = partition.Standby
			}
		}
	}
	if !e.outvoted() {
		for tp := range m.assigned {
			roles[tp] = partition.Active
		}
	}
	return roles
}

func (e *Engine) abortAbandoned() {
	if m := &e.member; e.now.Uptime >= m.abortAt {
		m.abortAt = e.now.Uptime + time.Second
		e.send(&AbortAbandoned{})
	}
}

func (e *Engine) revoking(event *Revoking) {
	m := &e.member
	if m.revoking = append(m.revoking, event); event.Membership != m.membership {
		return
	}
	if m.generation = event.Generation; event.Lost {
		if len(m.assigned) > 0 {
			e.log.Warn("lost its place in the group, and will join again")
		}
		m.state = joining
		clear(m.assigned)
		e.takeAssignment(nil)
		return
	}
	for _, tp := range event.Partitions {
		delete(m.assigned, tp)
	}
	e.logPartitions("gave up partitions", event.Partitions)
	e.takeAssignment(event.Assignment)
}

func (e *Engine) groupFailed(err error) {
	e.raise(ProblemKafka, "", "group", 6*time.Second, "the relay cannot join its group: "+connect.Describe(err))
}

func (e *Engine) logPartitions(what string, partitions []catalog.TopicPartition) {
	for name, numbers := range catalog.ByTopic(partitions) {
		e.log.Info(what, "topic", name, "partitions", slices.Sorted(slices.Values(numbers)))
	}
}
