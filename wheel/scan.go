package wheel

// Scan is a search of a wheel, which can be spread over many calls. It wants the
// items whose ids are from FromID to just below BelowID, and that are due from DueFrom on.
type Scan struct {
	FromID, BelowID int64
	DueFrom         int64
	// NextID, unless nil, narrows the search: it returns the first wanted id from one on.
	NextID func(from int64) (int64, bool)

	searched uint64 // the chunks up to this id
}

func (s *Scan) wantsAny(lowID, highID int64) bool {
	lowID, highID = max(lowID, s.FromID), min(highID, s.BelowID-1)
	if lowID > highID || s.NextID == nil {
		return lowID <= highID
	}
	next, ok := s.NextID(lowID)
	return ok && next <= highID
}

// Scan shows visit the live items that scan asks for, in no particular order,
// and leaves them in the wheel. It reports whether the search is over. It stops
// sooner after reading maxBytes or many small chunks, or when visit returns false.
//
// An item can be shown again, but none is missed that is in the wheel at the last call.
func (w *Wheel) Scan(scan *Scan, maxBytes int, visit func(Item) bool) (over bool) {
	// Picking chunks takes time too, so it picks few more than it is likely to read.
	const fewChunks, manyChunks = 8, 256
	maxChunks := int(min(fewChunks+2*int64(max(maxBytes, 0))/(w.bytes/int64(len(w.merge)+1)+1), manyChunks))
	defer w.sealPassed(scan)
	chunks := lowest(w.merge, maxChunks, func(c *chunk) (int64, bool) {
		return int64(c.ID), c.ID > scan.searched && c.lastDue >= scan.DueFrom && scan.wantsAny(c.lowID, c.highID)
	})
	for _, c := range chunks {
		if maxBytes <= 0 {
			return false
		}
		maxBytes -= c.bytesLeft()
		for rest := w.store.remainder(c); len(rest) > 0; {
			var item Item
			item, rest = readItem(rest)
			if item.Due >= scan.DueFrom && w.live(item.ID) && scan.wantsAny(item.ID, item.ID) && !visit(item) {
				return false
			}
		}
		scan.searched = c.ID
	}
	return len(chunks) < maxChunks
}

// sealPassed keeps items from moving into a chunk that the scan has left behind.
func (w *Wheel) sealPassed(scan *Scan) {
	for _, s := range w.slots {
		if s.open != nil && s.open.ID <= scan.searched {
			w.store.seal(s.open)
		}
	}
}
