package engine

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

// idScan is the reading of all partitions of a topic with ids, for the cancels and
// replacements that land in another partition than their record.
type idScan struct {
	session       uint64
	fromMs        int64
	subscriptions []*kafka.Subscription
}

// retryBackoff follows a request that failed, while the catalog is refreshed.
const retryBackoff = 100 * time.Millisecond

// tendScan starts and stops the scan as the topic asks.
func (e *Engine) tendScan(t *topic) {
	if session := t.ScanSession(); session != t.scan.session {
		e.stopScan(t)
		numbers, fromMs := t.ToScan()
		t.scan = idScan{session: session, fromMs: fromMs}
		e.findScanStarts(t, numbers)
	}
}

func (e *Engine) stopScan(t *topic) {
	for i := range t.scan.subscriptions {
		e.unsubscribe(&t.scan.subscriptions[i])
	}
	t.scan = idScan{}
}

// findScanStarts starts each partition as soon as its own leader answers.
func (e *Engine) findScanStarts(t *topic, numbers []int32) {
	session := t.scan.session
	current := func() bool { return t.scan.session == session && t.ScanSession() == session }
	tryAgain := func(failed []int32) {
		if len(failed) > 0 {
			e.refreshCatalog()
			e.after(2*retryBackoff, func() {
				if current() {
					e.findScanStarts(t, failed)
				}
			})
		}
	}
	var groups byLeader[catalog.TopicPartition]
	var leaderless []int32
	for _, number := range numbers {
		if leader := e.catalog.Leader(t.partition(number)); leader == catalog.NoLeader {
			leaderless = append(leaderless, number)
		} else {
			groups.add(leader, t.partition(number))
		}
	}
	tryAgain(leaderless)
	// The end comes first, so that no record falls between the two questions.
	specs := []kafka.OffsetSpec{kafka.HighWatermark, kafka.FirstSince(t.scan.fromMs), kafka.LogStart}
	for _, group := range groups {
		e.send(&ListOffsets{Broker: group.leader, Partitions: group.values, Specs: specs, then: func(listed []Offsets) {
			var failed []int32
			for _, tp := range group.values {
				switch end, first, start := listed[0][tp], listed[1][tp], listed[2][tp]; {
				case !current():
				case cmp.Or(end.Err, first.Err, start.Err) != nil:
					failed = append(failed, tp.Partition)
				case first.Offset < 0:
					e.scanFrom(t, tp, t.ScanFrom(tp.Partition, start.Offset, end.Offset))
				default:
					e.scanFrom(t, tp, t.ScanFrom(tp.Partition, start.Offset, first.Offset))
				}
			}
			tryAgain(failed)
		}})
	}
}

func (e *Engine) scanFrom(t *topic, tp catalog.TopicPartition, offset int64) {
	session := t.scan.session
	t.scan.subscriptions = append(t.scan.subscriptions, e.subscribe(kafka.Subscription{TopicPartition: tp, TopicID: t.ID, Offset: offset, Epoch: -1}, reader{
		consumer: ConsumerID{Purpose: IDScan, Topic: t.Name},
		take: func(records []*kgo.Record, _ int64) {
			if t.ScanSession() == session {
				t.Scan(tp.Partition, records)
			}
		},
		fail: func(err error) {
			e.readFailed(t, err)
			e.after(2*retryBackoff, func() {
				if t.ScanSession() == session {
					t.StopScan()
				}
			})
		},
	}))
}
