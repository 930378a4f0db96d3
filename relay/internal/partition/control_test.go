package partition_test

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// These bytes are in users' topics, so every later release must read them.
const (
	pinnedCommand = "0103108f4e80808080808080f0ff0108000c74656e616e740674ff330e80c0e285e3680000c8375bd3"
	pinnedBackup  = "01020c6b64656c61799a010eca046b64656c61793a323a41514944424155474277674a4367734d44513450454141414141414141414141414141414141414141414d4141414141414141414277414141414141414141492f2f2f2f2f2f2f2f2f2f3841414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414142415141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414141414153743743730a060212f5ffffffffffffffff010206040002f39b5f0b"
	// A copy under the second rules that has been through the filters below 20, and was last moved by 1/9.
	copyFormatTwo = "02" + "0102030405060708090a0b0c0d0e0f10" + "040e0e0e80c0e285e368e094e685e368e094e685e36800" + "04" + "28" + "02" + "12" + epochHex
)

var (
	exampleCommand = partition.Command{Action: partition.MoveBy, Ms: -5000, Rate: math.Inf(1), Conditions: []partition.Condition{
		{Field: partition.ByHeader, Name: "tenant", Value: "t\xff3"}, {Field: partition.ByDueTo, Number: epochMs},
	}}
	exampleBackup = partition.Backup{
		Group: "kdelay", Nonce: 77, Offset: 9,
		Checkpoint: offsets.Checkpoint{TopicID: pinnedTopicID, Sequence: 3, Low: 7, Read: 8, Frontier: offsets.NoFrontier, Epoch: 1, Confirmed: true},
		Layout:     []partition.Segment{{From: 5, Span: 3, Records: 1, Gaps: []byte{0, 2}, First: 9, Digest: 1<<63 + 5, Stamped: true, Codec: kgo.CodecLz4}},
	}
)

func controlAt(t *testing.T, offset int64, value []byte) *kgo.Record {
	t.Helper()
	record := copyAt(t, 2, offset, controlHeader)
	record.Value, record.Timestamp = value, time.UnixMilli(epochMs)
	return record
}

func commandIn(record *kgo.Record) (partition.Command, bool, error) {
	parsed := partition.Parse(formatOne, record)
	return partition.ParseCommand(record, &parsed)
}

func TestCommandsAndBackupsAreWrittenAndRead(t *testing.T) {
	for want, record := range map[string]*kgo.Record{pinnedCommand: exampleCommand.Record(delayTopic, pinnedTopicID, 2), pinnedBackup: exampleBackup.Record(delayTopic, 2)} {
		if expectCopyHeaders(t, record, controlHeader); hex.EncodeToString(record.Value) != want {
			t.Fatalf("wrote %x, want %s", record.Value, want)
		}
	}
	if got, ok, err := commandIn(controlAt(t, 9, unhex(t, pinnedCommand))); !ok || err != nil || !reflect.DeepEqual(got, exampleCommand) {
		t.Errorf("read %+v, %t, %v", got, ok, err)
	}
	if got, ok, err := partition.ParseBackup(pinnedTopicID, controlAt(t, 9, unhex(t, pinnedBackup))); !ok || err != nil || !reflect.DeepEqual(got, exampleBackup) {
		t.Errorf("read %+v, %t, %v", got, ok, err)
	}
}

func TestCopyFormatTwoIsRead(t *testing.T) {
	record := copyAt(t, 2, 30, copyFormatTwo)
	record.Headers = slices.Insert(record.Headers, 0, kgo.RecordHeader{Key: "delay-expires"}) // null, which the first rules refuse
	want := partition.Provenance{
		Replaces: 7, Origin: 7, Source: 7, Sent: epochMs, Due: epochMs + 30_000, KeyTime: epochMs + 30_000,
		Rules: header.Rules2, Filtered: 20, Moved: partition.Rank{Partition: 1, Origin: 9, Timestamp: epochMs},
	}
	if got := partition.Parse(formatOne, record); got.Err != nil || got.Provenance != want {
		t.Errorf("read %+v", got)
	}
}

func TestNoDamageToACommandOrABackupGoesUnnoticed(t *testing.T) {
	for _, sound := range [][]byte{unhex(t, pinnedCommand), unhex(t, pinnedBackup)} {
		var damaged [][]byte
		for at := range sound {
			flipped := slices.Clone(sound)
			flipped[at] ^= 1 << (at % 8)
			damaged = append(damaged, flipped, sound[:at])
		}
		for _, value := range damaged {
			_, isCommand, commandErr := commandIn(controlAt(t, 9, value))
			_, isBackup, backupErr := partition.ParseBackup(pinnedTopicID, controlAt(t, 9, value))
			if isCommand || isBackup || commandErr != nil || backupErr != nil {
				t.Fatalf("%x is believed, or taken for a newer format", value)
			}
		}
	}
}

func TestAControlRecordOfALaterReleaseStopsItsPartition(t *testing.T) {
	for why, text := range map[string]string{"version": "0203", "kind": "0163", "action": "0103" + "7e0000", "field": "0103" + "0a0000" + "7e000000"} {
		value := binary.BigEndian.AppendUint32(unhex(t, text), crc32.ChecksumIEEE(unhex(t, text)))
		p := owning(t, 7, 9, sentAt(7, header.Cancel("a")), controlAt(t, 8, value))
		if batch := p.Plan(epochMs, partition.Limit{Writes: 10, Bytes: 1000, CheckpointOnly: true}, acceptAll{}); !partition.IsNewerFormat(p.Refusal()) || batch != nil {
			t.Errorf("after a new %s, the refusal is %v and the plan %+v", why, p.Refusal(), batch)
		}
	}
}

func TestWhichBackupIsInForce(t *testing.T) {
	backup := func(group string, epoch int64, confirmed, mirrored bool) partition.Backup {
		return partition.Backup{Group: group, Mirrored: mirrored, Checkpoint: offsets.Checkpoint{Lineage: uint64(group[0]), Epoch: epoch, Confirmed: confirmed}}
	}
	for why, log := range map[string][]partition.Backup{
		"the first bid":                       {backup("winner", 1, false, false), backup("loser", 1, false, false)},
		"a confirmed one, over a bid":         {backup("loser", 1, false, false), backup("winner", 1, true, false), backup("loser", 1, false, false)},
		"the higher epoch, wherever it is":    {backup("winner", 2, true, false), backup("loser", 1, true, false)},
		"the topic's own, over its source's":  {backup("loser", 5, true, true), backup("winner", 1, true, false), backup("loser", 9, true, true)},
		"the later, of one epoch's confirmed": {backup("loser", 1, true, false), backup("winner", 1, true, false)},
	} {
		var inForce partition.Backup
		for _, next := range log {
			inForce.Note(next)
		}
		if inForce.Group != "winner" {
			t.Errorf("%s is not in force", why)
		}
	}
}
