// Package adopt makes a group the one that serves delay topics which another group
// has served, or which were copied from another cluster.
package adopt

import (
	"context"
	"slices"
	"time"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/cluster"
)

// Options says which topics to adopt, and how.
type Options struct {
	// Topics names delay topics. With none, all that the group is refused are meant.
	Topics []string
	// DryRun reports what would be pending, and changes nothing.
	DryRun bool
	// Replay also makes all that Kafka holds pending again.
	Replay   bool
	Progress *cluster.Progress
}

// Result reports on one topic.
type Result struct {
	Topic string
	// From is the group that served it. It is empty if the topic was not refused.
	From string
	// Mirrored means that From served the topic which this one was copied from.
	Mirrored bool

	// Pending counts the records that the group will go on with, and Due those whose time has come.
	Pending, Due int64
	// NextDue is the earliest due time among them, or zero.
	NextDue time.Time
	// Controls has the pause and the rate.
	Controls offsets.Controls

	// Doubtful counts a mirror's records that its checkpoints could not be matched with,
	// so that they may have been delivered already. Unaligned means that this goes for all.
	Doubtful  int64
	Unaligned bool
}

func (r *Result) count(dueMs, now int64) {
	if r.Pending++; dueMs <= now {
		r.Due++
	}
	if due := time.UnixMilli(dueMs).UTC(); dueMs != offsets.Timeless && (r.NextDue.IsZero() || due.Before(r.NextDue)) {
		r.NextDue = due
	}
}

// Run adopts topics for the config's group, and reports on each.
//
// An adoption is a backup in each partition, with a higher epoch than any before it.
// That overrides every group's commit, so it takes no part of the relays. Run checks all
// topics before it changes any. A topic stays refused until its last write, so after a
// crash the same call finishes the work.
func Run(ctx context.Context, config relay.Config, options Options, report func(Result) error) error {
	reader, err := cluster.Open(config)
	if err != nil {
		return err
	}
	defer reader.Close()
	a := &adopter{Reader: reader, options: options}
	topics, err := a.chosenTopics(ctx)
	if err != nil {
		return err
	}
	if options.Replay && len(topics) > 0 {
		if err := a.requireStopped(ctx, config.Group, replayNeedsStop); err != nil {
			return err
		}
	}
	var plans []*plan
	for _, topic := range topics {
		p, err := a.plan(ctx, topic)
		if err != nil {
			return err
		}
		plans = append(plans, p)
	}
	for _, p := range plans {
		result := Result{Topic: p.Name}
		if refusal := p.Refusal(); refusal != nil {
			result.From, result.Mirrored = refusal.Group, p.mirrored()
		}
		if p.mirrored() {
			err = a.adoptMirror(ctx, p, &result)
		} else {
			err = a.takeOver(ctx, p, &result)
		}
		if err != nil {
			return err
		}
		if err := report(result); err != nil {
			return err
		}
	}
	return nil
}

// adopter is the work of one Run.
type adopter struct {
	*cluster.Reader
	options Options
}

func (a *adopter) chosenTopics(ctx context.Context) ([]cluster.DelayTopic, error) {
	topics, err := a.StableDelayTopics(ctx, a.options.Topics...)
	if err != nil {
		return nil, err
	}
	for _, name := range a.options.Topics {
		if err := a.Rules().CheckDelayTopic(name); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(topics, func(t cluster.DelayTopic) bool {
		return len(a.options.Topics) == 0 && (t.Refusal() == nil || a.Rules().CheckDelayTopic(t.Name) != nil)
	}), nil
}
