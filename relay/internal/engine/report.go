package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// Status reports on the relay. Problems start, end and are logged as it is called,
// which should be about every [Tick].
func (e *Engine) Status(now Time) *Status {
	e.setTime(now)
	e.updateForecasts()
	s := &e.scheduler
	status := &Status{
		At: now.Wall, Waiting: e.waitingFor(), Problems: e.listProblems(),
		StoreBytes: e.store.usage.Bytes, DiskFreeBytes: e.store.usage.FreeBytes, StoreRebuilds: e.store.rebuilds,
		Committed: s.committed, Aborted: s.aborted, Unknown: s.unknown, Throttled: s.throttled - max(0, s.throttledUntil-now.Uptime),
	}
	status.Ready = status.Waiting == ""
	status.StandbysDropped = e.member.shedding.maxStandbys != nil
	for _, name := range slices.Sorted(maps.Keys(e.counters)) {
		status.Topics = append(status.Topics, e.topicStatus(name))
	}
	return status
}

// forecast is an estimate of what comes due in a partition, for each of [Outlooks].
type forecast struct {
	counts [len(Outlooks)][]int64
	at     time.Duration
}

// updateForecasts renews the few that are oldest, as each visits every slot of a wheel.
func (e *Engine) updateForecasts() {
	const maxAtOnce, lasts = 8, 900 * time.Millisecond
	var stale []*claim
	for _, t := range e.topics {
		for _, c := range t.active() {
			if pending, _ := c.Pending(); pending == 0 {
				c.forecast = forecast{}
			} else if c.forecast.at == 0 || e.since(c.forecast.at) > lasts {
				stale = append(stale, c)
			}
		}
	}
	slices.SortFunc(stale, func(a, b *claim) int { return int(a.forecast.at - b.forecast.at) })
	for _, c := range stale[:min(len(stale), maxAtOnce)] {
		c.forecast.at = e.now.Uptime
		for i, outlook := range Outlooks {
			c.forecast.counts[i] = make([]int64, outlook.Steps)
			c.Forecast(c.forecast.counts[i], e.nowMs, outlook.Step.Milliseconds())
		}
	}
}

func (t *topic) pending() (count int64) {
	for _, c := range t.active() {
		if pending, _ := c.Pending(); !c.resumed || c.Refusal() == nil {
			count += pending
		}
	}
	return count
}

func (e *Engine) topicStatus(name string) TopicStatus {
	n, t := e.counters[name], e.topic(name)
	if t != nil {
		n.takeSuperseded(t)
	}
	status := TopicStatus{
		Name: name, Target: e.settings.Rules.Target(name),
		Delivered: n.delivered, Cancelled: n.cancelled, Replaced: n.replaced, LostOffsets: n.lostOffsets,
		DeadLetters: maps.Clone(n.deadLetters), Copies: maps.Clone(n.copies), Lateness: n.lateness,
	}
	for i, outlook := range Outlooks {
		status.Upcoming[i] = make([]int64, outlook.Steps)
	}
	if facts := e.catalog.Topics[name]; facts != nil {
		status.Partitions, status.Retention = len(facts.Partitions), time.Duration(facts.RetentionMs)*time.Millisecond
	}
	if t == nil {
		return status
	}
	earliest := func(of *time.Time, at time.Time) {
		if of.IsZero() || at.Before(*of) {
			*of = at
		}
	}
	status.Owned, status.Pending, status.Rate = len(t.active()), t.pending(), t.perSecond
	for _, c := range t.claims {
		if c.resumed && c.Refusal() != nil {
			continue // its records are not this group's
		}
		position, _ := c.Position()
		unread := max(0, c.highWatermark-position)
		if c.role == partition.Standby {
			status.Standbys, status.StandbyLag = status.Standbys+1, status.StandbyLag+unread
			continue
		}
		status.Unread += unread
		controls := c.Controls()
		if status.Filters = max(status.Filters, c.Filters()); controls.PausedUntil > e.nowMs {
			if status.Paused = true; controls.PausedUntil != offsets.Indefinitely {
				status.PausedUntil = time.UnixMilli(controls.PausedUntil)
			}
		}
		if due := c.NextDue(); due != 0 {
			earliest(&status.NextDue, time.UnixMilli(due).Add(e.clocks.lag))
		}
		if oldest := c.OldestTimestamp(); oldest != 0 && status.Retention > 0 {
			earliest(&status.RetainedUntil, time.UnixMilli(oldest).Add(status.Retention))
		}
		for i, counts := range c.forecast.counts {
			for step, count := range counts {
				status.Upcoming[i][step] += count
			}
		}
	}
	for _, h := range t.holds {
		if h.confirmed {
			earliest(&status.HeldSince, h.since)
		}
	}
	return status
}

// waitingFor returns why the relay is not ready, or "".
func (e *Engine) waitingFor() string {
	expected := false
	for _, t := range e.catalog.Topics {
		expected = expected || t.State != catalog.Plain
	}
	switch {
	case e.scheduler.stopping:
		return "the relay is stopping"
	case e.store.open == nil:
		return "the store is not open"
	case e.catalog.At == 0:
		return "the topics have not been listed yet"
	case !e.scheduler.everOpened:
		return "no producer has started yet"
	case expected && (e.member.state != joined || e.inherited()):
		return "the relay is not in its group"
	}
	var behind [2]int
	for c := range e.claims() {
		// A partition that is resumed again is behind for a moment, which is no reason to flap.
		if c.ready = c.ready || c.caughtUp || c.role == partition.Active && c.resumed && c.Ready(); !c.ready {
			behind[c.role]++
		}
	}
	switch {
	case behind[partition.Active] > 0:
		return fmt.Sprintf("%d partitions have not been read up to their checkpoints", behind[partition.Active])
	case behind[partition.Standby] > 0:
		return fmt.Sprintf("%d standbys have not caught up", behind[partition.Standby])
	}
	return ""
}
