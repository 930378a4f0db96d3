package admin

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"example.com/kdelay/relay"
)

const (
	// lateAfter is how far in the past a next due time must lie for the page to
	// call it late. On a busy topic it is always a little behind.
	lateAfter = 5 * time.Second
	// heldAfter is how long a transaction must be open for the page to show it.
	heldAfter = time.Second
	// behindAfter is a number of unread offsets, as in the alert KdelayBehind.
	behindAfter = 100_000
)

// row is one delay topic, or the sum of several.
type row struct {
	Name, Target string
	Notes        []label
	rank         int // of its worst note; the lowest comes first

	// These are the group's, or for want of those this relay's.
	Partitions               int
	Pending, Overdue, Unread int64
	// MoreOverdue means that Overdue is only a lower bound. It is counted at a
	// checkpoint, which a stuck partition does not write, among records that were read.
	MoreOverdue bool
	Paused      bool
	// untilDue is negative once the next due time has passed, and nil if there is none.
	untilDue      *time.Duration
	heldFor       time.Duration
	pausedUntil   time.Time
	rate          float64
	filters       int64
	targetMissing bool
	incomplete    error

	// These are always this relay's.
	Own         relay.TopicStatus
	DeadLetters int64
	Headroom    string
	AtRisk      bool
	problems    []relay.ProblemKind
}

// newRows returns a row for each delay topic, the most troubled first. group is
// nil if it is not known.
func newRows(status relay.Status, group *groupAnswer, now time.Time) []*row {
	rows := map[string]*row{}
	for _, t := range status.Topics {
		if t.Partitions > 0 { // the counters of a deleted topic outlast it
			rows[t.Name] = ownRow(t, now)
		}
	}
	if group != nil {
		addGroup(rows, group)
	}
	for _, p := range status.Problems {
		switch r := rows[p.Topic]; {
		case r == nil:
		case p.Kind == relay.ProblemIgnored: // it is only named like a delay topic
			delete(rows, p.Topic)
		case !slices.Contains(r.problems, p.Kind):
			r.problems = append(r.problems, p.Kind)
		}
	}
	for _, r := range rows {
		if r.Late() {
			r.Overdue = max(r.Overdue, 1)
		}
		r.MoreOverdue = r.MoreOverdue || r.Late() || r.held() || r.behind() || r.incomplete != nil
		r.Notes, r.rank = notesOf(r)
	}
	return slices.SortedFunc(maps.Values(rows), func(a, b *row) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.Name, b.Name)) })
}

func ownRow(t relay.TopicStatus, now time.Time) *row {
	r := &row{
		Name: t.Name, Target: t.Target, Partitions: t.Partitions, Pending: t.Pending, Unread: t.Unread, MoreOverdue: true,
		Paused: t.Paused, pausedUntil: t.PausedUntil, rate: t.Rate, filters: int64(t.Filters), heldFor: elapsed(t.HeldSince, now),
		Own: t, DeadLetters: sum(slices.Collect(maps.Values(t.DeadLetters))),
	}
	if !t.NextDue.IsZero() {
		r.dueIn(t.NextDue.Sub(now))
	}
	if !t.RetainedUntil.IsZero() {
		// A record is copied when half of its retention is left, so a quarter means that copying is stuck.
		left := t.RetainedUntil.Sub(now)
		if r.Headroom, r.AtRisk = "none", left < t.Retention/4; left > 0 {
			r.Headroom = duration(left)
		}
	}
	return r
}

// addGroup judges the group's times as of when they were fetched.
func addGroup(rows map[string]*row, group *groupAnswer) {
	for _, c := range group.Topics {
		if rows[c.Name] == nil {
			rows[c.Name] = &row{Name: c.Name, Target: c.Target}
		}
		r := rows[c.Name]
		r.Partitions, r.Pending, r.Overdue, r.Unread, r.MoreOverdue = c.Partitions, c.Pending, c.Overdue, c.Unread, false
		r.incomplete, r.targetMissing = c.Err, slices.Contains(group.MissingTargets, c.Target)
		r.filters = max(r.filters, c.Filters)
		if c.Paused > 0 && !r.Paused {
			r.Paused, r.pausedUntil = true, c.PausedUntil
		}
		if r.Own.Owned == 0 && c.Rate > 0 { // an owner knows of --rate too
			if r.rate = c.Rate; math.IsInf(c.Rate, 1) {
				r.rate = 0
			}
		}
		if !c.NextDue.IsZero() {
			r.dueIn(c.NextDue.Sub(group.at))
		}
	}
	for start, since := range group.openSince {
		if r := rows[start.Topic]; r != nil {
			r.heldFor = max(r.heldFor, group.at.Sub(since))
		}
	}
}

// total sums rows. What this relay has done comes from own, so that it does not
// fall when a topic is deleted.
func total(rows []*row, own []relay.TopicStatus) (all row) {
	for _, r := range rows {
		all.Pending += r.Pending
		all.Unread += r.Unread
		if r.Paused {
			continue
		}
		all.Overdue, all.MoreOverdue = all.Overdue+r.Overdue, all.MoreOverdue || r.MoreOverdue
		if r.untilDue != nil {
			all.dueIn(*r.untilDue)
		}
	}
	all.Paused = len(rows) > 0 && !slices.ContainsFunc(rows, func(r *row) bool { return !r.Paused })
	for i := range own {
		all.Own.Delivered += own[i].Delivered
		all.DeadLetters += sum(slices.Collect(maps.Values(own[i].DeadLetters)))
	}
	return all
}

// dueIn notes a due time, and keeps the earliest.
func (r *row) dueIn(d time.Duration) {
	if r.untilDue == nil || d < *r.untilDue {
		r.untilDue = &d
	}
}

func (r *row) Late() bool   { return !r.Paused && r.untilDue != nil && *r.untilDue < -lateAfter }
func (r *row) held() bool   { return r.heldFor >= heldAfter }
func (r *row) behind() bool { return r.Unread > behindAfter }

func (r *row) NextDue() string {
	switch {
	case r.Paused:
		return "paused"
	case r.untilDue == nil:
		return "–"
	case r.Late():
		return duration(-*r.untilDue) + " ago"
	case *r.untilDue < time.Second:
		return "now"
	}
	return "in " + duration(*r.untilDue)
}

// OverdueFigure never says 0 unless that is known.
func (r *row) OverdueFigure() label {
	switch {
	case r.Paused:
		return label{"zero", "–"}
	case r.MoreOverdue && r.Overdue == 0:
		return label{"warn", "?"}
	case r.MoreOverdue:
		return label{"warn", "≥\u00a0" + humanize.Comma(r.Overdue)}
	case r.Overdue > 0:
		return label{"warn", humanize.Comma(r.Overdue)}
	}
	return label{"zero", "0"}
}
