package inspect

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/unread"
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
	// Unread counts the offsets that no checkpoint covers yet. Producers'
	// markers and cancels take offsets too, so there can be fewer records.
	Unread int64
	// NextDue is the earliest due time of a pending record, or zero.
	NextDue time.Time

	// Paused is how many of the partitions are paused. PausedUntil is when the last of
	// those resumes by itself, or zero if it does not.
	Paused      int
	PausedUntil time.Time
	// Rate is the deliveries a second that a control has set: 0 for none, and +Inf for no limit.
	Rate float64
	// Filters is the most cancels and moves that wait to be applied in one partition.
	Filters int64
	// Refusal says why the group may not serve the topic, and what to do, or is empty.
	Refusal string

	// Checkpoints is how many of the partitions have one.
	Checkpoints int
	// Err says why some partition is missing from the figures.
	Err error
}

// Status returns every delay topic's counts, in order of name. It reads only the
// last few records, if it may, so its cost does not depend on how many are pending.
func (in *Inspector) Status(ctx context.Context) ([]TopicCounts, error) { return in.StatusOf(ctx) }

// StatusOf is Status for the named delay topics, or with none for all.
func (in *Inspector) StatusOf(ctx context.Context, names ...string) ([]TopicCounts, error) {
	topics, err := in.reader.DelayTopics(ctx, names...)
	if err != nil {
		return nil, err
	}
	counts, tails := make([]TopicCounts, len(topics)), in.tails(ctx, topics)
	for i := range topics {
		counts[i] = countsOf(&topics[i], tails[i])
	}
	return counts, ctx.Err()
}

// tails adds to each checkpoint the controls that no relay is about to read: those written
// while none runs, and those behind an open transaction.
func (in *Inspector) tails(ctx context.Context, topics []cluster.DelayTopic) [][]unread.Tail {
	ctx, cancel := context.WithTimeout(ctx, cluster.QuickSearch.Timeout)
	defer cancel()
	noRelay := sync.OnceValue(func() bool {
		group, err := in.Group(ctx, 0)
		return err == nil && len(group.Members) == 0
	})
	var reads errgroup.Group
	reads.SetLimit(8)
	tails := make([][]unread.Tail, len(topics))
	for i, topic := range topics {
		tails[i] = make([]unread.Tail, len(topic.Partitions))
		for number := range topic.Partitions {
			p, tail := &topic.Partitions[number], &tails[i][number]
			*tail = unread.Tail{Controls: p.Checkpoint.Controls, Unread: unread.Count(p)}
			if blocked := p.Stable < p.End && p.Stable <= p.Checkpoint.Read; p.Err == nil && tail.Unread > 0 && (blocked || noRelay()) {
				reads.Go(func() error {
					*tail, _ = unread.Read(ctx, in.reader, p) // without Read, the checkpoint must do
					return nil
				})
			}
		}
	}
	_ = reads.Wait() // none fails
	return tails
}

func countsOf(t *cluster.DelayTopic, tails []unread.Tail) TopicCounts {
	counts := TopicCounts{Name: t.Name, Target: t.Target, Partitions: len(t.Partitions)}
	if refusal := t.Refusal(); refusal != nil {
		counts.Refusal = refusal.Sentence(t.Name)
	}
	now, pausedUntil := time.Now().UnixMilli(), int64(0)
	for number, p := range t.Partitions {
		if p.Err != nil {
			counts.Err = p.Err
			continue
		}
		controls := tails[number].Controls
		if p.Committed {
			counts.Checkpoints++
		} else if controls.PausedUntil == 0 { // a new partition takes partition 0's
			controls.PausedUntil = tails[0].Controls.PausedUntil
		}
		if controls.PausedUntil > now {
			counts.Paused, pausedUntil = counts.Paused+1, max(pausedUntil, controls.PausedUntil)
		} else {
			counts.Overdue += p.Checkpoint.Overdue
		}
		if controls.Rate > 0 && (counts.Rate == 0 || controls.Rate < counts.Rate) {
			counts.Rate = controls.Rate
		}
		counts.Filters = max(counts.Filters, controls.Filters)
		counts.Pending += p.Checkpoint.Pending
		counts.Unread += tails[number].Unread
		if due := time.UnixMilli(p.Checkpoint.NextDue).UTC(); p.Checkpoint.NextDue != 0 && (counts.NextDue.IsZero() || due.Before(counts.NextDue)) {
			counts.NextDue = due
		}
	}
	if counts.Paused > 0 && pausedUntil != offsets.Indefinitely {
		counts.PausedUntil = time.UnixMilli(pausedUntil).UTC()
	}
	return counts
}
