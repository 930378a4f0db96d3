package admin

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/partition"
)

// lateAfter is how far in the past a next due time must lie for the page to
// call it late. On a busy topic it is always a little behind.
const lateAfter = 5 * time.Second

// staleAfter is the age at which the page warns of a relay's figures. A relay at
// work renews them several times a second.
const staleAfter = 5 * time.Second

// view is all that the page shows.
type view struct {
	Host, Version string
	Profiling     bool
	Now           time.Time
	Status        relay.Status

	State    state
	Problems []problem
	// StaleFor is the age of this relay's figures, if that is enough to mislead.
	StaleFor time.Duration

	// WholeGroup says whose counts Rows and Total have: the group's, or for
	// want of those this relay's. GroupNote then says why.
	WholeGroup bool
	GroupNote  string

	Topic        string // the one topic shown, or empty for all
	UnknownTopic bool   // the address names a topic that is not there
	Rows         []row
	Total        row

	Upcoming    []chart
	Lateness    lateness
	DeadLetters []deadLetters
}

// state is the verdict at the top of the page. Tone is a class of page.css.
type state struct{ Tone, Text string }

type problem struct {
	relay.Problem
	Title string
	Age   time.Duration
	Minor bool // holds no record up
}

// row is one delay topic, or the sum of several.
type row struct {
	Name, Target string
	Note         string

	Pending, Overdue, Unread int64
	NextDue                  string
	Late                     bool
	nextDue                  time.Time

	// These are always this relay's.
	Owned, Standbys, Partitions    int
	StandbyLag                     int64
	Delivered, Cancelled, Replaced int64
	DeadLetters, LostOffsets       int64
	Headroom                       string
}

type deadLetters struct {
	Reason, Meaning string
	Count           int64
}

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

// deadLetterMeanings has every value of the delay-error header.
var deadLetterMeanings = map[partition.Reason]string{
	partition.NoTime:            "No time, and no default delay",
	partition.BadHeader:         "A header cannot be read",
	partition.TargetDenied:      "The target is not allowed",
	partition.TargetUnavailable: "The target stayed missing or forbidden",
	partition.Rejected:          "Kafka refused the record",
	partition.Expired:           "Not delivered by its delay-expires",
}

// newView shows only topic, if there is one of that name. group is nil for a
// relay that does not ask about its group.
func newView(status relay.Status, group *groupAnswer, topic string, now time.Time) *view {
	v := &view{Now: now.UTC(), Status: status}
	v.addProblems()
	if age := elapsed(status.At, now); age > staleAfter && !status.Stalled { // a stall is shown as a problem
		v.StaleFor = age.Truncate(time.Second)
	}

	var counts []inspect.TopicCounts
	switch {
	case group == nil:
	case errors.Is(group.err, errStillAsking):
		v.GroupNote = "Kafka has not answered yet"
	case group.err != nil:
		v.GroupNote = connect.Describe(group.err)
	default:
		v.WholeGroup, counts = true, group.topics
	}

	own := status.Topics
	rows := ownRows(own, now)
	for _, c := range counts {
		r := rows[c.Name]
		r.Name, r.Target, r.Partitions = c.Name, c.Target, c.Partitions
		r.Pending, r.Overdue, r.Unread, r.nextDue = c.Pending, c.Overdue, c.Unread, c.NextDue
		if c.Err != nil {
			r.Note = "Incomplete: " + c.Err.Error()
		}
		rows[c.Name] = r
	}
	if r, found := rows[topic]; found {
		v.Topic, rows = topic, map[string]row{topic: r}
		own = slices.DeleteFunc(slices.Clone(own), func(t relay.TopicStatus) bool { return t.Name != topic })
	}
	v.UnknownTopic = topic != v.Topic

	// The group's due times are judged as of when they were fetched.
	asOf := now
	if v.WholeGroup {
		asOf = group.at
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		r := rows[name]
		r.wordNextDue(asOf)
		v.Rows = append(v.Rows, r)
		v.Total.add(r)
	}
	v.Total.wordNextDue(asOf)
	v.Upcoming, v.Lateness, v.DeadLetters = upcomingCharts(own), newLateness(own), deadLettersByReason(own)
	v.State = v.verdict()
	return v
}

