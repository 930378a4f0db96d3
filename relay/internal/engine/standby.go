package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// How often a standby asks for the owner's commit, if that is likely to have moved
// and if it is not.
const followEvery, followIdleEvery = time.Second, 30 * time.Second

// setRole changes a claim's role without a pause in its reading.
func (e *Engine) setRole(c *claim, role partition.Role) {
	if c.role == role {
		return
	}
	c.role, c.lookUp, c.resumeAt, c.failing = role, nil, 0, spell{}
	if c.takingOver = false; role == partition.Standby {
		c.Demote()
	}
}

// followsAt returns when a claim that is being read next needs the group's commit.
func (e *Engine) followsAt(c *claim) time.Duration {
	switch {
	case c.Role() == partition.Active || c.takingOver:
		return Forever
	case c.role == partition.Active:
		return c.resumeAt
	case c.Following():
		return Forever
	case c.AwaitsCommit(e.nowMs):
		return max(c.resumeAt, c.followedAt+followEvery)
	}
	return max(c.resumeAt, c.followedAt+followIdleEvery)
}

func (e *Engine) follow(c *claim, query kafka.LogQuery, log partition.LogState) {
	c.lookUp, c.failing, c.followedAt = nil, spell{}, e.now.Uptime.Truncate(followEvery) // so that all ask together
	if !c.Follow(log, query.Position, c.role) {
		e.suspend(c, 0)
	} else if c.takingOver = c.role == partition.Active; c.takingOver {
		e.pollSoon()
		e.log.Debug("took over from a standby", "topic", c.tp.Topic, "partition", c.tp.Partition)
	}
}

// reviewProgress notes whether a claim has been read as far as the last poll of its
// log's end. Only a standby can fall behind again.
func (e *Engine) reviewProgress(c *claim) {
	const maxBehind = 50 // reviews in a row, which is about 5 s
	switch {
	case c.resumed && e.scheduler.everOpened && c.CaughtUp(c.lastStable):
		c.caughtUp, c.behind = true, 0
	case c.role == partition.Standby:
		c.behind++
		c.caughtUp = c.caughtUp && c.behind < maxBehind
	}
}

// progress returns what the store holds of each partition.
func (e *Engine) progress() map[string]map[int32]group.Progress {
	copies := map[string]map[int32]group.Progress{}
	for _, p := range e.store.open.Partitions() {
		name, exists := e.topicNames[p.TopicID()]
		if !exists {
			continue
		}
		if copies[name] == nil {
			copies[name] = map[int32]group.Progress{}
		}
		if copies[name][p.Number()] = group.Partial; p.WasCaughtUp() {
			copies[name][p.Number()] = group.Behind
		}
	}
	for c := range e.claims() {
		if c.caughtUp {
			copies[c.tp.Topic][c.tp.Partition] = group.CaughtUp
		}
	}
	return copies
}

// shedding is the standbys that the disk has had no room for.
type shedding struct {
	short       spell
	maxStandbys *int
	dropped     map[catalog.TopicPartition]bool // until the assignor has been told
	bytes       int64
	at          time.Duration
}

// tendRoom drops the largest standbys while the disk is short of room, and reports
// whether the assignor must be told of that.
func (e *Engine) tendRoom() (changed bool) {
	const passing, retryAfter = 2 * time.Second, 10 * time.Minute
	s := &e.member.shedding
	if !e.store.open.ShortOfRoom() {
		// A dropped copy may have been only part of its full size.
		if s.short = (spell{}); s.maxStandbys == nil || e.since(s.at) < retryAfter || !e.store.open.HasRoomFor(2*s.bytes) {
			return false
		}
		*s = shedding{}
		return true
	}
	standbys := slices.DeleteFunc(slices.Collect(e.claims()), func(c *claim) bool { return c.role != partition.Standby || c.Bytes() == 0 })
	if len(standbys) == 0 || s.short.lasted(e.now) < passing {
		return false
	}
	slices.SortStableFunc(standbys, func(a, b *claim) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	standbys = standbys[:(len(standbys)+3)/4]
	if s.dropped == nil {
		s.dropped = map[catalog.TopicPartition]bool{}
	}
	for _, c := range standbys {
		s.dropped[c.tp], s.bytes = true, s.bytes+c.Bytes()
	}
	e.reconcile()
	e.store.open.Forget(func(p *partition.Partition) bool {
		return slices.ContainsFunc(standbys, func(c *claim) bool { return c.Partition == p })
	})
	s.maxStandbys, s.at, s.short = new(e.count(partition.Standby)), e.now.Uptime, spell{}
	return true
}

func (e *Engine) count(role partition.Role) (count int) {
	for c := range e.claims() {
		if c.role == role {
			count++
		}
	}
	return count
}

func (e *Engine) noteShedding() {
	if limit := e.member.shedding.maxStandbys; limit != nil {
		e.note(ProblemDisk, "", "standbys", fmt.Sprintf(
			"the volume of %s has room for only %d standbys, so some partitions would be slow to fail over; enlarge it, add a relay or lower --standbys", e.settings.DataDir, *limit))
	}
}
