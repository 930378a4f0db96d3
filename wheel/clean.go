package wheel

import "example.com/kdelay/wheel/internal/blob"

// clean rewrites chunks that hold dead items, so that the disk follows what is
// live. It also joins small chunks, which a slow producer leaves at each save.
// It reports whether there was any to do.
func (w *Wheel) clean(now int64) bool {
	if len(w.toClean) == 0 {
		w.planCleaning(now)
	}
	if len(w.toClean) == 0 {
		return false
	}
	for budget := w.store.limits.stepBytes(); budget > 0 && len(w.toClean) > 0; w.toClean = w.toClean[1:] {
		c := w.toClean[0]
		if c.Stage == blob.Freed {
			continue
		}
		budget -= max(c.bytesLeft(), w.store.limits.stepBytes()/128) // each read can wait for the disk
		if rest := w.store.remainder(c); w.store.isSmall(c) || w.holdsDead(rest) {
			w.reinsert(c, rest, now)
		}
	}
	return true
}

// planCleaning starts a pass when it would pay for itself: when a fifth of the
// bytes are dead, or slots have many small chunks each.
func (w *Wheel) planCleaning(now int64) {
	const smallChunksPerSlot, maxSlots, intervalMs = 16, 512, 1000
	dirty := w.deadBytes*5 > w.bytes
	fragmented := w.smallChunks > smallChunksPerSlot*min(len(w.slots)+1, maxSlots)
	if tooSoon := w.cleanedAt <= now && now < w.cleanedAt+intervalMs; tooSoon || !dirty && !fragmented {
		return
	}
	w.toClean, w.cleanedAt = nil, now
	for _, s := range w.slots {
		for _, c := range s.chunks {
			if dirty || w.store.isSmall(c) {
				w.toClean = append(w.toClean, c)
			}
		}
	}
	if dirty {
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

// isSmall reports that a chunk was written long before it was full.
func (s *Store) isSmall(c *chunk) bool {
	return c.Stage >= blob.Writing && c.Size < s.limits.ChunkBytes/8
}
