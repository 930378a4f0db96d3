package partition_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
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

// These bytes are in users' topics, so every later release must read them. All are of
// partition 2, and of records that were sent at epochMs from offset 7 on.
const (
	copyPrefix = "01" + "0102030405060708090a0b0c0d0e0f10" + "04" // version, topic id, partition
	epochHex   = "80c0e285e368"

	// It replaces -1, and has the origin -1 and the key time -1.
	controlHeader = copyPrefix + "01" + "01" + "00" + "00" + "00" + "01" + "00"
	// Version, kind, the offsets 7 and 8, the time, whether it was live, and the CRC.
	liveArrival    = "01" + "01" + "0e" + "10" + epochHex + "02" + "08512721"
	backlogArrival = "01" + "01" + "0e" + "10" + epochHex + "00" + "e65f460d"

	// Its due time and its key time are 0. That of a bad record says when it was found bad.
	timelessCopy    = copyPrefix + "0e" + "0e" + "0e" + epochHex + "00" + "00" + "00"
	timelessBadCopy = copyPrefix + "0e" + "0e" + "0e" + epochHex + "00" + "00" + epochHex
)

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	bytes, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return bytes
}

func sentAt(offset int64, headers ...kgo.RecordHeader) *kgo.Record {
	return &kgo.Record{Partition: 2, Offset: offset, Timestamp: time.UnixMilli(epochMs), Headers: headers}
}

// owning returns partition 2 with these records read. Its log ended at end when it
// was taken up, and now begins at start.
func owning(t *testing.T, start, end int64, records ...*kgo.Record) *partition.Partition {
	t.Helper()
	store, err := partition.Open(wheeltest.NewMemory(), wheel.DefaultLimits(), "group", func() uint64 { return 1 })
	if err != nil {
		t.Fatal(err)
	}
	topic := store.NewTopic(delayTopic, pinnedTopicID, 3, partition.Policy{MixedGroup: true})
	p := topic.Partition(2)
	log := partition.LogState{Committed: partition.NoOffset, Start: 7, End: end, CommitEpochEnd: partition.NoOffset, OwnEpochEnd: end}
	if _, err := topic.Resume(p, log, partition.Active, epochMs); err != nil {
		t.Fatal(err)
	}
	p.Ingest(records, epochMs)
	p.LogStartsAt(start)
	topic.Advance(epochMs)
	return p
}

// rescued returns what is written for a record at offset 7 that Kafka has dropped.
func rescued(t *testing.T, record *kgo.Record) *kgo.Record {
	t.Helper()
	return planned(t, owning(t, 8, 8, record), partition.Rescue)
}

func planned(t *testing.T, p *partition.Partition, need partition.Reason) *kgo.Record {
	t.Helper()
	if batch := p.Plan(epochMs, partition.Limit{Writes: 10, Bytes: 10_000}, acceptAll{}); batch != nil {
		for _, w := range batch.Writes {
			if w.Kind == partition.Append && w.Reason == need {
				return w.Record
			}
		}
	}
	t.Fatalf("no %s was planned", need)
	return nil
}

