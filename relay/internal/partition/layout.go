package partition

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A mirror has a partition's committed records, but not its markers or aborted
// records, and so has other offsets. Checkpoints, copies and commands all name offsets.
// So backups also carry the partition's layout, from which `kdelay adopt` works out
// the offset that each mirrored record had. It can then apply the rules unchanged.

// Segment is the layout of some consecutive offsets.
type Segment struct {
	From int64
	// Runs counts by turns offsets that hold no committed record, and offsets that do.
	Runs []int64
	// FirstMs is the first record's timestamp, and Digest folds all by [Digest].
	FirstMs int64
	Digest  uint64
}

// The bounds of a segment. One that cannot be found on a mirror is delivered again.
const maxSegmentRecords, maxSegmentRuns = 1024, 64

// DigestBase is what [Digest] multiplies by, so that a window can be rolled.
const DigestBase = 0x9e3779b97f4a7c15

// Digest adds a record to the digest of those before it, by what a mirror keeps of it.
func Digest(digest uint64, record *kgo.Record) uint64 {
	return digest*DigestBase + uint64(record.Timestamp.UnixMilli())<<20 + uint64(footprint(record))
}

// End returns the offset after the segment's last record.
func (s *Segment) End() int64 {
	end := s.From
	for _, run := range s.Runs {
		end += run
	}
	return end
}

func (s *Segment) appendTo(w fieldWriter) fieldWriter {
	return w.ints(s.From, s.FirstMs, int64(s.Digest), int64(len(s.Runs))).ints(s.Runs...)
}

func readSegment(r *fieldReader) Segment {
	s := Segment{From: r.int(), FirstMs: r.int(), Digest: uint64(r.int())}
	for count := r.int(); count > 0 && !r.failed; count-- {
		s.Runs = append(s.Runs, r.int())
	}
	return s
}

// bytes estimates a segment's size in a backup.
func (s *Segment) bytes() int { return 24 + len(s.Runs) }

// layout is the segments that no backup has yet.
type layout struct {
	Segments []Segment
	Bytes    int
	End      int64 // the offset after the last record that was noted
	Open     int   // the records of the last segment, while it takes more
}

// note takes the next committed record.
func (l *layout) note(record *kgo.Record) {
	const maxSegments = 1 << 17 // only a backlog that no relay has served can have as many
	if l.Open == 0 {
		if len(l.Segments) == maxSegments {
			l.forgetBelow(l.Segments[maxSegments/4].From)
		}
		l.Segments = append(l.Segments, Segment{From: l.End, FirstMs: record.Timestamp.UnixMilli()})
		l.Bytes += l.Segments[len(l.Segments)-1].bytes()
	}
	s := &l.Segments[len(l.Segments)-1]
	if gap := record.Offset - l.End; gap > 0 || l.Open == 0 {
		s.Runs, l.Bytes = append(s.Runs, gap, 0), l.Bytes+2
	}
	s.Runs[len(s.Runs)-1]++
	s.Digest, l.End = Digest(s.Digest, record), record.Offset+1
	if l.Open++; l.Open == maxSegmentRecords || len(s.Runs) == maxSegmentRuns {
		l.Open = 0
	}
}

// skipTo leaves out the offsets before one, as they will not be read.
func (l *layout) skipTo(offset int64) { l.End, l.Open = offset, 0 }

// close ends the last segment, and returns them all.
func (l *layout) close() []Segment {
	l.Open = 0
	return l.Segments
}

// forgetBelow drops the segments that lie wholly below an offset.
func (l *layout) forgetBelow(offset int64) {
	count := 0
	for ; count < len(l.Segments) && l.Segments[count].End() <= offset; count++ {
		l.Bytes -= l.Segments[count].bytes()
	}
	if l.Segments = slices.Delete(l.Segments, 0, count); len(l.Segments) == 0 {
		l.Open = 0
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
