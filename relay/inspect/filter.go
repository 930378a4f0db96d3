package inspect

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// Filter picks the records that match all of its fields. The zero value picks all.
type Filter struct {
	Topics            []string        // any of these delay topics or, for dead letters, dead-letter topics
	Key, ID, IDPrefix []byte          // nil matches any
	Headers           []header.Header // all of these
	Source            Location        // where its producer wrote it
	// From and To are inclusive bounds on a pending record's due time, or on
	// when a dead letter was written.
	From, To time.Time

	// The rest is for dead letters alone.

	Reasons []string   // any of these values of delay-error
	At      []Location // any of these dead letters, or those with these sources
}

// Conditions returns what the filter asks of a record within one partition, in the form
// that a cancel or a move carries.
func (f *Filter) Conditions() (conditions []partition.Condition) {
	add := func(given bool, condition partition.Condition) {
		if given {
			conditions = append(conditions, condition)
		}
	}
	add(f.ID != nil, partition.Condition{Field: partition.ByID, Value: string(f.ID)})
	add(f.Source != Location{}, partition.Condition{Field: partition.BySource, Number: f.Source.Offset})
	add(f.Key != nil, partition.Condition{Field: partition.ByKey, Value: string(f.Key)})
	for _, h := range f.Headers {
		add(true, partition.Condition{Field: partition.ByHeader, Name: h.Key, Value: string(h.Value)})
	}
	add(f.IDPrefix != nil, partition.Condition{Field: partition.ByIDPrefix, Value: string(f.IDPrefix)})
	add(!f.From.IsZero(), partition.Condition{Field: partition.ByDueFrom, Number: f.From.UnixMilli()})
	add(!f.To.IsZero(), partition.Condition{Field: partition.ByDueTo, Number: f.To.UnixMilli()})
	return conditions
}

// matchesPending goes by the relay's own rule, but a record with no time counts as due before any other.
func matchesPending(wanted *partition.Command, record *kgo.Record, r partition.ParsedRecord) bool {
	r.Due = max(r.Due, offsets.Timeless+1)
	return wanted.Matches(record, &r)
}

func (f *Filter) mayMatchIn(topic string, number int32) bool {
	return f.Source == Location{} || f.Source.Topic == topic && f.Source.Partition == number
}

// MatchesDeadLetter reports whether the filter picks a dead letter.
func (f *Filter) MatchesDeadLetter(d *DeadLetter) bool {
	topic := d.Source.Topic
	if slices.Contains(f.Topics, d.Location.Topic) {
		topic = d.Location.Topic
	}
	var r partition.ParsedRecord
	r.ID, r.Source, r.Due = d.ID, d.Source.Offset, d.Record.Timestamp.UnixMilli()
	return (len(f.Topics) == 0 || slices.Contains(f.Topics, topic)) && f.mayMatchIn(d.Source.Topic, d.Source.Partition) &&
		matchesPending(&partition.Command{Conditions: f.Conditions()}, d.Record, r) &&
		(len(f.Reasons) == 0 || slices.Contains(f.Reasons, d.Reason)) &&
		(len(f.At) == 0 || slices.Contains(f.At, d.Location) || slices.Contains(f.At, d.Source))
}
