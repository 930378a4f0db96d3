package index

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"

	"example.com/kdelay/wheel/internal/blob"
)

// run is a sorted part of the index. It never changes.
type run struct {
	count  int
	bytes  int // of the blocks
	blocks []*block
	filter filter // is also kept in filterBlob
	// filterBlob has no id until the run is finished.
	filterBlob blob.Ref
}

func countOf(runs []*run) (count int) {
	for _, r := range runs {
		count += r.count
	}
	return count
}

// block is a blob with a directory, then entries. The directory divides the keys
// from first on into buckets of equal width, and says where each bucket starts.
// It has 0 for an empty one; the first never is.
type block struct {
	blob.Ref
	first       Key
	buckets     int
	bucketShift int // a bucket is 1<<bucketShift wide
}

const offsetBytes = 4

func (b *block) bucketOf(key Key) uint64 { return (key.High - b.first.High) >> b.bucketShift }

func (b *block) entries(data []byte) []byte { return data[b.buckets*offsetBytes:] }

// search reports whether a run has a key, and leaves its value in Index.found.
func (x *Index) search(r *run, key Key) (found bool) {
	after := sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].first.compare(key) > 0 })
	if after == 0 {
		return false
	}
	b := r.blocks[after-1]
	bucket := b.bucketOf(key)
	if bucket >= uint64(b.buckets) {
		return false
	}
	x.blobs.View(&b.Ref, func(data []byte) error {
		start := binary.BigEndian.Uint32(data[bucket*offsetBytes:])
		if start == 0 && bucket > 0 {
			return nil
		}
		rest := b.entries(data)[start:]
		for len(rest) > 0 && readKey(rest).compare(key) < 0 {
			_, rest = readValue(rest)
		}
		if found = len(rest) > 0 && readKey(rest) == key; found {
			value, _ := readValue(rest)
			x.found = append(x.found[:0], value...)
		}
		return nil
	})
	return found
}

func (x *Index) freeRun(r *run) {
	for _, b := range r.blocks {
		x.blobs.Free(&b.Ref)
	}
	if r.filterBlob.ID != 0 {
		x.blobs.Free(&r.filterBlob)
	}
}

// runBuilder is a run in the making, and the entries of its next block.
type runBuilder struct {
	*run
	entries []byte
	starts  []uint32 // of each of those
}

func newRunBuilder(maxKeys int) *runBuilder {
	return &runBuilder{run: &run{filter: newFilter(maxKeys)}}
}

// extendRun takes entries in the order of their keys.
func (x *Index) extendRun(r *runBuilder, entry []byte) {
	if r.entries == nil {
		// The filter's size tells a small run, which should not pay for a whole block.
		keys := min(len(r.filter)/bytesPerKey, x.blockBytes/len(entry)+1)
		r.entries, r.starts = make([]byte, 0, keys*len(entry)*9/8), make([]uint32, 0, keys)
	}
	r.filter.add(readKey(entry))
	r.starts = append(r.starts, uint32(len(r.entries)))
	r.entries = append(r.entries, entry...)
	r.count++
	if len(r.entries) >= x.blockBytes {
		x.writeBlock(r)
	}
}

func (x *Index) writeBlock(r *runBuilder) {
	const keysPerBucket = 4 // at least; up to twice that
	b, last := &block{first: readKey(r.entries)}, readKey(r.entries[r.starts[len(r.starts)-1]:])
	b.bucketShift = bits.Len64((last.High - b.first.High) / uint64(1+len(r.starts)/keysPerBucket))
	b.buckets = int(b.bucketOf(last)) + 1

	// Going backwards leaves each bucket with its first entry. An empty one keeps 0.
	data := make([]byte, b.buckets*offsetBytes, b.buckets*offsetBytes+len(r.entries)+blob.ChecksumBytes)
	for _, start := range slices.Backward(r.starts) {
		binary.BigEndian.PutUint32(data[b.bucketOf(readKey(r.entries[start:]))*offsetBytes:], start)
	}
	b.Ref = x.blobs.New(append(data, r.entries...))
	x.blobs.Put(&b.Ref)
	r.bytes += b.Size
	r.blocks, r.entries, r.starts = append(r.blocks, b), r.entries[:0], r.starts[:0]
}

func (x *Index) finishRun(r *runBuilder) *run {
	if len(r.starts) > 0 {
		x.writeBlock(r)
	}
	r.filterBlob = x.blobs.New(r.filter)
	x.blobs.Put(&r.filterBlob)
	return r.run
}
