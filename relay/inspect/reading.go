package inspect

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// Reading is a record with what a relay makes of its headers.
type Reading struct {
	Record   *kgo.Record
	Location Location
	Source   Location // where its producer wrote it; a copy lies elsewhere

	Sent time.Time
	// Due is zero until the record has a time. One without is given a time or
	// dead-lettered as soon as a relay reads it.
	Due time.Time
	// RetryAt is when a record that waits for its target is next tried, or zero.
	RetryAt time.Time
	Target  string
	ID      []byte
	Cancel  bool
	Repeat  string
	Expires string
	Flaw    string // why the record is bad-header

	schedule  header.Schedule
	copied    bool
	delivered bool // it has lost the headers that scheduled it
}

func (in *Inspector) interpret(topicID [16]byte, record *kgo.Record) *Reading {
	meaning := partition.Parse(topicID, record)
	r := in.newReading(record, Location{Topic: record.Topic, Partition: record.Partition, Offset: meaning.Source}, meaning.Schedule, meaning.Err)
	r.Sent, r.copied = time.UnixMilli(meaning.Sent), meaning.Copied
	if meaning.Cancel {
		r.Source, r.Sent = r.Location, record.Timestamp // the relay's own cancels are no copies of anything
	}
	if meaning.Due != offsets.Timeless {
		r.Due = time.UnixMilli(meaning.Due)
	}
	if meaning.KeyTime > meaning.Due {
		r.RetryAt = time.UnixMilli(meaning.KeyTime)
	}
	return r
}

func (in *Inspector) newReading(record *kgo.Record, source Location, schedule header.Schedule, flaw error) *Reading {
	r := &Reading{
		Record: record, Location: cluster.Locate(record), Source: source, Target: cmp.Or(schedule.Target, in.reader.Rules().Target(source.Topic)),
		ID: schedule.ID, Cancel: schedule.Cancel, Repeat: schedule.Repeat.String(), Expires: schedule.Expires.String(), schedule: schedule,
	}
	if flaw != nil {
		r.Flaw = flaw.Error()
	}
	return r
}

// follows reports whether r would supersede other, if they had one id.
func (r *Reading) follows(other *Reading) bool { return r.rank().Follows(other.rank()) }

func (r *Reading) rank() partition.Rank {
	return partition.Rank{Partition: r.Source.Partition, Origin: r.Source.Offset, Timestamp: r.Sent.UnixMilli()}
}

// Timing says in words how the headers give the due time.
func (r *Reading) Timing() string {
	delay := time.Duration(r.schedule.AfterMs) * time.Millisecond
	switch {
	case r.Flaw != "" || r.Cancel || r.delivered:
		return ""
	case r.schedule.Timing == header.Absolute:
		return "at " + string(header.AppendTime(nil, r.schedule.AtMs))
	case r.schedule.Timing == header.Relative:
		return fmt.Sprintf("%v after it was written", delay)
	case r.Repeat != "":
		return "at the first repeat after it was written"
	}
	return "none of its own, so it needs the relay's --default-delay"
}
