package engine_test

import (
	"fmt"
	"slices"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/kafka"
)

// group is the coordinator's view.
type group struct {
	generation int32
	assigned   [maxPartitions]*relay
}

// membership is a relay's place in the group.
type membership struct {
	member   bool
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

func (r *relay) join(request *engine.JoinGroup) {
	r.membership = membership{member: true, memberID: fmt.Sprint("member-", r.w.next()), request: request}
	r.w.rebalance(r)
}

func (r *relay) leave() {
	r.w.logf("relay %d leaves the group", r.number)
	r.membership = membership{}
	r.w.rebalance(nil)
}

// rebalance gives each partition that has no owner to some member. newcomer, unless
// nil, is also told of those that it had before.
func (w *world) rebalance(newcomer *relay) {
	g := &w.group
	g.generation++
	members := slices.DeleteFunc(slices.Clone(w.relays), func(r *relay) bool { return !r.member })
	gained := map[*relay][]catalog.TopicPartition{}
	for number := range int32(len(w.kafka.logs)) {
		owner := g.assigned[number]
		if owner != nil && owner.member && owner != newcomer {
			continue
		}
		if owner == nil || !owner.member {
			if g.assigned[number] = nil; len(members) == 0 {
				continue
			}
			owner = pick(w, members...)
			w.logf("p%d is assigned to relay %d", number, owner.number)
		}
		g.assigned[number], gained[owner] = owner, append(gained[owner], delayPartition(number))
	}
	for _, r := range members {
		if r.request != nil {
			r.tell(&engine.Assigned{Membership: r.request, Generation: r.generation(), Partitions: gained[r]})
		}
	}
}

// handOver is a cooperative rebalance, in which a partition moves once it is released.
func (w *world) handOver() {
	number := w.anyLog().number
	if from := w.group.assigned[number]; from != nil && from.request != nil && from.revoking == nil && len(from.news) == 0 {
		w.rebalance(nil)
		from.tell(&engine.Revoking{Membership: from.request, Generation: from.generation(), Partitions: []catalog.TopicPartition{delayPartition(number)}})
	}
}

func (r *relay) released(revoking *engine.Revoking) {
	w := r.w
	if revoking != r.revoking {
		return
	}
	r.revoking = nil
	r.later(0, r.tellNews)
	if revoking.Lost {
		r.join(r.request)
		return
	}
	for _, tp := range revoking.Partitions {
		if w.group.assigned[tp.Partition] == r {
			w.group.assigned[tp.Partition] = nil
		}
	}
	w.rebalance(nil)
}

// expel gives a relay's partitions to the others without a word to it.
func (w *world) expel() {
	if r := pick(w, w.relays...); r.member && r.request != nil {
		w.logf("relay %d is a zombie", r.number)
		r.member, r.zombie = false, true
		w.rebalance(nil)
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
		r.w.rebalance(nil)
	}
}
