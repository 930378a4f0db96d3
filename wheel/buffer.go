package wheel

import (
	"sync"

	"example.com/kdelay/wheel/internal/blob"
	"example.com/kdelay/wheel/internal/words"
)

// An open chunk buffers items in pages, so that it never copies them to grow.
// Pages start small, as most slots get few items, and full-sized ones are reused.
const pageBytes = 16 << 10

var sparePages = sync.Pool{New: func() any { return new([pageBytes]byte) }}

// bufferItem appends an item to an open chunk.
func (s *Store) bufferItem(c *chunk, item Item) {
	need, last := maxHeadBytes+len(item.Payload), len(c.pages)-1
	if last < 0 || cap(c.pages[last])-len(c.pages[last]) < need {
		var page []byte
		if size := max(need, c.Size/2); size >= pageBytes/2 && need <= pageBytes/4 {
			page = sparePages.Get().(*[pageBytes]byte)[:0]
		} else {
			page = make([]byte, 0, max(need, min(size, pageBytes)))
		}
		c.pages, last = append(c.pages, page), last+1
		s.addBufferedBytes(c, cap(page))
	}
	before := len(c.pages[last])
	c.pages[last] = appendItem(c.pages[last], item)
	c.Size += len(c.pages[last]) - before
	c.count++
	c.lastDue = max(c.lastDue, item.Due)
	c.lowID, c.highID = min(c.lowID, item.ID), max(c.highID, item.ID)
}

func (s *Store) addBufferedBytes(c *chunk, bytes int) {
	c.bufferedBytes += bytes
	s.bufferedBytes += bytes
}

// seal sorts an open chunk, which then takes no more items.
func (s *Store) seal(c *chunk) {
	if c.Stage != blob.Buffering {
		return
	}
	c.Stage, c.slot.open = blob.Sealed, nil
	c.Data = s.sorter.join(s.newChunkData(c.Size+blob.ChecksumBytes), c.pages, c.slot.start)
	for _, page := range c.pages {
		if cap(page) == pageBytes {
			sparePages.Put((*[pageBytes]byte)(page[:pageBytes]))
		}
	}
	c.pages = nil
	s.addBufferedBytes(c, cap(c.Data)-c.bufferedBytes)
}

// newChunkData returns an empty buffer for a chunk. Those of full chunks are reused.
func (s *Store) newChunkData(size int) []byte {
	full := s.limits.fullChunkBytes()
	if size < s.limits.stepBytes() || size > full {
		return make([]byte, 0, size)
	}
	if spare, ok := s.spareChunks.Get().(*[]byte); ok {
		return (*spare)[:0]
	}
	return make([]byte, 0, full)
}

// recycle takes the data of a blob that has reached the disk.
func (s *Store) recycle(data []byte) {
	if cap(data) == s.limits.fullChunkBytes() {
		s.spareChunks.Put(&data)
	}
}

// sorter is the scratch space for putting a chunk's items in order.
type sorter struct {
	keys  []Key
	items [][]byte
	order []uint64
	words words.Sorter
}

// join appends the items of pages in order. None is due before start.
func (s *sorter) join(dst []byte, pages [][]byte, start int64) []byte {
	// A word has the time within the slot above, and the item's number below.
	const numberBits = 64 - (tickBits + levelBits*topLevel)
	const number = 1<<numberBits - 1
	s.keys, s.items, s.order = s.keys[:0], s.items[:0], s.order[:0]
	for _, page := range pages {
		for len(page) > 0 {
			key, _, end := readHead(page)
			s.order = append(s.order, uint64(key.Due-start)<<numberBits|uint64(len(s.keys)))
			s.keys, s.items, page = append(s.keys, key), append(s.items, page[:end]), page[end:]
		}
	}
	s.words.Sort(s.order, numberBits, func(a, b uint64) int { return s.keys[a&number].Compare(s.keys[b&number]) })
	for _, word := range s.order {
		dst = append(dst, s.items[word&number]...)
	}
	clear(s.items)
	return dst
}
