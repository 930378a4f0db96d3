package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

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

func (t *delayTopic) logs() []partitionLog {
	logs := make([]partitionLog, len(t.partitions))
	for i, p := range t.partitions {
		logs[i] = p.partitionLog
	}
	return logs
}

// survey returns the named delay topics, or all of them, in order of name.
func (in *Inspector) survey(ctx context.Context, names ...string) ([]delayTopic, error) {
	return in.surveyWithin(ctx, 0, names)
}

// surveyExactly is survey for a replay. It waits a little for checkpoints that
// are being committed, and fails if any partition is unknown.
func (in *Inspector) surveyExactly(ctx context.Context, names ...string) ([]delayTopic, error) {
	topics, err := in.surveyWithin(ctx, time.Second, names)
	for _, topic := range topics {
		for _, p := range topic.partitions {
			err = cmp.Or(err, p.err)
		}
	}
	return topics, err
}

func (in *Inspector) surveyWithin(ctx context.Context, patience time.Duration, names []string) ([]delayTopic, error) {
	details, err := in.delayTopics(ctx, names)
	if err != nil {
		return nil, err
	}
	// The commits come first, so that no checkpoint is ahead of its partition's end.
	commits, err := in.commits(ctx, details, patience)
	if err != nil {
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

// commits returns the group's commits. A consumer can see a delivery a moment
// before its checkpoint shows, so it first waits for the commits in flight. A
// busy or crashed relay outlasts its patience; the checkpoint before is as true
// of an earlier moment.
func (in *Inspector) commits(ctx context.Context, topics kadm.TopicDetails, patience time.Duration) (kadm.OffsetResponses, error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for unsettled := topics.TopicsSet(); len(unsettled) > 0 && waiting.Err() == nil; {
		if unsettled = in.inFlight(waiting, unsettled); len(unsettled) > 0 {
			_ = pause(waiting, retryPause/4) // the loop tests for the end
		}
	}
	commits, err := in.admin.FetchOffsets(ctx, in.cfg.Group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return commits, err
}

// inFlight returns those partitions for which a transaction holds a commit. It
// leaves errors for the plain fetch to report.
func (in *Inspector) inFlight(ctx context.Context, partitions kadm.TopicsSet) (found kadm.TopicsSet) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.RequireStable = in.cfg.Group, true
	partitions.EachPartitions(func(topic string, numbers []int32) {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: numbers})
	})
	response, err := request.RequestWith(ctx, in.client)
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

// bystander reports whether a topic merely has the prefix, so that relays leave it alone.
func (in *Inspector) bystander(ctx context.Context, topic *delayTopic) bool {
	_, hasDefault := in.cfg.DefaultDelays[topic.name]
	if hasDefault || slices.ContainsFunc(topic.partitions, func(p delayPartition) bool { return p.committed || p.err != nil }) {
		return false
	}
	if _, err := in.describeTopic(ctx, topic.target); err == nil {
		return false
	}
	records, scheduled := 0, false
	for _, p := range topic.partitions {
		err := in.readEach(ctx, p.partitionLog, p.start, p.stable, nil, func(record *kgo.Record) error {
			records++
			scheduled = scheduled || slices.ContainsFunc(record.Headers, func(h kgo.RecordHeader) bool { return header.RoleOf(h.Key) == header.Scheduling })
			return errEnough
		})
		if err != nil {
			return false
		}
	}
	return records > 0 && !scheduled
}

func (in *Inspector) whyBystander(topic string) string {
	return fmt.Sprintf("it has no commit, no target %s, and no time on its first record", in.targetOf(topic))
}
