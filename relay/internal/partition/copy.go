package partition

import (
	"bytes"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/compression"
)

// The copy header is a version, the topic's id, and as signed varints the partition and
// the numbers of [Provenance] in the order of its fields. Version 1 ends before Rules,
// and is written wherever it says all, so that the first release can read it.
const (
	copyVersion1, copyVersion2 = 1, 2
	copyFieldsAt               = 1 + 16
)

// NoOffset stands where there is no offset to name.
const NoOffset = -1

// voidTime is the key time of a copy that holds no record, and only settles the
// offset that it replaces.
const voidTime = -1

// Provenance is what a record keeps when the relay writes it again. Times are
// Unix milliseconds.
type Provenance struct {
	Replaces int64 // the offset that a copy settles; NoOffset in an original
	Origin   int64 // ranks it among records of one due time or one id; -1 once Kafka has cut the whole log
	Source   int64 // where its producer wrote it: the origin, unless Kafka truncated that
	Sent     int64 // the original's timestamp
	Due      int64 // as the user sees it; offsets.Timeless until it has a time
	KeyTime  int64 // when its turn comes: the due time, or later for a retry
	Refused  int64 // when its target first refused it, or 0; without a time, when it was found to be bad

	Rules    header.Rules // by which its headers are read
	Filtered int64        // it has been through the filters below this offset
	Moved    Rank         // the last move that it took, if any
}

func appendCopyHeader(dst []byte, topicID [16]byte, partition int32, p Provenance) []byte {
	w := fieldWriter(append(append(dst, copyVersion1), topicID[:]...))
	w = w.ints(int64(partition), p.Replaces, p.Origin, p.Source, p.Sent, p.Due, p.KeyTime, p.Refused)
	if p.Rules > header.Rules1 || p.Filtered != 0 || p.Moved != (Rank{}) {
		w[len(dst)] = copyVersion2
		w = w.ints(int64(p.Rules), p.Filtered, int64(p.Moved.Partition), p.Moved.Origin, p.Moved.Timestamp)
	}
	return w
}

// original is what a copy's own batch does not tell of its producer's: the codec, and
// whether the broker set the timestamp.
//
// Unless it is zero, it is the one byte of another kdelay-copy header, just before
// the real one. Every release reads only the last header of that name and passes none
// of them on, so one that knows nothing of this can share the group.
type original byte

const originalStamped original = 0x80 // the other bits are Kafka's number for the codec

func (r *ParsedRecord) original() original {
	if r.Stamped && r.ID != nil { // it matters only to ids
		return original(r.Codec) | originalStamped
	}
	return original(r.Codec)
}

func parseOriginal(headers []kgo.RecordHeader) (codec compression.Codec, stamped bool) {
	if at := len(headers) - 2; at >= 0 && headers[at].Key == header.NameCopy && len(headers[at].Value) == 1 {
		o := original(headers[at].Value[0])
		return compression.Codec(o &^ originalStamped), o&originalStamped != 0
	}
	return kgo.CodecNone, false
}

var errForeignCopy = errors.New("the record has a kdelay-copy header that no relay wrote to this place; remove that header when you send a record on")

// parseCopyHeader reads the header of the record at this place.
func parseCopyHeader(value []byte, topicID [16]byte, partition int32, offset int64) (Provenance, error) {
	if len(value) < copyFieldsAt || value[0] != copyVersion1 && value[0] != copyVersion2 || [16]byte(value[1:copyFieldsAt]) != topicID {
		return Provenance{}, errForeignCopy
	}
	r := fieldReader{rest: value[copyFieldsAt:]}
	writtenTo, rules := r.int(), int64(header.Rules1)
	p := Provenance{Replaces: r.int(), Origin: r.int(), Source: r.int(), Sent: r.int(), Due: r.int(), KeyTime: r.int(), Refused: r.int()}
	if value[0] == copyVersion2 {
		rules, p.Filtered, p.Moved = r.int(), r.int(), Rank{Partition: int32(r.int()), Origin: r.int(), Timestamp: r.int()}
	}
	p.Rules = header.Rules(rules)
	whole := r.whole() && int64(header.Rules1) <= rules && rules <= int64(header.LatestRules)
	placed := writtenTo == int64(partition) && -1 <= p.Origin && p.Origin <= offset && NoOffset <= p.Replaces && p.Replaces < offset
	timed := p.KeyTime == voidTime || 0 < p.Due && p.Due <= p.KeyTime || p.Due == offsets.Timeless && p.KeyTime == offsets.Timeless
	if !whole || !placed || !timed {
		return Provenance{}, errForeignCopy
	}
	return p, nil
}

// controlTopic returns the topic that a control record was written to, if the record is
// one, and of a partition with this number. That can be another topic than it now lies in.
func controlTopic(record *kgo.Record) (topicID [16]byte, ok bool) {
	if len(record.Headers) == 0 {
		return topicID, false
	}
	// A mirror may add headers of its own.
	at := slices.IndexFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == header.NameCopy })
	if at < 0 || len(record.Headers[at].Value) < copyFieldsAt {
		return topicID, false
	}
	value := record.Headers[at].Value
	topicID = [16]byte(value[1:copyFieldsAt])
	var buffer [64]byte
	return topicID, bytes.Equal(value, appendCopyHeader(buffer[:0], topicID, record.Partition, controlProvenance))
}
