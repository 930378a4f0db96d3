// Package index is a log-structured map from hashes to small values, which a
// wheel's store saves in step with its wheels.
//
// Changes go to a journal in memory, and from there to a sorted run of large blobs:
// a key of Badger's for each entry would cost five times as much. Runs are merged as
// they pile up. Each has a Bloom filter in memory, so a new key seldom reads the disk.
package index

import (
	"cmp"
	"encoding/binary"

	"example.com/kdelay/wheel/internal/blob"
)

// Key is a key of the index. It should be a hash: lookups are
// quick only if keys are spread evenly.
type Key struct{ High, Low uint64 }

const keyBytes = 16

func (k Key) compare(other Key) int {
	if k.High != other.High {
		return cmp.Compare(k.High, other.High)
	}
	return cmp.Compare(k.Low, other.Low)
}

// Index is the map. Like the blobs that it is kept in, it is for one goroutine.
type Index struct {
	blobs                   *blob.Store
	blockBytes, journalKeys int

	journal     journal
	runs        []*run        // oldest first
	compactions []*compaction // each of newer runs than the one before
	obsolete    func(value []byte) bool

	found      []byte
	prefetched byte // only keeps the compiler from dropping the reads
}

// New returns an empty index. It writes blobs of about blockBytes, and a run
// whenever journalKeys keys have changed.
func New(blobs *blob.Store, blockBytes, journalKeys int) *Index {
	return &Index{blobs: blobs, blockBytes: blockBytes, journalKeys: journalKeys}
}

func appendEntry(dst []byte, key Key, value []byte) []byte {
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, key.High), key.Low)
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func readKey(entries []byte) Key {
	return Key{binary.BigEndian.Uint64(entries), binary.BigEndian.Uint64(entries[8:])}
}

// readValue returns the value of the first entry, and the entries after it.
func readValue(entries []byte) (value, rest []byte) {
	length, n := binary.Uvarint(entries[keyBytes:])
	end := keyBytes + n + int(length)
	return entries[keyBytes+n : end : end], entries[end:]
}

// firstEntry returns the entry that entries start with.
func firstEntry(entries []byte) []byte {
	if length := entries[keyBytes]; length < 0x80 { // a varint of one byte
		return entries[:keyBytes+1+int(length)]
	}
	_, rest := readValue(entries)
	return entries[:len(entries)-len(rest)]
}

// Get returns the index's value for key, which is valid until the next call.
func (x *Index) Get(key Key) (value []byte, found bool) {
	at := lastWith(x.runs, key) // first, so that the journal's cache miss overlaps with these
	if value, found = x.journal.get(key); found {
		return value, true
	}
	for ; at >= 0; at = lastWith(x.runs[:at], key) {
		if x.search(x.runs[at], key) {
			return x.found, true
		}
	}
	return nil, false
}

// Prefetch makes it quicker to get and set some keys next. It brings what that reads into the
// processor's cache, where the misses of many keys overlap. A few dozen at a time are best.
func (x *Index) Prefetch(keys []Key) {
	var sum byte
	for _, r := range x.runs {
		for _, key := range keys {
			sum += r.filter.cell(key)[0]
		}
	}
	if len(x.journal.table) > 0 {
		for _, key := range keys {
			sum += byte(x.journal.table[x.journal.homeOf(key)])
		}
	}
	x.prefetched = sum
}

// Set gives key a copy of value.
func (x *Index) Set(key Key, value []byte) {
	const largeEntryBytes = 64
	x.journal.set(key, value, x.journalKeys)
	if x.journal.keys >= x.journalKeys || len(x.journal.entries) >= x.journalKeys*largeEntryBytes {
		x.Flush()
	}
}

// Len returns at least the number of keys, and at most a few times that.
func (x *Index) Len() int { return x.journal.keys + countOf(x.runs) }

// NeededBytes is what the index may yet write without another Set: the journal, and
// a copy of everything, since a compaction frees its inputs only at its end.
func (x *Index) NeededBytes() int {
	bytes := 2 * len(x.journal.entries)
	for _, r := range x.runs {
		bytes += r.bytes + len(r.filter)
	}
	for _, c := range x.compactions {
		bytes -= c.output.bytes
	}
	return bytes
}

// Sweep has [Index.Compact] delete the values that obsolete picks. It does
// nothing while an earlier sweep is under way.
func (x *Index) Sweep(obsolete func(value []byte) bool) {
	if len(x.compactions) == 0 || x.compactions[0].obsolete == nil {
		x.obsolete = obsolete
	}
}

// Clear deletes every key.
func (x *Index) Clear() {
	for _, c := range x.compactions {
		x.freeRun(c.output.run)
	}
	for _, r := range x.runs {
		x.freeRun(r)
	}
	*x = *New(x.blobs, x.blockBytes, x.journalKeys)
}

// Flush turns the latest entries into a run.
func (x *Index) Flush() {
	if x.journal.keys == 0 {
		return
	}
	output := newRunBuilder(x.journal.keys)
	for entry := range x.journal.sorted() {
		x.extendRun(output, entry)
	}
	x.runs = append(x.runs, x.finishRun(output))
	x.journal.clear()
}
