package kafka

import (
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

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/catalog"
)

// note is what a watcher remembers of a prefixed topic from refresh to refresh.
type note struct {
	firstSeen time.Time
	isDelay   bool           // once shown, for good
	untimed   map[int32]bool // the partitions whose first record has no schedule
	stampedAt time.Time
}

// expectsRecords reports whether a new topic is waiting for its first record to
// show what it is.
func (w *Watcher) expectsRecords() bool {
	for _, n := range w.notes {
		if !n.isDelay && len(n.untimed) == 0 && time.Since(n.firstSeen) < time.Minute {
			return true
		}
	}
	return false
}

// judge gives each prefixed topic its state.
func (w *Watcher) judge(ctx context.Context, c *catalog.Catalog) error {
	var prefixed, unproven []*catalog.Topic
	notes := map[[16]byte]*note{}
	for _, t := range c.Topics {
		if t.State == catalog.Plain {
			continue
		}
		n := w.notes[t.ID]
		if n == nil {
			n = &note{firstSeen: time.Now(), untimed: map[int32]bool{}}
		}
		n.isDelay = n.isDelay || w.Named(t.Name) || c.Topics[strings.TrimPrefix(t.Name, w.Prefix)] != nil
		if notes[t.ID], prefixed = n, append(prefixed, t); !n.isDelay {
			unproven = append(unproven, t)
		}
	}
	w.notes = notes
	if len(unproven) > 0 {
		w.seekCommits(ctx, unproven)
		if err := w.readFirstRecords(ctx, c, unproven); err != nil {
			return err
		}
	}
	for _, t := range prefixed {
		switch n := w.notes[t.ID]; {
		case n.isDelay || !t.MayRead:
			t.State, t.Why = w.prepare(ctx, t, n)
		case len(n.untimed) > 0:
			target := strings.TrimPrefix(t.Name, w.Prefix)
			t.State, t.Why = catalog.Ignored, fmt.Sprintf("%s has the prefix but is left alone, as there is no topic %s and its first record has no time; if it is a delay topic, create %s", t.Name, target, target)
		}
	}
	return nil
}

// seekCommits finds the topics that the group has served before. If it fails,
// the next refresh tries again.
func (w *Watcher) seekCommits(ctx context.Context, topics []*catalog.Topic) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	commits, _ := kadm.NewClient(w.Client).FetchOffsets(ctx, w.Group)
	for _, t := range topics {
		for _, commit := range commits[t.Name] {
			if commit.Err == nil && commit.At >= 0 {
				w.notes[t.ID].isDelay = true
			}
		}
	}
}

// readFirstRecords looks for a schedule on each partition's first record.
func (w *Watcher) readFirstRecords(ctx context.Context, c *catalog.Catalog, topics []*catalog.Topic) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var partitions []catalog.TopicPartition
	for _, t := range topics {
		for number := range int32(len(t.Partitions)) {
			if n := w.notes[t.ID]; t.MayRead && !n.isDelay && !n.untimed[number] {
				partitions = append(partitions, catalog.TopicPartition{Topic: t.Name, Partition: number})
			}
		}
	}
	starts, ends := ListOffsets(ctx, w.Client, c, partitions, LogStart), ListOffsets(ctx, w.Client, c, partitions, HighWatermark)
	unread := map[catalog.TopicPartition]bool{}
	from := map[string]map[int32]kgo.Offset{}
	for _, tp := range partitions {
		if start, end := starts[tp], ends[tp]; start.Err == nil && end.Err == nil && start.Offset < end.Offset {
			unread[tp] = true
			if from[tp.Topic] == nil {
				from[tp.Topic] = map[int32]kgo.Offset{}
			}
			from[tp.Topic][tp.Partition] = kgo.NewOffset().At(start.Offset)
		}
	}
	if len(unread) == 0 {
		return nil
	}

	reader, err := kgo.NewClient(slices.Concat(w.Connect, []kgo.Opt{
		kgo.ConsumePartitions(from), kgo.FetchMaxPartitionBytes(1 << 10), kgo.FetchMaxWait(50 * time.Millisecond),
	})...)
	if err != nil {
		return err
	}
	defer reader.Close()
	for len(unread) > 0 && ctx.Err() == nil {
		for record := range reader.PollFetches(ctx).RecordsAll() {
			if tp := (catalog.TopicPartition{Topic: record.Topic, Partition: record.Partition}); unread[tp] {
				delete(unread, tp)
				reader.PauseFetchPartitions(map[string][]int32{tp.Topic: {tp.Partition}})
				n := w.notes[c.Topics[tp.Topic].ID]
				n.isDelay = n.isDelay || slices.ContainsFunc(record.Headers, func(h kgo.RecordHeader) bool { return header.RoleOf(h.Key) == header.Scheduling })
				n.untimed[tp.Partition] = true
			}
		}
		maps.DeleteFunc(unread, func(tp catalog.TopicPartition, _ bool) bool { return w.notes[c.Topics[tp.Topic].ID].isDelay })
	}
	return nil
}

// prepare checks that a delay topic is safe to serve, and makes it so if it can.
func (w *Watcher) prepare(ctx context.Context, t *catalog.Topic, n *note) (catalog.TopicState, string) {
	alter := "kafka-configs.sh --bootstrap-server BROKER --alter --entity-type topics --entity-name " + t.Name + " --add-config "
	switch {
	case !t.MayRead:
		return catalog.Refused, fmt.Sprintf("the Read permission on %s is missing; grant it", t.Name)
	case errors.Is(t.ConfigErr, kerr.TopicAuthorizationFailed):
		return catalog.Refused, fmt.Sprintf("the DescribeConfigs permission on %s is missing, so its retention is unknown; grant it", t.Name)
	case t.ConfigErr != nil:
		// The broker that was asked may not have heard of a new topic yet.
		w.Refresh()
		return catalog.Undecided, ""
	case t.Compacted:
		return catalog.Refused, fmt.Sprintf("%s is compacted, which would drop pending records that share a key; run `%scleanup.policy=delete`", t.Name, alter)
	case t.LogAppendTime || !w.Stamp || time.Since(n.stampedAt) < 5*time.Second: // the change takes a moment to spread
		return catalog.Served, ""
	}

	responses, err := kadm.NewClient(w.Client).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: catalog.TimestampType, Value: new(catalog.LogAppendTime)}}, t.Name)
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	if err != nil {
		cause := connect.Describe(err)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			cause = "the AlterConfigs permission on it is missing"
		}
		return catalog.Refused, fmt.Sprintf("%s needs the broker's timestamps, and the relay cannot set that (%s); run `%s%s=%s`", t.Name, cause, alter, catalog.TimestampType, catalog.LogAppendTime)
	}
	n.stampedAt = time.Now()
	w.Logger.Info("set "+catalog.TimestampType+"="+catalog.LogAppendTime+", so that delays and retention count from when a record is written", "topic", t.Name)
	return catalog.Served, ""
}
