package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/deadletter"
	"example.com/kdelay/relay/internal/partition"
)

// Event is something that happened to a record. The last one is its state.
type Event string

// The events.
const (
	Written      Event = "written"
	Copied       Event = "copied"
	Moved        Event = "moved"
	Pending      Event = "pending"
	Delivered    Event = "delivered"
	Cancelled    Event = "cancelled"
	Replaced     Event = "replaced"
	DeadLettered Event = "dead-lettered"
	WasRedriven  Event = "redriven"
	// Settled means not pending, with no proof of how that came about.
	Settled Event = "settled"
	// IsCancel is the state of a record that only cancels another.
	IsCancel Event = "cancel"
	// IsMove is the state of a record that only gives another a new time.
	IsMove Event = "move"
	// IsControl is the state of an operator's control, or of a relay's note for the others.
	IsControl Event = "control"
	// Ignored is the state of a record in a topic that merely matches a route.
	Ignored Event = "ignored"
)

// Step is an event, with the record that shows it.
type Step struct {
	Event Event
	// Time is when it happened or, for Pending, when the record is due. It is
	// zero if unknown, as At is.
	Time   time.Time
	At     Location
	Detail string
}

// Explanation is the story of one record.
type Explanation struct {
	// ParsedRecord is of the record asked about, or if Kafka has dropped that, of
	// its last copy. It is nil if there is neither, and for a control record.
	ParsedRecord *ParsedRecord
	Steps        []Step
	// Unknowns say where it could not look.
	Unknowns []string
}

// State returns what has become of the record by now.
func (e *Explanation) State() Event { return e.Steps[len(e.Steps)-1].Event }

// Explain tells what has become of a record of a delay topic, a dead letter or
// a delivered record. It follows copies and redrives.
func (in *Inspector) Explain(ctx context.Context, at Location, progress *Progress) (*Explanation, error) {
	record, log, err := in.recordAt(ctx, at)
	if err != nil {
		return nil, err
	}
	t := in.newTracer(progress)
	switch {
	case in.reader.Rules().Matches(at.Topic) && record == nil:
		err = t.trace(ctx, at)
	case record == nil:
		err = fmt.Errorf("%v is no longer in Kafka; its partition now starts at offset %d", at, log.Start)
	case in.reader.Rules().Matches(at.Topic):
		err = t.traceInput(ctx, record)
	default:
		err = t.traceOutput(ctx, record, log.TopicID)
	}
	return &t.Explanation, err
}

// recordAt returns no record, and no error, if Kafka has dropped it.
func (in *Inspector) recordAt(ctx context.Context, at Location) (record *kgo.Record, log cluster.PartitionLog, err error) {
	logs, err := in.reader.Logs(ctx, at.Topic)
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException):
		return nil, log, cluster.NoTopicError(at.Topic)
	case err != nil:
		return nil, log, err
	case int(at.Partition) >= len(logs):
		return nil, log, fmt.Errorf("%s has no partition %d; its last is %d", at.Topic, at.Partition, len(logs)-1)
	}
	switch log = logs[at.Partition]; {
	case at.Offset < log.Start:
		return nil, log, nil
	case at.Offset >= log.End:
		return nil, log, fmt.Errorf("there is no %v yet; that partition's next offset is %d", at, log.End)
	case at.Offset >= log.Stable:
		return nil, log, fmt.Errorf("%v is held up by a transaction that is still open at offset %d, and no relay can read it until that ends", at, log.Stable)
	}
	err = in.reader.ReadEach(ctx, log, at.Offset, at.Offset+1, nil, func(r *kgo.Record) error {
		record = r
		return nil
	})
	if err == nil && record == nil {
		err = fmt.Errorf("%v holds no record: it is a transaction's marker, or its transaction was aborted", at)
	}
	return record, log, err
}

