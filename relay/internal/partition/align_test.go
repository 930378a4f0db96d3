package partition

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// mishaps is what a random history may have.
type mishaps struct {
	// Of the source: records that are the same in all, and owners that crash.
	identical, crashes bool
	// Of the mirror. With anonymous, nobody has a producer id.
	lateStart, rewinds, direct, anonymous bool
}

// history is a source partition and its mirror.
type history struct {
	segments []Segment
	low      int64 // the layout is whole from here to laidOut
	laidOut  int64
	marks    []Mark
	sources  []int64 // of each mark, or NoOffset for a direct record
	prints   map[int64]uint64
}

const mirrorProducer, directProducer = 7, 8

func newHistory(random *rand.Rand, with mishaps) *history {
	h := &history{prints: map[int64]uint64{}}
	var log []*kgo.Record
	for offset, ms, count := int64(0), int64(1e12), 200+random.IntN(5000); len(log) < count; {
		same := with.identical && random.IntN(2) == 0
		offset, ms = offset+random.Int64N(3)*random.Int64N(40), ms+1+random.Int64N(50) // markers and aborted records
		for range 1 + random.IntN([]int{2, 50, 2500}[random.IntN(20)/9]) {
			record := &kgo.Record{Offset: offset, Timestamp: time.UnixMilli(ms)}
			if !same {
				record.Value = fmt.Append(nil, offset)
			}
			log, h.prints[offset], offset = append(log, record), fingerprint(record), offset+1
		}
	}

	var l layout
	read, lowAt := len(log)-random.IntN(100), 0
	for i := 0; i < read; i++ {
		l.note(log[i], &ParsedRecord{batchStamped: true})
		if random.IntN(300) > 0 && i < read-1 {
			continue
		}
		if with.crashes && i < read-1 && random.IntN(3) == 0 {
			// The next owner starts at the committed low, before or after the last backup's layout.
			lowAt += random.IntN(i - lowAt + 1)
			l, i = layout{}, lowAt-1
			l.skipTo(log[lowAt].Offset)
			continue
		}
		for _, s := range l.close() {
			fields := fieldReader{rest: s.appendTo(nil)}
			h.segments = append(h.segments, readSegment(&fields))
		}
		if random.IntN(10) > 0 { // or else it is written again
			l.forgetBelow(Never)
		}
	}
	h.low, h.laidOut = log[lowAt+random.IntN(read-lowAt)].Offset, log[read-1].Offset+1

	var offset int64
	write := func(record *kgo.Record, source, producer int64) {
		if with.anonymous {
			producer = -1
		}
		offset += int64(random.IntN(30) / 29) // a marker of the mirroring's own
		h.marks = append(h.marks, Mark{Offset: offset, Ms: record.Timestamp.UnixMilli(), Fingerprint: fingerprint(record), Producer: producer})
		h.sources, offset = append(h.sources, source), offset+1
	}
	start := 0
	if with.lateStart {
		start = random.IntN(read)
	}
	for i := start; i < len(log); i++ {
		write(log[i], log[i].Offset, mirrorProducer)
		if with.direct && random.IntN(500) == 0 {
			for range 1 + random.IntN(20) {
				write(&kgo.Record{Timestamp: log[i].Timestamp, Value: fmt.Append(nil, "direct", offset)}, NoOffset, directProducer)
			}
		}
		if with.rewinds && random.IntN(1500) == 0 {
			i = max(start-1, i-1-random.IntN([]int{20, 1200}[random.IntN(2)]))
		}
	}
	return h
}

// verdicts returns how many records of each fingerprint may stay pending, and checks what
// must hold whatever has happened.
func (h *history) verdicts(t *testing.T, with mishaps) (live map[uint64]int, p *placement) {
	own := int64(mirrorProducer)
	if with.anonymous {
		own = -1
	}
	p = place(align(h.segments, slices.Values(h.marks), map[int64]bool{own: true}), slices.Values(h.marks), h.low)
	live, needed, seen := map[uint64]int{}, map[uint64]int{}, map[int64]bool{}
	last := int64(NoOffset)
	for i, mark := range h.marks {
		// Without producer ids, nothing tells a direct record in a hole from a mirrored one.
		if source := h.sources[i]; source == NoOffset && (!with.anonymous || !p.below.Has(mark.Offset)) || source >= h.low && !seen[source] {
			needed[mark.Fingerprint]++
			seen[source] = true
		}
		if p.doubled.Has(mark.Offset) {
			continue
		}
		position, m := p.position(mark.Offset)
		if position <= last {
			t.Fatalf("offset %d has position %d, after %d", mark.Offset, position, last)
		}
		if last = position; m != nil {
			source, _ := p.sourceOf(mark.Offset)
			if h.prints[source] != mark.Fingerprint || !with.identical && source != h.sources[i] {
				t.Fatalf("offset %d is mapped to %d, and was %d", mark.Offset, source, h.sources[i])
			}
			if source < h.low {
				continue
			}
		} else if p.below.Has(mark.Offset) {
			continue
		}
		if live[mark.Fingerprint]++; mark.Offset < p.firstLive {
			t.Fatalf("offset %d may be pending, but reading would start at %d", mark.Offset, p.firstLive)
		}
	}
	for sum, count := range needed {
		if live[sum] < count {
			t.Fatalf("of %d identical records that are pending, %d are kept", count, live[sum])
		}
	}
	return live, p
}

