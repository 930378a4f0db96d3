package wheel

import (
	"container/heap"
	"slices"

	"example.com/kdelay/wheel/index"
	"example.com/kdelay/wheel/internal/blob"
)

// appendTo lists a wheel in a manifest.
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
	for _, count := range s.counts {
		out = blob.AppendInts(out, int64(count))
	}
	for _, c := range s.chunks {
		out = blob.AppendRef(out, &c.Ref)
		out = blob.AppendInts(out, c.head.Due-s.start, c.head.Rank, c.head.ID, c.lastDue-s.start,
			c.lowID, c.highID-c.lowID, int64(c.count), int64(c.cursor))
	}
	s.encoded = out
}

// Open returns the store as of the backend's last save, and the state that was
// saved with it, which is nil for a new store. The owner then calls
// [Store.Wheel] for each of its wheels.
func Open(backend Backend, limits Limits) (*Store, []byte, error) {
	s := &Store{limits: limits}
	s.blobs.OnStored, s.index = s.onStored, index.New(&s.blobs, limits.ChunkBytes, limits.IndexChanges)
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
			slot.counts[part] = int32(in.Int())
		}
		for range chunks {
			c := &chunk{
				Ref:     in.Ref(),
				head:    Key{Due: slot.start + in.Int(), Rank: in.Int(), ID: in.Int()},
				lastDue: slot.start + in.Int(), lowID: in.Int(), highID: in.Int(),
				count: int(in.Int()), cursor: int(in.Int()),
			}
			c.highID += c.lowID
			slot.attach(c)
			heap.Push(&w.merge, c)
			w.count += int64(c.count)
			w.bytes += int64(c.bytesLeft())
			if s.isSmall(c) {
				w.smallChunks++
			}
		}
	}
}
