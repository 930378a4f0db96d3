package index

import (
	"cmp"
	"iter"
	"math/bits"
	"math/rand/v2"

	"example.com/kdelay/wheel/internal/words"
)

// journal is the latest entries, and a hash table that finds each key's last one.
// A lookup reads one line of the processor's cache, where a map reads several, and
// nothing has pointers for the garbage collector to follow.
type journal struct {
	entries []byte
	keys    int
	// A word has the start of a key above, and below where its entry starts, plus one.
	written []uint64 // a word for each entry
	table   []uint64 // a word for each key, and otherwise zeros
	// seed is secret, so that nobody can choose keys that crowd one part of the table.
	seed   uint64
	sorter words.Sorter
}

const placeBits = 32

func (j *journal) entryOf(word uint64) []byte { return j.entries[uint32(word)-1:] }

// homeOf returns where in the table the search for a key starts.
func (j *journal) homeOf(key Key) uint64 {
	at, _ := bits.Mul64((key.High^key.Low)*j.seed, uint64(len(j.table)))
	return at
}

// find returns the table's word for a key, or else the zero where that belongs.
func (j *journal) find(key Key) *uint64 {
	for at := j.homeOf(key); ; at++ {
		if at == uint64(len(j.table)) {
			at = 0
		}
		word := &j.table[at]
		if *word == 0 || (*word^key.High)>>placeBits == 0 && readKey(j.entryOf(*word)) == key {
			return word
		}
	}
}

func (j *journal) get(key Key) (value []byte, found bool) {
	if j.keys == 0 {
		return nil, false
	}
	word := *j.find(key)
	if word == 0 {
		return nil, false
	}
	value, _ = readValue(j.entryOf(word))
	return value, true
}

// set must not take the journal past maxKeys.
func (j *journal) set(key Key, value []byte, maxKeys int) {
	if j.table == nil {
		j.table, j.seed = make([]uint64, 2*maxKeys+1), rand.Uint64()|1
	}
	word := j.find(key)
	if *word == 0 {
		j.keys++
	}
	*word = key.High>>placeBits<<placeBits | uint64(len(j.entries)+1)
	j.written, j.entries = append(j.written, *word), appendEntry(j.entries, key, value)
}

// sorted yields each key's last entry, in the order of the keys.
func (j *journal) sorted() iter.Seq[[]byte] {
	keyOf := func(word uint64) Key { return readKey(j.entryOf(word)) }
	return func(yield func([]byte) bool) {
		j.sorter.Sort(j.written, placeBits, func(a, b uint64) int { return cmp.Or(keyOf(a).compare(keyOf(b)), cmp.Compare(a, b)) })
		// Entries lie all over the memory. Finding many before any is used lets the reads overlap.
		var batch [64][]byte
		for rest := j.written; len(rest) > 0; {
			found := batch[:0]
			for ; len(rest) > 0 && len(found) < len(batch); rest = rest[1:] {
				if len(rest) == 1 || (rest[0]^rest[1])>>placeBits != 0 || keyOf(rest[0]) != keyOf(rest[1]) {
					found = append(found, firstEntry(j.entryOf(rest[0])))
				}
			}
			for _, entry := range found {
				if !yield(entry) {
					return
				}
			}
		}
	}
}

func (j *journal) clear() {
	j.entries, j.written, j.keys = j.entries[:0], j.written[:0], 0
	clear(j.table)
}
