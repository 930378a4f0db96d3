package relay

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
type problems struct {
	log    *slog.Logger
	active map[problemKey]*activeProblem
}

type problemKey struct {
	kind           ProblemKind
	topic, subject string
}

type activeProblem struct {
	Problem
	until time.Time
}

func newProblems(log *slog.Logger) problems {
	return problems{log: log, active: map[problemKey]*activeProblem{}}
}

// raise starts or prolongs a problem. subject tells those of one kind and topic apart.
func (p *problems) raise(kind ProblemKind, topic, subject string, lasts time.Duration, detail string) {
	const most = 200 // producers choose targets, so their number has no bound
	key := problemKey{kind, topic, subject}
	active := p.active[key]
	if active == nil {
		if kind == ProblemTarget && len(p.active) >= most {
			return
		}
		active = &activeProblem{Problem: Problem{Kind: kind, Topic: topic, Since: time.Now()}}
		p.active[key] = active
		level := slog.LevelError
		if slices.Contains([]ProblemKind{ProblemKafka, ProblemIgnored, ProblemTarget, ProblemClock}, kind) {
			level = slog.LevelWarn
		}
		p.about(key).Log(context.Background(), level, detail)
	}
	active.Detail, active.until = detail, time.Now().Add(lasts)
}

func (p *problems) clear(kind ProblemKind, topic, subject string) {
	key := problemKey{kind, topic, subject}
	if active := p.active[key]; active != nil {
		p.about(key).Info("the problem is over", "lasted", time.Since(active.Since).Round(time.Second))
		delete(p.active, key)
	}
}

func (p *problems) about(key problemKey) *slog.Logger {
	if key.topic == "" {
		return p.log.With("problem", key.kind)
	}
	return p.log.With("problem", key.kind, "topic", key.topic)
}

// list returns the problems that still last, oldest first.
func (p *problems) list() (list []Problem) {
	for key, active := range p.active {
		if time.Now().After(active.until) {
			p.clear(key.kind, key.topic, key.subject)
		} else {
			list = append(list, active.Problem)
		}
	}
	slices.SortFunc(list, func(a, b Problem) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Detail, b.Detail)) })
	return list
}

// noteProblems raises the problems that are states and not events.
func (l *loop) noteProblems() {
	const lasts = 200 * time.Millisecond // until the next chores
	p, now := &l.problems, nowMs()
	for _, found := range l.catalog.Problems {
		p.raise(ProblemKind(found.Kind), found.Topic, found.Subject, lasts, found.Detail)
	}
	for target, o := range l.hazards.outages {
		maps.DeleteFunc(o.waiting, func(name, _ string) bool {
			return l.topics[name] == nil || l.topics[name].pending() == 0 && time.Since(o.lastAt) > time.Second
		})
		for name, detail := range o.waiting {
			p.raise(ProblemTarget, name, target, lasts, fmt.Sprintf("records of %s are waiting: %s", name, detail))
		}
	}
	for name, t := range l.topics {
		for _, c := range t.claims {
			if c.Owned() && c.ClockBehind(now) {
				p.raise(ProblemClock, name, "", time.Minute, fmt.Sprintf(
					"records of %s were delivered at a later time than this machine's clock now shows, so its pending ones are being written again; check the clocks of all relays", name))
			}
		}
	}
	if usage := l.store.usage; usage.Starved && l.store.ledger != nil {
		p.raise(ProblemDisk, "", "", lasts, fmt.Sprintf(
			"the volume of %s is full, with %d MiB free, so reading will pause and deliveries with it; free some space or enlarge it", l.dir.path, usage.FreeBytes>>20))
	}
}
