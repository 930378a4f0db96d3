package relay

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/feed"
	"example.com/kdelay/relay/internal/kafka"
)

// listener reads all partitions of a topic with ids, for the cancels and
// replacements that land in another partition than their record.
type listener struct {
	session       uint64
	feed          *feed.Feed // one a topic, so that one that must wait holds up no other
	subscriptions []*feed.Subscription
}

func (s *listener) close() {
	for _, subscription := range s.subscriptions {
		s.feed.Unsubscribe(subscription)
	}
	if s.feed != nil {
		s.feed.Close()
	}
	*s = listener{}
}

// tendListener starts and stops listening as the topic asks.
func (l *loop) tendListener(t *topic) {
	session := t.ScanSession()
	if session == t.listener.session {
		return
	}
	t.listener.close()
	t.listener.session = session
	numbers, fromMs := t.ToScan()
	if session == 0 || len(numbers) == 0 {
		return
	}
	places := make([]catalog.TopicPartition, len(numbers))
	for i, number := range numbers {
		places[i] = catalog.TopicPartition{Topic: t.Name, Partition: number}
	}
	topics := l.catalog
	l.inBackground(10*time.Second, func(ctx context.Context) func() {
		// The ends come first, so that no record falls between the two questions.
		starts := kafka.ListOffsets(ctx, l.admin, topics, places, kafka.HighWatermark)
		var err error
		for place, first := range kafka.ListOffsets(ctx, l.admin, topics, places, kafka.FirstSince(fromMs)) {
			if err = cmp.Or(err, starts[place].Err, first.Err); first.Offset >= 0 {
				starts[place] = first
			}
		}
		return func() {
			if t.listener.session == session && (err != nil || l.listen(t, starts) != nil) {
				l.listenAgainLater(t)
			}
		}
	})
}

func (l *loop) listen(t *topic, starts map[catalog.TopicPartition]kafka.ListedOffset) (err error) {
	session := t.listener.session
	if t.listener.feed, err = l.openFeed(func() bool { return t.listener.session == session && t.ScanFull() }); err != nil {
		return err
	}
	for place, start := range starts {
		s := &feed.Subscription{
			TopicPartition: place, TopicID: t.ID, Offset: start.Offset, Epoch: -1,
			Take: func(records []*kgo.Record, _ int64) {
				if t.ScanSession() == session {
					t.Scan(place.Partition, records)
				}
			},
			Fail: func(error) { l.listenAgainLater(t) },
		}
		if t.ScanSession() == session {
			t.ScanFrom(place.Partition, start.Offset)
		}
		t.listener.subscriptions = append(t.listener.subscriptions, s)
		t.listener.feed.Subscribe(s)
	}
	return nil
}

func (l *loop) listenAgainLater(t *topic) {
	session := t.listener.session
	t.listener.close()
	t.listener.session = session
	l.watcher.Refresh()
	time.AfterFunc(250*time.Millisecond, func() {
		l.post(func() {
			if t.ScanSession() == session {
				t.StopScan()
			}
		})
	})
}
