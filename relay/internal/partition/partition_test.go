package partition_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

const (
	delayTopic = "delay-orders"
	epochMs    = 1_800_000_000_000
)

type acceptAll struct{}

func (acceptAll) Validate(partition.Kind, *kgo.Record) *partition.Rejection { return nil }

// resumeUncommitted takes up partition 2, which has one record, at offset 7, and no commit.
func resumeUncommitted(t testing.TB, backend wheel.Backend, lineage uint64) (*partition.StateStore, *partition.Topic, partition.Resumption) {
	t.Helper()
	store, err := partition.Open(backend, wheel.DefaultLimits(), "group", func() uint64 { return lineage })
	if err != nil {
		t.Fatal(err)
	}
	topic := store.NewTopic(delayTopic, pinnedTopicID, 3, partition.Policy{HasDefaultDelay: true, DefaultDelayMs: 30_000, MixedGroup: true})
	found := partition.LogState{Committed: partition.NoOffset, Start: 7, End: 8, CommitEpochEnd: partition.NoOffset, OwnEpochEnd: 8}
	how, err := topic.Resume(topic.Partition(2), found, partition.Active, epochMs)
	if err != nil {
		t.Fatal(err)
	}
	topic.Partition(2).Ingest([]*kgo.Record{{Partition: 2, Offset: 7, Timestamp: time.UnixMilli(epochMs)}}, epochMs)
	topic.Advance(epochMs)
	return store, topic, how
}

type missingTarget struct{ ageMs int64 }

func (m missingTarget) Validate(kind partition.Kind, _ *kgo.Record) *partition.Rejection {
	if kind != partition.Delivery {
		return nil
	}
	return &partition.Rejection{Reason: partition.Unavailable, SinceMs: epochMs, AgeMs: m.ageMs}
}

func TestOldNewsOfAMissingTargetMakesNoDeadLetter(t *testing.T) {
	const now = epochMs + 32_000
	for ageMs, want := range map[int64]bool{1000: true, 1001: false} {
		_, topic, _ := resumeUncommitted(t, wheeltest.NewMemory(), 1)
		topic.RetryForMs = 1000
		p := topic.Partition(2)
		p.Ingest([]*kgo.Record{copyAt(t, 2, 8, copyFormatOne)}, now)
		topic.EndOffset(topic.NewEndOffsetRequest(now), 2, 9)
		batch := p.Plan(now, partition.Limit{Writes: 10, Bytes: 1000, Deliveries: 10}, missingTarget{ageMs})
		if got := batch != nil && batch.Writes[0].Reason == partition.TargetUnavailable; got != want {
			t.Errorf("2 s after its time, on news %d ms old: dead-lettered is %t", ageMs, got)
		}
	}
}

func TestAFirstReadingOutlivesACrashBeforeAnyCommit(t *testing.T) {
	backend := wheeltest.NewMemory()
	store, _, _ := resumeUncommitted(t, backend, 1)
	store.Save(epochMs)

	_, topic, how := resumeUncommitted(t, backend.Crash(func(waiting int) int { return waiting }), 2)
	p := topic.Partition(2)
	if pending, _ := p.Pending(); !how.Warm || pending != 1 || p.Checkpoint().Lineage != 2 {
		t.Errorf("resumed as %+v, with %d pending under %+v", how, pending, p.Checkpoint())
	}
}

func TestOnlyTheRelaysOwnTransactionMakesTheBarrierWaitForTheHighWatermark(t *testing.T) {
	const copyAt = 20
	commit := func(b *partition.Batch) {
		b.Writes[0].Record.Offset = copyAt
		b.Appended(&b.Writes[0])
		b.Commit()
	}
	for name, c := range map[string]struct {
		end        func(*partition.Batch)
		lastStable int64
		wantHigh   bool
	}{
		"its markers are not written yet": {commit, copyAt, true},
		"they are":                        {commit, copyAt + 2, false},
		"a producer's is open before it":  {commit, copyAt - 1, false},
		"it aborted, at an unknown place": {(*partition.Batch).Abort, copyAt, true},
	} {
		_, topic, _ := resumeUncommitted(t, wheeltest.NewMemory(), 1)
		p, request := topic.Partition(2), func() partition.EndOffsetRequest { return topic.RequestFor(topic.NewEndOffsetRequest(epochMs), 2) }
		topic.EndOffset(request(), 2, 8)
		batch := p.Plan(epochMs, partition.Limit{Writes: 10, Bytes: 1000}, acceptAll{}) // the copy for a default delay
		if !request().High {
			t.Fatal("while its copy is in flight, it asks for the last stable offset")
		}
		if c.end(batch); !request().High {
			topic.EndOffset(request(), 2, c.lastStable)
		}
		if request().High != c.wantHigh {
			t.Errorf("%s: it asks for the high watermark: %t", name, !c.wantHigh)
		}
		topic.EndOffset(request(), 2, copyAt+2)
		if p.Ingest([]*kgo.Record{dueAt(2, copyAt+1, 2*epochMs)}, epochMs); request().High {
			t.Errorf("%s: it asks for the high watermark after reading past its transaction", name)
		}
	}
}

