package disk

import (
	"sync"

	"github.com/dgraph-io/badger/v4"
)

// locations remembers where in the value log some blobs start. The index reads a few
// bytes of one for each id, which costs far less than finding it in Badger's tree.
type locations struct {
	mu sync.Mutex
	// A blob takes the slot from any other whose id has the same remainder.
	slots [4096]struct {
		id    uint64
		first *badger.Item
	}
}

// of returns a blob's first piece. Collection may have moved it since, and it then reads as empty.
func (l *locations) of(id uint64, find func(id uint64) (*badger.Item, error)) (first *badger.Item, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	slot := &l.slots[id%uint64(len(l.slots))]
	if slot.first == nil || slot.id != id {
		slot.id = id
		slot.first, err = find(id)
	}
	return slot.first, err
}

// forget must follow any change to a blob.
func (l *locations) forget(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots[id%uint64(len(l.slots))].first = nil
}
