package relay

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// asker asks brokers where partitions end. Every delivery waits for an answer, so
// it has a client of its own, whose connections carry nothing slow.
type asker struct {
	client *kgo.Client
	sentAt map[line]time.Time // of the requests under way
}

// line is a broker and a kind of ask. Each has one request under way at most.
type line struct {
	broker int32
	high   bool
}

type question struct {
	topic *topic
	ask   partition.EndOffsetRequest
	// beyond means that the partition is one past the topic's last.
	beyond bool
}

func newAsker(connect []kgo.Opt) (asker, error) {
	client, err := kgo.NewClient(connect...)
	return asker{client: client, sentAt: map[line]time.Time{}}, err
}

// expectedBy returns the time by which a prompt answer to the latest request comes.
// The longer that a transaction takes, the longer an answer is worth waiting for.
func (a *asker) expectedBy(transaction time.Duration) (by time.Time) {
	prompt := max(2*time.Millisecond, transaction/4)
	for _, sent := range a.sentAt {
		if sent.Add(prompt).After(by) {
			by = sent.Add(prompt)
		}
	}
	return by
}

func (l *loop) ask() {
	// An answer clears only what was due when it was asked for, so ask as late as can be.
	if time.Now().Before(l.releaser.notBefore) {
		return
	}
	now := nowMs()
	var lines map[line]map[catalog.TopicPartition]question
	for _, t := range l.topics {
		ask := t.NewEndOffsetRequest(now)
		for number := range t.EndOffsetsNeeded(now) {
			place := catalog.TopicPartition{Topic: t.Name, Partition: number}
			q := question{topic: t, ask: ask, beyond: number == t.Partitions()}
			to := line{broker: l.catalog.Leader(place), high: ask.High}
			if q.beyond {
				to.broker = l.catalog.Leader(catalog.TopicPartition{Topic: t.Name})
			}
			if _, busy := l.asker.sentAt[to]; busy {
				continue
			}
			t.Requested(ask, number)
			if to.broker == catalog.NoLeader {
				l.askAgainLater(q, number)
				continue
			}
			if lines == nil {
				lines = map[line]map[catalog.TopicPartition]question{}
			}
			if lines[to] == nil {
				lines[to] = map[catalog.TopicPartition]question{}
			}
			lines[to][place] = q
		}
	}
	for to, questions := range lines {
		l.send(to, questions)
	}
}

func (l *loop) send(to line, questions map[catalog.TopicPartition]question) {
	mark := kafka.LastStable
	if to.high {
		mark = kafka.HighWatermark
	}
	places := make([]catalog.TopicPartition, 0, len(questions))
	for place := range questions {
		places = append(places, place)
	}
	l.asker.sentAt[to] = time.Now()
	l.inBackground(2*time.Second, func(ctx context.Context) func() {
		ends := kafka.ListOffsetsAt(ctx, l.asker.client.Broker(int(to.broker)), places, mark)
		return func() {
			delete(l.asker.sentAt, to)
			for place, q := range questions {
				switch end := ends[place]; {
				case q.beyond && errors.Is(end.Err, kerr.UnknownTopicOrPartition):
					// Had the topic grown, any broker would know the partition, as its own or another's.
					q.topic.EndOffset(q.ask, place.Partition, 0)
				case q.beyond || end.Err != nil:
					l.askAgainLater(q, place.Partition)
				default:
					q.topic.EndOffset(q.ask, place.Partition, end.Offset)
				}
			}
		}
	})
}

// askAgainLater is for a partition that has moved, or that the catalog lacks.
func (l *loop) askAgainLater(q question, number int32) {
	l.watcher.Refresh()
	l.asker.client.ForceMetadataRefresh() // a broker may have come back at another address
	time.AfterFunc(100*time.Millisecond, func() { l.post(func() { q.topic.RequestFailed(q.ask, number) }) })
}
