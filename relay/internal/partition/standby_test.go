package partition_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

func newTopic(t *testing.T, partitions int32) *partition.Topic {
	t.Helper()
	store, err := partition.Open(wheeltest.NewMemory(), wheel.DefaultLimits(), "group", func() uint64 { return 1 })
	if err != nil {
		t.Fatal(err)
	}
	return store.NewTopic(delayTopic, pinnedTopicID, partitions, partition.Policy{Target: "orders", MixedGroup: true})
}

// committed is a log with this end and, unless its sequence is 0, this commit.
func committed(checkpoint offsets.Checkpoint, end int64) partition.LogState {
	log := partition.LogState{Committed: partition.NoOffset, End: end, CommitEpochEnd: partition.NoOffset, OwnEpochEnd: partition.NoOffset}
	if checkpoint.TopicID = pinnedTopicID; checkpoint.Sequence > 0 {
		log.Committed, log.Metadata = checkpoint.Low, checkpoint.Metadata()
	}
	return log
}

func resume(t *testing.T, topic *partition.Topic, number int32, log partition.LogState, role partition.Role) *partition.Partition {
	t.Helper()
	p := topic.Partition(number)
	if _, err := topic.Resume(p, log, role, epochMs); err != nil {
		t.Fatal(err)
	}
	return p
}

func dueAt(number int32, offset, ms int64, more ...kgo.RecordHeader) *kgo.Record {
	at := kgo.RecordHeader{Key: "deliver-at", Value: strconv.AppendInt(nil, ms, 10)}
	return &kgo.Record{Partition: number, Offset: offset, Timestamp: time.UnixMilli(epochMs), Headers: append(more, at)}
}

func TestWhatAPeerHasDrainedIsDroppedInBoundedSteps(t *testing.T) {
	const count, maxPerStep = 50_000, 5000
	// The first record is far off, so low stands still and the frontier settles the rest.
	drained := committed(offsets.Checkpoint{Sequence: 9, Read: count, Frontier: offsets.Key{Due: epochMs + count}}, count)
	for name, catchUp := range map[string]func(*partition.Topic, *partition.Partition){
		"resumed":   func(topic *partition.Topic, _ *partition.Partition) { resume(t, topic, 0, drained, partition.Active) },
		"following": func(_ *partition.Topic, p *partition.Partition) { p.Follow(drained, count, partition.Standby) },
	} {
		topic := newTopic(t, 1)
		p := resume(t, topic, 0, committed(offsets.Checkpoint{}, count), partition.Standby)
		records := []*kgo.Record{dueAt(0, 0, 2*epochMs)}
		for offset := int64(1); offset < count; offset++ {
			records = append(records, dueAt(0, offset, epochMs+offset))
		}
		p.Ingest(records, epochMs)

		catchUp(topic, p)
		for before, more := int64(count), true; more; {
			more = topic.Advance(epochMs + count)
			pending, _ := p.Pending()
			if before-pending > maxPerStep {
				t.Fatalf("%s: one step settled %d records", name, before-pending)
			}
			before = pending
		}
		if pending, _ := p.Pending(); pending != 1 || !p.Ready() {
			t.Errorf("%s: %d records are left, and ready is %t", name, pending, p.Ready())
		}
	}
}

func TestAStandbyTakesOverOnlyOnceItHasReadTheOwnersAppends(t *testing.T) {
	topic := newTopic(t, 1)
	p := resume(t, topic, 0, committed(offsets.Checkpoint{}, 1), partition.Standby)
	p.Ingest([]*kgo.Record{dueAt(0, 0, epochMs)}, epochMs)
	topic.EndOffset(topic.NewEndOffsetRequest(epochMs), 0, 1)
	limit := partition.Limit{Writes: 10, Bytes: 1000, Deliveries: 10}

	if !p.Follow(committed(offsets.Checkpoint{Sequence: 1, Frontier: offsets.NoFrontier, Wrote: 2}, 2), 1, partition.Active) {
		t.Fatal("it must be resumed")
	}
	if topic.Advance(epochMs); p.Plan(epochMs, limit, acceptAll{}) != nil {
		t.Fatal("it writes too soon")
	}
	p.Ingest([]*kgo.Record{dueAt(0, 1, 2*epochMs)}, epochMs)
	topic.Advance(epochMs)
	topic.EndOffset(topic.NewEndOffsetRequest(epochMs), 0, 2)
	if batch := p.Plan(epochMs, limit, acceptAll{}); batch == nil || batch.Deliveries != 1 {
		t.Errorf("it planned %+v", batch)
	}
}

func TestANewcomerWaitsForItsBackfillAndHoldsUpNoOther(t *testing.T) {
	topic := newTopic(t, 2)
	logs := [][]*kgo.Record{{dueAt(0, 0, epochMs, header.ID("a"))}, {dueAt(1, 0, epochMs, header.ID("b"))}}
	scan := func(kind partition.ScanKind) {
		for number, log := range logs {
			topic.ScanFrom(kind, int32(number), 0, 0)
			topic.Scan(kind, int32(number), log)
		}
	}
	isDue := func(p *partition.Partition) bool {
		request := topic.NewEndOffsetRequest(epochMs)
		for number, end := range []int64{1, 1, 0} {
			topic.EndOffset(request, int32(number), end)
		}
		topic.Advance(epochMs)
		batch := p.Plan(epochMs, partition.Limit{Writes: 10, Bytes: 1000, Deliveries: 10}, acceptAll{})
		if batch == nil {
			return false
		}
		defer batch.Abort()
		return batch.Deliveries == 1
	}
	first := resume(t, topic, 0, committed(offsets.Checkpoint{}, 1), partition.Active)
	first.Ingest(logs[0], epochMs)
	topic.Advance(epochMs)
	scan(partition.MainScan)
	if !isDue(first) {
		t.Fatal("the first partition waits, though all has been scanned")
	}

	newcomer := resume(t, topic, 1, committed(offsets.Checkpoint{}, 1), partition.Active)
	if !isDue(first) {
		t.Error("the first partition waits for the newcomer to be read")
	}
	newcomer.Ingest(logs[1], epochMs)
	if !isDue(first) || isDue(newcomer) {
		t.Errorf("before the backfill, the first is due: %t, and the newcomer: %t", isDue(first), isDue(newcomer))
	}
	if scan(partition.Backfill); !isDue(newcomer) {
		t.Error("the newcomer waits after its backfill")
	}
}

func TestAStandbyKeepsACarriedRecordUntilItHasReadTheCopy(t *testing.T) {
	topic := newTopic(t, 1)
	p := resume(t, topic, 0, committed(offsets.Checkpoint{}, 1), partition.Standby)
	p.Ingest([]*kgo.Record{dueAt(0, 0, 2*epochMs, header.ID("a"))}, epochMs)
	p.Follow(committed(offsets.Checkpoint{Sequence: 1, Low: 1, Read: 1, Frontier: offsets.NoFrontier, Wrote: 2}, 2), 1, partition.Standby)
	topic.Advance(epochMs)
	if pending, _ := p.Pending(); pending != 1 || !p.Following() {
		t.Errorf("%d records are pending, so a cancel in another partition would find nothing", pending)
	}
}
