package inspect

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/deadletter"
	"example.com/kdelay/relay/internal/partition"
)

// Reasons lists the values of delay-error.
var Reasons = []string{
	string(partition.NoTime), string(partition.BadHeader), string(partition.TargetDenied),
	string(partition.TargetUnavailable), string(partition.Rejected), string(partition.Expired),
}

// DeadLetter is a record of a dead-letter topic.
type DeadLetter = deadletter.Letter

// DeadLetters gives each the dead letters that match, by topic and partition, and
// oldest first. It leaves out those written after it began on their topic.
func (in *Inspector) DeadLetters(ctx context.Context, filter Filter, progress *Progress, each func(*DeadLetter) error) error {
	topics, err := deadletter.Topics(ctx, in.reader, filter.Topics, filter.At)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if err := in.deadLettersIn(ctx, topic, filter, progress, each); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inspector) deadLettersIn(ctx context.Context, topic string, filter Filter, progress *Progress, each func(*DeadLetter) error) error {
	logs, err := in.reader.Logs(ctx, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil // no relay has run yet
	} else if err != nil {
		return err
	}
	redriven := make(deadletter.Redriven)
	if err := deadletter.ReadReceipts(ctx, in.reader, topic, logs[0].TopicID, false, progress, redriven.Add); err != nil {
		return err
	}
	return deadletter.Read(ctx, in.reader, logs, redriven, filter.From, progress, func(d *DeadLetter) error {
		if !filter.MatchesDeadLetter(d) {
			return nil
		}
		return each(d)
	})
}
