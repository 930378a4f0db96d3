package blob

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// manifestID is the blob that lists the others. Writing it completes a save.
const manifestID = 0

// manifestVersion changes with any layout of the wheels or the index. A store of
// another version counts as damaged, and so is built again.
const manifestVersion = 4

// NewManifest starts a manifest of about so many bytes, for the caller to append to.
func (s *Store) NewManifest(bytes int) []byte {
	return AppendInts(binary.AppendUvarint(make([]byte, 0, bytes), manifestVersion), int64(s.lastID))
}

// Save writes a manifest, and then deletes the blobs that were freed before it.
func (s *Store) Save(manifest []byte) {
	s.lastSave = s.submit(&Write{Put: []Blob{{ID: manifestID, Value: withChecksum(manifest)}}, Delete: s.freed})
	s.freed, s.freedBytes, s.writtenBytes = nil, 0, 0
}

// Open has load read what the last save appended to its manifest, if there was a
// save. It then deletes the blobs that load did not come across.
func (s *Store) Open(backend Backend, load func(*Reader)) error {
	s.backend = backend
	ids, err := backend.Blobs()
	if err != nil {
		return err
	}
	unlisted := make(map[uint64]bool, len(ids))
	for _, id := range ids {
		unlisted[id] = true
	}
	if unlisted[manifestID] {
		in, err := readManifest(backend)
		if err != nil {
			return err
		}
		s.lastID = uint64(in.Int())
		load(in)
		for _, id := range append(in.listed, manifestID) {
			if !unlisted[id] {
				s.fail(fmt.Errorf("%w: blob %d is missing", ErrDamaged, id))
			}
			delete(unlisted, id)
		}
	}
	if s.err == nil {
		// These were written after the save, or freed before it.
		s.submit(&Write{Delete: slices.DeleteFunc(ids, func(id uint64) bool { return !unlisted[id] })})
	}
	return s.err
}

func readManifest(backend Backend) (*Reader, error) {
	var in Reader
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

// AppendInts appends to a manifest what [Reader.Int] reads back.
func AppendInts(out []byte, values ...int64) []byte {
	for _, value := range values {
		out = binary.AppendVarint(out, value)
	}
	return out
}

// AppendBytes appends to a manifest what [Reader.Bytes] reads back.
func AppendBytes(out, value []byte) []byte {
	return append(AppendInts(out, int64(len(value))), value...)
}

// AppendRef lists a blob in a manifest, which keeps it.
func AppendRef(out []byte, b *Ref) []byte { return AppendInts(out, int64(b.ID), int64(b.Size)) }

// Reader reads a manifest. It trusts its input, which has passed a checksum.
type Reader struct {
	rest   []byte
	listed []uint64 // the blobs so far
}

// Ref reads what [AppendRef] wrote.
func (r *Reader) Ref() Ref {
	b := Ref{ID: uint64(r.Int()), Size: int(r.Int()), Stage: Stored}
	r.listed = append(r.listed, b.ID)
	return b
}

// Int reads one of the values that [AppendInts] wrote.
func (r *Reader) Int() int64 {
	value, n := binary.Varint(r.rest)
	r.rest = r.rest[n:]
	return value
}

// Bytes reads what [AppendBytes] wrote.
func (r *Reader) Bytes() []byte {
	size := r.Int()
	value := r.rest[:size:size]
	r.rest = r.rest[size:]
	return value
}
