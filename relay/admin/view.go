package admin

import (
	"errors"
	"slices"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
)

// staleAfter is the age at which the page warns of a relay's figures. A relay at
// work renews them several times a second.
const staleAfter = 5 * time.Second

// view is all that the page shows.
type view struct {
	Host, Version string
	Profiling     bool
	Now           time.Time
	Status        relay.Status

	// States and Notices cover all topics, also when the page is narrowed to one.
	States  []label
	Notices []notice
	// StaleFor is the age of this relay's figures, if that is enough to mislead.
	StaleFor time.Duration

	// WholeGroup says whose counts Rows and Total have: the group's, or for
	// want of those this relay's. GroupNote then says why.
	WholeGroup bool
	GroupNote  string

	Topic        string // the one topic shown, or empty for all
	UnknownTopic bool   // the address names a topic that is not there
	Rows         []*row
	Total        row

	Upcoming    []chart
	Lateness    lateness
	DeadLetters deadLetters
}

// newView shows only topic, if there is one of that name. group is nil for a
// relay that does not ask about its group.
func newView(status relay.Status, group *groupAnswer, topic string, now time.Time) *view {
	v := &view{Now: now.UTC(), Status: status}
	if age := elapsed(status.At, now); age > staleAfter {
		v.StaleFor = age.Truncate(time.Second)
	}
	switch {
	case group == nil:
	case errors.Is(group.err, errStillAsking):
		v.GroupNote, group = "Kafka has not answered yet", nil
	case group.err != nil:
		v.GroupNote, group = connect.Describe(group.err), nil
	default:
		v.WholeGroup = true
	}

	v.Rows = newRows(status, group, now)
	v.Notices, v.States = newNotices(status.Problems, v.Rows, now), v.verdict()

	own := status.Topics
	if at := slices.IndexFunc(v.Rows, func(r *row) bool { return r.Name == topic }); at >= 0 {
		v.Topic, v.Rows = topic, v.Rows[at:at+1]
		own = slices.DeleteFunc(slices.Clone(own), func(t relay.TopicStatus) bool { return t.Name != topic })
	}
	v.UnknownTopic = topic != v.Topic

	v.Total = total(v.Rows, own)
	v.Upcoming, v.Lateness, v.DeadLetters = upcomingCharts(own), newLateness(own), newDeadLetters(own, group, now)
	return v
}
