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

// ParsedRecord is a record with what a relay makes of its headers.
type ParsedRecord struct {
	Record   *kgo.Record
	Location Location
	Source   Location // where its producer wrote it; a copy lies elsewhere

	Sent time.Time
	// Due is zero until the record has a time. One without is given a time or
	// dead-lettered as soon as a relay reads it.
	Due time.Time
	// RetryAt is when a record that waits for its target is next tried, or zero.
	RetryAt   time.Time
	Target    string
	ID        []byte
	Cancel    bool
	Move      bool // it gives another record a new time
	Repeat    string
	Expires   string
	BadHeader string // why its headers cannot be read

	parsed    partition.ParsedRecord
	command   *partition.Command // if it is an operator's control
	delivered bool               // it has lost the headers that scheduled it
}

// parse reads a record by the rules that its partition's checkpoint gives it.
func (in *Inspector) parse(p *cluster.DelayPartition, record *kgo.Record) *ParsedRecord {
	return in.describe(record, partition.Parse(&p.Checkpoint, record))
}

func (in *Inspector) describe(record *kgo.Record, parsed partition.ParsedRecord) *ParsedRecord {
	r := in.newParsedRecord(record, Location{Topic: record.Topic, Partition: record.Partition, Offset: parsed.Source}, parsed.Schedule, parsed.Err)
	r.Sent, r.parsed = time.UnixMilli(parsed.Sent), parsed
	if parsed.Cancel {
		r.Source, r.Sent = r.Location, record.Timestamp // a cancel that the relay wrote has no earlier source
	}
	if command, ok, _ := partition.ParseCommand(record, &parsed); ok { // a later release's is a mere note
		r.command = new(command)
	}
	if parsed.Due != offsets.Timeless && !parsed.Move {
		r.Due = time.UnixMilli(parsed.Due)
	}
	if parsed.KeyTime > parsed.Due && !parsed.Urgent() {
		r.RetryAt = time.UnixMilli(parsed.KeyTime)
	}
	return r
}

func (in *Inspector) newParsedRecord(record *kgo.Record, source Location, schedule header.Schedule, badHeader error) *ParsedRecord {
	r := &ParsedRecord{
		Record: record, Location: cluster.Locate(record), Source: source, Target: cmp.Or(schedule.Target, in.reader.Rules().Target(source.Topic)),
		ID: schedule.ID, Cancel: schedule.Cancel, Move: schedule.Move, Repeat: schedule.Repeat.String(), Expires: schedule.Expires.String(),
		parsed: partition.ParsedRecord{Schedule: schedule},
	}
	if badHeader != nil {
		r.BadHeader = badHeader.Error()
	}
	return r
}

func (r *ParsedRecord) contender() partition.Contender {
	rank := partition.Rank{Partition: r.Source.Partition, Origin: r.Source.Offset, Timestamp: r.Sent.UnixMilli()}
	return partition.Contender{Rank: rank, Cancel: r.Cancel, Stamped: r.parsed.Stamped}
}

// Timing says in words how the headers give the due time.
func (r *ParsedRecord) Timing() string {
	delay := time.Duration(r.parsed.AfterMs) * time.Millisecond
	switch {
	case r.BadHeader != "" || r.Cancel || r.delivered:
		return ""
	case r.parsed.Timing == header.Absolute:
		return "at " + string(header.AppendTime(nil, r.parsed.AtMs))
	case r.parsed.Timing == header.Relative:
		return fmt.Sprintf("%v after it was written", delay)
	case r.Repeat != "":
		return "at the first repeat after it was written"
	}
	return "none of its own, so it needs the relay's --default-delay"
}
