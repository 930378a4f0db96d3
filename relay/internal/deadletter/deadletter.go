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

// Letter is a record of the dead-letter topic.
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

// Read gives each the dead letters that were written from a time on, partition
// by partition and oldest first. redriven may be nil.
func Read(ctx context.Context, reader *cluster.Reader, logs []cluster.PartitionLog, redriven Redriven, from time.Time, progress *cluster.Progress, each func(*Letter) error) error {
	return reader.ReadSince(ctx, logs, from, progress, func(record *kgo.Record) error {
		letter := Parse(record, logs[0].TopicID)
		letter.Redriven = redriven.has(letter.Location)
		return each(letter)
	})
}
