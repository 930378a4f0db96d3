package inspect

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/deadletter"
	"example.com/kdelay/relay/internal/partition"
)

const (
	// searchMargin allows for clocks that differ, when one machine's time says
	// where to look among another's timestamps.
	searchMargin = 5 * time.Second
	// searchOffsets bounds the search of a target, which may be far larger than
	// any delay topic.
	searchOffsets = 1_000_000
)

// tracer gathers the evidence on a record from the topics that it may have reached.
type tracer struct {
	*Inspector
	Explanation
	progress *Progress
	seen     map[Location]bool // a forged receipt could lead in a circle
	topics   map[string]*cluster.DelayTopic
}

func (in *Inspector) newTracer(progress *Progress) *tracer {
	return &tracer{Inspector: in, progress: progress, seen: make(map[Location]bool), topics: make(map[string]*cluster.DelayTopic)}
}

func (t *tracer) step(event Event, at time.Time, where Location, detail string) {
	t.Steps = append(t.Steps, Step{event, at, where, detail})
}

// noteUnknown notes a topic that could not be searched, so that the trace can go
// on without it. It fails only if ctx has ended.
func (t *tracer) noteUnknown(ctx context.Context, what string, err error) error {
	if err != nil {
		t.Unknowns = append(t.Unknowns, fmt.Sprintf("could not look for %s: %s", what, connect.Describe(err)))
	}
	return ctx.Err()
}

// delayTopic returns a topic that the group may serve, as it was when first asked for.
func (t *tracer) delayTopic(ctx context.Context, name string) (*cluster.DelayTopic, error) {
	if t.topics[name] == nil {
		topics, err := t.reader.StableDelayTopics(ctx, name)
		if err != nil {
			return nil, err
		} else if refusal := topics[0].Refusal(); refusal != nil {
			return nil, errors.New(refusal.Sentence(name))
		}
		t.topics[name] = &topics[0]
	}
	return t.topics[name], nil
}

// narrow saves the trace of a record with an id from reading its topic several times.
func (t *tracer) narrow(ctx context.Context, topic *cluster.DelayTopic, r *ParsedRecord) error {
	if r.ID == nil {
		return nil
	}
	since, err := t.reader.OffsetsAt(ctx, topic.Name, r.Sent.Add(-searchMargin))
	if err == nil {
		*topic, err = t.reader.Narrow(ctx, *topic, r.ID, func(p *cluster.DelayPartition) int64 { return min(since[p.Number], p.Checkpoint.Low) }, t.progress)
	}
	return err
}

// trace adds the steps of the record that a producer wrote at source.
func (t *tracer) trace(ctx context.Context, source Location) error {
	topic, err := t.delayTopic(ctx, source.Topic)
	if err != nil {
		return err
	}
	if t.seen[source] || int(source.Partition) >= len(topic.Partitions) {
		return fmt.Errorf("the trail leads to %v, which cannot be right", source)
	}
	t.seen[source] = true
	discovered, err := t.reader.Discover(ctx, topic.Name)
	if err != nil {
		return err
	} else if discovered.Ignores(topic.Name) {
		t.step(Ignored, time.Time{}, source, t.reader.Rules().WhyIgnored(topic.Name))
		return nil
	}

	p := &topic.Partitions[source.Partition]
	l, err := t.historyOf(ctx, p, source)
	if err != nil {
		return err
	}
	if l.last == nil {
		t.step(Written, time.Time{}, source, "Kafka has since dropped it, and it has no copy")
		return t.traceSettled(ctx, topic, l)
	}
	// What a mirrored record means is known only from the copy that the adoption made of it.
	if t.ParsedRecord == nil || t.ParsedRecord.Source == source && source.Offset < p.Checkpoint.Floor {
		t.ParsedRecord = l.last
	}
	if len(l.moves) > 0 && t.ParsedRecord.Source == source {
		t.ParsedRecord.Due = l.last.Due
	}
	t.step(Written, l.first.Sent, source, "")
	for _, r := range l.moves {
		t.Steps = append(t.Steps, l.stepBy(Moved, r.parsed.Moved, r.Due))
	}
	if l.copies > 0 && !slices.Contains(l.moves, l.last) {
		detail := fmt.Sprintf("copy %d of those that Kafka holds; the relay writes one to give a record a time, to retry or repeat it, or to keep it from retention", l.copies)
		t.step(Copied, l.last.Record.Timestamp, l.last.Location, detail)
	}

	if l.last.Location.Offset >= p.Checkpoint.Low {
		if ended, err := t.tracePending(ctx, topic, p, l); ended || err != nil {
			return err
		}
	}
	if err := t.findSuccessorElsewhere(ctx, topic, l); err != nil {
		return err
	}
	return t.traceSettled(ctx, topic, l)
}