// expectCopyHeaders checks the kdelay-copy headers, and that they are the last.
func expectCopyHeaders(t *testing.T, record *kgo.Record, want ...string) {
	t.Helper()
	var got []string
	for _, h := range record.Headers {
		if h.Key == "kdelay-copy" || got != nil {
			got = append(got, hex.EncodeToString(h.Value))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("wrote %s, want %s", got, want)
	}
}

func TestAControlRecordIsWritten(t *testing.T) {
	for end, want := range map[int64]string{7: liveArrival, 9: backlogArrival} {
		record := planned(t, owning(t, 7, end, sentAt(7, header.Cancel("a")), sentAt(8, header.Cancel("b"))), partition.Control)
		if got := hex.EncodeToString(record.Value); got != want || record.Key != nil || len(record.Headers) != 1 {
			t.Errorf("wrote %s with the key %x and %d headers, want %s", got, record.Key, len(record.Headers), want)
		}
		expectCopyHeaders(t, record, controlHeader)
	}
}

// movedBy returns the offsets whose records a control record at offset 9 dates to
// epochMs, though their producer said otherwise.
func movedBy(t *testing.T, copyHeader string, value []byte) (moved []int64) {
	t.Helper()
	record := copyAt(t, 2, 9, copyHeader)
	record.Value = value
	ranking := partition.NewRanking(pinnedTopicID)
	ranking.Note(record)
	for offset := range int64(12) {
		switch got := ranking.WrittenAt(partition.Contender{Rank: partition.Rank{Partition: 2, Origin: offset, Timestamp: 1}}); got {
		case epochMs:
			moved = append(moved, offset)
		case 1:
		default:
			t.Errorf("%x dates offset %d to %d", value, offset, got)
		}
	}
	return moved
}

func TestAControlRecordIsRead(t *testing.T) {
	record := copyAt(t, 2, 9, controlHeader)
	record.Value = unhex(t, backlogArrival)
	if got := partition.Parse(formatOne, record); !got.IsControl() || !got.Cancel || got.Err != nil {
		t.Errorf("read %+v", got)
	}
	if first, ok := partition.FirstArrived(pinnedTopicID, record); first != 7 || !ok {
		t.Errorf("a backlog's arrival starts at %d (%t)", first, ok)
	}
	if moved := movedBy(t, controlHeader, record.Value); moved != nil {
		t.Errorf("a backlog's arrival dates the offsets %v", moved)
	}
	if moved := movedBy(t, controlHeader, unhex(t, liveArrival)); !slices.Equal(moved, []int64{7, 8}) {
		t.Errorf("a live arrival dates the offsets %v", moved)
	}
}

func TestADamagedControlRecordIsNotBelieved(t *testing.T) {
	sound := unhex(t, liveArrival)
	sealed := func(text string) []byte {
		return binary.BigEndian.AppendUint32(unhex(t, text), crc32.ChecksumIEEE(unhex(t, text)))
	}
	damaged := map[string][]byte{
		"a byte more":         append(slices.Clone(sound), 0),
		"a later version":     sealed("02010e10" + epochHex + "02"),
		"another kind":        sealed("01020e10" + epochHex + "02"),
		"a number less":       sealed("01010e10" + epochHex),
		"a number more":       sealed("01010e10" + epochHex + "0200"),
		"half a number":       sealed("01010e10" + epochHex + "82"),
		"a reversed range":    sealed("0101100e" + epochHex + "02"),
		"a range with itself": sealed("01010e12" + epochHex + "02"),
	}
	for size := range sound {
		damaged[fmt.Sprint("a cut at ", size)] = sound[:size]
	}
	for bit := range 8 * len(sound) {
		flipped := slices.Clone(sound)
		flipped[bit/8] ^= 1 << (bit % 8)
		damaged[fmt.Sprint("a flip of bit ", bit)] = flipped
	}
	for why, value := range damaged {
		record := copyAt(t, 2, 9, controlHeader)
		record.Value = value
		if _, believed := partition.FirstArrived(pinnedTopicID, record); believed {
			t.Errorf("one with %s is believed", why)
		}
		if pending, _ := owning(t, 7, 10, record).Pending(); pending != 0 {
			t.Errorf("one with %s is pending", why)
		}
	}
	for why, copyHeader := range map[string]string{"a copy of a record": copyFormatOne, "a header cut short": controlHeader[:len(controlHeader)-2]} {
		if moved := movedBy(t, copyHeader, sound); moved != nil {
			t.Errorf("the value of %s dates the offsets %v", why, moved)
		}
	}
}

func TestATimelessCopyIsWrittenAndRead(t *testing.T) {
	for _, c := range []struct {
		headers []kgo.RecordHeader
		want    string
		badAt   int64
	}{
		{nil, timelessCopy, 0},
		{[]kgo.RecordHeader{{Key: "deliver-at", Value: []byte("soon")}}, timelessBadCopy, epochMs},
		{[]kgo.RecordHeader{{Key: "kdelay-copy", Value: []byte("forged")}}, timelessBadCopy, epochMs}, // the copy lacks what was bad
	} {
		record := rescued(t, sentAt(7, c.headers...))
		expectCopyHeaders(t, record, c.want)

		record.Offset = 8
		got := partition.Parse(formatOne, record)
		want := partition.Provenance{Replaces: 7, Origin: 7, Source: 7, Sent: epochMs, Refused: c.badAt, Rules: header.Rules1}
		if !got.Copied || got.Cancel || got.Provenance != want || (got.Err != nil) != (c.badAt != 0) || got.Key() != (offsets.Key{Due: offsets.Timeless, Origin: 8, Offset: 8}) {
			t.Errorf("with %s, read %+v", c.headers, got)
		}
	}
}

func TestTheByteBeforeACopyHeaderIsWrittenAndRead(t *testing.T) {
	for _, c := range []struct {
		codec       kgo.CompressionCodecType
		stamped, id bool
		want        []string
	}{
		{kgo.CodecNone, false, true, nil},
		{kgo.CodecNone, true, false, nil},
		{kgo.CodecGzip, false, false, []string{"01"}},
		{kgo.CodecSnappy, false, true, []string{"02"}},
		{kgo.CodecLz4, true, false, []string{"03"}},
		{kgo.CodecZstd, false, false, []string{"04"}},
		{kgo.CodecNone, true, true, []string{"80"}},
		{kgo.CodecZstd, true, true, []string{"84"}},
	} {
		original, attrs := sentAt(7, header.At(time.UnixMilli(epochMs+30_000))), kgo.RecordAttrsOpts{Codec: c.codec}
		if c.stamped {
			attrs.TimestampType = 1
		}
		if original.Attrs = kgo.NewRecordAttrs(attrs); c.id {
			original.Headers = append(original.Headers, header.ID("a"))
		}
		record := rescued(t, original)
		expectCopyHeaders(t, record, append(c.want, copyFormatOne)...)

		// The copy's own batch says nothing of its producer's.
		record.Offset, record.Attrs = 8, kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Codec: kgo.CodecSnappy, TimestampType: 1})
		if got := partition.Parse(formatOne, record); !got.Copied || got.Codec != c.codec || got.Stamped != (c.stamped && c.id) {
			t.Errorf("%+v was read as %+v", c, got)
		}
	}
}
