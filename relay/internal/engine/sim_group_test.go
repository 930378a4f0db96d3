package engine_test

import (
	"fmt"
	"maps"
	"slices"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
)

// coordinator is the group as Kafka sees it. The product's own assignor leads it.
type coordinator struct {
	generation int32
	// sticky stands for a group with a relay of the first release, whose assignor
	// knows no standbys.
	sticky bool
	// A rebalance waits until every member has released what the last one took away.
	rebalancing bool
}

// membership is a relay's place in the group.
type membership struct {
	member     bool
	report     *group.Report // as of its last join
	assignment group.Assignment
	owned      []catalog.TopicPartition // by its client's account

	memberID string
	request  *engine.JoinGroup
	// A zombie has been put out of the group, and does not know it yet.
	zombie bool
	// news is what its client has yet to tell the engine, in order. It tells nothing
	// more while a revocation is not released.
	news     []engine.Event
	revoking *engine.Revoking
}

func delayPartition(number int32) catalog.TopicPartition {
	return catalog.TopicPartition{Topic: delayTopic, Partition: number}
}

// owner returns the member that a partition is assigned to, or nil.
func (w *world) owner(number int32) *relay {
	for _, r := range w.relays {
		if r.member && slices.Contains(r.owned, delayPartition(number)) {
			return r
		}
	}
	return nil
}

func (r *relay) generation() kafka.Generation {
	return kafka.Generation{MemberID: r.memberID, Number: r.w.group.generation}
}

func (r *relay) tell(event engine.Event) {
	r.news = append(r.news, event)
	r.later(0, r.tellNews)
}

func (r *relay) tellNews() {
	if r.revoking == nil && len(r.news) > 0 {
		event := r.news[0]
		r.news = r.news[1:]
		r.revoking, _ = event.(*engine.Revoking)
		r.handle(event)
		r.later(0, r.tellNews)
	}
}

// join gives a static member that has restarted its old assignment, with no rebalance.
func (r *relay) join(request *engine.JoinGroup) {
	w, restarted := r.w, r.member
	if r.group != 0 {
		r.joinAlone(request)
		return
	}
	r.membership = membership{member: true, memberID: fmt.Sprint("member-", w.next()), request: request, report: r.published, assignment: r.assignment}
	if restarted {
		r.assign(r.assignment)
	} else {
		r.assignment = group.Assignment{}
	}
	if !restarted || w.group.rebalancing {
		w.rebalance()
	}
}

func (r *relay) leave() {
	r.w.logf("relay %d leaves the group", r.number)
	r.membership = membership{}
	r.w.rebalance()
}

func (r *relay) publish(request *engine.Publish) {
	if r.published = request.Report; request.Rebalance && r.member {
		r.w.logf("relay %d asks for a rebalance", r.number)
		r.w.rebalance()
	}
}

func (r *relay) isRevoking() bool {
	return r.revoking != nil || slices.ContainsFunc(r.news, func(event engine.Event) bool {
		_, revoking := event.(*engine.Revoking)
		return revoking
	})
}

func (w *world) rebalance() { w.rebalanceOn(func(*group.Report) {}) }

// rebalanceOn is a round of cooperative rebalancing, on reports that distort may change.
func (w *world) rebalanceOn(distort func(*group.Report)) {
	g := &w.group
	members := slices.DeleteFunc(slices.Clone(w.relays), func(r *relay) bool { return !r.member })
	if g.rebalancing = slices.ContainsFunc(members, (*relay).isRevoking); g.rebalancing {
		return
	}
	var subscriptions []group.Subscription
	for _, r := range members {
		if r.request != nil {
			r.report = r.published
		}
		report := *r.report
		if distort(&report); g.sticky {
			report.Copies = allCaughtUp()
		}
		subscriptions = append(subscriptions, group.Subscription{ID: fmt.Sprint(r.number), Topics: []string{delayTopic}, Owned: r.owned, Report: &report})
	}
	g.generation++
	w.activity++
	assignments := group.Assign(subscriptions, map[string]int32{delayTopic: int32(len(w.kafka.logs))})
	for _, r := range members {
		r.assign(assignments[fmt.Sprint(r.number)])
	}
}

func allCaughtUp() map[string]map[int32]group.Progress {
	copies := map[int32]group.Progress{}
	for number := range int32(maxPartitions) {
		copies[number] = group.CaughtUp
	}
	return map[string]map[int32]group.Progress{delayTopic: copies}
}

// assign does what a client does with its assignment.
func (r *relay) assign(assignment group.Assignment) {
	without := func(all, others []catalog.TopicPartition) []catalog.TopicPartition {
		return slices.DeleteFunc(slices.Clone(all), func(tp catalog.TopicPartition) bool { return slices.Contains(others, tp) })
	}
	lost, gained := without(r.owned, assignment.Active), without(assignment.Active, r.owned)
	r.w.logf("relay %d is assigned %v, with standbys %v, on %v", r.number, assignment.Active, assignment.Standby, r.report.Copies)
	if r.assignment, r.owned = assignment, assignment.Active; r.request == nil {
		r.w.group.rebalancing = r.w.group.rebalancing || len(lost) > 0
		return
	}
	told := &assignment
	if r.w.group.sticky {
		told = nil
	}
	if len(lost) > 0 {
		r.tell(&engine.Revoking{Membership: r.request, Generation: r.generation(), Partitions: lost, Assignment: told})
	}
	r.tell(&engine.Assigned{Membership: r.request, Generation: r.generation(), Partitions: gained, Assignment: told})
}

// handOver misleads the assignor, so that partitions also move to relays that have
// not caught up on them.
func (w *world) handOver() {
	w.rebalanceOn(func(report *group.Report) {
		copies := maps.Clone(report.Copies[delayTopic])
		if copies == nil {
			copies = map[int32]group.Progress{}
		}
		copies[w.anyLog().number] = pick(w, group.NoCopy, group.CaughtUp)
		report.Copies, report.Failing = map[string]map[int32]group.Progress{delayTopic: copies}, w.oneIn(3)
	})
}

func (r *relay) released(revoking *engine.Revoking) {
	if revoking != r.revoking {
		return
	}
	r.revoking = nil
	r.later(0, r.tellNews)
	if revoking.Lost {
		r.join(r.request)
	} else {
		r.w.rebalance()
	}
}

// expel gives a relay's partitions to the others without a word to it.
func (w *world) expel() {
	if r := pick(w, w.relays...); r.member && r.request != nil {
		w.logf("relay %d is a zombie", r.number)
		r.member, r.zombie = false, true
		w.rebalance()
	}
}

// wake lets a zombie find out.
func (r *relay) wake() {
	if r.zombie {
		r.zombie = false
		r.tell(&engine.Revoking{Membership: r.request, Lost: true})
	}
}

// loseSession has a relay find out at once that it has lost its partitions.
func (r *relay) loseSession() {
	if r.request != nil {
		r.membership = membership{request: r.request, news: []engine.Event{&engine.Revoking{Membership: r.request, Lost: true}}}
		r.tellNews()
		r.w.rebalance()
	}
}

// awaitGroup runs the relays until all are ready, and the assignor has nothing more to learn.
func (w *world) awaitGroup() {
	w.awaitThat("the group", func() any {
		before := w.group.generation
		w.runFor(2*tickMs, tickMs)
		for _, r := range w.relays {
			if status := r.status(); !status.Ready || w.group.generation != before {
				return fmt.Sprintf("relay %d, in generation %d (%s)", r.number, w.group.generation, status.Waiting)
			}
		}
		return nil
	})
}
