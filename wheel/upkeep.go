package wheel

import (
	"math"

	"example.com/kdelay/wheel/internal/blob"
)

// Upkeep does one small step of cascading, tidying and compacting the index, and
// reports whether there was any to do. Call it until there is none, and again
// about every second.
//
// All of that writes new blobs before a save frees the old ones. So when room is
// short it stops until the save that [Store.WantsSave] asks for.
func (s *Store) Upkeep(now int64) (busy bool) {
	if s.AwaitsDisk() || s.mustFree() || s.blobs.Err() != nil {
		return false
	}
	busy, s.hurried = s.index.Compact(), false
	// A wheel keeps its turn for a while, so that few chunks gather at once.
	const stepsPerTurn = 256
	for range s.wheels {
		if s.stepsLeft == 0 {
			s.turn, s.stepsLeft = s.turn+1, stepsPerTurn
		}
		if w := s.wheels[s.turn%len(s.wheels)]; w.cascade(now) || w.tidy(now) {
			busy, s.stepsLeft = true, s.stepsLeft-1
			s.relieve()
			break
		}
		s.stepsLeft = 0
	}
	s.changed = s.changed || busy
	return busy
}

// AwaitsDisk reports that upkeep can go on only when the backend has caught up.
func (s *Store) AwaitsDisk() bool {
	return s.backlogged() || s.blobs.Prefetching() || s.blobs.Saving() && s.outweighsRoom(s.blobs.FreedBytes()+s.freeingBytes)
}

// Pressed reports that upkeep has fallen behind, and should not be put off.
func (s *Store) Pressed() bool { return s.hurried || s.Full() || s.mustFree() }

// cascade files some chunks of a near slot again, at lower levels.
func (w *Wheel) cascade(now int64) bool {
	s := w.ripeSlot(now)
	if s == nil {
		return false
	}
	w.store.hurried = now > s.start-(s.start-s.ripeAt())/8
	if s.warm == 0 {
		w.store.readAhead(s)
		return true
	}
	for budget := w.store.limits.stepBytes(); budget > 0 && min(s.warm, len(s.chunks)) > 0 && w.store.blobs.Err() == nil; {
		c := s.chunks[len(s.chunks)-1]
		budget, s.warm = budget-c.bytesLeft(), s.warm-1
		if tick := spanAt(0, c.head.Due); tick == spanAt(0, c.lastDue) && c.Stage != blob.Buffering {
			// A peak: the whole chunk shares one slot of level 0, so it moves unread.
			s.count(c.head.Due, -c.count)
			w.detach(c)
			w.slot(tick).attach(c)
			c.slot.count(c.head.Due, c.count)
		} else {
			w.refile(c, w.store.remainder(c), now)
		}
	}
	return true
}

// readAhead has the backend read the chunks that a slot cascades next. They may
// have lain on the disk for days, and no delivery should wait while they come back.
func (s *Store) readAhead(from *slot) {
	var ids []uint64
	for budget := 16 * s.limits.ChunkBytes; budget > 0 && from.warm < len(from.chunks); {
		from.warm++
		if c := from.chunks[len(from.chunks)-from.warm]; c.Stage == blob.Stored {
			ids, budget = append(ids, c.ID), budget-max(c.Size, s.limits.ChunkBytes/16)
		}
	}
	if len(ids) > 0 {
		s.blobs.Prefetch(ids)
	}
}

func (w *Wheel) ripeSlot(now int64) *slot {
	if now < w.ripeAt {
		return nil
	}
	next := int64(math.MaxInt64)
	for _, s := range w.slots {
		switch {
		case s.level == 0:
		case s.near(now):
			return s
		case s.ripeAt() > now:
			next = min(next, s.ripeAt())
		}
	}
	w.ripeAt = next
	return nil
}

// refile replaces a chunk, whose remainder is rest, with its live items.
func (w *Wheel) refile(c *chunk, rest []byte, now int64) {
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

// tidy rewrites chunks that hold dead items, so that the disk follows what is
// live, and joins crumbs, so that a trickle does not fill memory with chunks.
func (w *Wheel) tidy(now int64) bool {
	if len(w.untidy) == 0 {
		w.planTidying(now)
	}
	if len(w.untidy) == 0 {
		return false
	}
	for budget := w.store.limits.stepBytes(); budget > 0 && len(w.untidy) > 0; w.untidy = w.untidy[1:] {
		c := w.untidy[0]
		if c.Stage == blob.Freed {
			continue
		}
		budget -= max(c.bytesLeft(), w.store.limits.stepBytes()/128) // each read can wait for the disk
		if rest := w.store.remainder(c); w.store.isCrumb(c) || w.holdsDead(rest) {
			w.refile(c, rest, now)
		}
	}
	return true
}

// planTidying starts a pass when it would pay for itself: when a fifth of the
// bytes are dead, or slots have many crumbs each.
func (w *Wheel) planTidying(now int64) {
	const crumbsPerSlot, slotsCounted, restMs = 16, 512, 1000
	wasteful := w.deadBytes*5 > w.bytes
	crumbled := w.crumbs > crumbsPerSlot*min(len(w.slots)+1, slotsCounted)
	if resting := w.tidiedAt <= now && now < w.tidiedAt+restMs; resting || !wasteful && !crumbled {
		return
	}
	w.untidy, w.tidiedAt = nil, now
	for _, s := range w.slots {
		for _, c := range s.chunks {
			if wasteful || w.store.isCrumb(c) {
				w.untidy = append(w.untidy, c)
			}
		}
	}
	if wasteful {
		w.deadBytes = 0
	}
}

func (w *Wheel) holdsDead(rest []byte) bool {
	for len(rest) > 0 {
		key, _, end := readHead(rest)
		if !w.live(key.ID) {
			return true
		}
		rest = rest[end:]
	}
	return false
}

func (s *Store) isCrumb(c *chunk) bool {
	return c.Stage >= blob.Writing && c.Size < s.limits.ChunkBytes/8
}
