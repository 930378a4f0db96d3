package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/kdelay/offsets"
)

// extent is the offsets that a partition holds.
type extent struct {
	start  int64
	stable int64 // where the first open transaction begins, or else end
	end    int64
}

// delayTopic is a delay topic as of one survey.
type delayTopic struct {
	name, target string
	partitions   []delayPartition // by number
}

type delayPartition struct {
	extent
	number int32
	// checkpoint is where a relay would resume. Unless a relay committed it,
	// it calls everything from the group's offset or the log's start pending.
	checkpoint offsets.Checkpoint
	committed  bool
	err        error // why the rest is unknown
}

// survey returns the named delay topics, or all of them, in order of name.
func (in *Inspector) survey(ctx context.Context, names ...string) ([]delayTopic, error) {
	all, err := in.admin.ListTopics(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("listing topics: %w", err)
	}
	var details []kadm.TopicDetail
	var found []string
	for _, detail := range all.Sorted() {
		if len(names) > 0 && detail.Err != nil {
			return nil, fmt.Errorf("topic %s: %w", detail.Topic, detail.Err)
		}
		if strings.HasPrefix(detail.Topic, in.cfg.Prefix) {
			details, found = append(details, detail), append(found, detail.Topic)
		}
	}
	// The commits come first, so that no checkpoint is ahead of its partition's end.
	commits, err := in.admin.FetchOffsets(ctx, in.cfg.Group)
	if err != nil {
		return nil, fmt.Errorf("fetching the offsets of group %s: %w", in.cfg.Group, err)
	}
	if len(found) == 0 {
		return nil, nil
	}
	extentOf, err := in.extents(ctx, found...)
	if err != nil {
		return nil, err
	}

	topics := make([]delayTopic, len(details))
	for i, detail := range details {
		topics[i] = delayTopic{name: detail.Topic, target: strings.TrimPrefix(detail.Topic, in.cfg.Prefix)}
		for _, number := range slices.Sorted(slices.Values(detail.Partitions.Numbers())) {
			p := delayPartition{number: number}
			if p.extent, p.err = extentOf(detail.Topic, number); p.err == nil {
				commit, _ := commits.Lookup(detail.Topic, number)
				p.err = p.resume(detail.ID, commit)
			}
			if p.err != nil {
				p.err = fmt.Errorf("partition %d of %s: %w", number, detail.Topic, p.err)
			}
			topics[i].partitions = append(topics[i].partitions, p)
		}
	}
	return topics, nil
}

// resume sets the checkpoint from the group's commit, which may be the zero value.
func (p *delayPartition) resume(topicID [16]byte, commit kadm.OffsetResponse) error {
	if commit.Err != nil {
		return commit.Err
	}
	checkpoint, err := offsets.Parse(commit.At, commit.Metadata)
	switch {
	case errors.Is(err, offsets.ErrForeign):
		p.checkpoint = offsets.Begin(topicID, 0, min(max(commit.At, p.start), p.end), p.end)
	case err != nil:
		return err
	case checkpoint.TopicID != topicID:
		p.checkpoint = offsets.Begin(topicID, 0, p.start, p.end)
	default:
		p.checkpoint, p.committed = checkpoint, true
	}
	return nil
}

// extents asks the topics' leaders where their partitions start and end. A
// partition with no answer has its own error, and spoils no other.
func (in *Inspector) extents(ctx context.Context, topics ...string) (func(topic string, partition int32) (extent, error), error) {
	var lists [3]kadm.ListedOffsets
	var unanswered error
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){
		in.admin.ListStartOffsets, in.admin.ListCommittedOffsets, in.admin.ListEndOffsets,
	} {
		var err error
		lists[i], err = list(ctx, topics...)
		if shards, partial := errors.AsType[*kadm.ShardErrors](err); partial && len(shards.Errs) > 0 {
			unanswered = shards.Errs[0].Err
		} else if err != nil {
			return nil, fmt.Errorf("listing offsets: %w", err)
		}
	}
	return func(topic string, partition int32) (extent, error) {
		var at [len(lists)]int64
		for i, list := range lists {
			listed, ok := list.Lookup(topic, partition)
			if !ok || listed.Err != nil {
				return extent{}, cmp.Or(listed.Err, unanswered, errors.New("its leader did not answer"))
			}
			at[i] = listed.Offset
		}
		return extent{start: at[0], stable: at[1], end: at[2]}, nil
	}, ctx.Err()
}
