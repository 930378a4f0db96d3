package inspect

import (
	"bytes"
	"slices"
	"time"
)

// Filter picks the records that match all of its fields. The zero value picks all.
type Filter struct {
	Topics  []string // any of these delay topics or, for dead letters, dead-letter topics
	Key, ID []byte   // nil matches any
	// From and To are inclusive bounds on a pending record's due time, or on
	// when a dead letter was written.
	From, To time.Time

	// The rest is for dead letters alone.

	Reasons []string   // any of these values of delay-error
	At      []Location // any of these dead letters, or those with these sources
}

func (f *Filter) matches(topic string, key, id []byte, at time.Time) bool {
	return (len(f.Topics) == 0 || slices.Contains(f.Topics, topic)) &&
		(f.Key == nil || key != nil && bytes.Equal(f.Key, key)) &&
		(f.ID == nil || bytes.Equal(f.ID, id)) &&
		!at.Before(f.From) && (f.To.IsZero() || !at.After(f.To))
}

// MatchesDeadLetter reports whether the filter picks a dead letter.
func (f *Filter) MatchesDeadLetter(d *DeadLetter) bool {
	topic := d.Source.Topic
	if slices.Contains(f.Topics, d.Location.Topic) {
		topic = d.Location.Topic
	}
	return f.matches(topic, d.Record.Key, d.ID, d.Record.Timestamp) &&
		(len(f.Reasons) == 0 || slices.Contains(f.Reasons, d.Reason)) &&
		(len(f.At) == 0 || slices.Contains(f.At, d.Location) || slices.Contains(f.At, d.Source))
}
