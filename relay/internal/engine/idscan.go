package engine

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// idScan is the reading of all partitions of a topic with ids, for the cancels and
// replacements that land in another partition than their record.
type idScan struct {
	session       uint64
	fromMs        int64
	subscriptions []*kafka.Subscription
}

var scanPurposes = [...]Purpose{partition.MainScan: IDScan, partition.Backfill: Backfill}

// retryBackoff follows a request that failed, while the catalog is refreshed.
const retryBackoff = 100 * time.Millisecond

// tendScan starts and stops a scan as the topic asks.
func (e *Engine) tendScan(t *topic, kind partition.ScanKind) {
	if session := t.ScanSession(kind); session != t.scans[kind].session {
		e.stopScan(t, kind)
		numbers, fromMs := t.ToScan(kind)
		t.scans[kind] = idScan{session: session, fromMs: fromMs}
		e.findScanStarts(t, kind, numbers)
	}
}

func (e *Engine) stopScan(t *topic, kind partition.ScanKind) {
	for i := range t.scans[kind].subscriptions {
		e.unsubscribe(&t.scans[kind].subscriptions[i])
	}
	t.scans[kind] = idScan{}
}

// findScanStarts starts each partition as soon as its own leader answers.
func (e *Engine) findScanStarts(t *topic, kind partition.ScanKind, numbers []int32) {
	session := t.scans[kind].session
	current := func() bool { return t.scans[kind].session == session && t.ScanSession(kind) == session }
	tryAgain := func(failed []int32) {
		if len(failed) > 0 {
			e.refreshCatalog()
			e.after(2*retryBackoff, func() {
				if current() {
					e.findScanStarts(t, kind, failed)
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
	specs := []kafka.OffsetSpec{kafka.HighWatermark, kafka.FirstSince(t.scans[kind].fromMs), kafka.LogStart}
	for _, group := range groups {
		e.send(&ListOffsets{Broker: group.leader, Partitions: group.values, Specs: specs, then: func(listed []Offsets) {
			var failed []int32
			for _, tp := range group.values {
				switch end, first, start := listed[0][tp], listed[1][tp], listed[2][tp]; {
				case !current():
				case cmp.Or(end.Err, first.Err, start.Err) != nil:
					failed = append(failed, tp.Partition)
				case first.Offset < 0:
					e.scanFrom(t, kind, tp, t.ScanFrom(kind, tp.Partition, start.Offset, end.Offset))
				default:
					e.scanFrom(t, kind, tp, t.ScanFrom(kind, tp.Partition, start.Offset, first.Offset))
				}
			}
			tryAgain(failed)
		}})
	}
}

func (e *Engine) scanFrom(t *topic, kind partition.ScanKind, tp catalog.TopicPartition, offset int64) {
	session := t.scans[kind].session
	t.scans[kind].subscriptions = append(t.scans[kind].subscriptions, e.subscribe(kafka.Subscription{TopicPartition: tp, TopicID: t.ID, Offset: offset, Epoch: -1}, reader{
		consumer: ConsumerID{Purpose: scanPurposes[kind], Topic: t.Name},
		take: func(records []*kgo.Record, _ int64) {
			if t.ScanSession(kind) == session {
				t.Scan(kind, tp.Partition, records)
			}
		},
		fail: func(err error) {
			e.readFailed(t, err)
			e.after(2*retryBackoff, func() {
				if t.ScanSession(kind) == session {
					t.StopScan(kind)
				}
			})
		},
	}))
}
