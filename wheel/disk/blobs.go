package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/dgraph-io/badger/v4"

	"example.com/kdelay/wheel"
)

// blobs keeps blobs in Badger's value log, so that the LSM tree holds only
// pointers and stays tiny.
type blobs struct {
	database
	locations locations
	extents   map[uint64]extent

	liveBytes    int64
	deletedBytes int64 // since Badger last learned what is dead
}

// extent is what a blob occupies.
type extent struct {
	bytes  uint32
	pieces uint8
}

// pieceOverheadBytes is about what a piece takes beyond its value, in the log and the tree.
const pieceOverheadBytes = 2 * entryBytes

func (e extent) diskBytes() int64 { return int64(e.bytes) + int64(e.pieces)*pieceOverheadBytes }

func pieceKey(id uint64, piece int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 9), id), byte(piece))
}

func openBlobs(vol *volume) (*blobs, error) {
	b := &blobs{database: database{guard: guard{volume: vol}}, extents: map[uint64]extent{}}
	if err := b.open(); err != nil {
		return nil, err
	}
	err := b.eachPiece(func(id uint64, piece uint8, bytes int) {
		b.setExtent(id, extent{b.extents[id].bytes + uint32(bytes), piece + 1})
		b.longestValue = max(b.longestValue, bytes)
	})
	if err != nil {
		err = vol.fail(err)
		_ = b.close() // the first error is the cause
	}
	return b, err
}

func (b *blobs) eachPiece(visit func(id uint64, piece uint8, bytes int)) (err error) {
	defer catchPanics(&err)()
	txn := b.reader()
	defer txn.Discard()
	keys := txn.NewIterator(badger.IteratorOptions{})
	defer keys.Close()
	for keys.Rewind(); keys.Valid(); keys.Next() {
		item := keys.Item()
		visit(binary.BigEndian.Uint64(item.Key()), item.Key()[8], int(item.ValueSize()))
	}
	return nil
}

func (b *blobs) list() (ids []uint64, err error) {
	err = b.eachPiece(func(id uint64, _ uint8, _ int) { ids = append(ids, id) })
	return slices.Compact(ids), err
}

// setExtent notes what a blob now occupies. What it had before is garbage.
func (b *blobs) setExtent(id uint64, now extent) {
	before := b.extents[id].diskBytes()
	b.liveBytes += now.diskBytes() - before
	b.deletedBytes += before
	if b.extents[id] = now; now.pieces == 0 {
		delete(b.extents, id)
	}
}

// nextBatch returns how many blobs from the start of list one put takes, and their size.
func (b *blobs) nextBatch(list []wheel.Blob) (count int, bytes int64) {
	for ; count < len(list); count++ {
		next := int64(len(list[count].Value) + entryBytes)
		if count > 0 && bytes+next > int64(b.volume.pieceBytes()) {
			break
		}
		bytes += next
	}
	return count, bytes
}

// put writes each blob's first piece last, with the number of pieces. Readers
// take the others at that piece's version, so a blob changes all at once.
func (b *blobs) put(batch []wheel.Blob) error {
	var groups [][]entry
	var firsts []entry
	for _, blob := range batch {
		pieces := slices.Collect(slices.Chunk(blob.Value, b.volume.pieceBytes()))
		if len(pieces) > math.MaxUint8 {
			return fmt.Errorf("%w: a value of %d bytes needs a larger one", ErrNoSpace, len(blob.Value))
		}
		for piece := len(pieces) - 1; piece > 0; piece-- {
			groups = append(groups, []entry{{key: pieceKey(blob.ID, piece), value: pieces[piece]}})
		}
		firsts = append(firsts, entry{key: pieceKey(blob.ID, 0), value: pieces[0], meta: byte(len(pieces))})
		firsts = b.appendDeletions(firsts, blob.ID, len(pieces))
		b.setExtent(blob.ID, extent{uint32(len(blob.Value)), uint8(len(pieces))})
	}
	err := b.write(append(groups, firsts)...)
	for _, blob := range batch {
		b.locations.forget(blob.ID)
	}
	return err
}

// appendDeletions adds what deletes a blob's pieces from some number on.
func (b *blobs) appendDeletions(entries []entry, id uint64, from int) []entry {
	for piece := from; piece < int(b.extents[id].pieces); piece++ {
		entries = append(entries, entry{key: pieceKey(id, piece)})
	}
	return entries
}

func (b *blobs) remove(ids []uint64) error {
	if len(ids) == 0 {
		return nil
	}
	var entries []entry
	for _, id := range ids {
		entries = b.appendDeletions(entries, id, 0)
		b.setExtent(id, extent{})
	}
	err := b.write(entries)
	for _, id := range ids {
		b.locations.forget(id)
	}
	return err
}

// prefetch maps a blob's pages, by summing them. Other damage than a fault is for its
// reader to find.
func (b *blobs) prefetch(id uint64) error {
	err := b.view(id, b.firstPiece, func(value []byte) error {
		crc32.ChecksumIEEE(value)
		return nil
	})
	if errors.Is(err, errPanic) {
		return err
	}
	return nil
}

// firstPiece leaves its transaction open, for the item's sake. A managed one holds nothing back.
func (b *blobs) firstPiece(id uint64) (*badger.Item, error) { return b.reader().Get(pieceKey(id, 0)) }

// knownFirstPiece is for the store's goroutine alone, as an item cannot be shared.
func (b *blobs) knownFirstPiece(id uint64) (*badger.Item, error) {
	return b.locations.of(id, b.firstPiece)
}

func (b *blobs) view(id uint64, find func(id uint64) (*badger.Item, error), read func([]byte) error) (err error) {
	defer catchPanics(&err)()
	first, err := find(id)
	if err != nil {
		return fmt.Errorf("%w: blob %d: %w", wheel.ErrDamaged, id, err)
	}
	if first.UserMeta() == 1 {
		return first.Value(read)
	}

	then := b.db.NewTransactionAt(first.Version(), false)
	defer then.Discard()
	var whole []byte
	for piece := range int(first.UserMeta()) {
		item, err := then.Get(pieceKey(id, piece))
		if err == nil {
			err = item.Value(func(value []byte) error { whole = append(whole, value...); return nil })
		}
		if err != nil {
			return fmt.Errorf("%w: blob %d: %w", wheel.ErrDamaged, id, err)
		}
	}
	return read(whole)
}
