package inspect

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

const (
	reasonNoTime      = string(partition.NoTime)
	reasonBadHeader   = string(partition.BadHeader)
	reasonDenied      = string(partition.TargetDenied)
	reasonUnavailable = string(partition.TargetUnavailable)
	reasonRejected    = string(partition.Rejected)
	reasonExpired     = string(partition.Expired)
)

// Reasons lists the values of delay-error.
var Reasons = []string{reasonNoTime, reasonBadHeader, reasonDenied, reasonUnavailable, reasonRejected, reasonExpired}

// DeadLetter is a record of the dead-letter topic.
type DeadLetter struct {
	Record   *kgo.Record
	Location Location
	Source   Location // zero if no relay wrote the record
	ID       []byte
	Reason   string
	Detail   string
	Redriven bool

	topicID [16]byte // of the dead-letter topic
}

func readDeadLetter(record *kgo.Record, topicID [16]byte) *DeadLetter {
	d := &DeadLetter{
		Record:   record,
		Location: locate(record),
		Reason:   tripHeader(record, header.NameError),
		Detail:   tripHeader(record, header.NameErrorDetail),
		topicID:  topicID,
	}
	d.Source, _ = ParseLocation(tripHeader(record, header.NameSource))
	schedule, _ := header.Read(record.Headers)
	d.ID = schedule.ID
	return d
}

// tripHeader returns the value of a header that the relay adds, or "".
func tripHeader(record *kgo.Record, name string) string {
	for _, h := range slices.Backward(record.Headers) {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

// DeadLetters gives each the dead letters that match, partition by partition
// and oldest first. It leaves out those written after it began.
func (in *Inspector) DeadLetters(ctx context.Context, filter Filter, meter *Progress, each func(*DeadLetter) error) error {
	logs, err := in.logsOf(ctx, in.cfg.DeadLetterTopic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil // no relay has run yet
	} else if err != nil {
		return err
	}
	redriven := make(redrivenSet)
	if err := in.readReceipts(ctx, logs[0].topicID, false, meter, redriven.add); err != nil {
		return err
	}
	return in.readDeadLetters(ctx, logs, redriven, filter, meter, each)
}

func (in *Inspector) readDeadLetters(ctx context.Context, logs []partitionLog, redriven redrivenSet, filter Filter, meter *Progress, each func(*DeadLetter) error) error {
	return in.readSince(ctx, logs, filter.From, meter, func(record *kgo.Record) error {
		d := readDeadLetter(record, logs[0].topicID)
		if !filter.matchesDeadLetter(d) {
			return nil
		}
		d.Redriven = redriven.has(d.Location)
		return each(d)
	})
}