// tracePending ends the story if the record is pending, or would be but for a filter.
func (t *tracer) tracePending(ctx context.Context, topic *cluster.DelayTopic, p *cluster.DelayPartition, l *history) (ended bool, err error) {
	t.progress.Expect(p.SpanLength())
	err = t.replay(ctx, topic, []cluster.DelayPartition{*p}, t.progress, func(replay *partition.Replay) error {
		if ended = replay.Pending(p.Number).Has(l.last.Location.Offset); !ended {
			return nil
		}
		parsed, verdict, by := replay.Apply(l.last.Record, time.Now().UnixMilli())
		r := t.describe(l.last.Record, parsed)
		switch verdict {
		case partition.Cancelled:
			t.Steps = append(t.Steps, l.stepBy(Cancelled, by, r.Due))
			return nil
		case partition.Moved:
			if t.Steps = append(t.Steps, l.stepBy(Moved, by, r.Due)); t.ParsedRecord.Source == l.source {
				t.ParsedRecord.Due = r.Due
			}
		default:
		}
		why := t.whyPending(ctx, r, replay.Controls(p.Number))
		if err := t.reader.Rules().CheckDelayTopic(topic.Name); err != nil {
			why = "no relay serves its topic: " + err.Error()
		}
		t.step(Pending, r.Due, r.Location, why)
		return nil
	})
	return ended, err
}

// whyPending says what a pending record waits for.
func (t *tracer) whyPending(ctx context.Context, r *ParsedRecord, controls offsets.Controls) string {
	if r.BadHeader != "" {
		return "a relay will dead-letter it as bad-header"
	}
	if pause := describePause(controls, r.Due); pause != "" {
		return pause
	}
	if !r.Due.IsZero() && time.Now().Before(r.Due) {
		return "it waits for its due time"
	}
	if group, err := t.Group(ctx, 0); err == nil && len(group.Members) == 0 {
		return fmt.Sprintf("it waits for a relay, as none runs in group %s", t.reader.Config.Group)
	}
	if r.Due.IsZero() {
		return "a relay is about to give it a time, or to dead-letter it as no-time"
	}
	if _, err := t.reader.DescribeTopic(ctx, r.Target); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Sprintf("it is due, but its target %s does not exist; create that before the relay's --retry-for runs out", r.Target)
	}
	if !r.RetryAt.IsZero() {
		return fmt.Sprintf("its target refused it; the next try is at %s, and the relay's log has the cause", header.AppendTime(nil, r.RetryAt.UnixMilli()))
	}
	if controls.Rate > 0 && !math.IsInf(controls.Rate, 1) && !r.parsed.Urgent() {
		return fmt.Sprintf("it is due, and 'kdelay rate' limits its topic to %v a second", controls.Rate)
	}
	return "it is due; if it stays, see the relay's page for a rate limit, a backlog or a problem"
}

// traceSettled finds out how a record that is not pending was settled.
func (t *tracer) traceSettled(ctx context.Context, topic *cluster.DelayTopic, l *history) error {
	target, sent, due, repeats := topic.Target, time.Time{}, time.Time{}, false
	if l.last != nil {
		target, due, repeats = l.last.Target, l.last.Due, l.last.Repeat != ""
		if cluster.BrokerStamped(l.first.Record) {
			sent = l.first.Sent
		}
	}
	next := l.successor()
	if next != nil && (repeats || next.WrittenAt.Before(due)) {
		t.superseded(next)
		return nil
	}

	unknowns := len(t.Unknowns)
	letter, err := t.findDeadLetter(ctx, l.source, sent)
	if letter != nil {
		return t.deadLettered(ctx, letter)
	} else if err := t.noteUnknown(ctx, "a dead letter", err); err != nil {
		return err
	}
	// A record that never had a time was never delivered.
	if l.last == nil || !due.IsZero() {
		delivery, err := t.findDelivery(ctx, target, l.source, due, sent)
		if delivery != nil {
			t.delivered(delivery)
			return nil
		} else if err := t.noteUnknown(ctx, "its delivery", err); err != nil {
			return err
		}
	}

	switch {
	case next != nil && len(t.Unknowns) == unknowns:
		t.superseded(next)
	case next != nil:
		t.step(Settled, time.Time{}, Location{}, fmt.Sprintf("%v supersedes it but came after its due time, and so took effect only if the relay was late", next.Location))
	case l.last == nil:
		t.step(Settled, time.Time{}, Location{}, "it is not pending, and no trace of it was found")
	default:
		t.step(Settled, time.Time{}, Location{}, "no cancel or dead letter was found, so it was delivered, unless the group's offset was moved past it")
	}
	return nil
}

