package partition_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

func stamped(record *kgo.Record, laterMs int64) *kgo.Record {
	const logAppendTime = 1
	record.Attrs, record.Timestamp = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{TimestampType: logAppendTime}), time.UnixMilli(epochMs+laterMs)
	return record
}

func TestATopicsFirstIDDoesNotHaveItsBacklogScanned(t *testing.T) {
	topic := newTopic(t, 2)
	p := resume(t, topic, 0, committed(offsets.Checkpoint{}, 0), partition.Active)
	p.Ingest([]*kgo.Record{dueAt(0, 0, 2*epochMs), dueAt(0, 1, 2*epochMs), stamped(dueAt(0, 2, 2*epochMs, header.ID("a")), 0)}, epochMs)
	topic.Advance(epochMs)
	if topic.ScanFrom(partition.MainScan, 0, 0, 0); topic.ScanPosition(partition.MainScan, 0) != 2 {
		t.Errorf("the scan starts at %d, and the first id is at 2", topic.ScanPosition(partition.MainScan, 0))
	}
}

func TestANewcomerGetsTheCancelThatTheMainScanLeavesOut(t *testing.T) {
	settled := &kgo.Record{Partition: 0, Offset: 0, Headers: []kgo.RecordHeader{header.Cancel("none")}}
	cancel := &kgo.Record{Partition: 0, Offset: 2, Headers: []kgo.RecordHeader{header.Cancel("b")}}
	logs := [][]*kgo.Record{
		{stamped(settled, 0), stamped(dueAt(0, 1, 2*epochMs, header.ID("a")), 0), stamped(cancel, 1)},
		{stamped(dueAt(1, 0, epochMs, header.ID("b")), 0)},
	}

	for name, scansFirst := range map[string]bool{"already": true, "later": false} {
		topic := newTopic(t, 2)
		advance := func() {
			request := topic.NewEndOffsetRequest(epochMs)
			for number, end := range []int64{3, 1, 0} {
				topic.EndOffset(request, int32(number), end)
			}
			topic.Advance(epochMs)
		}
		scan := func(kind partition.ScanKind) {
			for number, log := range logs {
				topic.Scan(kind, int32(number), log)
			}
		}
		first := resume(t, topic, 0, committed(offsets.Checkpoint{Sequence: 1, Low: 1, Read: 1, Frontier: offsets.NoFrontier}, 3), partition.Active)
		first.Ingest(logs[0], epochMs)
		advance()
		topic.ScanFrom(partition.MainScan, 0, 0, 0)
		topic.ScanFrom(partition.MainScan, 1, 0, 0)
		if scansFirst {
			scan(partition.MainScan)
		}

		newcomer := resume(t, topic, 1, committed(offsets.Checkpoint{}, 1), partition.Active)
		newcomer.Ingest(logs[1], epochMs)
		topic.Advance(epochMs)
		topic.ScanFrom(partition.Backfill, 0, 0, 0)
		topic.ScanFrom(partition.Backfill, 1, 0, 0)
		scan(partition.MainScan)
		scan(partition.Backfill)
		advance()
		advance()
		batch := newcomer.Plan(epochMs, partition.Limit{Writes: 10, Bytes: 1000, Deliveries: 10}, acceptAll{})
		if batch == nil || len(batch.Writes) != 1 || batch.Writes[0].Reason != partition.Cancel {
			t.Errorf("when it is left out %s, the newcomer plans %+v", name, batch)
		}
	}
}
