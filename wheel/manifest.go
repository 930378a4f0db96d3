package wheel

import (
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"fmt"
	"slices"
)

// manifestID is the blob that lists the others. Writing it completes a save.
const manifestID = 0

// manifestVersion changes with any layout in this package. A store of another
// version counts as damaged, and so is built again.
const manifestVersion = 2

// Changed notes that the owner's state, or a wheel, differs from the last save.
func (s *Store) Changed() { s.changed = true }

// WantsSave reports whether it is time for [Store.Save]. A save costs more the
// more there is to list, so large stores save less often.
func (s *Store) WantsSave(now int64) bool {
	const shortestRestMs, longestRestMs, bytesPerMs, chunksPerMs = 1000, 10_000, 100, 10
	if s.collect(); s.saving || s.err != nil {
		return false
	}
	restMs := min(shortestRestMs+s.savedBytes/bytesPerMs+len(s.held)/chunksPerMs, longestRestMs)
	rested := now < s.savedAt || now >= s.savedAt+int64(restMs)
	// Space comes back only with a save, and a crash loses what was written since.
	const leastTurnover, turnoverPerByte = 128 << 20, 64
	return s.preparedID != 0 || s.mustFree() || s.changed && (rested || s.spentBytes+s.writtenBytes > max(leastTurnover, turnoverPerByte*s.savedBytes))
}

// mustFree reports that room is short, and that a save would give a fair amount back.
func (s *Store) mustFree() bool { return s.outweighsRoom(s.spentBytes) }

func (s *Store) outweighsRoom(bytes int) bool {
	return bytes >= max(4*s.limits.ChunkBytes, s.savedBytes) && int64(bytes) >= s.Room()
}