func (t *tracer) superseded(by *successor) {
	if by.Cancel {
		t.step(Cancelled, by.WrittenAt, by.Location, by.Detail)
	} else {
		t.step(Replaced, by.WrittenAt, by.Location, by.Detail)
	}
}

func (t *tracer) delivered(record *kgo.Record) {
	detail := ""
	if due, err := time.Parse(time.RFC3339, deadletter.RelayHeader(record, header.NameDue)); err == nil {
		detail = fmt.Sprintf("%v after its due time", record.Timestamp.Sub(due))
	}
	t.step(Delivered, record.Timestamp, cluster.Locate(record), detail)
}

// deadLettered adds a dead letter's step, and goes on to wherever it was redriven.
func (t *tracer) deadLettered(ctx context.Context, letter *DeadLetter) error {
	t.step(DeadLettered, letter.Record.Timestamp, letter.Location, letter.Reason+": "+letter.Detail)
	var found *deadletter.Receipt
	err := deadletter.ReadReceipts(ctx, t.reader, letter.Location.Topic, letter.TopicID, false, t.progress, func(r deadletter.Receipt) {
		if r.DeadLetter == letter.Location {
			found = &r
		}
	})
	if found == nil {
		return t.noteUnknown(ctx, "a redrive", err)
	}
	steps := len(t.Steps)
	clear(t.topics) // one may have been narrowed to another id
	err = t.trace(ctx, found.To)
	// The new record's first step says the same, if the trace got that far.
	t.Steps = slices.Replace(t.Steps, steps, min(steps+1, len(t.Steps)), Step{Event: WasRedriven, Time: found.At, At: found.To})
	return t.noteUnknown(ctx, "the redriven record", err)
}

// findDeadLetter returns the last dead letter of a source, if there is one.
func (t *tracer) findDeadLetter(ctx context.Context, source Location, sent time.Time) (last *DeadLetter, err error) {
	topic := t.reader.Rules().DeadLetterTopic(source.Topic)
	if topic == "" {
		return nil, fmt.Errorf("%s matches no --route", source.Topic)
	}
	logs, err := t.reader.Logs(ctx, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	filter := Filter{At: []Location{source}, From: sent.Add(-searchMargin)}
	err = deadletter.Read(ctx, t.reader, logs, nil, filter.From, t.progress, func(d *DeadLetter) error {
		if filter.MatchesDeadLetter(d) {
			last = d
		}
		return nil
	})
	return last, err
}

// findDelivery returns an error if it finds nothing but cannot rule a delivery out.
func (t *tracer) findDelivery(ctx context.Context, target string, source Location, due, sent time.Time) (found *kgo.Record, err error) {
	logs, err := t.reader.Logs(ctx, target)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, fmt.Errorf("there is no topic %s", target)
	} else if err != nil {
		return nil, err
	}
	earliest := slices.MaxFunc([]time.Time{due, sent}, time.Time.Compare)
	from, err := t.reader.OffsetsAt(ctx, target, earliest.Add(-searchMargin))
	if err != nil {
		return nil, err
	}

	var inconclusive error
	name, share := source.String(), searchOffsets/int64(len(logs))
	// A record most often keeps its partition number.
	first := int(source.Partition) % len(logs)
	for _, log := range slices.Concat(logs[first:], logs[:first]) {
		start, end := from[log.Number], min(log.Stable, from[log.Number]+share)
		if end < log.Stable {
			inconclusive = fmt.Errorf("the search of %s ended after %d records a partition", target, share)
		} else if start <= log.Start && log.Start > 0 {
			inconclusive = fmt.Errorf("retention has dropped the records of %s from that time", target)
		}
		t.progress.Expect(end - start)
		err := t.reader.ReadEach(ctx, log, start, end, t.progress, func(record *kgo.Record) error {
			if deadletter.RelayHeader(record, header.NameSource) != name {
				return nil
			}
			found = record
			return cluster.ErrStop
		})
		if found != nil || err != nil {
			return found, err
		}
	}
	return nil, inconclusive
}
