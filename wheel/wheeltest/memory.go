// Package wheeltest has a [wheel.Backend] for tests, which decide when its writes
// apply and where a crash cuts them off.
package wheeltest

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"

	"example.com/kdelay/wheel"
)

// Memory is a backend that takes every liberty that the interface allows.
type Memory struct {
	// Stored is what a crash leaves. A test may damage it.
	Stored map[uint64][]byte
	// Late holds writes back until [Memory.Apply].
	Late bool
	// Failure, once set, stops all writes.
	Failure error
	// Capacity is the size of the volume, or 0 for no limit. Room keeps a quarter of
	// it back, for saves. A write that does not fit waits, and so do those behind it.
	// A test may change it at any time.
	Capacity int64

	queue   []*wheel.Write
	applied uint64
}

// NewMemory returns an empty backend that applies each write at once.
func NewMemory() *Memory {
	return &Memory{Stored: map[uint64][]byte{}}
}

// Submit implements [wheel.Backend].
func (m *Memory) Submit(write *wheel.Write) {
	if m.queue = append(m.queue, write); !m.Late {
		m.Flush()
	}
}

// Apply applies the oldest writes that are waiting, up to count of them, as far
// as they fit.
func (m *Memory) Apply(count int) {
	for ; count > 0 && len(m.queue) > 0 && m.Failure == nil && !m.Starved(); count-- {
		for _, change := range m.changes(m.queue[0]) {
			change()
		}
		m.queue = m.queue[1:]
		m.applied++
	}
}

// Flush applies every write that fits.
func (m *Memory) Flush() { m.Apply(len(m.queue)) }

// Crash returns what the next process finds. Of the changes to single blobs
// that are waiting, survivors says how many apply first.
func (m *Memory) Crash(survivors func(waiting int) int) *Memory {
	var changes []func()
	for _, write := range m.queue {
		changes = append(changes, m.changes(write)...)
	}
	for _, change := range changes[:survivors(len(changes))] {
		change()
	}
	return &Memory{Stored: m.Stored, Late: m.Late, Capacity: m.Capacity}
}

func (m *Memory) changes(write *wheel.Write) (changes []func()) {
	write.Compress()
	for _, blob := range write.Put {
		changes = append(changes, func() { m.Stored[blob.ID] = bytes.Clone(blob.Value) })
	}
	for _, id := range write.Delete {
		changes = append(changes, func() { delete(m.Stored, id) })
	}
	return changes
}

// Applied implements [wheel.Backend].
func (m *Memory) Applied() (uint64, error) {
	if !m.Late {
		m.Flush() // the capacity may have grown
	}
	return m.applied, m.Failure
}

// Room implements [wheel.Backend].
func (m *Memory) Room() int64 {
	if m.Capacity == 0 {
		return math.MaxInt64 / 2 // a caller can add to it
	}
	return m.Capacity - m.Capacity/4 - int64(m.Bytes())
}

// Starved reports that the oldest waiting write does not fit.
func (m *Memory) Starved() bool {
	if m.Capacity == 0 || len(m.queue) == 0 {
		return false
	}
	m.queue[0].Compress()
	need := 0
	for _, blob := range m.queue[0].Put {
		need += len(blob.Value)
	}
	return need > 0 && int64(m.Bytes()+need) > m.Capacity
}

// View implements [wheel.Backend]. The loan ends with the call, as Badger's does.
func (m *Memory) View(id uint64, read func(value []byte) error) error {
	value, ok := m.Stored[id]
	if !ok {
		return fmt.Errorf("%w: there is no blob %d", wheel.ErrDamaged, id)
	}
	lent := bytes.Clone(value)
	defer clear(lent)
	return read(lent)
}

// Blobs implements [wheel.Backend].
func (m *Memory) Blobs() ([]uint64, error) { return slices.Sorted(maps.Keys(m.Stored)), nil }

// Bytes returns the size of the stored blobs.
func (m *Memory) Bytes() (total int) {
	for _, value := range m.Stored {
		total += len(value)
	}
	return total
}
