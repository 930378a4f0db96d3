package partition

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// A control record is a note that a relay or a command leaves in a delay partition. It
// is a copy that holds no record and replaces no offset, which every release skips. Its
// value is the format's version, a kind, signed varints and strings, and a CRC-32 of all that.
const controlVersion = 1

// controlKind says what a control record's fields mean.
type controlKind byte

const (
	arrivalControl controlKind = 1 + iota
	backupControl
	commandControl
)

var controlProvenance = Provenance{Replaces: NoOffset, Origin: NoOffset, KeyTime: voidTime}

// ErrNewerControl means that a later release wrote a control record. Nothing may be
// delivered past it, as it could be a pause or a cancel.
var ErrNewerControl = errors.New("a control record is in a newer format")

// IsNewerFormat reports whether an error is about something that a later release wrote.
func IsNewerFormat(err error) bool {
	return errors.Is(err, ErrNewerControl) || errors.Is(err, offsets.ErrNewerFormat)
}

// IsControlRecord reports whether a record is a control record, of this topic or of one that it mirrors.
func IsControlRecord(record *kgo.Record) bool {
	_, ok := controlTopic(record)
	return ok
}

// controlRecord returns a control record for a command to produce, with a manual partitioner.
func controlRecord(topic string, topicID [16]byte, number int32, value []byte) *kgo.Record {
	bound := kgo.RecordHeader{Key: header.NameCopy, Value: appendCopyHeader(nil, topicID, number, controlProvenance)}
	return &kgo.Record{Topic: topic, Partition: number, Value: value, Headers: []kgo.RecordHeader{bound}}
}

// fieldWriter is a value in the making.
type fieldWriter []byte

func newControl(kind controlKind) fieldWriter { return fieldWriter{controlVersion, byte(kind)} }

func (w fieldWriter) ints(numbers ...int64) fieldWriter {
	for _, number := range numbers {
		w = binary.AppendVarint(w, number)
	}
	return w
}

func (w fieldWriter) text(s string) fieldWriter { return append(w.ints(int64(len(s))), s...) }

func (w fieldWriter) withSum() []byte { return binary.BigEndian.AppendUint32(w, crc32.ChecksumIEEE(w)) }

// fieldReader reads what a [fieldWriter] wrote.
type fieldReader struct {
	rest   []byte
	failed bool
}

func (r *fieldReader) int() int64 {
	number, size := binary.Varint(r.rest)
	r.rest, r.failed = r.rest[max(size, 0):], r.failed || size <= 0
	return number
}

func (r *fieldReader) text() string {
	size := r.int()
	if r.failed = r.failed || size < 0 || size > int64(len(r.rest)); r.failed {
		return ""
	}
	text := string(r.rest[:size])
	r.rest = r.rest[size:]
	return text
}

func (r *fieldReader) more() bool { return !r.failed && len(r.rest) > 0 }

// whole reports whether the value had exactly the fields that were read.
func (r *fieldReader) whole() bool { return !r.failed && len(r.rest) == 0 }

// openControl returns a control record's kind and fields. A damaged one has no kind.
func openControl(record *kgo.Record) (controlKind, fieldReader, error) {
	value := record.Value
	end := len(value) - crc32.Size
	switch {
	case end < 2 || binary.BigEndian.Uint32(value[end:]) != crc32.ChecksumIEEE(value[:end]):
		return 0, fieldReader{}, nil
	case value[0] > controlVersion || controlKind(value[1]) > commandControl:
		return 0, fieldReader{}, fmt.Errorf("%w (%d, of kind %d, at offset %d; this release reads up to %d)", ErrNewerControl, value[0], value[1], record.Offset, controlVersion)
	}
	return controlKind(value[1]), fieldReader{rest: value[2:end]}, nil
}

func intOf(flag bool) int64 {
	if flag {
		return 1
	}
	return 0
}
