package partition

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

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
	Refused  int64 // when its target first refused it, or 0
}

func (p *Provenance) fields() [7]*int64 {
	return [...]*int64{&p.Replaces, &p.Origin, &p.Source, &p.Sent, &p.Due, &p.KeyTime, &p.Refused}
}

func appendCopyHeader(dst []byte, topicID [16]byte, partition int32, p Provenance) []byte {
	dst = append(append(dst, copyVersion), topicID[:]...)
	dst = binary.AppendVarint(dst, int64(partition))
	for _, field := range p.fields() {
		dst = binary.AppendVarint(dst, *field)
	}
	return dst
}

// parseCodecHeader returns the codec of a copy's first producer. The copy's own
// batch does not tell, for a relay chose that codec.
//
// Unless it is none, the codec is the one byte of another kdelay-copy header, just
// before the real one. Every release reads only the last header of that name and
// passes none of them on, so one that knows nothing of codecs can share the group.
func parseCodecHeader(headers []kgo.RecordHeader) compression.Codec {
	if at := len(headers) - 2; at >= 0 && headers[at].Key == header.NameCopy && len(headers[at].Value) == 1 {
		return compression.Codec(headers[at].Value[0])
	}
	return kgo.CodecNone
}

var errForeignCopy = errors.New("the record has a kdelay-copy header that no relay wrote to this place; remove that header when you send a record on")

// parseCopyHeader reads the header of the record at this place.
func parseCopyHeader(value []byte, topicID [16]byte, partition int32, offset int64) (Provenance, error) {
	const start = 1 + len(topicID)
	if len(value) < start || value[0] != copyVersion || [16]byte(value[1:start]) != topicID {
		return Provenance{}, errForeignCopy
	}
	rest, whole := value[start:], true
	next := func() int64 {
		number, size := binary.Varint(rest)
		whole = whole && size > 0
		rest = rest[max(size, 0):]
		return number
	}
	var p Provenance
	writtenTo := next()
	for _, field := range p.fields() {
		*field = next()
	}
	placed := writtenTo == int64(partition) && -1 <= p.Origin && p.Origin <= offset && NoOffset <= p.Replaces && p.Replaces < offset
	timed := p.KeyTime == voidTime || 0 < p.Due && p.Due <= p.KeyTime
	if !whole || len(rest) > 0 || !placed || !timed {
		return Provenance{}, errForeignCopy
	}
	return p, nil
}
