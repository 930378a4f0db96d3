package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// DelayTopic is a delay topic as of one moment.
type DelayTopic struct {
	Name, Target string
	Partitions   []DelayPartition // by number
}

// DelayPartition is a partition of a delay topic, with the group's commit on it.
type DelayPartition struct {
	PartitionLog
	// Checkpoint is where a relay would resume: the group's commit, or a backup if that
	// is gone, was reset or is overridden. With neither, all from the group's offset or
	// the log's start is pending.
	Checkpoint offsets.Checkpoint
	Committed  bool // a relay or an adoption made the checkpoint
	// Refusal says why the group may not serve the partition, if so. Checkpoint is then
	// only what its own commit says.
	Refusal *partition.ServedError
	// Backup is the one in force, unless the commit makes it of no account.
	Backup partition.Backup
	// Unsure means that the search for it was cut short, so the above may be out of date.
	Unsure bool
	// State is what Kafka holds.
	State partition.LogState
}

// Refusal returns why the group may not serve the topic, or nil.
func (t *DelayTopic) Refusal() *partition.ServedError {
	for _, p := range t.Partitions {
		if p.Refusal != nil {
			return p.Refusal
		}
	}
	return nil
}

// Logs returns the partitions' logs, by number.
func (t *DelayTopic) Logs() []PartitionLog {
	logs := make([]PartitionLog, len(t.Partitions))
	for i, p := range t.Partitions {
		logs[i] = p.PartitionLog
	}
	return logs
}

// DelayTopics returns the named delay topics, or all of them, in order of name.
// It is quick whatever their backlog, and works without the Read permission.
func (r *Reader) DelayTopics(ctx context.Context, names ...string) ([]DelayTopic, error) {
	return r.SearchDelayTopics(ctx, QuickSearch, names...)
}

// SearchDelayTopics is DelayTopics with other bounds.
func (r *Reader) SearchDelayTopics(ctx context.Context, search Search, names ...string) ([]DelayTopic, error) {
	return r.load(ctx, 0, search, names)
}

// StableDelayTopics is DelayTopics for a replay. It waits a little for
// checkpoints that are being committed, and fails if any partition is unknown.
func (r *Reader) StableDelayTopics(ctx context.Context, names ...string) ([]DelayTopic, error) {
	topics, err := r.load(ctx, time.Second, FullSearch, names)
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			err = cmp.Or(err, p.Err)
		}
	}
	return topics, err
}

func (r *Reader) load(ctx context.Context, timeout time.Duration, search Search, names []string) ([]DelayTopic, error) {
	details, err := r.delayTopics(ctx, names)
	if err != nil {
		return nil, err
	}
	// The commits come first, so that no checkpoint is ahead of its partition's end.
	commits, err := r.commits(ctx, details, timeout)
	if err != nil {
		return nil, r.ExplainGroupError(err)
	}
	logs, err := r.listLogs(ctx, details)
	if err != nil {
		return nil, err
	}

	var topics []DelayTopic
	for _, name := range slices.Sorted(maps.Keys(details)) {
		topic := DelayTopic{Name: name, Target: r.Rules().Target(name)}
		for _, log := range logs[name] {
			p := DelayPartition{PartitionLog: log}
			if p.Err == nil {
				p.readCommit(commits)
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		topics = append(topics, topic)
	}
	r.restore(ctx, topics, search)
	return topics, ctx.Err()
}

// commits returns the group's commits. A consumer can see a delivery a moment
// before its checkpoint shows, so it first waits for the commits in flight. A
// busy or crashed relay can outlast the timeout. The result is then the previous
// checkpoint, which was right a moment earlier.
func (r *Reader) commits(ctx context.Context, topics map[string]*catalog.Topic, timeout time.Duration) (kadm.OffsetResponses, error) {
	var partitions kadm.TopicsSet
	for name, topic := range topics {
		for number := range int32(len(topic.Partitions)) {
			partitions.Add(name, number)
		}
	}
	r.awaitStable(ctx, partitions, timeout)
	return r.fetchCommits(ctx)
}

// FinalCommits returns the commits of a group that has no members, by partition. A
// relay that crashed can have left one in a transaction, so it waits for that to end.
func (r *Reader) FinalCommits(ctx context.Context, topic *DelayTopic) ([]partition.LogState, error) {
	var partitions kadm.TopicsSet
	for _, p := range topic.Partitions {
		partitions.Add(topic.Name, p.Number)
	}
	if !r.awaitStable(ctx, partitions, r.Config.TransactionTimeout+LeaderTimeout) {
		return nil, fmt.Errorf("the group %q still has a transaction open on %s; try again once it has timed out", r.Config.Group, topic.Name)
	}
	commits, err := r.fetchCommits(ctx)
	if err != nil {
		return nil, r.ExplainGroupError(err)
	}
	// The offsets come second, so that no checkpoint is ahead of its partition's end.
	logs, err := r.Logs(ctx, topic.Name)
	states := make([]partition.LogState, len(logs))
	for i, log := range logs {
		var commitErr error
		states[i], commitErr = stateOf(log, commits)
		err = cmp.Or(err, commitErr)
	}
	return states, err
}

// awaitStable reports whether, within the timeout, no transaction holds a commit for the partitions.
func (r *Reader) awaitStable(ctx context.Context, unstable kadm.TopicsSet, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for len(unstable) > 0 && ctx.Err() == nil {
		if unstable = r.unstableCommits(ctx, unstable); len(unstable) > 0 {
			_ = Sleep(ctx, RetryBackoff/4) // the loop tests for the end
		}
	}
	return ctx.Err() == nil
}

func (r *Reader) fetchCommits(ctx context.Context) (kadm.OffsetResponses, error) {
	commits, err := r.Admin.FetchOffsets(ctx, r.Config.Group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return commits, err
}

// unstableCommits returns those partitions for which a transaction holds a commit.
// It leaves errors for the plain fetch to report.
func (r *Reader) unstableCommits(ctx context.Context, partitions kadm.TopicsSet) (found kadm.TopicsSet) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.RequireStable = r.Config.Group, true
	partitions.EachPartitions(func(topic string, numbers []int32) {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: numbers})
	})
	response, err := request.RequestWith(ctx, r.Client)
	if err != nil {
		return nil
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == kerr.UnstableOffsetCommit.Code {
				found.Add(topic.Topic, p.Partition)
			}
		}
	}
	return found
}

