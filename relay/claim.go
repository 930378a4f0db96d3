package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/feed"
	"example.com/kdelay/relay/internal/partition"
)

// claim is an assigned partition. It is active while its partition is owned;
// otherwise it waits to be resumed from what Kafka holds. That one path serves a
// new assignment, an unknown outcome, retention and truncation alike.
type claim struct {
	*partition.Partition
	topic *topic
	place catalog.TopicPartition

	resuming  bool
	resumeAt  time.Time
	waitingAt time.Time // when it first failed to resume
	reading   *feed.Subscription
	caughtUp  bool

	end int64

	suspicion suspicion
}

func (c *claim) current() bool { return c.topic.claims[c.place.Partition] == c }

// suspend stops a claim, to be resumed after a pause if it is still assigned.
func (l *loop) suspend(c *claim, pause time.Duration) {
	if c.reading != nil {
		l.reader.Unsubscribe(c.reading)
	}
	c.Revoke()
	c.reading, c.resumeAt = nil, time.Now().Add(pause)
}

// resumeClaims looks up all the claims that are waiting.
func (l *loop) resumeClaims() {
	claims := map[catalog.TopicPartition]*claim{}
	queries := map[catalog.TopicPartition]query{}
	for _, t := range l.topics {
		for _, c := range t.claims {
			if !c.Owned() && !c.resuming && !time.Now().Before(c.resumeAt) {
				c.resuming, claims[c.place], queries[c.place] = true, c, query{t.ID, c.Epoch}
			}
		}
	}
	if len(claims) == 0 {
		return
	}
	topics := l.catalog
	l.inBackground(5*time.Second, func(ctx context.Context) func() {
		results := lookUp(ctx, l.admin, topics, l.config.Group, queries)
		return func() {
			for place, c := range claims {
				if c.current() {
					c.resuming = false
					l.resume(c, results[place])
				}
			}
		}
	})
}

func (l *loop) resume(c *claim, result lookedUp) {
	const patience = 15 * time.Second // an open transaction of a dead relay takes 10 to end
	name, subject := c.place.Topic, fmt.Sprint(c.place.Partition)
	if result.err != nil {
		if c.waitingAt.IsZero() {
			c.waitingAt = time.Now()
		}
		if time.Since(c.waitingAt) > patience {
			l.problems.raise(ProblemKafka, name, "resume", 6*time.Second, fmt.Sprintf("a partition of %s cannot be taken up: %s", name, connect.Describe(result.err)))
		}
		if !errors.Is(result.err, kerr.UnstableOffsetCommit) {
			l.watcher.Refresh()
		}
		l.resumeAfter(c, min(time.Since(c.waitingAt)/2+10*time.Millisecond, 250*time.Millisecond))
		return
	}

	how, err := c.topic.Resume(c.Partition, result.LogState, nowMs())
	if c.waitingAt = (time.Time{}); err != nil {
		cure := "reset that partition's offset, which delivers again all that lies after it"
		if errors.Is(err, offsets.ErrNewerFormat) {
			cure = "run the release that wrote it, or a later one"
		}
		l.problems.raise(ProblemCheckpoint, name, subject, 6*time.Second, fmt.Sprintf("partition %d of %s is left alone, as %v; %s", c.place.Partition, name, err, cure))
		l.suspend(c, 2*time.Second)
		return
	}
	l.noteResumption(c, how)
	c.end, c.caughtUp = result.End, false
	if !c.Rescuing() {
		l.read(c)
	}
}

// resumeAfter is for a pause too short to leave to the chores.
func (l *loop) resumeAfter(c *claim, pause time.Duration) {
	l.suspend(c, pause)
	time.AfterFunc(pause, func() { l.post(l.resumeClaims) })
}

func (l *loop) noteResumption(c *claim, how partition.Resumption) {
	log := l.log.With("topic", c.place.Topic, "partition", c.place.Partition)
	log.Debug("resumed", "warm", how.Warm, "from", c.Position, "committed", c.Checkpoint.Low)
	if how.Committed != nil {
		c.topic.tally.count(how.Committed, nowMs())
	}
	if how.Reset {
		log.Info("the group's offset was reset, so every record from there on is pending", "offset", c.Checkpoint.Low)
	}
	if how.StoodIn {
		log.Warn("the group has no commit, so the store's checkpoint stands in; if that is stale, some records are delivered again")
	}
	if how.TruncatedAt != partition.NoOffset {
		log.Warn("Kafka has truncated the partition; pending records that the store holds are written again", "offset", how.TruncatedAt)
	}
	if how.Lost > 0 {
		c.topic.tally.lostOffsets += how.Lost
		l.problems.raise(ProblemRetention, c.place.Topic, "lost", 10*time.Minute, fmt.Sprintf(
			"Kafka dropped %d offsets of partition %d of %s before the relay could read them, and any pending records among them are lost; raise the topic's retention, and keep unclean leader election off",
			how.Lost, c.place.Partition, c.place.Topic))
	}
}

func (l *loop) read(c *claim) {
	c.reading = &feed.Subscription{
		TopicPartition: c.place, TopicID: c.TopicID, Offset: c.Position, Epoch: c.Epoch,
		Take: func(records []*kgo.Record, highWatermark int64) {
			c.Ingest(records, nowMs())
			c.end = max(c.end, highWatermark)
		},
		Fail: func(err error) {
			if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || errors.Is(err, kerr.OffsetOutOfRange) {
				l.resumeAfter(c, 20*time.Millisecond)
				return
			}
			if !errors.Is(err, kerr.UnknownTopicID) {
				l.problems.raise(ProblemTopic, c.place.Topic, "read", 4*time.Second, fmt.Sprintf("%s cannot be read: %s", c.place.Topic, connect.Describe(err)))
			}
			l.watcher.Refresh()
			l.suspend(c, time.Second)
		},
	}
	l.reader.Subscribe(c.reading)
}