// PrepareSave writes a little of what was in memory at its first call since the
// last save, or lists a little of the store, and reports whether there is more. It
// keeps [Store.Save] short.
func (s *Store) PrepareSave(now int64) bool {
	s.preparedID = cmp.Or(s.preparedID, s.lastID)
	var chunks []*chunk
	budget := s.limits.stepBytes()
	for _, c := range s.held {
		if budget > 0 && c.id <= s.preparedID {
			chunks, budget = append(chunks, c), budget-c.size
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
		c.imminent = c.slot.level == 0 && c.head.Due < now+imminentMs
	}
	s.writeChunks(chunks...)
}

// Saving reports whether the last save is still on its way to the disk.
func (s *Store) Saving() bool {
	s.collect()
	return s.saving && s.err == nil
}

// Save starts to record the store and the owner's state as of now. It must not
// be called while [Store.Saving].
func (s *Store) Save(state []byte, now int64) {
	if s.err != nil {
		return
	}
	s.flushJournal()
	s.saveChunks(slices.Clone(s.held), now)
	write := &Write{Delete: s.spent}

	out := binary.AppendUvarint(make([]byte, 0, max(s.savedBytes, s.encodedBytes+len(state))*9/8), manifestVersion)
	out = appendInts(out, int64(s.lastID), int64(len(s.wheels)), int64(len(s.index.runs)))
	for _, w := range s.wheels {
		out = w.appendTo(out)
	}
	for _, r := range s.index.runs {
		out = r.appendTo(out)
	}
	out = appendBytes(out, state)
	write.Put = []Blob{{ID: manifestID, Value: withChecksum(out)}}
	s.submit(write)

	s.freeingBytes = s.spentBytes
	s.spent, s.spentBytes, s.writtenBytes, s.preparedID = nil, 0, 0, 0
	s.encodingWheel, s.encodingSlot, s.encodedBytes = 0, 0, 0
	s.changed, s.saving, s.savedAt, s.savedBytes = false, true, now, len(out)
}

func (r *run) appendTo(out []byte) []byte {
	out = appendInts(out, int64(r.count), int64(r.filterBlob.id), int64(r.filterBlob.size), int64(len(r.blocks)))
	for _, b := range r.blocks {
		out = appendInts(out, int64(b.id), int64(b.size), int64(b.first.High), int64(b.first.Low), int64(b.buckets), int64(b.bucketShift))
	}
	return out
}

func (w *Wheel) appendTo(out []byte) []byte {
	out = appendInts(out, int64(w.id), w.deadBytes, int64(len(w.slots)))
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
	out := appendInts(s.encoded, s.level, s.start, int64(len(s.chunks)))
	out = appendInts(out, s.counts...)
	for _, c := range s.chunks {
		out = appendInts(out, int64(c.id), int64(c.size), c.head.Due-s.start, c.head.Rank, c.head.ID, c.lastDue-s.start,
			c.lowID, int64(c.count), int64(c.cursor))
	}
	s.encoded = out
}

// Open returns the store as of the backend's last save, and the state that was
// saved with it, which is nil for a new store. The owner then calls
// [Store.Wheel] for each of its wheels.
func Open(backend Backend, limits Limits) (*Store, []byte, error) {
	s := &Store{backend: backend, limits: limits}
	blobs, err := backend.Blobs()
	if err != nil {
		return nil, nil, err
	}
	unlisted := make(map[uint64]bool, len(blobs))
	for _, id := range blobs {
		unlisted[id] = true
	}

	var state []byte
	if unlisted[manifestID] {
		delete(unlisted, manifestID)
		in, err := readManifest(backend)
		if err != nil {
			return nil, nil, err
		}
		s.lastID = uint64(in.int())
		wheels, runs := in.int(), in.int()
		for range wheels {
			s.readWheel(in)
		}
		for range runs {
			s.readRun(in)
		}
		state = in.bytes()
		for _, id := range in.listed {
			if !unlisted[id] {
				s.fail(fmt.Errorf("%w: blob %d is missing", ErrDamaged, id))
			}
			delete(unlisted, id)
		}
	}
	if s.err != nil {
		return nil, nil, s.err
	}
	// What is left was written after the save, or spent before it.
	s.submit(&Write{Delete: slices.DeleteFunc(blobs, func(id uint64) bool { return !unlisted[id] })})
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

func readManifest(backend Backend) (*reader, error) {
	var in reader
	err := backend.View(manifestID, func(value []byte) error {
		if !intact(value) {
			return fmt.Errorf("%w: the manifest fails its checksum", ErrDamaged)
		}
		version, n := binary.Uvarint(value)
		if version != manifestVersion {
			return fmt.Errorf("%w: another release wrote it", ErrDamaged)
		}
		in.rest = bytes.Clone(value[n:])
		return nil
	})
	return &in, err
}

func (s *Store) readWheel(in *reader) {
	w := s.addWheel(uint64(in.int()), nil)
	w.deadBytes = in.int()
	for range in.int() {
		slot := w.slot(span{level: in.int(), start: in.int()})
		chunks := in.int()
		for part := range slot.counts {
			slot.counts[part] = in.int()
		}
		for range chunks {
			c := &chunk{
				blob:    in.blob(),
				head:    Key{Due: slot.start + in.int(), Rank: in.int(), ID: in.int()},
				lastDue: slot.start + in.int(), lowID: in.int(),
				count: int(in.int()), cursor: int(in.int()),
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

func (s *Store) readRun(in *reader) {
	r := &run{count: int(in.int()), filterBlob: in.blob()}
	s.view(&r.filterBlob, func(data []byte) { r.filter = bytes.Clone(data) })
	for range in.int() {
		r.blocks = append(r.blocks, &block{
			blob: in.blob(), first: IndexKey{uint64(in.int()), uint64(in.int())}, buckets: int(in.int()), bucketShift: int(in.int()),
		})
		r.bytes += r.blocks[len(r.blocks)-1].size
	}
	s.index.runs = append(s.index.runs, r)
}

func appendInts(out []byte, values ...int64) []byte {
	for _, value := range values {
		out = binary.AppendVarint(out, value)
	}
	return out
}

func appendBytes(out, value []byte) []byte {
	return append(appendInts(out, int64(len(value))), value...)
}

// reader trusts its input, which has passed a checksum.
type reader struct {
	rest   []byte
	listed []uint64 // the blobs so far
}

func (r *reader) blob() blob {
	b := blob{id: uint64(r.int()), size: int(r.int()), stage: stored}
	r.listed = append(r.listed, b.id)
	return b
}

func (r *reader) int() int64 {
	value, n := binary.Varint(r.rest)
	r.rest = r.rest[n:]
	return value
}

func (r *reader) bytes() []byte {
	size := r.int()
	value := r.rest[:size:size]
	r.rest = r.rest[size:]
	return value
}
