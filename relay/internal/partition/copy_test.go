package partition_test

import (
	"encoding/hex"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel/wheeltest"
)

// copyFormatOne is in users' topics, so every later release must read it. It is a
// copy in partition 2 of the record at offset 7, sent at epochMs and due 30 s later.
const copyFormatOne = "010102030405060708090a0b0c0d0e0f10040e0e0e80c0e285e368e094e685e368e094e685e36800"

var pinnedTopicID = [16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}

// formatOne is the checkpoint of a partition that the first release has served.
var formatOne = &offsets.Checkpoint{TopicID: pinnedTopicID}

func copyAt(t *testing.T, number int32, offset int64, value string) *kgo.Record {
	t.Helper()
	bytes, err := hex.DecodeString(value)
	if err != nil {
		t.Fatal(err)
	}
	return &kgo.Record{Partition: number, Offset: offset, Headers: []kgo.RecordHeader{{Key: header.NameCopy, Value: bytes}}}
}

func TestCopyFormatOneIsRead(t *testing.T) {
	got := partition.Parse(formatOne, copyAt(t, 2, 8, copyFormatOne))
	want := partition.Provenance{Replaces: 7, Origin: 7, Source: 7, Sent: epochMs, Due: epochMs + 30_000, KeyTime: epochMs + 30_000, Rules: header.Rules1}
	if got.Err != nil || !got.Copied || got.Provenance != want {
		t.Errorf("read %+v", got)
	}
}

func TestACopyNamesItsProducersCodecInAHeaderBeforeTheLast(t *testing.T) {
	record := copyAt(t, 2, 8, copyFormatOne)
	record.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Codec: kgo.CodecZstd})
	if got := partition.Parse(formatOne, record); got.Codec != kgo.CodecNone {
		t.Errorf("a copy that names no codec was read as %+v", got)
	}
	record.Headers = slices.Insert(record.Headers, 0, kgo.RecordHeader{Key: "kdelay-copy", Value: []byte{3}})
	if got := partition.Parse(formatOne, record); !got.Copied || got.Codec != kgo.CodecLz4 {
		t.Errorf("a copy that names lz4 was read as %+v", got)
	}
}

func TestACopyHeaderThatNoRelayWroteThereIsABadHeader(t *testing.T) {
	for why, reading := range map[string]partition.ParsedRecord{
		"another topic":       partition.Parse(&offsets.Checkpoint{TopicID: [16]byte{9}}, copyAt(t, 2, 8, copyFormatOne)),
		"another partition":   partition.Parse(formatOne, copyAt(t, 3, 8, copyFormatOne)),
		"ahead of its origin": partition.Parse(formatOne, copyAt(t, 2, 6, copyFormatOne)),
		"cut short":           partition.Parse(formatOne, copyAt(t, 2, 8, copyFormatOne[:len(copyFormatOne)-2])),
		"too long":            partition.Parse(formatOne, copyAt(t, 2, 8, copyFormatOne+"00")),
	} {
		if reading.Err == nil || reading.Replaces != partition.NoOffset || reading.KeyTime != offsets.Timeless {
			t.Errorf("%s: read %+v", why, reading)
		}
	}
}

func TestCopyFormatOneIsWritten(t *testing.T) {
	_, topic, _ := resumeUncommitted(t, wheeltest.NewMemory(), 1)
	topic.EndOffset(topic.NewEndOffsetRequest(epochMs), 2, 8)
	batch := topic.Partition(2).Plan(epochMs, partition.Limit{Writes: 10, Bytes: 1000}, acceptAll{})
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
