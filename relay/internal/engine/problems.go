package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"
)

// problems holds what needs a person now. A problem is logged when it starts and
// when it ends, and lasts only while something keeps raising it.
type problems map[problemKey]*activeProblem

type problemKey struct {
	kind           ProblemKind
	topic, subject string
}

type activeProblem struct {
	Problem
	until time.Duration
}

// raise starts or prolongs a problem. subject tells those of one kind and topic apart.
func (e *Engine) raise(kind ProblemKind, topic, subject string, lasts time.Duration, detail string) {
	const maxProblems = 200 // producers choose targets, so their number has no bound
	key := problemKey{kind, topic, subject}
	active := e.problems[key]
	if active == nil && kind == ProblemTarget && len(e.problems) >= maxProblems {
		return
	}
	if active == nil {
		active = &activeProblem{Problem: Problem{Kind: kind, Topic: topic, Since: e.now.Wall}}
		e.problems[key] = active
		level := slog.LevelError
		if slices.Contains([]ProblemKind{ProblemKafka, ProblemIgnored, ProblemTarget, ProblemClock}, kind) {
			level = slog.LevelWarn
		}
		e.logAbout(key).Log(context.Background(), level, detail)
	}
	active.Detail, active.until = detail, max(active.until, e.now.Uptime+lasts)
}

// note raises a problem that is a state and not an event, for this status alone.
func (e *Engine) note(kind ProblemKind, topic, subject, detail string) {
	e.raise(kind, topic, subject, 0, detail)
}

func (e *Engine) resolve(kind ProblemKind, topic, subject string) {
	key := problemKey{kind, topic, subject}
	if active := e.problems[key]; active != nil {
		e.logAbout(key).Info("the problem is over", "lasted", e.now.Wall.Sub(active.Since).Round(time.Second))
		delete(e.problems, key)
	}
}

func (e *Engine) logAbout(key problemKey) *slog.Logger {
	if key.topic == "" {
		return e.log.With("problem", key.kind)
	}
	return e.log.With("problem", key.kind, "topic", key.topic)
}

// listProblems returns the problems that still last, oldest first.
func (e *Engine) listProblems() (list []Problem) {
	for _, found := range e.catalog.Problems {
		e.note(ProblemKind(found.Kind), found.Topic, found.Subject, found.Detail)
	}
	e.noteStoreProblems()
	e.noteOutages()
	e.noteStanding()
	e.noteShedding()
	e.noteClocks()
	for _, t := range e.topics {
		e.noteHolds(t)
		e.noteOwnership(t)
		e.noteEvictions(t)
		if slices.ContainsFunc(t.active(), func(c *claim) bool { return c.resumed && c.ClockBehind(e.nowMs) }) {
			e.raise(ProblemClock, t.Name, "", time.Minute, fmt.Sprintf(
				"records of %s were delivered at a later time than this machine's clock now shows, so its pending ones are being written again; check the clocks of all relays", t.Name))
		}
	}
	byAge := func(a, b problemKey) int {
		return cmp.Or(e.problems[a].Since.Compare(e.problems[b].Since), cmp.Compare(e.problems[a].Detail, e.problems[b].Detail))
	}
	for _, key := range slices.SortedFunc(maps.Keys(e.problems), byAge) {
		if active := e.problems[key]; e.now.Uptime > active.until {
			e.resolve(key.kind, key.topic, key.subject)
		} else {
			list = append(list, active.Problem)
		}
	}
	return list
}
