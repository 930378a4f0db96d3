package wheel

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// IndexKey is a key of the store's index: a hash, so that its size is fixed.
// The zero key is the store's own.
type IndexKey [16]byte

// IndexEntry is a change to the index.
type IndexEntry struct {
	Key   IndexKey
	Value []byte
}

// index is the part of the index that the backend may not have yet. The backend
// must never be ahead of the last save, so changes wait here for the next.
type index struct {
	unsaved, saving changes
	// version counts the saves that changed the index. The backend holds it too,
	// which shows whether the two belong together.
	version uint64
	clear   bool
	sweep   func(value []byte) bool
}

// changes is a journal of entries, and where the latest of each key is in it.
// It has no pointers for the garbage collector to follow.
type changes struct {
	journal []byte
	at      map[IndexKey]int
}

func (c *changes) put(key IndexKey, value []byte) {
	if c.at == nil {
		c.at = map[IndexKey]int{}
	}
	c.at[key] = len(c.journal)
	c.journal = append(c.journal, key[:]...)
	c.journal = binary.AppendUvarint(c.journal, uint64(len(value)))
	c.journal = append(c.journal, value...)
}

func (c *changes) get(key IndexKey) ([]byte, bool) {
	at, ok := c.at[key]
	if !ok {
		return nil, false
	}
	entry, _ := readEntry(c.journal[at:])
	return entry.Value, true
}

// latest returns the last entry of each key.
func (c *changes) latest() []IndexEntry {
	entries := make([]IndexEntry, 0, len(c.at)+1)
	for at := 0; at < len(c.journal); {
		entry, size := readEntry(c.journal[at:])
		if c.at[entry.Key] == at {
			entries = append(entries, entry)
		}
		at += size
	}
	return entries
}

func readEntry(journal []byte) (entry IndexEntry, size int) {
	start := copy(entry.Key[:], journal)
	length, n := binary.Uvarint(journal[start:])
	start += n
	size = start + int(length)
	entry.Value = journal[start:size:size]
	return entry, size
}

// Get returns the index's value for key, or nil. The caller must not change it.
func (s *Store) Get(key IndexKey) []byte {
	if value, ok := s.index.unsaved.get(key); ok {
		return value
	}
	if value, ok := s.index.saving.get(key); ok {
		return value
	}
	value, err := s.backend.Lookup(key)
	s.fail(err)
	return value
}

// Set gives key a copy of value.
func (s *Store) Set(key IndexKey, value []byte) { s.index.unsaved.put(key, value) }

// SweepIndex has the backend delete, some time after the next save, the values
// that useless picks. It may run on another goroutine, and on later values.
func (s *Store) SweepIndex(useless func(value []byte) bool) {
	s.index.sweep, s.changed = useless, true
}

// ClearIndex is a sweep of every value set so far, and far cheaper. Get can
// return those values until the next save has applied.
func (s *Store) ClearIndex() {
	s.index.unsaved, s.index.clear, s.index.sweep, s.changed = changes{}, true, nil, true
}

// saveInto moves the unsaved changes into write.
func (x *index) saveInto(write *Write) {
	write.ClearIndex, write.SweepIndex = x.clear, x.sweep
	if x.clear || len(x.unsaved.at) > 0 {
		x.version++
		write.Index = append(x.unsaved.latest(), x.versionEntry(x.version))
	}
	x.saving, x.unsaved, x.clear, x.sweep = x.unsaved, changes{}, false, nil
}

func (x *index) versionEntry(version uint64) IndexEntry {
	return IndexEntry{Value: binary.AppendUvarint(nil, version)}
}

// recover finishes the index's part of the last save, which a crash may have
// cut short. journal and cleared are that part.
func (s *Store) recoverIndex(journal []byte, cleared bool) error {
	x := &s.index
	found, err := s.backend.Lookup(IndexKey{})
	if err != nil {
		return err
	}
	has := func(version uint64) bool {
		return bytes.Equal(found, x.versionEntry(version).Value) || found == nil && version == 0
	}
	switch {
	case has(x.version):
		return nil
	case !cleared && (len(journal) == 0 || !has(x.version-1)):
		return fmt.Errorf("%w: the index belongs to another save", ErrDamaged)
	}
	for len(journal) > 0 {
		entry, size := readEntry(journal)
		x.saving.put(entry.Key, entry.Value)
		journal = journal[size:]
	}
	s.saving = true
	s.submit(&Write{ClearIndex: cleared, Index: append(x.saving.latest(), x.versionEntry(x.version))})
	s.inFlight[len(s.inFlight)-1].save = true
	return nil
}
