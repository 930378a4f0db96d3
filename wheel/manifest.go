package wheel

import (
	"bytes"
	"container/heap"
	"encoding/binary"
	"fmt"
	"slices"
)

// manifestID is the blob that lists the others. Writing it completes a save.
const manifestID = 0

// manifestVersion changes with any layout in this package. A store of another
// version counts as damaged, and so is built again.
const manifestVersion = 1

// Changed notes that the owner's state, or a wheel, differs from the last save.
func (s *Store) Changed() { s.changed = true }

// WantsSave reports whether it is time for [Store.Save]. A save costs more the
// more there is to list, so large stores save less often.
func (s *Store) WantsSave(now int64) bool {
	const spentLimit, longestJournalEntry = 128 << 20, 128
	s.collect()
	switch {
	case s.saving || s.err != nil:
		return false
	case len(s.index.unsaved.at) >= s.limits.IndexChanges, len(s.index.unsaved.journal) >= s.limits.IndexChanges*longestJournalEntry:
		return true
	}
	const chunksPerMs = 10
	rested := now < s.savedAt || now >= s.savedAt+s.saveRestMs+int64(len(s.held)/chunksPerMs)
	return s.changed && (rested || s.spentBytes > spentLimit)
}

// Saving reports whether the last save is still on its way to the disk.
func (s *Store) Saving() bool {
	s.collect()
	return s.saving && s.err == nil
}

// Save starts to record the store and the owner's state as of now. It must not
// be called while [Store.Saving].
func (s *Store) Save(state []byte, now int64) {
	if s.err != nil {
		return
	}
	write := &Write{Delete: s.spent, DeleteBytes: s.spentBytes}
	s.index.saveInto(write)

	out := binary.AppendUvarint(nil, manifestVersion)
	out = appendInts(out, int64(s.lastID), int64(s.index.version), int64(len(s.wheels)))
	for _, w := range s.wheels {
		out = w.appendTo(out)
		write.KeptBytes += w.bytes
	}
	const restMs, bytesPerMs = 1000, 1000
	s.saveRestMs = int64(restMs + (len(out)+len(state))/bytesPerMs)
	out = appendBytes(out, state)
	out = appendBytes(out, s.index.saving.journal)
	write.KeptBytes += int64(len(out))
	cleared := int64(0)
	if write.ClearIndex {
		cleared = 1
	}
	write.Put = []Blob{{ID: manifestID, Value: withChecksum(appendInts(out, cleared))}}

	s.submit(write, slices.Clone(s.held)...)
	s.spent, s.spentBytes, s.changed, s.saving, s.savedAt = nil, 0, false, true, now
}

func (w *Wheel) appendTo(out []byte) []byte {
	out = appendInts(out, int64(w.id), w.deadBytes, int64(len(w.slots)))
	for _, s := range w.slots {
		out = appendInts(out, s.level, s.start, int64(len(s.chunks)))
		out = appendInts(out, s.counts...)
		for _, c := range s.chunks {
			out = appendInts(out, int64(c.id), c.head.Due-s.start, c.head.Rank, c.head.ID, c.lastDue-s.start,
				c.lowID, int64(c.count), int64(c.size), int64(c.cursor))
		}
	}
	return out
}

// Open returns the store as of the backend's last save, and the state that was
// saved with it, which is nil for a new store. The owner then calls
// [Store.Wheel] for each of its wheels.
func Open(backend Backend, limits Limits) (*Store, []byte, error) {
	s := &Store{backend: backend, limits: limits}
	blobs, err := backend.Blobs()
	if err != nil {
		return nil, nil, err
	}
	unlisted := make(map[uint64]bool, len(blobs))
	for _, id := range blobs {
		unlisted[id] = true
	}

	var state, journal []byte
	var cleared bool
	if unlisted[manifestID] {
		delete(unlisted, manifestID)
		in, err := readManifest(backend)
		if err != nil {
			return nil, nil, err
		}
		s.lastID, s.index.version = uint64(in.int()), uint64(in.int())
		for range in.int() {
			s.readWheel(in)
		}
		state, journal, cleared = bytes.Clone(in.bytes()), in.bytes(), in.int() == 1
	}
	for _, w := range s.wheels {
		for _, c := range w.merge {
			if !unlisted[c.id] {
				return nil, nil, fmt.Errorf("%w: chunk %d is missing", ErrDamaged, c.id)
			}
			delete(unlisted, c.id)
		}
	}
	// What is left was written after the save, or spent before it.
	s.submit(&Write{Delete: slices.DeleteFunc(blobs, func(id uint64) bool { return !unlisted[id] })})
	if err := s.recoverIndex(journal, cleared); err != nil {
		return nil, nil, err
	}
	return s, state, nil
}

// Wheel returns a saved wheel, or nil. live is as for [Store.NewWheel].
func (s *Store) Wheel(id uint64, live func(id int64) bool) *Wheel {
	at := slices.IndexFunc(s.wheels, func(w *Wheel) bool { return w.id == id })
	if at < 0 {
		return nil
	}
	s.wheels[at].live = live
	return s.wheels[at]
}

func readManifest(backend Backend) (*reader, error) {
	var in reader
	err := backend.View(manifestID, func(value []byte) error {
		if !intact(value) {
			return fmt.Errorf("%w: the manifest fails its checksum", ErrDamaged)
		}
		version, n := binary.Uvarint(value)
		if version != manifestVersion {
			return fmt.Errorf("%w: another release wrote it", ErrDamaged)
		}
		in.rest = bytes.Clone(value[n:])
		return nil
	})
	return &in, err
}

func (s *Store) readWheel(in *reader) {
	w := s.addWheel(uint64(in.int()), nil)
	w.deadBytes = in.int()
	for range in.int() {
		slot := w.slot(span{level: in.int(), start: in.int()})
		chunks := in.int()
		for part := range slot.counts {
			slot.counts[part] = in.int()
		}
		for range chunks {
			c := &chunk{
				id: uint64(in.int()), stage: stored,
				head:    Key{Due: slot.start + in.int(), Rank: in.int(), ID: in.int()},
				lastDue: slot.start + in.int(), lowID: in.int(),
				count: int(in.int()), size: int(in.int()), cursor: int(in.int()),
			}
			slot.attach(c)
			heap.Push(&w.merge, c)
			w.count += int64(c.count)
			w.bytes += int64(c.bytesLeft())
			if s.isCrumb(c) {
				w.crumbs++
			}
		}
	}
}

func appendInts(out []byte, values ...int64) []byte {
	for _, value := range values {
		out = binary.AppendVarint(out, value)
	}
	return out
}

func appendBytes(out, value []byte) []byte {
	return append(appendInts(out, int64(len(value))), value...)
}

// reader trusts its input, which has passed a checksum.
type reader struct{ rest []byte }

func (r *reader) int() int64 {
	value, n := binary.Varint(r.rest)
	r.rest = r.rest[n:]
	return value
}

func (r *reader) bytes() []byte {
	size := r.int()
	value := r.rest[:size:size]
	r.rest = r.rest[size:]
	return value
}
