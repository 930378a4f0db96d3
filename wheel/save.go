package wheel

import (
	"cmp"
	"slices"

	"example.com/kdelay/wheel/internal/blob"
)

// Changed notes that the owner's state, or a wheel, differs from the last save.
func (s *Store) Changed() { s.changed = true }

// WantsSave reports whether it is time for [Store.Save]. A save costs more the
// more there is to list, so large stores save less often.
func (s *Store) WantsSave(now int64) bool {
	const minIntervalMs, maxIntervalMs, bytesPerMs, chunksPerMs = 1000, 10_000, 100, 10
	if s.blobs.Poll(); s.blobs.Saving() || s.blobs.Err() != nil {
		return false
	}
	intervalMs := min(minIntervalMs+s.savedBytes/bytesPerMs+len(s.buffered)/chunksPerMs, maxIntervalMs)
	intervalOver := now < s.savedAt || now >= s.savedAt+int64(intervalMs)
	// Save sooner after much writing or freeing: space comes back only with a save,
	// and a crash loses what was written since the last.
	const minChurnBytes, churnPerManifestByte = 128 << 20, 64
	churned := s.blobs.FreedBytes()+s.blobs.WrittenBytes() > max(minChurnBytes, churnPerManifestByte*s.savedBytes)
	return s.preparedID != 0 || s.needsSaveForRoom() || s.changed && (intervalOver || churned)
}

// needsSaveForRoom reports that room is short, and that a save would give a fair amount back.
func (s *Store) needsSaveForRoom() bool { return s.worthSavingFor(s.blobs.FreedBytes()) }

// worthSavingFor reports that freeing so many bytes would at least double the room,
// and gain more than a manifest costs.
func (s *Store) worthSavingFor(bytes int) bool {
	return bytes >= max(4*s.limits.ChunkBytes, s.savedBytes) && int64(bytes) >= s.Room()
}

// PrepareSave writes a little of what was in memory at its first call since the
// last save, or lists a little of the store, and reports whether there is more. It
// keeps [Store.Save] short.
func (s *Store) PrepareSave(now int64) bool {
	s.preparedID = cmp.Or(s.preparedID, s.blobs.LastID())
	var chunks []*chunk
	budget := s.limits.stepBytes()
	for _, c := range s.buffered {
		if budget > 0 && c.ID <= s.preparedID {
			chunks, budget = append(chunks, c), budget-c.Size
		}
	}
	s.saveChunks(chunks, now)
	return budget <= 0 || s.encodeSome()
}

// encodeSome goes on with one pass over all slots, and reports whether there is
// more. Save encodes any that change behind it.
func (s *Store) encodeSome() bool {
	budget := s.limits.ChunkBytes
	for ; s.encodingWheel < len(s.wheels); s.encodingWheel, s.encodingSlot = s.encodingWheel+1, 0 {
		for slots := s.wheels[s.encodingWheel].slots; s.encodingSlot < len(slots); s.encodingSlot++ {
			if budget <= 0 {
				return true
			}
			slots[s.encodingSlot].encode()
			size := len(slots[s.encodingSlot].encoded)
			budget, s.encodedBytes = budget-size, s.encodedBytes+size
		}
	}
	return false
}

func (s *Store) saveChunks(chunks []*chunk, now int64) {
	const soonMs = 4000
	for _, c := range chunks {
		c.WantedSoon = c.slot.level == 0 && c.head.Due < now+soonMs
	}
	s.writeChunks(chunks...)
}

// Saving reports whether the last save is still on its way to the disk.
func (s *Store) Saving() bool {
	s.blobs.Poll()
	return s.blobs.Saving() && s.blobs.Err() == nil
}

// Save starts to record the store and the owner's state as of now. It must not
// be called while [Store.Saving].
func (s *Store) Save(state []byte, now int64) {
	if s.blobs.Err() != nil {
		return
	}
	s.index.Flush()
	s.saveChunks(slices.Clone(s.buffered), now)

	out := s.blobs.NewManifest(max(s.savedBytes, s.encodedBytes+len(state)) * 9 / 8)
	out = blob.AppendInts(out, int64(len(s.wheels)), int64(s.index.Runs()))
	for _, w := range s.wheels {
		out = w.appendTo(out)
	}
	out = blob.AppendBytes(s.index.AppendTo(out), state)
	s.freeingBytes = s.blobs.FreedBytes()
	s.blobs.Save(out)

	s.preparedID, s.encodingWheel, s.encodingSlot, s.encodedBytes = 0, 0, 0, 0
	s.changed, s.savedAt, s.savedBytes = false, now, len(out)
}
