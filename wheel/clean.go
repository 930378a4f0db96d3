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
		rest := w.store.remainder(c)
		switch dead := w.deadBytesIn(rest); {
		case dead == 0 && !w.store.isSmall(c):
		case w.store.mayRewrite(c, len(rest)-dead):
			w.reinsert(c, rest, now)
		default:
			w.cleaningPutOff = w.cleaningPutOff || dead > 0
		}
	}
	return true
}

// planCleaning starts a pass when it would pay for itself: when a fifth of the
// bytes are dead, or slots have many small chunks each.
func (w *Wheel) planCleaning(now int64) {
	const smallChunksPerSlot, maxSlots, intervalMs = 16, 512, 1000
	dirty := w.deadBytes*5 > w.bytes || w.cleaningPutOff && w.store.room() > 0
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
		w.deadBytes, w.cleaningPutOff = 0, false
	}
}

func (w *Wheel) deadBytesIn(rest []byte) (dead int) {
	for len(rest) > 0 {
		key, _, end := readHead(rest)
		if !w.live(key.ID) {
			dead += end
		}
		rest = rest[end:]
	}
	return dead
}

// isSmall reports that a chunk was written long before it was full.
func (s *Store) isSmall(c *chunk) bool {
	return c.Stage >= blob.Writing && c.Size < s.limits.ChunkBytes/8
}
