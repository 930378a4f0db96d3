package partition

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/compression"
)

// A mirror has a partition's committed records, but not its markers or aborted
// records, and so has other offsets. Checkpoints, copies and commands all name offsets.
// So backups also carry the partition's layout, from which `kdelay adopt` works out
// the offset that each mirrored record had. It can then apply the rules unchanged.

// Segment is the layout of some consecutive offsets, and what a mirror loses of their records.
type Segment struct {
	From, Span int64
	Records    int64
	// Gaps has a pair of unsigned varints for each run of offsets that hold no committed
	// record: how many records lie between it and the last such run, and its length.
	Gaps []byte
	// First is the first record's fingerprint, and Digest folds those of all.
	First, Digest uint64
	// Stamped means that the broker set the records' timestamps.
	Stamped bool
	// Codec is the one that all their producers used, or none.
	Codec compression.Codec
}

// The bounds of a segment. One that cannot be found on a mirror is delivered again.
const maxSegmentRecords, maxGapBytes = 1024, 128

// fingerprint stands for all that a mirror keeps of a record.
func fingerprint(record *kgo.Record) uint64 {
	sum := fold(fold(uint64(record.Timestamp.UnixMilli()), xxhash.Sum64(record.Key)), xxhash.Sum64(record.Value))
	for _, h := range record.Headers {
		sum = fold(fold(sum, xxhash.Sum64String(h.Key)), xxhash.Sum64(h.Value))
	}
	return sum
}

func fold(sum, next uint64) uint64 {
	sum *= 0x9e3779b97f4a7c15
	return (sum ^ sum>>32) + next
}

// End returns the offset after the segment's last record.
func (s *Segment) End() int64 { return s.From + s.Span }

// offsets lists those of the segment's records.
func (s *Segment) offsets() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset, gaps := s.From, s.Gaps; offset < s.End(); {
			records, gap := uint64(s.Span), uint64(0)
			if len(gaps) > 0 {
				records, gaps = uvarint(gaps)
				gap, gaps = uvarint(gaps)
			}
			for ; records > 0 && offset < s.End(); records, offset = records-1, offset+1 {
				if !yield(offset) {
					return
				}
			}
			offset += int64(min(gap, uint64(s.End()-offset)))
		}
	}
}

func uvarint(data []byte) (number uint64, rest []byte) {
	if number, size := binary.Uvarint(data); size > 0 {
		return number, data[size:]
	}
	return 0, nil
}

func (s *Segment) appendTo(w fieldWriter) fieldWriter {
	return w.ints(s.From, s.Span, s.Records, int64(s.First), int64(s.Digest), intOf(s.Stamped), int64(s.Codec)).text(string(s.Gaps))
}

func readSegment(r *fieldReader) Segment {
	s := Segment{From: r.int(), Span: r.int(), Records: r.int(), First: uint64(r.int()), Digest: uint64(r.int()), Stamped: r.int() == 1, Codec: compression.Codec(r.int())}
	s.Gaps = append(s.Gaps, r.text()...)
	r.failed = r.failed || s.From < 0 || s.End() < s.From || s.Records < 1 || s.Records > min(s.Span, maxSegmentRecords)
	return s
}

// bytes estimates a segment's size in a backup.
func (s *Segment) bytes() int { return 32 + len(s.Gaps) }

// layout is the segments that no backup has yet.
type layout struct {
	Segments []Segment
	Bytes    int
	End      int64 // the offset after the last record that was noted

	// Open means that the last segment takes more records. Run counts those since its
	// last gap, and HasCodec means that a producer wrote any of them.
	Open, HasCodec bool
	Run            uint64
}

// note takes the next committed record.
func (l *layout) note(record *kgo.Record, r *ParsedRecord) {
	const maxSegments = 1 << 17 // only a backlog that no relay has served can have as many
	sum := fingerprint(record)
	if !l.Open || l.Segments[len(l.Segments)-1].Stamped != r.batchStamped {
		if len(l.Segments) == maxSegments {
			l.forgetBelow(l.Segments[maxSegments/4].From)
		}
		l.Segments, l.Run, l.HasCodec = append(l.Segments, Segment{From: l.End, First: sum, Stamped: r.batchStamped}), 0, false
		l.Bytes += l.Segments[len(l.Segments)-1].bytes()
	}
	s := &l.Segments[len(l.Segments)-1]
	if gap := record.Offset - l.End; gap > 0 {
		before := len(s.Gaps)
		s.Gaps = binary.AppendUvarint(binary.AppendUvarint(s.Gaps, l.Run), uint64(gap))
		l.Run, l.Bytes = 0, l.Bytes+len(s.Gaps)-before
	}
	switch {
	case r.Copied, r.Cancel, r.Move: // a copy says its own, and the others deliver nothing
	case !l.HasCodec:
		s.Codec, l.HasCodec = r.Codec, true
	case s.Codec != r.Codec:
		s.Codec = kgo.CodecNone
	}
	l.Run, l.End = l.Run+1, record.Offset+1
	s.Span, s.Records, s.Digest = l.End-s.From, s.Records+1, fold(s.Digest, sum)
	l.Open = s.Records < maxSegmentRecords && len(s.Gaps) < maxGapBytes
}

// skipTo leaves out the offsets before one, as they will not be read.
func (l *layout) skipTo(offset int64) { l.End, l.Open = offset, false }

// close ends the last segment, and returns them all.
func (l *layout) close() []Segment {
	l.Open = false
	return l.Segments
}

// forgetBelow drops the segments that lie wholly below an offset.
func (l *layout) forgetBelow(offset int64) {
	count := 0
	for ; count < len(l.Segments) && l.Segments[count].End() <= offset; count++ {
		l.Bytes -= l.Segments[count].bytes()
	}
	if l.Segments = slices.Delete(l.Segments, 0, count); len(l.Segments) == 0 {
		l.Open = false
	}
}

// firstSegments splits off the first segment, and as many more as fit.
func firstSegments(all []Segment, maxBytes int) (first, rest []Segment) {
	count := 0
	for ; count < len(all) && (count == 0 || all[count].bytes() <= maxBytes); count++ {
		maxBytes -= all[count].bytes()
	}
	return all[:count], all[count:]
}
