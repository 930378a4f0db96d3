package wheel

import (
	"cmp"
	"container/heap"
	"slices"

	"example.com/kdelay/wheel/index"
	"example.com/kdelay/wheel/internal/blob"
)

// Changed notes that the owner's state, or a wheel, differs from the last save.
func (s *Store) Changed() { s.changed = true }

// WantsSave reports whether it is time for [Store.Save]. A save costs more the
// more there is to list, so large stores save less often.
func (s *Store) WantsSave(now int64) bool {
	const shortestRestMs, longestRestMs, bytesPerMs, chunksPerMs = 1000, 10_000, 100, 10
	if s.blobs.Poll(); s.blobs.Saving() || s.blobs.Err() != nil {
		return false
	}
	restMs := min(shortestRestMs+s.savedBytes/bytesPerMs+len(s.held)/chunksPerMs, longestRestMs)
	rested := now < s.savedAt || now >= s.savedAt+int64(restMs)
	// Space comes back only with a save, and a crash loses what was written since.
	const leastTurnover, turnoverPerByte = 128 << 20, 64
	return s.preparedID != 0 || s.mustFree() || s.changed && (rested || s.blobs.FreedBytes()+s.blobs.WrittenBytes() > max(leastTurnover, turnoverPerByte*s.savedBytes))
}

// mustFree reports that room is short, and that a save would give a fair amount back.
func (s *Store) mustFree() bool { return s.outweighsRoom(s.blobs.FreedBytes()) }

func (s *Store) outweighsRoom(bytes int) bool {
	return bytes >= max(4*s.limits.ChunkBytes, s.savedBytes) && int64(bytes) >= s.Room()
}

// PrepareSave writes a little of what was in memory at its first call since the
// last save, or lists a little of the store, and reports whether there is more. It
// keeps [Store.Save] short.
func (s *Store) PrepareSave(now int64) bool {
	s.preparedID = cmp.Or(s.preparedID, s.blobs.LastID())
	var chunks []*chunk
	budget := s.limits.stepBytes()
	for _, c := range s.held {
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
	const imminentMs = 4000
	for _, c := range chunks {
		c.WantedSoon = c.slot.level == 0 && c.head.Due < now+imminentMs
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
	s.saveChunks(slices.Clone(s.held), now)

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

func (w *Wheel) appendTo(out []byte) []byte {
	out = blob.AppendInts(out, int64(w.id), w.deadBytes, int64(len(w.slots)))
	for _, s := range w.slots {
		s.encode()
		out = append(out, s.encoded...)
	}
	return out
}

// encode brings a slot's part of the manifest up to date.
func (s *slot) encode() {
	if len(s.encoded) > 0 {
		return
	}
	out := blob.AppendInts(s.encoded, s.level, s.start, int64(len(s.chunks)))
	out = blob.AppendInts(out, s.counts...)
	for _, c := range s.chunks {
		out = blob.AppendRef(out, &c.Ref)
		out = blob.AppendInts(out, c.head.Due-s.start, c.head.Rank, c.head.ID, c.lastDue-s.start,
			c.lowID, int64(c.count), int64(c.cursor))
	}
	s.encoded = out
}

// Open returns the store as of the backend's last save, and the state that was
// saved with it, which is nil for a new store. The owner then calls
// [Store.Wheel] for each of its wheels.
func Open(backend Backend, limits Limits) (*Store, []byte, error) {
	s := &Store{limits: limits}
	s.blobs.OnStored, s.index = s.land, index.New(&s.blobs, limits.ChunkBytes, limits.IndexChanges)
	var state []byte
	err := s.blobs.Open(backend, func(in *blob.Reader) {
		wheels, runs := in.Int(), in.Int()
		for range wheels {
			s.readWheel(in)
		}
		s.index.Load(in, runs)
		state = in.Bytes()
	})
	if err != nil {
		return nil, nil, err
	}
	return s, state, nil
}

// Wheel returns a saved wheel, or nil. live is as for [Store.NewWheel].
func (s *Store) Wheel(id uint64, live func(id int64) bool) *Wheel {
	at := slices.IndexFunc(s.wheels, func(w *Wheel) bool { return w.id == id })
	if at < 0 {
		return nil
	}
	s.wheels[at].live = live
	return s.wheels[at]
}

func (s *Store) readWheel(in *blob.Reader) {
	w := s.addWheel(uint64(in.Int()), nil)
	w.deadBytes = in.Int()
	for range in.Int() {
		slot := w.slot(span{level: in.Int(), start: in.Int()})
		chunks := in.Int()
		for part := range slot.counts {
			slot.counts[part] = in.Int()
		}
		for range chunks {
			c := &chunk{
				Ref:     in.Ref(),
				head:    Key{Due: slot.start + in.Int(), Rank: in.Int(), ID: in.Int()},
				lastDue: slot.start + in.Int(), lowID: in.Int(),
				count: int(in.Int()), cursor: int(in.Int()),
			}
			slot.attach(c)
			heap.Push(&w.merge, c)
			w.count += int64(c.count)
			w.bytes += int64(c.bytesLeft())
			if s.isCrumb(c) {
				w.crumbs++
			}
		}
	}
}
