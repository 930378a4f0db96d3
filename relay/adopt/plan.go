package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// plan is what a topic's partitions need.
type plan struct {
	cluster.DelayTopic
	steps []step // by number
	epoch int64  // above all in the topic
}

type step struct {
	action action
	// checkpoint is the one to write. A mirror's is known only once its copies are written.
	checkpoint offsets.Checkpoint
}

type action uint8

const (
	keep     action = iota // the group has the partition, or can claim it by itself
	handOver               // it goes on from another group's checkpoint
	rewrite                // it is a mirror, and what is pending is written again
)

func (p *plan) mirrored() bool {
	return slices.ContainsFunc(p.steps, func(s step) bool { return s.action == rewrite })
}

// plan refuses a topic that cannot be adopted now.
func (a *adopter) plan(ctx context.Context, topic cluster.DelayTopic) (*plan, error) {
	p := &plan{DelayTopic: topic, steps: make([]step, len(topic.Partitions)), epoch: 2}
	first := topic.Refusal()
	if first == nil {
		return p, nil
	}
	if access, err := kafka.DescribeAccess(ctx, a.Client, topic.Name); err != nil {
		return nil, err
	} else if access[topic.Name].Lacks(acl.Write) {
		return nil, acl.OnTopic(acl.Write, topic.Name).Missing()
	}

	commits := map[string][]partition.LogState{}
	for i, own := range topic.Partitions {
		// A partition can be without a backup: it is new, or retention has taken it.
		served, s := cmp.Or(own.Refusal, first), &p.steps[i]
		if s.action = rewrite; !served.Mirrored {
			var err error
			if commits[served.Group] == nil {
				if commits[served.Group], err = a.lastCommits(ctx, served.Group, &topic); err != nil {
					return nil, err
				}
			}
			if s.checkpoint, err = lastCheckpoint(served.Group, commits[served.Group][i], &own); err != nil {
				return nil, own.Wrap(fmt.Errorf("%w; run the release that wrote it, or a later one", err))
			}
			s.action = handOver
		}
		outdated := s.checkpoint.Confirmed && s.checkpoint.Epoch > max(own.Checkpoint.Epoch, 1)
		if own.Refusal == nil && partition.HasServed(&own.Checkpoint) && !outdated {
			s.action = keep
		}
		p.epoch = max(p.epoch, own.Checkpoint.Epoch+1, own.Backup.Checkpoint.Epoch+1, s.checkpoint.Epoch+1)
	}
	return p, nil
}

// lastCommits returns another group's commits on a topic, once they can change no more.
func (a *adopter) lastCommits(ctx context.Context, group string, topic *cluster.DelayTopic) ([]partition.LogState, error) {
	if err := a.requireStopped(ctx, group, "it serves "+topic.Name); err != nil {
		return nil, err
	}
	return a.As(group).FinalCommits(ctx, topic)
}

func (a *adopter) requireStopped(ctx context.Context, group, because string) error {
	groups, err := a.Admin.DescribeGroups(ctx, group)
	if err = cmp.Or(err, groups[group].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return a.As(group).ExplainGroupError(err)
	}
	if members := len(groups[group].Members); members > 0 {
		return fmt.Errorf("the group %q must be stopped first, as %s, but it still has members (%d); stop its relays, and run this again once they have left the group", group, because, members)
	}
	return nil
}

// lastCheckpoint returns the one that a group left. A reset of its offsets is left out,
// since nobody has asked the new group for a replay.
func lastCheckpoint(group string, log partition.LogState, p *cluster.DelayPartition) (offsets.Checkpoint, error) {
	if _, kind, err := partition.CheckpointOf(p.TopicID, log); partition.IsNewerFormat(err) {
		return offsets.Checkpoint{}, err
	} else if err != nil || kind != partition.RelayCommit {
		log.Committed = partition.NoOffset
	}
	backup := p.Backup
	if backup.Group != group || backup.Mirrored {
		backup = partition.Backup{}
	}
	c, err := partition.Restore(p.TopicID, group, log, backup)
	if c.Epoch == 0 { // what the first release may have read keeps its meaning
		c.Rules2From = log.End
	}
	if max(c.Read, c.Wrote) > log.End { // Kafka has cut the log since
		c.Truncate(log.End, rand.Uint64())
	}
	return c, err
}

// backup returns the one that gives a partition to a group.
func (p *plan) backup(group string, number int32) partition.Backup {
	c := p.steps[number].checkpoint
	c.Epoch, c.Confirmed, c.Sequence, c.BackupOffsets = p.epoch, true, max(c.Sequence, 1), 0
	c.Lineage = cmp.Or(c.Lineage, rand.Uint64())
	return partition.Backup{Group: group, Checkpoint: c, Nonce: rand.Int64() | 1}
}

// order lists the partitions that need a backup. Those without a refusal of their own go
// first, so that the topic is refused until the last. Partition 0 goes after the others,
// as a partition that has no backup follows its claim.
func (p *plan) order() (numbers []int32) {
	for _, refused := range []bool{false, true} {
		for i, own := range slices.Backward(p.Partitions) {
			if p.steps[i].action != keep && refused == (own.Refusal != nil) {
				numbers = append(numbers, own.Number)
			}
		}
	}
	return numbers
}
