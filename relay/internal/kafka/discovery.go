package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/catalog"
)

// Discoverer finds out which topics that match a route are delay topics. It only reads.
type Discoverer struct {
	Client  *kgo.Client
	Connect []kgo.Opt // for a consumer of its own
	Group   string
	catalog.Rules

	seen map[[16]byte]*discovery
}

// discovery is what is remembered of a topic. Evidence is never withdrawn, so a
// delay topic stays one if its target is deleted.
type discovery struct {
	catalog.Evidence
	firstSeen time.Time
	sampled   map[int32]bool // the partitions whose first record has been read
}

// Discover marks the topics of c that merely match a route as Ignored, and
// returns those that are delay topics. It marks those whose names rule them out as
// Refused. The rest stay Undecided: they are empty, or a request failed or took
// longer than timeout.
func (d *Discoverer) Discover(ctx context.Context, c *catalog.Catalog, timeout time.Duration) (delayTopics []*catalog.Topic, err error) {
	var unproven []*catalog.Topic
	seen := map[[16]byte]*discovery{}
	for name, t := range c.Topics {
		if t.State == catalog.Plain {
			continue
		}
		if err := d.CheckDelayTopic(name); err != nil {
			t.State = catalog.Refused
			c.Problems = append(c.Problems, catalog.Problem{Kind: catalog.ProblemTopic, Topic: name, Subject: "name", Detail: err.Error()})
			continue
		}
		found := d.seen[t.ID]
		if found == nil {
			found = &discovery{firstSeen: time.Now(), sampled: map[int32]bool{}}
		}
		seen[t.ID] = found
		_, found.HasDefaultDelay = d.DefaultDelays[name]
		found.TargetExists = found.TargetExists || c.Topics[d.Target(name)] != nil
		if !found.IsDelayTopic() {
			unproven = append(unproven, t)
		}
	}
	d.seen = seen

	if len(unproven) > 0 {
		commitsKnown := d.findCommits(ctx, unproven, timeout)
		unread, err := d.sampleFirstRecords(ctx, c, unproven, timeout)
		if err != nil {
			return nil, err
		}
		for _, t := range unproven {
			found := d.seen[t.ID]
			found.Unscheduled = found.Unscheduled || commitsKnown && len(unread[t.Name]) == 0 && len(found.sampled) > 0
		}
	}
	for _, t := range c.Topics {
		switch found := d.seen[t.ID]; {
		case found == nil:
		case found.IsDelayTopic():
			delayTopics = append(delayTopics, t)
		case found.Ignored():
			t.State = catalog.Ignored
		}
	}
	return delayTopics, nil
}

// expectsRecords reports whether a new topic is waiting for its first record to
// show what it is.
func (d *Discoverer) expectsRecords() bool {
	for _, found := range d.seen {
		if !found.IsDelayTopic() && !found.Ignored() && time.Since(found.firstSeen) < time.Minute {
			return true
		}
	}
	return false
}

// findCommits notes the topics that the group has served before, and reports
// whether the coordinator answered.
func (d *Discoverer) findCommits(ctx context.Context, topics []*catalog.Topic, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	commits, err := kadm.NewClient(d.Client).FetchOffsets(ctx, d.Group)
	for _, t := range topics {
		for _, commit := range commits[t.Name] {
			if commit.Err == nil && commit.At >= 0 {
				d.seen[t.ID].Committed = true
			}
		}
	}
	return err == nil || errors.Is(err, kerr.GroupIDNotFound)
}

// sampleFirstRecords looks for a scheduling header on each partition's first
// record. It returns, by topic, the partitions that it could not read.
func (d *Discoverer) sampleFirstRecords(ctx context.Context, c *catalog.Catalog, topics []*catalog.Topic, timeout time.Duration) (map[string][]int32, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var partitions, failed []catalog.TopicPartition
	for _, t := range topics {
		for number := range int32(len(t.Partitions)) {
			if found := d.seen[t.ID]; t.MayRead && !found.IsDelayTopic() && !found.sampled[number] {
				partitions = append(partitions, catalog.TopicPartition{Topic: t.Name, Partition: number})
			}
		}
	}
	starts, ends := ListOffsets(ctx, d.Client, c, partitions, LogStart), ListOffsets(ctx, d.Client, c, partitions, HighWatermark)
	unread := map[catalog.TopicPartition]bool{}
	from := map[string]map[int32]kgo.Offset{}
	for _, tp := range partitions {
		if start, end := starts[tp], ends[tp]; start.Err != nil || end.Err != nil {
			failed = append(failed, tp)
		} else if start.Offset < end.Offset {
			unread[tp] = true
			if from[tp.Topic] == nil {
				from[tp.Topic] = map[int32]kgo.Offset{}
			}
			from[tp.Topic][tp.Partition] = kgo.NewOffset().At(start.Offset)
		}
	}
	if len(unread) == 0 {
		return catalog.ByTopic(failed), nil
	}

	// Without its markers, a partition that holds nothing else would never answer.
	consumer, err := kgo.NewClient(slices.Concat(d.Connect, []kgo.Opt{
		kgo.ConsumePartitions(from), kgo.KeepControlRecords(), kgo.FetchMaxPartitionBytes(1 << 10), kgo.FetchMaxWait(50 * time.Millisecond),
	})...)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	for len(unread) > 0 && ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			tp := catalog.TopicPartition{Topic: record.Topic, Partition: record.Partition}
			if !unread[tp] || record.Attrs.IsControl() && record.Offset+1 < ends[tp].Offset {
				continue
			}
			delete(unread, tp)
			consumer.PauseFetchPartitions(map[string][]int32{tp.Topic: {tp.Partition}})
			if found := d.seen[c.Topics[tp.Topic].ID]; !record.Attrs.IsControl() {
				found.sampled[tp.Partition] = true
				found.Scheduled = found.Scheduled || slices.ContainsFunc(record.Headers, isScheduling)
			}
		}
		fetches.EachError(func(topic string, partition int32, err error) {
			if tp := (catalog.TopicPartition{Topic: topic, Partition: partition}); errors.Is(err, kerr.TopicAuthorizationFailed) && unread[tp] {
				delete(unread, tp)
				failed = append(failed, tp)
			}
		})
		maps.DeleteFunc(unread, func(tp catalog.TopicPartition, _ bool) bool { return d.seen[c.Topics[tp.Topic].ID].IsDelayTopic() })
	}
	return catalog.ByTopic(slices.AppendSeq(failed, maps.Keys(unread))), nil
}

// isScheduling also goes for the header of a copy or a control record, which a topic that
// a relay has served can begin with.
func isScheduling(h kgo.RecordHeader) bool {
	role := header.RoleOf(h.Key)
	return role == header.Scheduling || role == header.Private
}
