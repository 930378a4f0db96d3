package inspect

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

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/deadletter"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/unread"
)

// Overview is what Kafka tells of a whole group, with no permission but a relay's.
type Overview struct {
	Topics []TopicCounts
	// OpenTransactions has the first offset of the oldest open transaction, for
	// each partition of a delay topic that has one.
	OpenTransactions []Location
	// MissingTargets has those targets of overdue topics that do not exist, or
	// that the caller may not see.
	MissingTargets []string
	// DeadLetters has the dead-letter topics that exist, in order of name.
	DeadLetters []DeadLetterLog
}

// DeadLetterLog is what offsets tell of a dead-letter topic, which a relay may
// describe but not read.
type DeadLetterLog struct {
	Topic string
	// Offsets is how many Kafka still holds. Transaction markers and aborted
	// records take offsets too, so there can be fewer dead letters.
	Offsets int64
	// LastWritten is zero if the topic is empty, or the broker does not tell.
	LastWritten time.Time
	// Err says why Offsets is unknown.
	Err error
}

// Overview goes by checkpoints and offsets, so its cost does not depend on how many
// records there are.
func (in *Inspector) Overview(ctx context.Context) (Overview, error) {
	deadLetters, err := in.deadLetterLogs(ctx)
	if err != nil {
		return Overview{}, err
	}
	// These come last, so that their due times are fresh. No log is searched for backups.
	topics, err := in.reader.SearchDelayTopics(ctx, cluster.Search{Offsets: 0, Timeout: time.Second})
	if err != nil {
		return Overview{}, err
	}
	overview := Overview{DeadLetters: deadLetters}
	var overdueTargets []string
	for _, topic := range topics {
		// Unlike Status, this is asked for each second, so the checkpoints' controls must do.
		tails := make([]unread.Tail, len(topic.Partitions))
		for number, p := range topic.Partitions {
			tails[number] = unread.Tail{Controls: p.Checkpoint.Controls, Unread: unread.Count(&p)}
		}
		counts := countsOf(&topic, tails)
		overview.Topics = append(overview.Topics, counts)
		if !counts.NextDue.IsZero() && time.Since(counts.NextDue) > time.Second {
			overdueTargets = append(overdueTargets, topic.Target)
		}
		for _, p := range topic.Partitions {
			if p.Err == nil && p.Stable < p.End {
				overview.OpenTransactions = append(overview.OpenTransactions, Location{Topic: topic.Name, Partition: p.Number, Offset: p.Stable})
			}
		}
	}
	targets, err := in.topicMetadata(ctx, overdueTargets)
	if err != nil {
		return Overview{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		if code := targets[name].ErrorCode; code == kerr.UnknownTopicOrPartition.Code || code == kerr.TopicAuthorizationFailed.Code {
			overview.MissingTargets = append(overview.MissingTargets, name)
		}
	}
	return overview, nil
}

// topicMetadata returns each topic's metadata or error code, by name.
func (in *Inspector) topicMetadata(ctx context.Context, names []string) (map[string]kmsg.MetadataResponseTopic, error) {
	if len(names) == 0 {
		return nil, nil
	}
	response, err := kafka.Metadata(ctx, in.reader.Client, slices.Compact(slices.Sorted(slices.Values(names))), false)
	if err != nil {
		return nil, err
	}
	topics := map[string]kmsg.MetadataResponseTopic{}
	for _, topic := range response.Topics {
		if topic.Topic != nil {
			topics[*topic.Topic] = topic
		}
	}
	return topics, nil
}

// deadLetterLogs asks about all the topics at once, and briefly: their brokers
// being down must not keep the delay topics' counts back.
func (in *Inspector) deadLetterLogs(ctx context.Context) (logs []DeadLetterLog, err error) {
	names, err := deadletter.Topics(ctx, in.reader, nil, nil)
	if err != nil {
		return nil, err
	}
	topics, err := in.topicMetadata(ctx, names)
	if err != nil {
		return nil, err
	}
	names = nil
	for name, topic := range topics {
		if topic.ErrorCode == 0 {
			names = append(names, name)
		}
	}
	var starts, ends, newest kadm.ListedOffsets
	if len(names) > 0 { // to kadm, no topics means all
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		// A partition that fails is missing from the answer, or has its own error.
		starts, _ = in.reader.Admin.ListStartOffsets(ctx, names...)
		ends, _ = in.reader.Admin.ListEndOffsets(ctx, names...)
		newest, _ = in.reader.Admin.ListMaxTimestampOffsets(ctx, names...) // since Kafka 3.0
	}

	for _, name := range slices.Sorted(maps.Keys(topics)) {
		log := DeadLetterLog{Topic: name, Err: kerr.ErrorForCode(topics[name].ErrorCode)}
		if errors.Is(log.Err, kerr.UnknownTopicOrPartition) {
			continue
		}
		for _, p := range topics[name].Partitions {
			start, hasStart := starts.Lookup(name, p.Partition)
			end, hasEnd := ends.Lookup(name, p.Partition)
			if !hasStart || !hasEnd || start.Err != nil || end.Err != nil {
				log.Err = fmt.Errorf("partition %d: %w", p.Partition, cmp.Or(start.Err, end.Err, errors.New("its leader did not answer")))
				continue
			}
			log.Offsets += end.Offset - start.Offset
			last := newest[name][p.Partition]
			if at := time.UnixMilli(last.Timestamp); end.Offset > start.Offset && last.Err == nil && last.Timestamp > 0 && at.After(log.LastWritten) {
				log.LastWritten = at
			}
		}
		logs = append(logs, log)
	}
	return logs, nil
}