// addProblems lists the serious problems first, and among those the oldest,
// which is the likeliest cause of the rest.
func (v *view) addProblems() {
	var minor []problem
	for _, p := range slices.SortedStableFunc(slices.Values(v.Status.Problems), func(a, b relay.Problem) int { return a.Since.Compare(b.Since) }) {
		shown := problem{Problem: p, Title: cmp.Or(problemTitles[p.Kind], string(p.Kind)), Age: elapsed(p.Since, v.Now).Truncate(time.Second)}
		if shown.Minor = p.Kind == relay.ProblemIgnored; shown.Minor {
			minor = append(minor, shown)
		} else {
			v.Problems = append(v.Problems, shown)
		}
	}
	v.Problems = append(v.Problems, minor...)
}

func (v *view) verdict() state {
	var serious int64
	for _, p := range v.Problems {
		if !p.Minor {
			serious++
		}
	}
	switch {
	case serious > 0:
		return state{"bad", plural(serious, "problem")}
	case !v.Status.Ready:
		return state{"warn", "Not ready"}
	case v.StaleFor > 0:
		return state{"warn", "Held up"}
	case v.Total.Late:
		return state{"warn", "Running late"}
	}
	return state{"good", "Ready"}
}

func ownRows(topics []relay.TopicStatus, now time.Time) map[string]row {
	rows := make(map[string]row, len(topics))
	for i := range topics {
		t := &topics[i]
		r := row{
			Name: t.Name, Target: t.Target, Owned: t.Owned, Partitions: t.Partitions,
			Standbys: t.Standbys, StandbyLag: t.StandbyLag,
			Pending: t.Pending, Unread: t.Unread, nextDue: t.NextDue,
			Delivered: t.Delivered, Cancelled: t.Cancelled, Replaced: t.Replaced,
			DeadLetters: sum(slices.Collect(maps.Values(t.DeadLetters))), LostOffsets: t.LostOffsets,
		}
		if held := elapsed(t.HeldSince, now); held >= time.Second {
			r.Note = "Held for " + duration(held) + " by a producer's open transaction"
		}
		if t.RetainedUntil.After(now) {
			r.Headroom = duration(t.RetainedUntil.Sub(now))
		} else if !t.RetainedUntil.IsZero() {
			r.Headroom = "none"
		}
		rows[t.Name] = r
	}
	return rows
}

func (r *row) add(other row) {
	r.Pending += other.Pending
	r.Overdue += other.Overdue
	r.Unread += other.Unread
	r.Delivered += other.Delivered
	r.DeadLetters += other.DeadLetters
	r.Owned += other.Owned
	r.Partitions += other.Partitions
	if !other.nextDue.IsZero() && (r.nextDue.IsZero() || other.nextDue.Before(r.nextDue)) {
		r.nextDue = other.nextDue
	}
}

func (r *row) wordNextDue(now time.Time) {
	switch {
	case r.nextDue.IsZero():
	case elapsed(r.nextDue, now) > lateAfter:
		r.NextDue, r.Late = duration(now.Sub(r.nextDue))+" ago", true
	case r.nextDue.Sub(now) < time.Second:
		r.NextDue = "now"
	default:
		r.NextDue = "in " + duration(r.nextDue.Sub(now))
	}
}

// deadLettersByReason lists the reasons that have occurred, commonest first.
func deadLettersByReason(topics []relay.TopicStatus) []deadLetters {
	counts := map[string]int64{}
	for i := range topics {
		for reason, count := range topics[i].DeadLetters {
			counts[reason] += count
		}
	}
	var list []deadLetters
	for reason, count := range counts {
		if count > 0 {
			list = append(list, deadLetters{reason, deadLetterMeanings[partition.Reason(reason)], count})
		}
	}
	slices.SortFunc(list, func(a, b deadLetters) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason))
	})
	return list
}
