package wheel

import (
	"cmp"
	"math"
	"slices"

	"example.com/kdelay/wheel/internal/blob"
)

// chunk is some of one slot's items, and a cursor over them.
type chunk struct {
	// Once it is stored, Data is nil or a window: a copy of the part that starts at
	// windowAt, with at least the head item.
	blob.Ref
	slot *slot

	head    Key   // the lowest key left
	lastDue int64 // the latest due time
	lowID   int64 // the lowest id that it ever held
	highID  int64 // and the highest
	count   int   // items left
	cursor  int   // where the head item starts

	leavesSoon bool // it was opened at level 0, or overdue

	pages    [][]byte // its items, until it is sealed
	windowAt int

	heapAt, slotAt, bufferedAt int // in Wheel.merge, slot.chunks and Store.buffered
	bufferedBytes              int // its part of Store.bufferedBytes
}

func (c *chunk) bytesLeft() int { return c.Size - c.cursor }

// unread returns the chunk from its head item on: at least that item and the
// next one's head, and up to atLeast bytes if it has to go to the disk. It
// returns nil if the store has failed.
func (s *Store) unread(c *chunk, atLeast int) []byte {
	s.seal(c)
	if c.Data == nil {
		s.blobs.View(&c.Ref, func(data []byte) (err error) {
			var rest []byte
			if len(data) == c.Size {
				rest = data[c.cursor:]
			} else if rest, err = s.decompress(data, c.cursor, atLeast); err != nil {
				return err
			}
			_, _, headEnd := readHead(rest)
			s.openWindow(c, rest, max(atLeast, headEnd+maxHeadBytes))
			return nil
		})
	}
	if c.Data == nil {
		return nil
	}
	return c.Data[c.cursor-c.windowAt:]
}

// totalReadBytes returns how much has ever been read from blobs.
func (s *Store) totalReadBytes() int { return s.copiedBytes + s.blobs.CheckedBytes() }

// remainder returns all that is left of a chunk, and keeps no window on it.
func (s *Store) remainder(c *chunk) []byte {
	s.closeWindow(c)
	rest := s.unread(c, c.Size)
	s.closeWindow(c)
	return rest
}

// windowLimit shrinks as windows use up their budget, so that any number of
// chunks can be merged: n of them settle at a share of 1/(n+256) each.
func (s *Store) windowLimit() int { return (s.limits.WindowBytes - s.windowBytes) / 256 }

// openWindow copies up to size bytes of a chunk's rest. It reuses the last window
// that was closed, so that a merge makes no garbage and stays in the CPU's cache.
func (s *Store) openWindow(c *chunk, rest []byte, size int) {
	var window []byte
	if cap(s.spareWindow) <= 2*size {
		window, s.spareWindow = s.spareWindow[:0], nil
	}
	if rest = rest[:min(len(rest), size)]; cap(window) < len(rest) {
		window = nil // or it would grow by more than it needs
	}
	c.Data, c.windowAt = append(window, rest...), c.cursor
	s.windowBytes += cap(c.Data)
	s.copiedBytes += len(c.Data)
}

func (s *Store) closeWindow(c *chunk) {
	if c.Stage == blob.Stored && c.Data != nil {
		s.windowBytes -= cap(c.Data)
		s.spareWindow, c.Data = c.Data, nil
	}
}

// advance moves the cursor of a chunk that has more items past its head item,
// after which the window has rest.
func (s *Store) advance(c *chunk, itemBytes int, rest []byte) {
	c.cursor += itemBytes
	head, _, headEnd := readHead(rest)
	c.head = head
	if len(rest) < min(c.bytesLeft(), headEnd+maxHeadBytes) {
		s.closeWindow(c)
	}
}

// lowest returns the count chunks of the lowest ranks, in order, among those that
// rankOf wants. It takes one pass, where sorting a large store's chunks would stall.
func lowest(chunks []*chunk, count int, rankOf func(*chunk) (rank int64, wanted bool)) []*chunk {
	type ranked struct {
		rank int64
		at   int
	}
	var best []ranked
	below := int64(math.MaxInt64)
	cut := func() {
		slices.SortFunc(best, func(a, b ranked) int { return cmp.Compare(a.rank, b.rank) })
		if len(best) > count {
			best, below = best[:count], best[count-1].rank
		}
	}
	for at, c := range chunks {
		if rank, wanted := rankOf(c); wanted && rank < below {
			if best = append(best, ranked{rank, at}); len(best) == 2*count {
				cut()
			}
		}
	}
	cut()
	found := make([]*chunk, len(best))
	for i, r := range best {
		found[i] = chunks[r.at]
	}
	return found
}

// merge is a heap of chunks by their head keys, for container/heap.
type merge []*chunk

func (m merge) Len() int           { return len(m) }
func (m merge) Less(i, j int) bool { return m[i].head.Compare(m[j].head) < 0 }

func (m merge) Swap(i, j int) {
	m[i], m[j] = m[j], m[i]
	m[i].heapAt, m[j].heapAt = i, j
}

func (m *merge) Push(c any) {
	c.(*chunk).heapAt = len(*m)
	*m = append(*m, c.(*chunk))
}

func (m *merge) Pop() any {
	*m = slices.Delete(*m, len(*m)-1, len(*m))
	return nil
}
