package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"example.com/kdelay/relay"
)

// label is a few words. Tone is a class of page.css.
type label struct{ Tone, Text string }

// notice is a box at the top of the page, for all cases of one kind.
type notice struct {
	Tone, Title string
	Advice      string
	cases       []noticeCase
}

type noticeCase struct {
	Topic        string // empty for the whole relay
	HasRow       bool
	Fact, Detail string
}

// Shown and Folded split the cases, so that sixty do not bury the page.
func (n notice) Shown() []noticeCase {
	const most = 3
	if len(n.cases) > most {
		return n.cases[:1]
	}
	return n.cases
}

func (n notice) Folded() []noticeCase { return n.cases[len(n.Shown()):] }

var problemTitles = map[relay.ProblemKind]string{
	relay.ProblemKafka:       "Trouble with Kafka",
	relay.ProblemTopic:       "A delay topic cannot be used",
	relay.ProblemIgnored:     "A topic is left alone",
	relay.ProblemCheckpoint:  "A checkpoint cannot be read",
	relay.ProblemTarget:      "Records wait for their target",
	relay.ProblemDeadLetters: "A dead letter cannot be written",
	relay.ProblemRetention:   "Retention threatens records",
	relay.ProblemDisk:        "Trouble with the disk",
	relay.ProblemClock:       "Trouble with the clock",
	relay.ProblemEngine:      "This relay has stopped working",
	relay.ProblemSettings:    "This relay's settings are not the group's",
}

func titleOf(kind relay.ProblemKind) string { return cmp.Or(problemTitles[kind], string(kind)) }

// condition is something about a topic that keeps the page from saying "Ready",
// though no problem need be raised for it. One that holds gives the topic a note
// and a place at the top of the table, and the page a notice and its state.
type condition struct {
	tone, state, title, advice string

	holds func(*row) bool
	fact  func(*row) string
	// cause may tell more, or that another notice already does.
	cause func(*row) (detail string, toldElsewhere bool)
}

// conditions has the worst first.
var conditions = []*condition{
	{
		tone: "bad", state: "Records at risk", title: "Retention is closing in",
		advice: "A pending record should have been copied forward by now. Raise the topic's `retention.ms`, then run `kdelay check`.",
		holds:  func(r *row) bool { return r.AtRisk },
		fact:   func(r *row) string { return "Headroom: " + r.Headroom },
	},
	{
		tone: "warn", state: "Held", title: "Held by an open transaction",
		advice: "Records wait until the producer commits or aborts, and those behind it are not counted yet. `kafka-transactions.sh describe-producers` names it.",
		holds:  (*row).held,
		fact:   func(r *row) string { return "Held for " + duration(r.heldFor.Truncate(time.Second)) },
		// A partition without a leader holds its topic too, and raises this problem.
		cause: func(r *row) (string, bool) { return "", slices.Contains(r.problems, relay.ProblemTopic) },
	},
	{
		tone: "warn", state: "Running late", title: "Records are late",
		holds: (*row).Late,
		fact:  func(r *row) string { return "Late by " + duration(-*r.untilDue) },
		cause: whyLate,
	},
	{
		tone: "warn", state: "Behind", title: "Reading is behind",
		advice: "Records that are not read yet may be overdue, and are in no other count.",
		holds:  (*row).behind,
		fact:   func(r *row) string { return plural(r.Unread, "offset") + " unread" },
	},
	{
		tone: "warn", state: "Counts incomplete", title: "The counts leave out a partition",
		holds: func(r *row) bool { return r.incomplete != nil },
		fact:  func(*row) string { return "Counts incomplete" },
		cause: func(r *row) (string, bool) { return r.incomplete.Error(), false },
	},
	paused,
}

var paused = &condition{
	tone: "info", title: "Paused by an operator",
	advice: "Nothing is delivered from a paused topic. `kdelay resume TOPIC` ends the pause.",
	holds:  func(r *row) bool { return r.Paused },
	fact: func(r *row) string {
		if r.pausedUntil.IsZero() {
			return "Paused until resumed"
		}
		return "Paused until " + r.pausedUntil.UTC().Format("2006-01-02 15:04:05 UTC")
	},
}

