package partition

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/compression"
)

// copyVersion is the first byte of the copy header. The topic's id and the
// numbers of [Provenance] follow, as signed varints in the order of fields.
const copyVersion = 1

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
}

func appendCopyHeader(dst []byte, topicID [16]byte, partition int32, p Provenance) []byte {
	dst = append(append(dst, copyVersion), topicID[:]...)
	for _, field := range [...]int64{int64(partition), p.Replaces, p.Origin, p.Source, p.Sent, p.Due, p.KeyTime, p.Refused} {
		dst = binary.AppendVarint(dst, field)
	}
	return dst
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
	const start = 1 + len(topicID)
	if len(value) < start || value[0] != copyVersion || [16]byte(value[1:start]) != topicID {
		return Provenance{}, errForeignCopy
	}
	var p Provenance
	var writtenTo int64
	whole := readVarints(value[start:], &writtenTo, &p.Replaces, &p.Origin, &p.Source, &p.Sent, &p.Due, &p.KeyTime, &p.Refused)
	placed := writtenTo == int64(partition) && -1 <= p.Origin && p.Origin <= offset && NoOffset <= p.Replaces && p.Replaces < offset
	timed := p.KeyTime == voidTime || 0 < p.Due && p.Due <= p.KeyTime || p.Due == offsets.Timeless && p.KeyTime == offsets.Timeless
	if !whole || !placed || !timed {
		return Provenance{}, errForeignCopy
	}
	return p, nil
}