func (r *Reader) delayTopics(ctx context.Context, names []string) (map[string]*catalog.Topic, error) {
	if len(names) == 0 {
		c, err := kafka.ListTopics(ctx, r.Client, r.Rules())
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(c.Topics, func(_ string, t *catalog.Topic) bool { return t.State == catalog.Plain })
		return c.Topics, nil
	}
	topics := make(map[string]*catalog.Topic)
	for _, name := range names {
		topic, err := r.DescribeTopic(ctx, name)
		if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
			return nil, NoTopicError(name)
		} else if err != nil {
			return nil, err
		}
		topics[name] = topic
	}
	return topics, nil
}

// NoTopicError says that a topic that the user named does not exist.
type NoTopicError string

func (e NoTopicError) Error() string {
	return fmt.Sprintf("there is no topic %s; 'kdelay status' lists the delay topics", string(e))
}

// ExplainGroupError names the permission that a request about the group lacked.
func (r *Reader) ExplainGroupError(err error) error {
	return acl.Permission{Operation: acl.Describe, Resource: acl.Group, Name: r.Config.Group}.Explain(fmt.Errorf("group %s: %w", r.Config.Group, err))
}

func stateOf(log PartitionLog, commits kadm.OffsetResponses) (partition.LogState, error) {
	state := partition.LogState{Committed: partition.NoOffset, Start: log.Start, End: log.End, CommitEpochEnd: partition.NoOffset, OwnEpochEnd: partition.NoOffset}
	commit, found := commits.Lookup(log.Topic, log.Number)
	if found {
		state.Committed, state.Metadata = max(commit.At, partition.NoOffset), commit.Metadata
	}
	return state, commit.Err
}

func (p *DelayPartition) readCommit(commits kadm.OffsetResponses) {
	var commitErr error
	p.State, commitErr = stateOf(p.PartitionLog, commits)
	checkpoint, kind, err := partition.CheckpointOf(p.TopicID, p.State)
	if err = cmp.Or(commitErr, err); err != nil {
		p.Err = p.Wrap(err)
		return
	}
	p.Checkpoint, p.Committed = checkpoint, kind == partition.RelayCommit
}

func (p *DelayPartition) restore(group string) {
	var err error // one about the commit has been seen already
	p.Checkpoint, err = partition.Restore(p.TopicID, group, p.State, p.Backup)
	p.Refusal, _ = errors.AsType[*partition.ServedError](err)
	p.Committed = p.Committed || p.Checkpoint.Sequence > 0
}

// Span returns the offsets that decide what is pending. The relay's last copies
// count even behind an open transaction, since their originals are already settled.
func (p *DelayPartition) Span() (from, to int64) {
	from, to = max(p.Start, p.Checkpoint.Low), p.Stable
	if p.Committed {
		to = max(to, min(p.Checkpoint.Wrote, p.End))
	}
	return min(from, to), to
}

// SpanLength returns how many offsets the span has.
func (p *DelayPartition) SpanLength() int64 {
	from, to := p.Span()
	return to - from
}
