package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/internal/unread"
)

// history is what a delay partition holds of one record.
type history struct {
	source      Location
	first, last *ParsedRecord // among it and its copies; nil if Kafka has dropped them all
	copies      int
	moves       []*ParsedRecord       // the copies that each took a move
	voidedAt    int64                 // where the relay noted that last is settled, or 0
	filters     []*ParsedRecord       // the cancels and moves by command that may have acted on it
	rivals      []partition.Contender // the other records with its id
	ranking     *partition.Ranking
}

// successor is the first later record with the same id, or the first cancel that matches.
type successor struct {
	Location  Location
	Cancel    bool
	WrittenAt time.Time
	Detail    string
}

func (t *tracer) historyOf(ctx context.Context, p *cluster.DelayPartition, source Location) (*history, error) {
	l := &history{source: source, ranking: partition.NewRanking(p.TopicID)}
	_, to := p.Span()
	t.progress.Expect(to - max(p.Start, source.Offset))
	err := t.reader.ReadEach(ctx, p.PartitionLog, source.Offset, to, t.progress, func(record *kgo.Record) error {
		l.read(t.parse(p, record))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, unread.Each(ctx, t.reader, p, to, p.End, func(record *kgo.Record) {
		if r := t.parse(p, record); r.command != nil { // it counts behind an open transaction too
			l.read(r)
		}
	})
}

// read takes the partition's next record.
func (l *history) read(r *ParsedRecord) {
	switch {
	case r.command != nil:
		if r.command.Action.IsFilter() && (l.first == nil || matchesButForTime(r.command, l.first)) {
			l.filters = append(l.filters, r)
		}
	case r.Source == l.source && !r.Cancel && !r.Move:
		if r.parsed.Moved != (partition.Rank{}) && (l.last == nil || r.parsed.Moved != l.last.parsed.Moved) {
			l.moves = append(l.moves, r)
		}
		if l.last, l.voidedAt = r, 0; l.first == nil {
			l.first = r
		}
		if r.parsed.Copied {
			l.copies++
		}
	case l.first == nil:
	case r.Cancel && r.parsed.Replaces == l.last.Location.Offset:
		l.voidedAt = r.Location.Offset
	default:
		l.consider(r)
	}
}

// consider keeps what r may say about which record superseded this one.
func (l *history) consider(r *ParsedRecord) {
	if r.parsed.IsControl() {
		l.ranking.Note(r.Record)
	} else if r.ID != nil && slices.Equal(r.ID, l.first.ID) && !r.parsed.Copied && !r.Move {
		l.rivals = append(l.rivals, r.contender())
	}
}

// successor returns nil if nothing that was considered supersedes this record.
func (l *history) successor() *successor {
	var first *partition.Contender
	for _, c := range l.rivals {
		if l.ranking.Follows(c, l.first.contender()) && (first == nil || l.ranking.Follows(*first, c)) {
			first = &c
		}
	}
	if f := l.cancellingFilter(); f != nil && (first == nil || l.ranking.Follows(*first, f.contender())) {
		return &successor{f.Location, true, f.Record.Timestamp, "by " + commandLine(f.command)}
	} else if first == nil {
		return nil
	}
	next := &successor{Location: l.locate(first.Rank), Cancel: first.Cancel, WrittenAt: l.writtenAt(*first)}
	if !next.Cancel {
		next.Detail = "that record has the same id"
	}
	return next
}

// cancellingFilter returns the first cancel by command that matches the record, or nil.
func (l *history) cancellingFilter() *ParsedRecord {
	if l.last == nil {
		return nil
	}
	moved := false // by a command that came before the cancel, and that no copy shows
	for _, f := range l.filters {
		at, r := f.Location.Offset, l.last
		switch {
		case at < r.parsed.Filtered || at <= r.parsed.Origin || !matchesButForTime(f.command, r):
		case f.command.Action != partition.CancelAll:
			moved = true
		case f.command.Matches(r.Record, &r.parsed), moved && at < l.voidedAt:
			return f
		}
	}
	return nil
}

// stepBy returns the step of the cancel or the move that has this rank.
func (l *history) stepBy(event Event, by partition.Rank, due time.Time) Step {
	step := Step{Event: event, Time: time.UnixMilli(by.Timestamp), At: l.locate(by)}
	if at := slices.IndexFunc(l.filters, func(f *ParsedRecord) bool { return f.Location == step.At }); at >= 0 {
		step.Detail = "by " + commandLine(l.filters[at].command)
	} else if by.Partition != l.source.Partition || by.Origin > l.first.Location.Offset {
		step.Detail = "by a record with " + header.NameMove
	} else {
		step.Detail = "by a control or a record that Kafka may have dropped"
	}
	if event == Moved {
		step.Detail = fmt.Sprintf("to %s, %s", header.AppendTime(nil, due.UnixMilli()), step.Detail)
	}
	return step
}

func (l *history) locate(rank partition.Rank) Location {
	return Location{Topic: l.source.Topic, Partition: rank.Partition, Offset: rank.Origin}
}

func (l *history) writtenAt(c partition.Contender) time.Time {
	return time.UnixMilli(l.ranking.WrittenAt(c))
}

func (t *tracer) findSuccessorElsewhere(ctx context.Context, topic *cluster.DelayTopic, l *history) error {
	if l.first.ID == nil || t.reader.Config.Timestamps == relay.ProducerTimestamps {
		return nil
	}
	others := slices.DeleteFunc(topic.Logs(), func(log cluster.PartitionLog) bool { return log.Number == l.source.Partition })
	return t.reader.ReadArrivedSince(ctx, others, l.writtenAt(l.first.contender()), t.progress, func(record *kgo.Record) error {
		l.consider(t.parse(&topic.Partitions[record.Partition], record))
		return nil
	})
}
