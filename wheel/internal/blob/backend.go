package blob

import "errors"

// ErrDamaged means that what is on disk cannot be trusted. Delete it.
var ErrDamaged = errors.New("the store is damaged")

// Backend keeps a store's bytes. Package disk has the real one.
type Backend interface {
	// Submit queues a write without blocking. Writes apply in order, each after its [Write.Compress].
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

	compressors []Compressor // for each of Put, or nil
}

// Compressor makes blobs smaller.
type Compressor interface {
	// Compress returns a shorter form of data, or nil. It leaves data as it is.
	Compress(data []byte) []byte
}

// Compress makes the values of Put smaller where that pays. A backend calls it before it
// applies the write, on one goroutine, so that the store's own does not spend the time.
func (w *Write) Compress() {
	for i, compressor := range w.compressors {
		if compressor == nil {
			continue
		}
		value := w.Put[i].Value
		if shorter := compressor.Compress(value[:len(value)-ChecksumBytes]); shorter != nil {
			w.Put[i].Value = withChecksum(shorter)
		}
	}
	w.compressors = nil
}

// Blob is a chunk, a part of the index, or the manifest.
type Blob struct {
	ID    uint64
	Value []byte
}
