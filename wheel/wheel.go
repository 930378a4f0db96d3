package wheel

import (
	"container/heap"
	"math"
	"slices"

	"example.com/kdelay/wheel/internal/blob"
)

// Wheel hands items back in the order of their keys.
//
// Its owner, not the wheel, knows which items still count. To take one out from
// the middle, the owner stops calling it live, and tells [Wheel.Discard].
type Wheel struct {
	id    uint64
	store *Store
	live  func(id int64) bool

	compressor *compressor

	slots  []*slot
	slotAt map[int64]*slot // by span.id
	merge  merge

	count       int64 // items, dead ones included
	bytes       int64
	deadBytes   int64 // an estimate
	smallChunks int   // see Store.isSmall

	cascadeAt int64    // no slot needs a cascade before this time
	toClean   []*chunk // what is left of the current cleaning pass
	cleanedAt int64
	// cleaningPutOff means that a pass had no room to rewrite some chunk with dead items.
	cleaningPutOff bool
}

// ID names the wheel across saves. No other wheel of the store ever has it.
func (w *Wheel) ID() uint64 { return w.id }

// Bytes estimates the size of the live items, uncompressed.
func (w *Wheel) Bytes() int64 { return max(0, w.bytes-w.deadBytes) }

// BytesOf estimates the size of that many items, by the mean of all.
func (w *Wheel) BytesOf(count int64) int64 { return w.bytes / max(w.count, 1) * count }

// Add inserts a copy of item.
func (w *Wheel) Add(item Item, now int64) {
	w.add(item, now)
	w.store.spill()
}

func (w *Wheel) add(item Item, now int64) {
	s := w.slot(spanFor(item.Due, now))
	c := s.open
	switch {
	case c == nil:
		c = &chunk{Ref: blob.Ref{ID: w.store.blobs.NextID()}, head: item.Key, lowID: item.ID, highID: item.ID}
		s.open, c.leavesSoon = c, s.level == 0 || item.Due <= now
		s.attach(c)
		heap.Push(&w.merge, c)
		w.store.addBuffered(c)
	case item.Compare(c.head) < 0:
		c.head = item.Key
		heap.Fix(&w.merge, c.heapAt)
	}
	before := c.Size
	w.store.bufferItem(c, item)
	s.count(item.Due, 1)
	w.count++
	w.bytes += int64(c.Size - before)
	// The limit varies by chunk, so that those that fill at one rate are not all sorted at once.
	if c.Size*16 >= w.store.limits.ChunkBytes*int(8+c.ID%16) {
		w.store.writeChunks(c)
	}
}

// Head returns the lowest key, of a live item or a dead one. It does no I/O.
func (w *Wheel) Head() (Key, bool) {
	if len(w.merge) == 0 || w.store.blobs.Err() != nil {
		return Key{}, false
	}
	return w.merge[0].head, true
}

// Trim drops dead items from the front, and reports whether the head is now live
// or the wheel empty. It stops after reading about maxBytes, but drops at least
// one. Once it is done, First, Peek and Pop have no dead items to skip.
func (w *Wheel) Trim(maxBytes int) (done bool) {
	const itemCostBytes = 64 // the merge's work for an item, however small
	for used := 0; len(w.merge) > 0 && w.store.blobs.Err() == nil && !w.live(w.merge[0].head.ID); {
		if used > max(0, maxBytes) {
			return false
		}
		before := w.store.totalReadBytes()
		size := len(w.take().Payload)
		w.deadBytes = max(0, w.deadBytes-int64(size))
		w.store.changed = true
		used += max(itemCostBytes, size, w.store.totalReadBytes()-before)
	}
	return true
}

// First returns the lowest key of a live item, if there is one. It skips any
// number of dead items, so an owner that must not stall calls [Wheel.Trim] first.
func (w *Wheel) First() (Key, bool) {
	w.Trim(math.MaxInt)
	return w.Head()
}

// Peek returns the live item with the lowest key, if there is one.
func (w *Wheel) Peek() (Item, bool) {
	if _, ok := w.First(); !ok {
		return Item{}, false
	}
	data := w.store.unread(w.merge[0], w.store.windowLimit())
	if data == nil {
		return Item{}, false
	}
	if w.store.windowLimit() <= 0 {
		w.store.closeWindow(w.merge[0]) // an item may wait long, and be large
	}
	item, _ := readItem(data)
	return item, true
}

// Pop takes out the live item with the lowest key, if there is one.
func (w *Wheel) Pop() (Item, bool) {
	if _, ok := w.First(); !ok {
		return Item{}, false
	}
	item := w.take()
	return item, w.store.blobs.Err() == nil
}

func (w *Wheel) take() Item {
	c := w.merge[0]
	data := w.store.unread(c, w.store.windowLimit())
	if data == nil {
		return Item{}
	}
	item, rest := readItem(data)
	c.slot.count(item.Due, -1)
	if c.count == 1 {
		w.remove(c)
		return item
	}
	itemBytes := len(data) - len(rest)
	c.count--
	w.count--
	w.bytes -= int64(itemBytes)
	w.store.advance(c, itemBytes, rest)
	heap.Fix(&w.merge, 0)
	return item
}

// Discard notes that an item with a payload of about this size is no longer
// live. Once enough are, the wheel gives their space back.
func (w *Wheel) Discard(payloadBytes int64) { w.deadBytes += payloadBytes }

// Drop takes the wheel and all its items out of the store.
func (w *Wheel) Drop() {
	for _, c := range w.merge {
		w.store.free(c)
	}
	w.store.wheels = slices.DeleteFunc(w.store.wheels, func(other *Wheel) bool { return other == w })
	*w = Wheel{}
}

// slot returns the slot of a span, which must then be given a chunk.
func (w *Wheel) slot(at span) *slot {
	s := w.slotAt[at.id()]
	if s == nil {
		s = newSlot(at)
		s.wheel, s.at = w, len(w.slots)
		w.slots = append(w.slots, s)
		w.slotAt[at.id()] = s
		w.cascadeAt = math.MinInt64
	}
	return s
}

func (s *slot) attach(c *chunk) {
	c.slot, c.slotAt = s, len(s.chunks)
	s.chunks, s.encoded = append(s.chunks, c), s.encoded[:0]
}

func (w *Wheel) detach(c *chunk) {
	s := c.slot
	s.chunks = removeAt(s.chunks, c.slotAt, func(c *chunk) *int { return &c.slotAt })
	s.encoded = s.encoded[:0]
	if s.open == c {
		s.open = nil
	}
	if len(s.chunks) == 0 {
		w.slots = removeAt(w.slots, s.at, func(s *slot) *int { return &s.at })
		delete(w.slotAt, s.id())
	}
}

// remove takes a chunk out of the wheel with whatever is left in it.
func (w *Wheel) remove(c *chunk) {
	w.count -= int64(c.count)
	w.bytes -= int64(c.bytesLeft())
	if w.store.isSmall(c) {
		w.smallChunks--
	}
	heap.Remove(&w.merge, c.heapAt)
	w.detach(c)
	w.store.free(c)
}
