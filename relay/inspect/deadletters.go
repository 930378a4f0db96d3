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

// DeadLetter is a record of the dead-letter topic.
type DeadLetter = deadletter.Letter

// DeadLetters gives each the dead letters that match, partition by partition
// and oldest first. It leaves out those written after it began.
func (in *Inspector) DeadLetters(ctx context.Context, filter Filter, progress *Progress, each func(*DeadLetter) error) error {
	logs, err := in.reader.Logs(ctx, in.reader.Config.DeadLetterTopic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil // no relay has run yet
	} else if err != nil {
		return err
	}
	redriven := make(deadletter.Redriven)
	if err := deadletter.ReadReceipts(ctx, in.reader, logs[0].TopicID, false, progress, redriven.Add); err != nil {
		return err
	}
	return deadletter.Read(ctx, in.reader, logs, redriven, filter.From, progress, func(d *DeadLetter) error {
		if !filter.MatchesDeadLetter(d) {
			return nil
		}
		return each(d)
	})
}
