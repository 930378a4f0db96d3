package wheel

import (
	"math"

	"example.com/kdelay/wheel/internal/blob"
)

// cascade moves some chunks of a near slot down to lower levels, and reports
// whether there was such a slot, and room to.
func (w *Wheel) cascade(now int64) bool {
	s := w.slotToCascade(now)
	if s == nil {
		return false
	}
	if next := s.chunks[len(s.chunks)-1]; !w.store.mayRewrite(next, next.bytesLeft()) {
		return false // its items can leave from where they are
	}
	w.store.cascadeLate = now > s.start-(s.start-s.cascadeAt())/8
	if s.prefetched == 0 {
		w.store.prefetch(s)
		return true
	}
	for budget := w.store.limits.stepBytes(); budget > 0 && min(s.prefetched, len(s.chunks)) > 0 && w.store.blobs.Err() == nil; {
		c := s.chunks[len(s.chunks)-1]
		budget, s.prefetched = budget-c.bytesLeft(), s.prefetched-1
		if tick := spanAt(0, c.head.Due); tick == spanAt(0, c.lastDue) && c.Stage != blob.Buffering {
			// The whole chunk belongs in one slot of level 0, so it moves without being read.
			s.count(c.head.Due, -c.count)
			w.detach(c)
			w.slot(tick).attach(c)
			c.slot.count(c.head.Due, c.count)
		} else if rest := w.store.remainder(c); w.store.mayRewrite(c, len(rest)) {
			w.reinsert(c, rest, now)
		} else {
			break
		}
	}
	return true
}

// prefetch has the backend read the chunks that a slot cascades next. They may
// have left the page cache long ago, and no delivery should wait for the disk.
func (s *Store) prefetch(from *slot) {
	var ids []uint64
	for budget := 16 * s.limits.ChunkBytes; budget > 0 && from.prefetched < len(from.chunks); {
		from.prefetched++
		if c := from.chunks[len(from.chunks)-from.prefetched]; c.Stage == blob.Stored {
			ids, budget = append(ids, c.ID), budget-max(c.Size, s.limits.ChunkBytes/16)
		}
	}
	if len(ids) > 0 {
		s.blobs.Prefetch(ids)
	}
}

// slotToCascade returns a near slot above level 0, or nil.
func (w *Wheel) slotToCascade(now int64) *slot {
	if now < w.cascadeAt {
		return nil
	}
	next := int64(math.MaxInt64)
	for _, s := range w.slots {
		switch {
		case s.level == 0:
		case s.near(now):
			return s
		case s.cascadeAt() > now:
			next = min(next, s.cascadeAt())
		}
	}
	w.cascadeAt = next
	return nil
}

// reinsert removes a chunk, and adds its live items again. rest is its unread data.
func (w *Wheel) reinsert(c *chunk, rest []byte, now int64) {
	from := c.slot
	w.remove(c)
	for len(rest) > 0 {
		var item Item
		item, rest = readItem(rest)
		from.count(item.Due, -1)
		if w.live(item.ID) {
			w.add(item, now)
		}
	}
}
