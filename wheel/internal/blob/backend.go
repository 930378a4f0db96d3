package blob

import "errors"

// ErrDamaged means that what is on disk cannot be trusted. Delete it.
var ErrDamaged = errors.New("the store is damaged")

// Backend keeps a store's bytes. Package disk has the real one.
type Backend interface {
	// Submit queues a write without blocking. Writes apply in order.
	Submit(*Write)
	// Applied returns how many writes have applied, and why no more will.
	Applied() (uint64, error)
	// Room returns about how many more bytes the backend can take, and still have
	// the space that it needs to reclaim garbage. It does no I/O, and can be negative.
	Room() int64
	// View lends out the value of a blob whose write has applied.
	View(id uint64, read func(value []byte) error) error
	// Blobs lists the blobs that exist.
	Blobs() ([]uint64, error)
}

// Write is a list of changes to a [Backend]. They apply in the order of the
// fields, and a crash can come between any two blobs.
type Write struct {
	Put    []Blob
	Delete []uint64
	// Prefetch names blobs that are about to be viewed, which should then be quick.
	Prefetch []uint64
}

// Blob is a chunk, a part of the index, or the manifest.
type Blob struct {
	ID    uint64
	Value []byte
}
