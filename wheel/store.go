package wheel

import (
	"errors"
	"sync"
)

// ErrDamaged means that what is on disk cannot be trusted. Delete it.
var ErrDamaged = errors.New("the store is damaged")

// Limits bounds a store's memory, however many wheels and items it has.
type Limits struct {
	// ChunkBytes is about the size at which a chunk is written. Larger ones are
	// cheaper by the item, and make each step of upkeep longer.
	ChunkBytes int
	// GatherBytes is shared by the chunks that are not written yet. Past it the
	// largest go early, so a small budget over many slots makes small chunks.
	GatherBytes int
	// BacklogBytes may wait for the disk before the store is full.
	BacklogBytes int
	// WindowBytes is shared by the chunks that are being merged.
	WindowBytes int
	// IndexChanges is how many changed keys the index gathers before it writes them.
	IndexChanges int
}

// DefaultLimits returns limits that add up to about 80 MiB.
func DefaultLimits() Limits {
	return Limits{ChunkBytes: 256 << 10, GatherBytes: 32 << 20, BacklogBytes: 16 << 20, WindowBytes: 16 << 20, IndexChanges: 100_000}
}

// stepBytes is the size of the smallest full chunk, and so makes a step of one.
func (l Limits) stepBytes() int { return (l.ChunkBytes + 1) / 2 }

// fullChunkBytes has room for the largest full chunk, unless its items are large.
func (l Limits) fullChunkBytes() int { return l.ChunkBytes * 3 / 2 }

// Backend keeps a store's bytes. Package disk has the real one.
type Backend interface {
	// Submit queues a write without blocking. Writes apply in order.
	Submit(*Write)
	// Applied returns how many writes have applied, and why no more will.
	Applied() (uint64, error)
	// Room returns about how many more bytes the backend can take, and still have
	// the space that it needs to reclaim garbage. It does no I/O, and can be negative.
	Room() int64
	// View lends out the value of a blob whose write has applied.
	View(id uint64, read func(value []byte) error) error
	// Blobs lists the blobs that exist.
	Blobs() ([]uint64, error)
}

// Write is a list of changes to a [Backend]. They apply in the order of the
// fields, and a crash can come between any two blobs.
type Write struct {
	Put    []Blob
	Delete []uint64
	// Warm names blobs that are about to be viewed, which should then be quick.
	Warm []uint64
}

// Blob is a chunk, a part of the index, or the manifest.
type Blob struct {
	ID    uint64
	Value []byte
}

// Store holds wheels, and a key-value index that is saved in step with them.
type Store struct {
	backend Backend
	limits  Limits
	err     error

	wheels []*Wheel
	lastID uint64 // of a wheel or a blob
	index  index

	// Of upkeep.
	turn, stepsLeft int
	hurried         bool   // the last cascade had used most of its time
	warmedBy        uint64 // the last write that asked for blobs to be warmed

	held         []*chunk // gathering or sealed
	heldBytes    int
	windowBytes  int
	readBytes    int // all that was ever copied or checksummed from the backend
	backlogBytes int
	submitted    uint64
	inFlight     []flight

	// Since the last save.
	spent                       []uint64
	spentBytes, writtenBytes    int
	changed                     bool
	preparedID                  uint64 // the last chunk that PrepareSave is to write
	encodingWheel, encodingSlot int    // the next slot that it is to list
	encodedBytes                int    // of the slots before that one

	saving       bool
	freeingBytes int // what the last save deletes
	savedAt      int64
	savedBytes   int // of the manifest

	sorter      sorter
	spareWindow []byte
	spareChunks sync.Pool // of *[]byte, each of Limits.fullChunkBytes
}

// Err returns the store's first failure.
func (s *Store) Err() error {
	s.collect()
	return s.err
}

func (s *Store) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// NewWheel adds an empty wheel. live says whether an item still counts. An id
// may stop being live at any time, but may be live again only if the wheel has
// not been used in between.
func (s *Store) NewWheel(live func(id int64) bool) *Wheel {
	return s.addWheel(s.nextID(), live)
}

func (s *Store) addWheel(id uint64, live func(id int64) bool) *Wheel {
	w := &Wheel{id: id, store: s, live: live, slotAt: map[int64]*slot{}}
	s.wheels = append(s.wheels, w)
	return w
}

// Full reports that the disk or the upkeep is behind. The store takes more all
// the same, so its memory is bounded only if the owner waits.
func (s *Store) Full() bool { return s.backlogged() || len(s.index.runs) > mostRuns }

// Room returns about how many more bytes the store can take: the backend's room,
// less what is in memory on its way there, and less what compacting the index needs.
// It does no I/O, and can be negative; the backend says how far that is safe.
//
// Items that have left give their room back with the save after the last of their
// chunk. When room is short, [Store.WantsSave] asks for that save early.
func (s *Store) Room() int64 {
	s.collect()
	return s.backend.Room() - int64(s.heldBytes+s.backlogBytes+s.index.neededBytes())
}

func (s *Store) backlogged() bool {
	s.collect()
	return s.backlogBytes > s.limits.BacklogBytes
}

func (s *Store) nextID() uint64 {
	s.lastID++
	return s.lastID
}

func (s *Store) hold(c *chunk) {
	c.heldAt = len(s.held)
	s.held = append(s.held, c)
}

func (s *Store) unhold(c *chunk) {
	s.held = removeAt(s.held, c.heldAt, func(c *chunk) *int { return &c.heldAt })
	s.charge(c, -c.heldBytes)
}

// release gives up all that a chunk occupies.
func (s *Store) release(c *chunk) {
	if c.stage <= sealed {
		s.unhold(c)
	} else {
		s.closeWindow(c)
		s.spend(&c.blob)
	}
	c.stage, c.pages, c.data = gone, nil, nil
}

// relieve writes the largest chunks early if gathering is over its budget.
func (s *Store) relieve() {
	if s.heldBytes <= s.limits.GatherBytes {
		return
	}
	const mostChunks = 4096
	chunks := lowest(s.held, mostChunks, func(c *chunk) (int64, bool) { return -int64(c.size), true })
	count := 0
	for excess := s.heldBytes - s.limits.GatherBytes*7/8; excess > 0 && count < len(chunks); count++ {
		excess -= chunks[count].heldBytes
	}
	s.writeChunks(chunks[:count]...)
}

// writeChunks sends chunks that are held to the disk.
func (s *Store) writeChunks(chunks ...*chunk) {
	blobs := make([]*blob, len(chunks))
	for i, c := range chunks {
		s.seal(c)
		s.unhold(c)
		blobs[i] = &c.blob
	}
	s.submit(&Write{}, blobs...)
	for _, c := range chunks {
		if s.isCrumb(c) {
			c.slot.wheel.crumbs++
		}
	}
}
