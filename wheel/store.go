package wheel

import (
	"sync"

	"example.com/kdelay/wheel/index"
	"example.com/kdelay/wheel/internal/blob"
)

// Limits bounds a store's memory, however many wheels and items it has.
type Limits struct {
	// ChunkBytes is about the size at which a chunk is written. Larger ones are
	// cheaper by the item, and make each step of upkeep longer.
	ChunkBytes int
	// GatherBytes is shared by the chunks that are not written yet. Past it the
	// largest go early, so a small budget over many slots makes small chunks.
	GatherBytes int
	// BacklogBytes may wait for the disk before the store is [Store.Full].
	BacklogBytes int
	// WindowBytes is shared by the chunks that are being merged.
	WindowBytes int
	// IndexChanges is how many changed keys the index buffers before it writes them.
	IndexChanges int
}

// DefaultLimits returns limits that add up to about 80 MiB.
func DefaultLimits() Limits {
	return Limits{ChunkBytes: 256 << 10, GatherBytes: 32 << 20, BacklogBytes: 16 << 20, WindowBytes: 16 << 20, IndexChanges: 100_000}
}

// stepBytes is how much one step of upkeep handles: the smallest full chunk.
func (l Limits) stepBytes() int { return (l.ChunkBytes + 1) / 2 }

// fullChunkBytes is enough for the largest full chunk, unless its items are large.
func (l Limits) fullChunkBytes() int { return l.ChunkBytes * 3 / 2 }

// Store holds wheels, and a key-value index that is saved in step with them.
type Store struct {
	blobs  blob.Store
	limits Limits

	wheels []*Wheel
	index  *index.Index

	// Of upkeep.
	turn, stepsLeft int
	cascadeLate     bool // the last cascade ran close to its slot's start

	buffered      []*chunk // those that are only in memory
	bufferedBytes int
	windowBytes   int
	copiedBytes   int // all that was ever decompressed, or copied to a window

	// Since the last save.
	changed                     bool
	preparedID                  uint64 // the last chunk that PrepareSave is to write
	encodingWheel, encodingSlot int    // the next slot that it is to list
	encodedBytes                int    // of the slots before that one

	freeingBytes int // what the last save deletes
	savedAt      int64
	savedBytes   int // of the manifest

	sorter       sorter
	spareWindow  []byte
	decompressed []byte
	spareChunks  sync.Pool // of *[]byte, each of Limits.fullChunkBytes
}

// Err returns the store's first failure.
func (s *Store) Err() error {
	s.blobs.Poll()
	return s.blobs.Err()
}

// NewWheel adds an empty wheel. live says whether an item still counts. An id
// may stop being live at any time, but may be live again only if the wheel has
// not been used in between.
func (s *Store) NewWheel(live func(id int64) bool) *Wheel {
	return s.addWheel(s.blobs.NextID(), live)
}

func (s *Store) addWheel(id uint64, live func(id int64) bool) *Wheel {
	w := &Wheel{id: id, store: s, live: live, slotAt: map[int64]*slot{}, compressor: new(compressor)}
	s.wheels = append(s.wheels, w)
	return w
}

// Full reports that the disk or the upkeep is behind. The store takes more all
// the same, so its memory is bounded only if the owner waits.
func (s *Store) Full() bool { return s.backlogged() || s.index.Behind() }

// Room returns about how many more bytes the store can take: the backend's room,
// less what is in memory on its way there, and less what compacting the index needs.
// It does no I/O, and can be negative; the backend says how far that is safe. It counts
// on no compression, so items that do compress give some back once they are written.
//
// Items that have left give their room back with the save after the last of their
// chunk. When room is short, [Store.WantsSave] asks for that save early.
func (s *Store) Room() int64 {
	s.blobs.Poll()
	return s.room()
}

func (s *Store) room() int64 { return s.blobs.Room() - int64(s.bufferedBytes+s.index.NeededBytes()) }

func (s *Store) backlogged() bool {
	s.blobs.Poll()
	return s.blobs.BacklogBytes() > s.limits.BacklogBytes
}

func (s *Store) addBuffered(c *chunk) {
	c.bufferedAt = len(s.buffered)
	s.buffered = append(s.buffered, c)
}

func (s *Store) removeBuffered(c *chunk) {
	s.buffered = removeAt(s.buffered, c.bufferedAt, func(c *chunk) *int { return &c.bufferedAt })
	s.addBufferedBytes(c, -c.bufferedBytes)
}

// free gives up a chunk's memory, and its space on disk as of the next save.
func (s *Store) free(c *chunk) {
	if c.Stage <= blob.Sealed {
		s.removeBuffered(c)
	} else {
		s.closeWindow(c)
		s.blobs.Free(&c.Ref)
	}
	c.Stage, c.pages, c.Data = blob.Freed, nil, nil
}

// spill writes the largest chunks early if the buffers are over their limit.
func (s *Store) spill() {
	if s.bufferedBytes <= s.limits.GatherBytes {
		return
	}
	const maxChunks = 4096
	chunks := lowest(s.buffered, maxChunks, func(c *chunk) (int64, bool) { return -int64(c.Size), true })
	count := 0
	for excess := s.bufferedBytes - s.limits.GatherBytes*7/8; excess > 0 && count < len(chunks); count++ {
		excess -= chunks[count].bufferedBytes
	}
	s.writeChunks(chunks[:count]...)
}

// writeChunks sends buffered chunks to the disk.
func (s *Store) writeChunks(chunks ...*chunk) {
	blobs, compressors := make([]*blob.Ref, len(chunks)), make([]blob.Compressor, len(chunks))
	room := s.room()
	for i, c := range chunks {
		s.seal(c)
		s.removeBuffered(c)
		blobs[i], compressors[i] = &c.Ref, compressorFor(c, room)
	}
	s.blobs.PutCompressed(blobs, compressors)
	for _, c := range chunks {
		if s.isSmall(c) {
			c.slot.wheel.smallChunks++
		}
	}
}

// onStored drops the in-memory copy of a blob that has reached the disk. A chunk that
// is due soon keeps it as its window, because a read of the newest log file can
// block while that file is synced.
func (s *Store) onStored(b *blob.Ref) {
	if b.WantedSoon && s.windowBytes+cap(b.Data) <= s.limits.WindowBytes/4 {
		s.windowBytes += cap(b.Data)
		return
	}
	s.recycle(b.Data)
	b.Data = nil
}
