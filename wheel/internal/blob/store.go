// Package blob is the layer that the wheels and the index share: checksummed values
// on their way to a [Backend] or in it, and the manifest that lists them.
//
// A blob never changes. One that is freed stays in the backend until a manifest that
// no longer lists it is there too, so after a crash the last manifest finds all its blobs.
package blob

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// Stage is how far a blob has come on its way to the disk.
type Stage uint8

// The stages, in order.
const (
	Buffering Stage = iota // still growing
	Sealed                 // complete, and only in memory
	Writing                // handed to the backend, and still in memory
	Stored                 // on disk
	Freed                  // of no more use
)

// Ref stands for a blob in memory.
type Ref struct {
	ID    uint64
	Size  int    // uncompressed, and without the checksum
	Data  []byte // all of it, until it is stored
	Stage Stage
	// WantedSoon is a hint for [Store.OnStored] to keep the data.
	WantedSoon bool

	// checkedSize is its size in the backend, once it has passed its checksum since it
	// was stored or the store opened.
	checkedSize uint32
}

// StoredBytes returns a blob's size in the backend if it has been viewed there, or else Size.
func (b *Ref) StoredBytes() int { return cmp.Or(int(b.checkedSize), b.Size) }

// Store writes, reads and frees blobs. It is for one goroutine, and its first failure sticks.
type Store struct {
	// OnStored is called for each blob that has reached the backend, to take its Data.
	OnStored func(*Ref)

	backend Backend
	err     error
	lastID  uint64

	submitted    uint64 // writes
	inFlight     []pendingWrite
	backlogBytes int
	checkedBytes int

	lastPrefetch, lastSave uint64 // the numbers of those writes
	applied                uint64 // as of the last Poll

	// Since the last save.
	freed                    []uint64
	freedBytes, writtenBytes int
}

// pendingWrite is a write that may not have applied yet.
type pendingWrite struct {
	number uint64
	blobs  []*Ref
	bytes  int
}

// Err returns the first failure, as of the last [Store.Poll] or [Store.View].
func (s *Store) Err() error { return s.err }

func (s *Store) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// NextID returns an id that the store has never given out.
func (s *Store) NextID() uint64 {
	s.lastID++
	return s.lastID
}

// LastID returns the highest id so far.
func (s *Store) LastID() uint64 { return s.lastID }

// New returns a sealed blob, which owns data.
func (s *Store) New(data []byte) Ref {
	return Ref{ID: s.NextID(), Size: len(data), Data: data, Stage: Sealed}
}

// Put hands sealed blobs to the backend.
func (s *Store) Put(blobs ...*Ref) { s.PutCompressed(blobs, nil) }

// PutCompressed is [Store.Put] with a compressor, or nil, for each blob. Until they
// are written they count at their full size, as that is the most that they can take.
func (s *Store) PutCompressed(blobs []*Ref, compressors []Compressor) {
	f := pendingWrite{blobs: blobs}
	values := make([]Blob, len(blobs))
	for i, b := range blobs {
		value := withChecksum(b.Data)
		b.Stage, b.Data = Writing, value[:b.Size]
		values[i] = Blob{ID: b.ID, Value: value}
		f.bytes += cap(value)
	}
	s.backlogBytes += f.bytes
	s.writtenBytes += f.bytes
	f.number = s.submit(&Write{Put: values, compressors: compressors})
	s.inFlight = append(s.inFlight, f)
}

// Prefetch has the backend read blobs that are about to be viewed.
func (s *Store) Prefetch(ids []uint64) { s.lastPrefetch = s.submit(&Write{Prefetch: ids}) }

// submit returns the write's number.
func (s *Store) submit(write *Write) uint64 {
	s.backend.Submit(write)
	s.submitted++
	return s.submitted
}

// Poll learns what has reached the backend, and frees its memory.
func (s *Store) Poll() {
	applied, err := s.backend.Applied()
	s.applied = applied
	s.fail(err)
	for len(s.inFlight) > 0 && s.inFlight[0].number <= applied {
		f := s.inFlight[0]
		s.inFlight[0], s.inFlight = pendingWrite{}, s.inFlight[1:]
		s.backlogBytes -= f.bytes
		for _, b := range f.blobs {
			if b.Stage == Writing {
				b.Stage = Stored
				s.OnStored(b)
			}
		}
	}
}

// Prefetching reports that a prefetch was under way at the last [Store.Poll].
func (s *Store) Prefetching() bool { return s.applied < s.lastPrefetch }

// Saving reports that a save was under way at the last [Store.Poll].
func (s *Store) Saving() bool { return s.applied < s.lastSave }

// BacklogBytes returns the memory of the blobs that are being written.
func (s *Store) BacklogBytes() int { return s.backlogBytes }

// Room returns the backend's room, less the backlog.
func (s *Store) Room() int64 { return s.backend.Room() - int64(s.backlogBytes) }

// CheckedBytes returns how much [Store.View] has ever read to verify checksums.
func (s *Store) CheckedBytes() int { return s.checkedBytes }

// FreedBytes returns how much the next save deletes, uncompressed.
func (s *Store) FreedBytes() int { return s.freedBytes }

// WrittenBytes returns about how much was put since the last save.
func (s *Store) WrittenBytes() int { return s.writtenBytes }

// View lends out the whole of a blob, unless the store has failed. Data that is shorter
// than the blob's Size is what its [Compressor] made of it. An error of read fails the store.
func (s *Store) View(b *Ref, read func(data []byte) error) {
	switch {
	case s.err != nil:
	case b.Stage != Stored:
		s.fail(read(b.Data))
	default:
		s.fail(s.backend.View(b.ID, func(value []byte) error {
			size := len(value) - ChecksumBytes
			if b.checkedSize == 0 && size <= b.Size && intact(value) {
				b.checkedSize, s.checkedBytes = uint32(size), s.checkedBytes+size
			}
			if size <= 0 || size != int(b.checkedSize) {
				return fmt.Errorf("%w: blob %d fails its checksum", ErrDamaged, b.ID)
			}
			return read(value[:size])
		}))
	}
}

// Free gives up a blob that was put. The next save deletes it.
func (s *Store) Free(b *Ref) {
	s.freed = append(s.freed, b.ID)
	s.freedBytes += b.Size
	b.Stage, b.Data = Freed, nil
}

// ChecksumBytes is the spare capacity that saves Put from copying a blob's data.
const ChecksumBytes = crc32.Size

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func withChecksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func intact(value []byte) bool {
	end := len(value) - ChecksumBytes
	return end >= 0 && binary.BigEndian.Uint32(value[end:]) == crc32.Checksum(value[:end], castagnoli)
}