func seedsBelow(count uint64) (seeds []uint64) {
	for seed := range count {
		seeds = append(seeds, seed)
	}
	return seeds
}

func TestNoMishapOfAMirrorLosesARecord(t *testing.T) {
	// The last seeds have identical records that once passed for each other.
	for _, seed := range append(seedsBelow(150), 384, 2062, 2661, 3585) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			toss := func() bool { return random.IntN(2) == 0 }
			with := mishaps{toss(), toss(), toss(), toss(), toss(), toss()}
			newHistory(random, with).verdicts(t, with)
		})
	}
}

func TestAMirrorRepeatsNothingThatTheLayoutSettles(t *testing.T) {
	for _, seed := range seedsBelow(120) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			with := []mishaps{
				{identical: true, direct: true},
				{identical: true, anonymous: true},
				{crashes: true, direct: true},
				{rewinds: true, direct: true},
				{rewinds: true, anonymous: true},
				{lateStart: true, crashes: true, direct: true},
			}[seed%6]
			h := newHistory(random, with)
			live, p := h.verdicts(t, with)
			if h.sources[0] >= h.low || slices.ContainsFunc(h.segments, func(s Segment) bool { return with.lateStart && s.From < h.sources[0] && s.End() > h.low }) {
				return // the segment that low lies in is cut, which leaves its records in doubt
			}
			if h.prints[h.laidOut] == h.marks[0].Fingerprint {
				return // nothing shows that the mirror starts where the layout does
			}
			want, seen := map[uint64]int{}, map[int64]bool{}
			for i, source := range h.sources {
				// In the tail, a record that was written twice can stay so.
				if source == NoOffset || source >= h.low && !seen[source] || source >= h.laidOut || h.marks[i].Offset >= p.tailFrom && with.rewinds {
					want[h.marks[i].Fingerprint]++
					seen[source] = true
				}
			}
			for i, mark := range h.marks {
				if live[mark.Fingerprint] > want[mark.Fingerprint] {
					t.Fatalf("offset %d, which was %d, is pending %d times under %+v; low is %d", mark.Offset, h.sources[i], live[mark.Fingerprint], with, h.low)
				}
			}
		})
	}
}

func TestSegmentsAreFoundAcrossTheWindowsOfALongMirror(t *testing.T) {
	var l layout
	var marks []Mark
	for i := range int64(5 * lookahead) {
		record := &kgo.Record{Offset: i + i/100, Value: fmt.Append(nil, i)}
		l.note(record, new(ParsedRecord))
		marks = append(marks, Mark{Offset: i, Fingerprint: fingerprint(record)})
	}
	a := align(l.close(), slices.Values(marks), map[int64]bool{})
	for _, i := range []int64{5*lookahead - 1, 0, 2 * lookahead, lookahead - 1} {
		if source, _ := a.sourceOf(i); source != i+i/100 || !a.complete {
			t.Errorf("offset %d is mapped to %d; all segments were found: %t", i, source, a.complete)
		}
	}
}

func TestASegmentKeepsOnlyACodecThatAllItsProducersUsed(t *testing.T) {
	for want, records := range map[kgo.CompressionCodecType][]ParsedRecord{
		kgo.CodecZstd: {{Copied: true}, {Codec: kgo.CodecZstd}, {Copied: true}, {Codec: kgo.CodecZstd}},
		kgo.CodecNone: {{Codec: kgo.CodecZstd}, {Codec: kgo.CodecLz4}, {Codec: kgo.CodecLz4}},
	} {
		var l layout
		for i := range records {
			l.note(&kgo.Record{Offset: int64(i)}, &records[i])
		}
		if got := l.close()[0].Codec; got != want {
			t.Errorf("the codec is %d, want %d", got, want)
		}
	}
}

// Digests are in users' topics, so every later release must come to the same.
func TestTheDigestIsPinned(t *testing.T) {
	var l layout
	for offset := range int64(2) {
		record := &kgo.Record{Offset: offset, Timestamp: time.UnixMilli(1e12), Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}}}
		l.note(record, new(ParsedRecord))
	}
	if got := l.close()[0].Digest; got != 0x4be39a6500ae4eb4 {
		t.Errorf("the digest is %#x", got)
	}
}
