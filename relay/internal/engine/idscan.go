package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// idScan is the reading of all partitions of a topic with ids, for the cancels and
// replacements that land in another partition than their record.
type idScan struct {
	session uint64
	fromMs  int64
	// subscriptions has each partition whose start is known. It is nil there while the scan is paused.
	subscriptions map[int32]*kafka.Subscription
	full          spell
	paused        bool
}

var scanPurposes = [...]Purpose{partition.MainScan: IDScan, partition.Backfill: Backfill}

// retryBackoff follows a request that failed, while the catalog is refreshed.
const retryBackoff = 100 * time.Millisecond

// tendScan starts and stops a scan as the topic asks.
func (e *Engine) tendScan(t *topic, kind partition.ScanKind) {
	if session := t.ScanSession(kind); session != t.scans[kind].session {
		e.stopScan(t, kind)
		numbers, fromMs := t.ToScan(kind)
		t.scans[kind] = idScan{session: session, fromMs: fromMs, subscriptions: map[int32]*kafka.Subscription{}}
		e.findScanStarts(t, kind, numbers)
	}
	// All topics' scans share a consumer, so one that is stuck must step out of its way.
	const stuckAfter = 100 * time.Millisecond
	switch s := &t.scans[kind]; {
	case !t.ScanFull(kind):
		if s.full = (spell{}); s.paused {
			s.paused = false
			for _, number := range slices.Sorted(maps.Keys(s.subscriptions)) {
				e.readScan(t, kind, number)
			}
		}
	case s.paused:
	case s.full.lasted(e.now) >= stuckAfter:
		e.pauseScan(s)
	default:
		e.wakeBy(s.full.began + stuckAfter)
	}
}

func (e *Engine) pauseScan(s *idScan) {
	s.paused = true
	for _, number := range slices.Sorted(maps.Keys(s.subscriptions)) {
		e.unsubscribe(new(s.subscriptions[number]))
		s.subscriptions[number] = nil
	}
}

func (e *Engine) stopScan(t *topic, kind partition.ScanKind) {
	e.pauseScan(&t.scans[kind])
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
					t.ScanFrom(kind, tp.Partition, start.Offset, end.Offset)
					e.readScan(t, kind, tp.Partition)
				default:
					t.ScanFrom(kind, tp.Partition, start.Offset, first.Offset)
					e.readScan(t, kind, tp.Partition)
				}
			}
			tryAgain(failed)
		}})
	}
}

// readScan reads a partition from where the scan has come to.
func (e *Engine) readScan(t *topic, kind partition.ScanKind, number int32) {
	s := &t.scans[kind]
	session := s.session
	e.unsubscribe(new(s.subscriptions[number]))
	if s.subscriptions[number] = nil; s.paused {
		return
	}
	from := kafka.Subscription{TopicPartition: t.partition(number), TopicID: t.ID, Offset: t.ScanPosition(kind, number), Epoch: -1}
	s.subscriptions[number] = e.subscribe(from, reader{
		consumer: scanPurposes[kind],
		full:     func() bool { return t.ScanFull(kind) },
		take: func(records []*kgo.Record, _ int64) {
			if t.ScanSession(kind) == session && t.Scan(kind, number, records) {
				e.readScan(t, kind, number)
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
	})
}
