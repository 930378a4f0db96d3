package engine

import (
	"errors"
	"fmt"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// sibling is the asking for one partition's commit, for the sake of the topic's others.
type sibling struct {
	asking   bool
	askAt    time.Duration
	since    time.Duration // when it was first needed
	neededAt time.Duration
	waiting  spell // of records
}

// lookUpSiblings asks for the commits that topics are waiting for, less and less often.
func (e *Engine) lookUpSiblings() {
	var groups byLeader[catalog.TopicPartition]
	for _, t := range e.topics {
		for number := range t.SiblingsNeeded() {
			s := t.siblings[number]
			if s == nil || e.since(s.neededAt) > time.Minute {
				s = &sibling{since: e.now.Uptime}
				t.siblings[number] = s
			}
			s.neededAt = e.now.Uptime
			switch leader := e.catalog.Leader(t.partition(number)); {
			case s.asking || leader == catalog.NoLeader:
			case e.now.Uptime < s.askAt:
				e.wakeBy(s.askAt)
			default:
				s.asking = true
				groups.add(leader, t.partition(number))
			}
		}
	}
	for _, group := range groups {
		request := &LookUp{Leader: group.leader, Queries: map[catalog.TopicPartition]kafka.LogQuery{}}
		topics := make([]*topic, len(group.values))
		for i, tp := range group.values {
			topics[i] = e.topic(tp.Topic)
			request.Queries[tp] = kafka.LogQuery{TopicID: topics[i].ID, Epoch: -1}
		}
		request.then = func(results map[catalog.TopicPartition]kafka.LogResult) {
			for i, tp := range group.values {
				s := topics[i].siblings[tp.Partition]
				s.asking, s.askAt = false, e.now.Uptime+min(10*time.Millisecond+e.since(s.since)/8, 500*time.Millisecond)
				if result := results[tp]; result.Err == nil {
					topics[i].Sibling(tp.Partition, result.LogState)
				}
			}
		}
		e.send(request)
	}
}

// noteOwnership raises a problem for a topic that the group may not serve, or not yet.
func (e *Engine) noteOwnership(t *topic) {
	for _, c := range t.active() {
		if !c.resumed {
			continue
		}
		err := c.Refusal()
		if served, refused := errors.AsType[*partition.ServedError](err); refused {
			e.note(ProblemTopic, t.Name, "claim", served.Sentence(t.Name))
			return
		} else if err != nil {
			e.noteUnreadable(c, err, 0)
			return
		}
		e.noteReset(c)
	}
	for number := range t.Partitions() {
		switch s := t.siblings[number]; {
		case s == nil:
		case !t.WaitsForSibling(number):
			s.waiting = spell{}
		case s.waiting.lasted(e.now) > 10*time.Second && !t.isReading(number):
			e.note(ProblemTopic, t.Name, "claim", fmt.Sprintf(
				"records of %s wait until the owner of its partition %d has read that partition and claimed it for the group; see that relay's problems", t.Name, number))
			return
		}
	}
}

// isReading reports that a partition is being read here, and is not at its end yet.
func (t *topic) isReading(number int32) bool {
	c := t.claim(number)
	if c == nil || !c.resumed {
		return false
	}
	position, _ := c.Position()
	return position < c.lastStable
}

func (e *Engine) noteUnreadable(c *claim, err error, lasts time.Duration) {
	cure := "reset that partition's offset to the latest, and it goes on from its last backup"
	if partition.IsNewerFormat(err) {
		cure = "run the release that wrote it, or a later one"
	}
	e.raise(ProblemCheckpoint, c.tp.Topic, fmt.Sprint(c.tp.Partition), lasts, fmt.Sprintf("partition %d of %s is left alone, as %v; %s", c.tp.Partition, c.tp.Topic, err, cure))
}

// noteReset tells an operator who has moved the offset past pending records that they are still there.
func (e *Engine) noteReset(c *claim) {
	const lasts = 10 * time.Minute
	if c.resetTo > 0 && e.since(c.resetAt) < lasts && c.Ready() && c.PendingBelow(c.resetTo) > 0 {
		e.note(ProblemCheckpoint, c.tp.Topic, "reset", fmt.Sprintf(
			"the group's offsets on %s were reset past records that are still pending, and those will be delivered; to drop them, run kdelay cancel --all %[1]s", c.tp.Topic))
	}
}
