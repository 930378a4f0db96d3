package wheel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

const (
	logFileBytes = 32 << 20
	// pieceBytes keeps a value well within a log file. A longer blob is split.
	pieceBytes = 8 << 20
)

// blobs keeps chunks and the manifest in Badger's value log, so that the LSM
// tree holds only pointers and is never worth compacting.
type blobs struct {
	versioned
	split         map[uint64]int // the number of pieces, where it is over one
	garbageBytes  int            // deleted since Badger last learned of it
	manifestBytes int
	keptBytes     int64
	collecting    bool
}

func openBlobs(dir string) (*blobs, error) {
	v, err := openVersioned(leanOptions(dir).
		WithValueThreshold(32).WithValueLogFileSize(logFileBytes).WithMemTableSize(4 << 20).
		// With all keys in one level, one compaction finds everything that is dead.
		WithBaseLevelSize(1 << 30))
	return &blobs{versioned: v, split: map[uint64]int{}}, err
}

func pieceKey(id uint64, piece int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 9), id), byte(piece))
}

func (b *blobs) list() (ids []uint64, err error) {
	defer asDamage(&err)
	txn := b.reader()
	defer txn.Discard()
	keys := txn.NewIterator(badger.IteratorOptions{})
	defer keys.Close()
	for keys.Rewind(); keys.Valid(); keys.Next() {
		key := keys.Item().Key()
		id := binary.BigEndian.Uint64(key)
		if piece := int(key[8]); piece > 0 {
			b.split[id] = piece + 1
		}
		ids = append(ids, id)
	}
	// An earlier process may have left garbage that Badger does not know of.
	b.garbageBytes, b.keptBytes = logFileBytes, allocated(b.db.Opts().Dir)
	return slices.Compact(ids), nil
}

// put writes each blob's first piece last, with the number of pieces. Readers
// take the others at that piece's version, so a blob changes all at once.
func (b *blobs) put(list []Blob) error {
	for len(list) > 0 {
		count, bytes := 0, 0
		for ; count < len(list) && bytes < pieceBytes; count++ {
			bytes += len(list[count].Value)
		}
		err := b.write(func(batch *badger.WriteBatch) error {
			for _, blob := range list[:count] {
				if err := b.putPieces(batch, blob); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		list = list[count:]
	}
	return nil
}

func (b *blobs) putPieces(batch *badger.WriteBatch, blob Blob) error {
	pieces := slices.Collect(slices.Chunk(blob.Value, pieceBytes))
	for piece := len(pieces) - 1; piece > 0; piece-- {
		// A commit each: Badger never splits one between log files.
		txn := b.db.NewTransactionAt(b.version, true)
		if err := errors.Join(txn.Set(pieceKey(blob.ID, piece), pieces[piece]), txn.CommitAt(b.version, nil)); err != nil {
			return err
		}
	}
	if err := batch.SetEntry(badger.NewEntry(pieceKey(blob.ID, 0), pieces[0]).WithMeta(byte(len(pieces)))); err != nil {
		return err
	}
	if blob.ID == manifestID {
		b.garbageBytes += b.manifestBytes
		b.manifestBytes = len(blob.Value)
	}
	return b.trim(batch, blob.ID, len(pieces))
}

// trim deletes a blob's later pieces, so that at most keep are left.
func (b *blobs) trim(batch *badger.WriteBatch, id uint64, keep int) error {
	for piece := keep; piece < b.split[id]; piece++ {
		if err := batch.Delete(pieceKey(id, piece)); err != nil {
			return err
		}
	}
	delete(b.split, id)
	if keep > 1 {
		b.split[id] = keep
	}
	return nil
}

func (b *blobs) remove(ids []uint64, bytes int) error {
	b.garbageBytes += bytes
	return b.write(func(batch *badger.WriteBatch) error {
		for _, id := range ids {
			if err := errors.Join(batch.Delete(pieceKey(id, 0)), b.trim(batch, id, 1)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *blobs) view(id uint64, read func([]byte) error) error {
	// Collection can move a value between finding and reading it, which Badger
	// reports as an empty value. Damage stays when it is read again.
	var err error
	for range 3 {
		if err = b.viewOnce(id, read); err == nil {
			break
		}
	}
	return err
}

func (b *blobs) viewOnce(id uint64, read func([]byte) error) (err error) {
	defer asDamage(&err)
	latest := b.reader()
	defer latest.Discard()
	first, err := latest.Get(pieceKey(id, 0))
	if err != nil {
		return fmt.Errorf("%w: blob %d: %w", ErrDamaged, id, err)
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
			return fmt.Errorf("%w: blob %d: %w", ErrDamaged, id, err)
		}
	}
	return read(whole)
}

// noteGarbage makes Badger learn what is dead in its log files. Only a
// compaction tells it, and dropping a prefix is the one way to ask for one.
func (b *blobs) noteGarbage() error {
	throwaway := pieceKey(^uint64(0), 0)
	if err := b.write(func(batch *badger.WriteBatch) error { return batch.Set(throwaway, nil) }); err != nil {
		return err
	}
	b.garbageBytes, b.collecting = 0, true
	return b.db.DropPrefix(throwaway)
}

// collect frees the log file with the most garbage, by writing the rest of it
// again. That rest often dies soon too, so it is left until space is wanted.
func (b *blobs) collect(pressed bool) error {
	deadShare := 0.9
	if pressed || allocated(b.db.Opts().Dir) > b.keptBytes*5/4+2*logFileBytes {
		deadShare = 0.2
	}
	err := b.db.RunValueLogGC(deadShare)
	if errors.Is(err, badger.ErrNoRewrite) {
		b.collecting = false
		return nil
	}
	return err
}
