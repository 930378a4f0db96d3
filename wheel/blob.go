package wheel

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// stage is how far a blob has come on its way to the disk.
type stage uint8

const (
	gathering stage = iota // unsorted, and taking items
	sealed                 // complete, and only in memory
	writing                // handed to the backend, and still in memory
	stored                 // only on disk
	gone                   // of no more use
)

// blob is a value of the backend: a chunk, or a part of the index.
type blob struct {
	id      uint64
	size    int    // without the checksum
	data    []byte // all of it, until it is stored
	stage   stage
	checked bool // against its checksum, since it was stored or the store opened
	// imminent is for a chunk that was saved just before its time. Its data may stay
	// as its window, for readers of the newest log file wait while that is synced.
	imminent bool
}

func (s *Store) newBlob(data []byte) blob {
	return blob{id: s.nextID(), size: len(data), data: data, stage: sealed}
}

// flight is a write that may not have applied yet.
type flight struct {
	number uint64
	blobs  []*blob
	bytes  int
	save   bool
}

// submit hands a write to the backend, with blobs ahead of its own.
func (s *Store) submit(write *Write, blobs ...*blob) {
	f := flight{blobs: blobs, save: len(write.Put) > 0}
	values := make([]Blob, 0, len(blobs)+len(write.Put))
	for _, b := range blobs {
		value := withChecksum(b.data)
		b.stage, b.data = writing, value[:b.size]
		values = append(values, Blob{ID: b.id, Value: value})
		f.bytes += cap(value)
	}
	write.Put = append(values, write.Put...)

	s.submitted++
	f.number = s.submitted
	s.inFlight = append(s.inFlight, f)
	s.backlogBytes += f.bytes
	s.writtenBytes += f.bytes
	s.backend.Submit(write)
}

// collect frees the memory of what has reached the disk.
func (s *Store) collect() {
	applied, err := s.backend.Applied()
	s.fail(err)
	for len(s.inFlight) > 0 && s.inFlight[0].number <= applied {
		f := s.inFlight[0]
		s.inFlight[0], s.inFlight = flight{}, s.inFlight[1:]
		s.backlogBytes -= f.bytes
		for _, b := range f.blobs {
			if b.stage == writing {
				s.land(b)
			}
		}
		s.saving = s.saving && !f.save
	}
}

// land notes that a blob is on the disk.
func (s *Store) land(b *blob) {
	if b.stage = stored; b.imminent && s.windowBytes+cap(b.data) <= s.limits.WindowBytes/4 {
		s.windowBytes += cap(b.data)
		return
	}
	s.recycle(b.data)
	b.data = nil
}

// view lends out the whole of a blob, unless the store has failed.
func (s *Store) view(b *blob, read func(data []byte)) {
	switch {
	case s.err != nil:
	case b.stage != stored:
		read(b.data)
	default:
		s.fail(s.backend.View(b.id, func(value []byte) error {
			if len(value) != b.size+checksumBytes || !b.checked && !intact(value) {
				return fmt.Errorf("%w: blob %d fails its checksum", ErrDamaged, b.id)
			}
			if !b.checked {
				s.readBytes += b.size
			}
			b.checked = true
			read(value[:b.size])
			return nil
		}))
	}
}

// spend gives up a blob that was submitted. It stays on disk until a save no
// longer lists it.
func (s *Store) spend(b *blob) {
	s.spent = append(s.spent, b.id)
	s.spentBytes += b.size
	b.stage, b.data = gone, nil
}

const checksumBytes = crc32.Size

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func withChecksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func intact(value []byte) bool {
	end := len(value) - checksumBytes
	return end >= 0 && binary.BigEndian.Uint32(value[end:]) == crc32.Checksum(value[:end], castagnoli)
}
