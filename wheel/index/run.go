package index

import (
	"encoding/binary"
	"math/bits"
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
	x.blobs.View(&b.Ref, func(data []byte) {
		rest := b.entries(data)[binary.BigEndian.Uint32(data[bucket*offsetBytes:]):]
		for len(rest) > 0 && readKey(rest).compare(key) < 0 {
			_, rest = readValue(rest)
		}
		if found = len(rest) > 0 && readKey(rest) == key; found {
			value, _ := readValue(rest)
			x.found = append(x.found[:0], value...)
		}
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

// filter is a Bloom filter with all of a key's bits in one word, so that a
// lookup misses the processor's cache once.
type filter []byte

func newFilter(keys int) filter {
	// Twelve bits a key let about one absent key in a hundred through. Past the
	// cap, more get through, and memory stays flat.
	const bitsPerKey, maxWords = 12, 2 << 20
	size := 8 * min(1+keys*bitsPerKey/64, maxWords)
	return make(filter, size, size+blob.ChecksumBytes)
}

func (f filter) probe(key Key) (word []byte, mask uint64) {
	at, _ := bits.Mul64(key.High, uint64(len(f)/8))
	return f[8*at:], 1<<(key.Low&63) | 1<<(key.Low>>6&63) | 1<<(key.Low>>12&63) | 1<<(key.Low>>18&63)
}

func (f filter) add(key Key) {
	word, mask := f.probe(key)
	binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)|mask)
}

func (f filter) mayHave(key Key) bool {
	word, mask := f.probe(key)
	return binary.LittleEndian.Uint64(word)&mask == mask
}

// runBuilder is a run in the making, and the entries of its next block.
type runBuilder struct {
	*run
	entries []byte
	waiting int
	last    Key
}

func newRunBuilder(maxKeys int) *runBuilder {
	return &runBuilder{run: &run{filter: newFilter(maxKeys)}}
}

// extendRun takes entries in the order of their keys.
func (x *Index) extendRun(r *runBuilder, key Key, value []byte) {
	r.filter.add(key)
	r.entries, r.last = appendEntry(r.entries, key, value), key
	r.count++
	r.waiting++
	if len(r.entries) >= x.blockBytes {
		x.writeBlock(r)
	}
}

func (x *Index) writeBlock(r *runBuilder) {
	const keysPerBucket = 4 // at least; up to twice that
	b := &block{first: readKey(r.entries)}
	b.bucketShift = bits.Len64((r.last.High - b.first.High) / uint64(1+r.waiting/keysPerBucket))
	b.buckets = int(b.bucketOf(r.last)) + 1

	data := make([]byte, 0, b.buckets*offsetBytes+len(r.entries)+blob.ChecksumBytes)
	for rest := r.entries; len(rest) > 0; _, rest = readValue(rest) {
		for uint64(len(data)/offsetBytes) <= b.bucketOf(readKey(rest)) {
			data = binary.BigEndian.AppendUint32(data, uint32(len(r.entries)-len(rest)))
		}
	}
	b.Ref = x.blobs.New(append(data, r.entries...))
	x.blobs.Put(&b.Ref)
	r.bytes += b.Size
	r.blocks, r.entries, r.waiting = append(r.blocks, b), r.entries[:0], 0
}

func (x *Index) finishRun(r *runBuilder) *run {
	if r.waiting > 0 {
		x.writeBlock(r)
	}
	r.filterBlob = x.blobs.New(r.filter)
	x.blobs.Put(&r.filterBlob)
	return r.run
}
