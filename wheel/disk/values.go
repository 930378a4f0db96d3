package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dgraph-io/badger/v4"

	"example.com/kdelay/wheel"
)

const (
	logFileBytes = 32 << 20
	// pieceBytes keeps a value well within a log file. A longer blob is split.
	pieceBytes = 8 << 20
)

// values keeps blobs in Badger's value log, so that the LSM tree holds only
// pointers and stays tiny.
type values struct {
	versioned
	split        map[uint64]int // the number of pieces, where it is over one
	garbageBytes int            // deleted since Badger last learned of it
	keptBytes    int64
	collecting   bool
	dirtyBytes   int // written since the last hint to the kernel
}

func openValues(dir string) (*values, error) {
	db, err := openVersioned(dir)
	return &values{versioned: db, split: map[uint64]int{}}, err
}

func pieceKey(id uint64, piece int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 9), id), byte(piece))
}

func (v *values) list() (ids []uint64, err error) {
	defer asDamage(&err)
	txn := v.reader()
	defer txn.Discard()
	keys := txn.NewIterator(badger.IteratorOptions{})
	defer keys.Close()
	for keys.Rewind(); keys.Valid(); keys.Next() {
		key := keys.Item().Key()
		id := binary.BigEndian.Uint64(key)
		if piece := int(key[8]); piece > 0 {
			v.split[id] = piece + 1
		}
		ids = append(ids, id)
	}
	// An earlier process may have left garbage that Badger does not know of.
	v.keptBytes = allocated(v.db.Opts().Dir)
	v.garbageBytes = max(logFileBytes, int(v.keptBytes/8))
	return slices.Compact(ids), nil
}

// put writes each blob's first piece last, with the number of pieces. Readers
// take the others at that piece's version, so a blob changes all at once.
func (v *values) put(list []wheel.Blob) error {
	for len(list) > 0 {
		count, bytes := 0, 0
		for ; count < len(list) && bytes < pieceBytes; count++ {
			bytes += len(list[count].Value)
		}
		err := v.write(func(batch *badger.WriteBatch) error {
			for _, blob := range list[:count] {
				if err := v.putPieces(batch, blob); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		v.wrote(bytes)
		list = list[count:]
	}
	return nil
}

// wrote keeps the newest log file nearly clean. When that is full, Badger syncs
// it, and meanwhile neither writes nor lets it be read.
func (v *values) wrote(bytes int) {
	if v.dirtyBytes += bytes; v.dirtyBytes < logFileBytes/16 {
		return
	}
	v.dirtyBytes = 0
	dir := v.db.Opts().Dir
	if logs, _ := fs.Glob(os.DirFS(dir), "*.vlog"); len(logs) > 0 { // the pattern is sound
		startWriteback(filepath.Join(dir, slices.Max(logs)))
	}
}

func (v *values) putPieces(batch *badger.WriteBatch, blob wheel.Blob) error {
	pieces := slices.Collect(slices.Chunk(blob.Value, pieceBytes))
	for piece := len(pieces) - 1; piece > 0; piece-- {
		// A commit each: Badger never splits one between log files.
		txn := v.db.NewTransactionAt(v.version, true)
		if err := errors.Join(txn.Set(pieceKey(blob.ID, piece), pieces[piece]), txn.CommitAt(v.version, nil)); err != nil {
			return err
		}
	}
	if err := batch.SetEntry(badger.NewEntry(pieceKey(blob.ID, 0), pieces[0]).WithMeta(byte(len(pieces)))); err != nil {
		return err
	}
	return v.trim(batch, blob.ID, len(pieces))
}

// trim deletes a blob's later pieces, so that at most keep are left.
func (v *values) trim(batch *badger.WriteBatch, id uint64, keep int) error {
	for piece := keep; piece < v.split[id]; piece++ {
		if err := batch.Delete(pieceKey(id, piece)); err != nil {
			return err
		}
	}
	delete(v.split, id)
	if keep > 1 {
		v.split[id] = keep
	}
	return nil
}

func (v *values) remove(ids []uint64) error {
	return v.write(func(batch *badger.WriteBatch) error {
		for _, id := range ids {
			if err := errors.Join(batch.Delete(pieceKey(id, 0)), v.trim(batch, id, 1)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (v *values) view(id uint64, read func([]byte) error) error {
	// Collection can move a value between finding and reading it, which Badger
	// reports as an empty value. Damage stays when it is read again.
	var err error
	for range 3 {
		if err = v.viewOnce(id, read); err == nil {
			break
		}
	}
	return err
}

// warm maps a blob's pages, by summing them. Damage is for its reader to find.
func (v *values) warm(id uint64) {
	_ = v.viewOnce(id, func(value []byte) error {
		crc32.ChecksumIEEE(value)
		return nil
	})
}

func (v *values) viewOnce(id uint64, read func([]byte) error) (err error) {
	defer asDamage(&err)
	latest := v.reader()
	defer latest.Discard()
	first, err := latest.Get(pieceKey(id, 0))
	if err != nil {
		return fmt.Errorf("%w: blob %d: %w", wheel.ErrDamaged, id, err)
	}
	if first.UserMeta() == 1 {
		return first.Value(read)
	}

	then := v.db.NewTransactionAt(first.Version(), false)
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

// noteGarbage makes Badger learn what is dead in its log files. Only a
// compaction tells it.
func (v *values) noteGarbage() error {
	v.garbageBytes, v.collecting = 0, true
	return v.compact()
}

// collect frees the log file with the most garbage, by writing the rest of it
// again. That rest often dies soon too, so it is left until space is wanted.
func (v *values) collect(pressed bool) error {
	deadShare := 0.9
	if pressed || allocated(v.db.Opts().Dir) > v.keptBytes*9/8+2*logFileBytes {
		deadShare = 0.2
	}
	err := v.db.RunValueLogGC(deadShare)
	if errors.Is(err, badger.ErrNoRewrite) {
		v.collecting = false
		return nil
	}
	return err
}
