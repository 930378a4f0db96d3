package inspect

import (
	"context"
	"time"

	"example.com/kdelay/relay/internal/cluster"
)

// TopicCounts is one delay topic's figures for the whole group, as of each
// partition's last checkpoint.
type TopicCounts struct {
	Name, Target string
	Partitions   int

	Pending int64
	// Overdue estimates the pending records that were over a second past their
	// time. It does not grow while no relay runs; NextDue then lies in the past.
	Overdue int64
	// Unread counts the offsets that no checkpoint covers yet. Transaction
	// markers and cancels take offsets too, so there can be fewer records.
	Unread int64
	// NextDue is the earliest due time of a pending record, or zero.
	NextDue time.Time

	// Checkpoints is how many of the partitions have one.
	Checkpoints int
	// Err says why some partition is missing from the figures.
	Err error
}

// Status returns every delay topic's counts, in order of name. It reads no
// records, so its cost does not depend on how many are pending.
func (in *Inspector) Status(ctx context.Context) ([]TopicCounts, error) { return in.StatusOf(ctx) }

// StatusOf is Status for the named delay topics, or with none for all.
func (in *Inspector) StatusOf(ctx context.Context, names ...string) ([]TopicCounts, error) {
	topics, err := in.reader.DelayTopics(ctx, names...)
	if err != nil {
		return nil, err
	}
	counts := make([]TopicCounts, len(topics))
	for i, topic := range topics {
		counts[i] = countsOf(topic)
	}
	return counts, nil
}

func countsOf(t cluster.DelayTopic) TopicCounts {
	counts := TopicCounts{Name: t.Name, Target: t.Target, Partitions: len(t.Partitions)}
	for _, p := range t.Partitions {
		if p.Err != nil {
			counts.Err = p.Err
			continue
		}
		if p.Committed {
			counts.Checkpoints++
		}
		counts.Pending += p.Checkpoint.Pending
		counts.Overdue += p.Checkpoint.Overdue
		counts.Unread += max(0, p.End-max(p.Start, p.Checkpoint.Read))
		if due := time.UnixMilli(p.Checkpoint.NextDue).UTC(); p.Checkpoint.NextDue != 0 && (counts.NextDue.IsZero() || due.Before(counts.NextDue)) {
			counts.NextDue = due
		}
	}
	return counts
}