// traceInput explains a record of a delay topic.
func (t *tracer) traceInput(ctx context.Context, record *kgo.Record) error {
	topic, err := t.delayTopic(ctx, record.Topic)
	if err != nil {
		return err
	} else if int(record.Partition) >= len(topic.Partitions) {
		return fmt.Errorf("%s has just been created again", topic.Name)
	}
	r := t.parse(&topic.Partitions[record.Partition], record)
	switch {
	case r.command != nil:
		t.step(IsControl, record.Timestamp, r.Location, commandLine(r.command)+" wrote it for the relays; it is never delivered")
		return nil
	case partition.IsControlRecord(record): // on a mirror, also one of the source's
		t.step(IsControl, record.Timestamp, r.Location, "a relay wrote it as a note for the others; it cancels nothing, and is never delivered")
		return nil
	}
	switch t.ParsedRecord = r; {
	case r.Move:
		t.step(IsMove, record.Timestamp, r.Location, "it gives its time to any pending record with its id that was written before it, and is never delivered")
	case r.Cancel && r.parsed.Copied:
		t.step(IsCancel, record.Timestamp, r.Location, "the relay wrote it, to note in this partition that an earlier record is settled")
	case r.Cancel:
		t.step(IsCancel, record.Timestamp, r.Location, "it cancels any pending record with its id that was written before it, and is never delivered")
	default:
		if err := t.narrow(ctx, topic, r); err != nil {
			return err
		}
		return t.trace(ctx, r.Source)
	}
	return nil
}

// traceOutput explains a record that a relay wrote to a target or as a dead letter.
func (t *tracer) traceOutput(ctx context.Context, record *kgo.Record, topicID [16]byte) error {
	letter := deadletter.Parse(record, topicID)
	if letter.Source == (Location{}) {
		return fmt.Errorf("%v is not in a topic that %s, and has no %s header, so no relay has handled it", letter.Location, t.reader.Rules().Naming(), header.NameSource)
	}
	schedule, badHeader := header.Read(record.Headers)
	t.ParsedRecord = t.newParsedRecord(record, letter.Source, schedule, badHeader)
	if letter.Reason != "" {
		return t.deadLettered(ctx, letter)
	}
	// A header that is missing leaves the zero time, which stands for unknown.
	t.ParsedRecord.Due, _ = time.Parse(time.RFC3339, deadletter.RelayHeader(record, header.NameDue))
	t.ParsedRecord.Sent, _ = time.Parse(time.RFC3339, deadletter.RelayHeader(record, header.NameSent))
	t.ParsedRecord.Target, t.ParsedRecord.delivered = record.Topic, true
	if id := deadletter.RelayHeader(record, header.NameSourceID); id != "" {
		t.ParsedRecord.ID = []byte(id)
	}
	t.step(Written, t.ParsedRecord.Sent, letter.Source, "")
	t.delivered(record)
	return nil
}

// ExplainLast is Explain for the last record that a producer wrote, other than a cancel or a
// move, that matches a filter on one delay topic. It reads all that Kafka holds of that.
func (in *Inspector) ExplainLast(ctx context.Context, filter Filter, progress *Progress) (*Explanation, error) {
	t := in.newTracer(progress)
	topic, err := t.delayTopic(ctx, filter.Topics[0])
	if err == nil && filter.ID != nil {
		*topic, err = in.reader.Narrow(ctx, *topic, filter.ID, func(p *cluster.DelayPartition) int64 { return p.Start }, progress)
	}
	if err != nil {
		return nil, err
	}
	logs, wanted := topic.Logs(), partition.Command{Conditions: filter.Conditions()}
	ranking, lasts := partition.NewRanking(logs[0].TopicID), make([]*ParsedRecord, len(logs)) // by partition
	follows := func(r, other *ParsedRecord) bool {
		return other == nil || ranking.Follows(r.contender(), other.contender())
	}
	err = in.reader.ReadSince(ctx, logs, time.Time{}, progress, func(record *kgo.Record) error {
		ranking.Note(record)
		parsed := partition.Parse(&topic.Partitions[record.Partition].Checkpoint, record)
		if !parsed.Cancel && !parsed.Move && matchesPending(&wanted, record, parsed) {
			if r := in.describe(record, parsed); follows(r, lasts[record.Partition]) {
				lasts[record.Partition] = r
			}
		}
		return nil
	})
	var last *ParsedRecord
	for _, r := range lasts {
		if r != nil && follows(r, last) {
			last = r
		}
	}
	if err != nil {
		return nil, err
	} else if last == nil {
		return nil, fmt.Errorf("no record that Kafka still holds of %s matches; try 'kdelay list --dead-letters'", topic.Name)
	}
	if filter.ID == nil {
		err = t.narrow(ctx, topic, last)
	}
	if err == nil {
		err = t.trace(ctx, last.Source)
	}
	return &t.Explanation, err
}
