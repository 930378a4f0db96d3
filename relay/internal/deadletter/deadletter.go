// Package deadletter reads dead letters, and the receipts that say which of them
// have been redriven.
package deadletter

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/cluster"
)

// Letter is a record of a dead-letter topic.
type Letter struct {
	Record   *kgo.Record
	Location cluster.Location
	Source   cluster.Location // zero if no relay wrote the record
	ID       []byte
	Reason   string
	Detail   string
	Redriven bool

	TopicID [16]byte // of the dead-letter topic
}

// Parse reads a record of the dead-letter topic with this id.
func Parse(record *kgo.Record, topicID [16]byte) *Letter {
	d := &Letter{
		Record:   record,
		Location: cluster.Locate(record),
		Reason:   RelayHeader(record, header.NameError),
		Detail:   RelayHeader(record, header.NameErrorDetail),
		TopicID:  topicID,
	}
	d.Source, _ = cluster.ParseLocation(RelayHeader(record, header.NameSource))
	schedule, _ := header.Read(record.Headers)
	d.ID = schedule.ID
	return d
}

// RelayHeader returns the value of a header that the relay adds, or "".
func RelayHeader(record *kgo.Record, name string) string {
	for _, h := range slices.Backward(record.Headers) {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

// Topics returns, in order, the dead-letter topics that can hold letters of or in
// these topics, and at or from these places. With neither, it returns all that
// the caller can see. They need not exist.
func Topics(ctx context.Context, reader *cluster.Reader, of []string, at []cluster.Location) (topics []string, err error) {
	rules := reader.Rules()
	if rules.DeadLetters.Fixed() {
		return []string{string(rules.DeadLetters)}, nil
	}
	names := slices.Clone(of)
	if len(names) == 0 {
		for _, location := range at {
			names = append(names, location.Topic)
		}
	}
	named := len(names) > 0
	if !named {
		if names, err = reader.TopicNames(ctx); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		if rules.IsDeadLetterTopic(name) {
			topics = append(topics, name)
		} else if topic := rules.DeadLetterTopic(name); topic != "" && (named || slices.Contains(names, topic)) {
			topics = append(topics, topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics), nil
}

// Read gives each the dead letters that were written from a time on, partition
// by partition and oldest first. redriven may be nil.
func Read(ctx context.Context, reader *cluster.Reader, logs []cluster.PartitionLog, redriven Redriven, from time.Time, progress *cluster.Progress, each func(*Letter) error) error {
	return reader.ReadSince(ctx, logs, from, progress, func(record *kgo.Record) error {
		letter := Parse(record, logs[0].TopicID)
		letter.Redriven = redriven.has(letter.Location)
		return each(letter)
	})
}
