package index

import (
	"encoding/binary"
	"math/bits"

	"example.com/kdelay/wheel/internal/blob"
)

// filter is a Bloom filter with all of a key's bits in one cell of four words, so
// that a lookup misses the processor's cache once.
type filter []byte

const (
	cellBytes = 32
	// Sixteen bits a key let about one absent key in 700 through to the disk.
	bytesPerKey = 2
)

func newFilter(keys int) filter {
	const maxBytes = 32 << 20 // past it more get through, and memory stays flat
	size := min((1+keys*bytesPerKey/cellBytes)*cellBytes, maxBytes)
	return make(filter, size, size+blob.ChecksumBytes)
}

// mask is a key's two bits in each word of a cell. It is the same for every filter.
type mask struct{ a, b, c, d uint64 }

func maskOf(key Key) mask {
	pair := func(n uint64) uint64 { return 1<<(n&63) | 1<<(n>>6&63) }
	return mask{pair(key.Low), pair(key.Low >> 12), pair(key.Low >> 24), pair(key.Low >> 36)}
}

// cell rises with the key, so a run that is being written fills its filter in order.
func (f filter) cell(key Key) *[cellBytes]byte {
	at, _ := bits.Mul64(key.High, uint64(len(f))/cellBytes)
	return (*[cellBytes]byte)(f[at*cellBytes:])
}

func (f filter) add(key Key) {
	cell, m, le := f.cell(key), maskOf(key), binary.LittleEndian
	le.PutUint64(cell[0:], le.Uint64(cell[0:])|m.a)
	le.PutUint64(cell[8:], le.Uint64(cell[8:])|m.b)
	le.PutUint64(cell[16:], le.Uint64(cell[16:])|m.c)
	le.PutUint64(cell[24:], le.Uint64(cell[24:])|m.d)
}

func (m mask) isIn(cell *[cellBytes]byte) bool {
	le := binary.LittleEndian
	return m.a&^le.Uint64(cell[0:])|m.b&^le.Uint64(cell[8:])|m.c&^le.Uint64(cell[16:])|m.d&^le.Uint64(cell[24:]) == 0
}

// lastWith returns the place of the last of runs whose filter has key, or -1. Nothing in
// the loop waits for the probe before it, so the cache misses overlap.
func lastWith(runs []*run, key Key) int {
	m, at := maskOf(key), len(runs)-1
	for at >= 0 && !m.isIn(runs[at].filter.cell(key)) {
		at--
	}
	return at
}
