package partition_test

import (
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

// copyFormatOne is in users' topics, so every later release must read it. It is a
// copy in partition 2 of the record at offset 7, sent at epochMs and due 30 s later.
const copyFormatOne = "010102030405060708090a0b0c0d0e0f10040e0e0e80c0e285e368e094e685e368e094e685e36800"

var pinnedTopicID = [16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}

func copyAt(t *testing.T, number int32, offset int64, value string) *kgo.Record {
	t.Helper()
	bytes, err := hex.DecodeString(value)
	if err != nil {
		t.Fatal(err)
	}
	return &kgo.Record{Partition: number, Offset: offset, Headers: []kgo.RecordHeader{{Key: header.NameCopy, Value: bytes}}}
}

func TestCopyFormatOneIsRead(t *testing.T) {
	got := partition.Interpret(pinnedTopicID, copyAt(t, 2, 8, copyFormatOne))
	want := partition.Provenance{Replaces: 7, Origin: 7, Source: 7, Sent: epochMs, Due: epochMs + 30_000, KeyTime: epochMs + 30_000}
	if got.Err != nil || !got.Copied || got.Provenance != want {
		t.Errorf("read %+v", got)
	}
}

func TestACopyHeaderThatNoRelayWroteThereIsABadHeader(t *testing.T) {
	for why, reading := range map[string]partition.Reading{
		"another topic":       partition.Interpret([16]byte{9}, copyAt(t, 2, 8, copyFormatOne)),
		"another partition":   partition.Interpret(pinnedTopicID, copyAt(t, 3, 8, copyFormatOne)),
		"ahead of its origin": partition.Interpret(pinnedTopicID, copyAt(t, 2, 6, copyFormatOne)),
		"cut short":           partition.Interpret(pinnedTopicID, copyAt(t, 2, 8, copyFormatOne[:len(copyFormatOne)-2])),
		"too long":            partition.Interpret(pinnedTopicID, copyAt(t, 2, 8, copyFormatOne+"00")),
	} {
		if reading.Err == nil || reading.Replaces != partition.NoOffset || reading.KeyTime != offsets.Timeless {
			t.Errorf("%s: read %+v", why, reading)
		}
	}
}

type openOutlet struct{}

func (openOutlet) Admit(partition.Kind, *kgo.Record) *partition.Refusal { return nil }

// resumeUncommitted takes up partition 2, which has one record, at offset 7, and no commit.
func resumeUncommitted(t *testing.T, backend wheel.Backend, lineage uint64) (*partition.Ledger, *partition.Topic, partition.Resumption) {
	t.Helper()
	ledger, err := partition.Open(backend, wheel.DefaultLimits(), "group", func() uint64 { return lineage })
	if err != nil {
		t.Fatal(err)
	}
	topic := ledger.NewTopic(delayTopic, pinnedTopicID, 3, partition.Policy{HasDefaultDelay: true, DefaultDelayMs: 30_000})
	found := partition.Found{Committed: partition.NoOffset, Start: 7, End: 8, CommitEpochEnd: partition.NoOffset, OwnEpochEnd: 8}
	how, err := topic.Resume(topic.Partition(2), found, epochMs)
	if err != nil {
		t.Fatal(err)
	}
	topic.Partition(2).Ingest([]*kgo.Record{{Partition: 2, Offset: 7, Timestamp: time.UnixMilli(epochMs)}}, epochMs)
	return ledger, topic, how
}

func TestCopyFormatOneIsWritten(t *testing.T) {
	_, topic, _ := resumeUncommitted(t, wheeltest.NewMemory(), 1)
	topic.Answer(topic.NewAsk(epochMs), 2, 8)
	batch := topic.Partition(2).Plan(epochMs, partition.Limit{Writes: 10, Bytes: 1000}, openOutlet{})
	if batch == nil || len(batch.Writes) != 1 {
		t.Fatalf("planned %+v, want one copy", batch)
	}
	headers := batch.Writes[0].Record.Headers
	if !slices.ContainsFunc(headers, func(h kgo.RecordHeader) bool {
		return h.Key == "kdelay-copy" && hex.EncodeToString(h.Value) == copyFormatOne
	}) {
		t.Errorf("wrote %x", headers)
	}
}

type missingTarget struct{ ageMs int64 }

func (m missingTarget) Admit(kind partition.Kind, _ *kgo.Record) *partition.Refusal {
	if kind != partition.Delivery {
		return nil
	}
	return &partition.Refusal{Obstacle: partition.Unavailable, SinceMs: epochMs, AgeMs: m.ageMs}
}

func TestOldNewsOfAMissingTargetMakesNoDeadLetter(t *testing.T) {
	const now = epochMs + 32_000
	for ageMs, want := range map[int64]bool{1000: true, 1001: false} {
		_, topic, _ := resumeUncommitted(t, wheeltest.NewMemory(), 1)
		topic.RetryForMs = 1000
		p := topic.Partition(2)
		p.Ingest([]*kgo.Record{copyAt(t, 2, 8, copyFormatOne)}, now)
		topic.Answer(topic.NewAsk(now), 2, 9)
		batch := p.Plan(now, partition.Limit{Writes: 10, Bytes: 1000, Deliveries: 10}, missingTarget{ageMs})
		if got := batch != nil && batch.Writes[0].Reason == partition.TargetUnavailable; got != want {
			t.Errorf("2 s after its time, on news %d ms old: dead-lettered is %t", ageMs, got)
		}
	}
}

func TestAFirstReadingOutlivesACrashBeforeAnyCommit(t *testing.T) {
	backend := wheeltest.NewMemory()
	ledger, _, _ := resumeUncommitted(t, backend, 1)
	ledger.Save(epochMs)

	_, topic, how := resumeUncommitted(t, backend.Crash(func(waiting int) int { return waiting }), 2)
	if p := topic.Partition(2); !how.Warm || p.Pending.Len() != 1 || p.Checkpoint.Lineage != 2 {
		t.Errorf("resumed as %+v, with %d pending under %+v", how, p.Pending.Len(), p.Checkpoint)
	}
}