func whyLate(r *row) (detail string, toldElsewhere bool) {
	switch elsewhere := r.Partitions - r.Own.Owned; {
	case len(r.problems) > 0 || r.held():
		return "", true
	case r.targetMissing:
		return fmt.Sprintf("Its target %s does not exist, or the relay may not see it.", r.Target), false
	case r.rate > 0:
		return "Records queue for its rate of " + perSecond(r.rate) + ".", false
	case elsewhere > 0:
		return fmt.Sprintf("This relay does not own %d of its partitions. `kdelay status` names their owners, whose pages show any problem.", elsewhere), false
	}
	return "", false
}

func perSecond(rate float64) string { return humanize.CommafWithDigits(rate, 6) + " a second" }

// notesOf returns what stands under a topic's name, and its place in the table.
func notesOf(r *row) (notes []label, rank int) {
	rank = len(conditions) + 1
	add := func(place int, tone, text string) { notes, rank = append(notes, label{tone, text}), min(rank, place) }
	for _, kind := range r.problems {
		add(-1, "bad", titleOf(kind))
	}
	for place, c := range conditions {
		if c.holds(r) {
			add(place, c.tone, c.fact(r))
		}
	}
	if r.Own.LostOffsets > 0 {
		add(len(conditions), "bad", plural(r.Own.LostOffsets, "offset")+" lost unread")
	}
	if r.filters > 0 {
		add(len(conditions), "info", plural(r.filters, "filter")+" to apply")
	}
	if r.rate > 0 {
		add(len(conditions), "info", "At most "+perSecond(r.rate))
	}
	return notes, rank
}

// newNotices lists the problems first, and among those the oldest, which is the
// likeliest cause of the rest. Those that hold no record up come last.
func newNotices(problems []relay.Problem, rows []*row, now time.Time) []notice {
	var serious, minor []notice
	for _, p := range slices.SortedStableFunc(slices.Values(problems), func(a, b relay.Problem) int { return a.Since.Compare(b.Since) }) {
		list, tone := &serious, "bad"
		if p.Kind == relay.ProblemIgnored {
			list, tone = &minor, "info"
		}
		at := slices.IndexFunc(*list, func(n notice) bool { return n.Title == titleOf(p.Kind) })
		if at < 0 {
			at, *list = len(*list), append(*list, notice{Tone: tone, Title: titleOf(p.Kind)})
		}
		c := noticeCase{Topic: p.Topic, HasRow: slices.ContainsFunc(rows, func(r *row) bool { return r.Name == p.Topic }), Detail: p.Detail}
		if age := elapsed(p.Since, now).Truncate(time.Second); age > 0 {
			c.Fact = "for " + duration(age)
		}
		(*list)[at].cases = append((*list)[at].cases, c)
	}
	for _, c := range conditions {
		if n := c.notice(rows); len(n.cases) > 0 {
			serious = append(serious, n)
		}
	}
	return append(serious, minor...)
}

func (c *condition) notice(rows []*row) notice {
	n := notice{Tone: c.tone, Title: c.title, Advice: c.advice}
	for _, r := range rows {
		if !c.holds(r) {
			continue
		}
		detail, toldElsewhere := "", false
		if c.cause != nil {
			detail, toldElsewhere = c.cause(r)
		}
		if !toldElsewhere {
			n.cases = append(n.cases, noticeCase{Topic: r.Name, HasRow: true, Fact: c.fact(r), Detail: detail})
		}
	}
	return n
}

// verdict returns the worst that is known, and beside it any pause. It is "Ready"
// only if all is known to be well.
func (v *view) verdict() (states []label) {
	problems := countFunc(v.Status.Problems, func(p relay.Problem) bool { return p.Kind != relay.ProblemIgnored })
	worst := slices.IndexFunc(conditions, func(c *condition) bool { return c != paused && slices.ContainsFunc(v.Rows, c.holds) })
	switch {
	case problems > 0:
		states = []label{{"bad", plural(problems, "problem")}}
	case !v.Status.Ready:
		states = []label{{"warn", "Not ready"}}
	case v.StaleFor > 0:
		states = []label{{"warn", "Figures are old"}}
	case worst >= 0:
		states = []label{{conditions[worst].tone, conditions[worst].state}}
	case v.GroupNote != "":
		states = []label{{"warn", "Group unknown"}}
	}
	if n := countFunc(v.Rows, paused.holds); n > 0 {
		states = append(states, label{paused.tone, plural(n, "topic") + " paused"})
	}
	if len(states) == 0 {
		return []label{{"good", "Ready"}}
	}
	return states
}

func countFunc[T any](all []T, counts func(T) bool) (n int64) {
	for _, each := range all {
		if counts(each) {
			n++
		}
	}
	return n
}
