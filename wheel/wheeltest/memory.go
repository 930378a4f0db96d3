// Package wheeltest has a [wheel.Backend] for tests, which decide when its writes
// apply and where a crash cuts them off.
package wheeltest

import (
	"bytes"
	"fmt"
	"maps"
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

// Apply applies the oldest writes that are waiting, up to count of them.
func (m *Memory) Apply(count int) {
	for ; count > 0 && len(m.queue) > 0 && m.Failure == nil; count-- {
		for _, change := range m.changes(m.queue[0]) {
			change()
		}
		m.queue = m.queue[1:]
		m.applied++
	}
}

// Flush applies every write.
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
	return &Memory{Stored: m.Stored, Late: m.Late}
}

func (m *Memory) changes(write *wheel.Write) (changes []func()) {
	for _, blob := range write.Put {
		changes = append(changes, func() { m.Stored[blob.ID] = bytes.Clone(blob.Value) })
	}
	for _, id := range write.Delete {
		changes = append(changes, func() { delete(m.Stored, id) })
	}
	return changes
}

// Applied implements [wheel.Backend].
func (m *Memory) Applied() (uint64, error) { return m.applied, m.Failure }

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
