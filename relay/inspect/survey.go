package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// delayTopic is a delay topic as of one survey.
type delayTopic struct {
	name, target string
	partitions   []delayPartition // by number
}

type delayPartition struct {
	partitionLog
	// checkpoint is where a relay would resume. Unless a relay committed it,
	// it calls everything from the group's offset or the log's start pending.
	checkpoint offsets.Checkpoint
	committed  bool
}

// survey returns the named delay topics, or all of them, in order of name.
func (in *Inspector) survey(ctx context.Context, names ...string) ([]delayTopic, error) {
	details, err := in.delayTopics(ctx, names)
	if err != nil {
		return nil, err
	}
	// The commits come first, so that no checkpoint is ahead of its partition's end.
	commits, err := in.admin.FetchOffsets(ctx, in.cfg.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, in.blameGroup(err)
	}
	logs, err := in.logs(ctx, details)
	if err != nil {
		return nil, err
	}

	var topics []delayTopic
	for _, name := range slices.Sorted(maps.Keys(details)) {
		topic := delayTopic{name: name, target: in.targetOf(name)}
		for _, log := range logs[name] {
			p := delayPartition{partitionLog: log}
			if p.err == nil {
				commit, _ := commits.Lookup(name, p.number)
				p.resume(commit)
			}
			topic.partitions = append(topic.partitions, p)
		}
		topics = append(topics, topic)
	}
	return topics, nil
}

func (in *Inspector) delayTopics(ctx context.Context, names []string) (kadm.TopicDetails, error) {
	if len(names) == 0 {
		details, err := in.admin.ListTopics(ctx)
		maps.DeleteFunc(details, func(name string, _ kadm.TopicDetail) bool { return !in.isDelayTopic(name) })
		return details, err
	}
	details := make(kadm.TopicDetails)
	for _, name := range names {
		detail, err := in.describeTopic(ctx, name)
		if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
			return nil, noTopicError(name)
		} else if err != nil {
			return nil, err
		}
		details[name] = detail
	}
	return details, nil
}

type noTopicError string

func (e noTopicError) Error() string {
	return fmt.Sprintf("there is no topic %s; 'kdelay status' lists the delay topics", string(e))
}

func (in *Inspector) blameGroup(err error) error {
	return permission{operation: opDescribe, resource: onGroup, name: in.cfg.Group}.blame(fmt.Errorf("group %s: %w", in.cfg.Group, err))
}

func (in *Inspector) isDelayTopic(name string) bool { return strings.HasPrefix(name, in.cfg.Prefix) }

func (in *Inspector) targetOf(delayTopic string) string {
	return strings.TrimPrefix(delayTopic, in.cfg.Prefix)
}

// resume sets the checkpoint from the group's commit, which may be the zero value.
func (p *delayPartition) resume(commit kadm.OffsetResponse) {
	checkpoint, err := offsets.Parse(commit.At, commit.Metadata)
	switch {
	case commit.Err != nil:
		p.err = p.fail(commit.Err)
	case errors.Is(err, offsets.ErrForeign):
		p.checkpoint = offsets.Begin(p.topicID, 0, min(max(commit.At, p.start), p.end), p.end)
	case err != nil:
		p.err = p.fail(err)
	case checkpoint.TopicID != p.topicID:
		p.checkpoint = offsets.Begin(p.topicID, 0, p.start, p.end)
	default:
		p.checkpoint, p.committed = checkpoint, true
	}
}

// bystander reports whether a topic whose target is missing merely has the
// prefix, so that relays leave it alone.
func (in *Inspector) bystander(ctx context.Context, partitions []delayPartition) bool {
	records, timed := 0, false
	for _, p := range partitions {
		if _, hasDefault := in.cfg.DefaultDelays[p.topic]; hasDefault || p.committed || p.err != nil {
			return false
		}
		err := in.readEach(ctx, p.partitionLog, p.start, p.stable, nil, func(record *kgo.Record) error {
			records++
			schedule, err := header.Read(record.Headers)
			timed = timed || err != nil || schedule.Timing != header.Untimed || schedule.Cancel || !schedule.Repeat.IsZero()
			return errEnough
		})
		if err != nil {
			return false
		}
	}
	return records > 0 && !timed
}
