package wheel

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// IndexKey is a key of the store's index. It should be a hash: lookups are
// quick only if keys are spread evenly.
type IndexKey struct{ High, Low uint64 }

const indexKeyBytes = 16

func (k IndexKey) compare(other IndexKey) int {
	if k.High != other.High {
		return cmp.Compare(k.High, other.High)
	}
	return cmp.Compare(k.Low, other.Low)
}

// index is a log-structured map. Like the wheel, it gives Badger large sorted
// values and not a key for each entry, which would cost five times as much.
type index struct {
	// The latest entries, and where each key's last one is among them. Neither
	// has pointers for the garbage collector to follow.
	journal []byte
	at      map[IndexKey]int

	runs        []*run        // oldest first
	compactions []*compaction // each of newer runs than the one before
	useless     func(value []byte) bool

	found []byte
}

func appendEntry(dst []byte, key IndexKey, value []byte) []byte {
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, key.High), key.Low)
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func readKey(entries []byte) IndexKey {
	return IndexKey{binary.BigEndian.Uint64(entries), binary.BigEndian.Uint64(entries[8:])}
}

// readValue returns the value of the first entry, and the entries after it.
func readValue(entries []byte) (value, rest []byte) {
	length, n := binary.Uvarint(entries[indexKeyBytes:])
	end := indexKeyBytes + n + int(length)
	return entries[indexKeyBytes+n : end : end], entries[end:]
}

// Get returns the index's value for key, which is valid until the next call.
func (s *Store) Get(key IndexKey) (value []byte, found bool) {
	x := &s.index
	if at, ok := x.at[key]; ok {
		value, _ = readValue(x.journal[at:])
		return value, true
	}
	for _, r := range slices.Backward(x.runs) {
		if r.filter.mayHave(key) && s.search(r, key) {
			return x.found, true
		}
	}
	return nil, false
}

// Set gives key a copy of value.
func (s *Store) Set(key IndexKey, value []byte) {
	const roomyEntryBytes = 64
	x := &s.index
	if x.at == nil {
		x.at = map[IndexKey]int{}
	}
	x.at[key], x.journal = len(x.journal), appendEntry(x.journal, key, value)
	if len(x.at) >= s.limits.IndexChanges || len(x.journal) >= s.limits.IndexChanges*roomyEntryBytes {
		s.flushJournal()
	}
}

// IndexLen returns at least the number of keys, and at most a few times that.
func (s *Store) IndexLen() int { return len(s.index.at) + countOf(s.index.runs) }

// neededBytes is what the index may yet write without another Set: the journal, and
// a copy of everything, since a compaction frees its inputs only at its end.
func (x *index) neededBytes() int {
	bytes := 2 * len(x.journal)
	for _, r := range x.runs {
		bytes += r.bytes + len(r.filter)
	}
	for _, c := range x.compactions {
		bytes -= c.output.bytes
	}
	return bytes
}

// SweepIndex has [Store.Upkeep] delete the values that useless picks. It does
// nothing while an earlier sweep is under way.
func (s *Store) SweepIndex(useless func(value []byte) bool) {
	if x := &s.index; len(x.compactions) == 0 || x.compactions[0].useless == nil {
		x.useless = useless
	}
}

// ClearIndex deletes every key.
func (s *Store) ClearIndex() {
	for _, c := range s.index.compactions {
		s.spendRun(c.output.run)
	}
	for _, r := range s.index.runs {
		s.spendRun(r)
	}
	s.index, s.changed = index{}, true
}

// flushJournal turns the latest entries into a run.
func (s *Store) flushJournal() {
	x := &s.index
	if len(x.at) == 0 {
		return
	}
	// A word has the start of a key above, and its place in the journal below.
	const placeBits = 32
	entry := func(word uint64) []byte { return x.journal[uint32(word):] }
	order := make([]uint64, 0, len(x.at))
	for key, at := range x.at {
		order = append(order, key.High>>placeBits<<placeBits|uint64(at))
	}
	sortWords(order, placeBits, func(a, b uint64) int { return readKey(entry(a)).compare(readKey(entry(b))) })

	output := newRunBuilder(len(order))
	for _, word := range order {
		value, _ := readValue(entry(word))
		s.extendRun(output, readKey(entry(word)), value)
	}
	x.runs = append(x.runs, s.finishRun(output))
	x.journal = x.journal[:0]
	clear(x.at)
}