func TestOverdueRecordsDoNotKeepOthersFromBeingCarried(t *testing.T) {
	const count, now = 100, epochMs + 60_000
	topic := newTopic(t, 1)
	topic.RetentionMs = 100_000
	p := resume(t, topic, 0, committed(offsets.Checkpoint{}, count), partition.Active)
	records := []*kgo.Record{dueAt(0, 0, 2*epochMs)}
	for offset := int64(1); offset < count; offset++ {
		records = append(records, dueAt(0, offset, now))
		records[offset].Timestamp = time.UnixMilli(now)
	}
	p.Ingest(records, now)
	topic.EndOffset(topic.NewEndOffsetRequest(now), 0, count)
	topic.Advance(now)
	for range 2 {
		batch := p.Plan(now, partition.Limit{Writes: 5, Bytes: 10_000, Deliveries: 5}, acceptAll{})
		if slices.ContainsFunc(batch.Writes, func(w partition.Write) bool { return w.Reason == partition.Carry && w.Source == 0 }) {
			return
		}
		batch.Commit()
	}
	t.Error("two batches were all deliveries")
}

// tooLargeToCopy refuses every append that holds a record.
type tooLargeToCopy struct{}

func (tooLargeToCopy) Validate(kind partition.Kind, record *kgo.Record) *partition.Rejection {
	if kind == partition.Append && string(record.Value) == "large" {
		return &partition.Rejection{Reason: partition.Invalid, Detail: "it is too large"}
	}
	return nil
}

// served is a checkpoint of a group that has its claim.
func served(controls offsets.Controls) offsets.Checkpoint {
	return offsets.Checkpoint{Sequence: 1, Frontier: offsets.NoFrontier, Epoch: 1, Confirmed: true, Controls: controls}
}

// planAll returns a batch's writes, but for backups.
func planAll(topic *partition.Topic, p *partition.Partition, now int64) []partition.Write {
	position, _ := p.Position()
	topic.EndOffset(topic.NewEndOffsetRequest(now), p.Number(), position)
	topic.Advance(now)
	batch := p.Plan(now, partition.Limit{Writes: 10, Bytes: 10_000, Deliveries: 10}, tooLargeToCopy{})
	return slices.DeleteFunc(batch.Writes, func(w partition.Write) bool { return w.Reason == partition.BackUp })
}

func TestAPausedRecordThatCannotBeCarriedIsDeadLetteredBeforeRetentionTakesIt(t *testing.T) {
	topic := newTopic(t, 1)
	topic.RetentionMs = 100_000
	p := resume(t, topic, 0, committed(served(offsets.Controls{PausedUntil: offsets.Indefinitely}), 1), partition.Active)
	overdue := dueAt(0, 0, epochMs)
	overdue.Value = []byte("large")
	p.Ingest([]*kgo.Record{overdue}, epochMs)
	if writes := planAll(topic, p, epochMs+60_000); len(writes) == 0 || writes[0].Reason != partition.Rejected {
		t.Errorf("it writes %+v", writes)
	}
}

func TestARecordThatCannotBeGivenItsDefaultDelayStillReplacesTheLastOfItsID(t *testing.T) {
	topic := newTopic(t, 1)
	topic.HasDefaultDelay = true
	p := resume(t, topic, 0, committed(served(offsets.Controls{}), 2), partition.Active)
	untimed := &kgo.Record{Offset: 1, Value: []byte("large"), Headers: []kgo.RecordHeader{header.ID("a")}}
	p.Ingest([]*kgo.Record{stamped(dueAt(0, 0, 2*epochMs, header.ID("a")), 0), stamped(untimed, 0)}, epochMs)
	writes, checkpoint := planAll(topic, p, epochMs), p.Checkpoint()
	if len(writes) != 2 || writes[0].Reason != partition.Rejected {
		t.Fatalf("it writes %+v", writes)
	}
	// Without this, a replay would take the record for one that replaced nothing.
	writes[1].Record.Offset = 2
	if cancel := partition.Parse(&checkpoint, writes[1].Record); !cancel.Cancel || string(cancel.ID) != "a" {
		t.Errorf("its second write is %+v", cancel)
	}
}

func TestAnAdoptionsBackupTellsNoTime(t *testing.T) {
	p := resume(t, newTopic(t, 1), 0, committed(served(offsets.Controls{}), 0), partition.Active)
	adoption := partition.Backup{Group: "group", Checkpoint: p.Checkpoint()}
	adoption.Checkpoint.Epoch++
	p.Ingest([]*kgo.Record{stamped(adoption.Record(delayTopic, 0), 0)}, epochMs)
	if stamp := p.TakeStamp(); stamp != nil {
		t.Errorf("it took %+v for the time of a backup of its own", stamp)
	}
}
