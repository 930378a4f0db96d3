package wheel

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"
)

// keys keeps the index. It has a database of its own because it needs the
// opposite tuning from blobs: small values, all in the LSM tree.
type keys struct {
	versioned
	clearing sync.RWMutex // Badger cannot be read while it drops everything

	useless func(value []byte) bool // of the sweep under way, if any
	sweptTo []byte
}

func openKeys(dir string) (*keys, error) {
	v, err := openVersioned(leanOptions(dir).
		WithMemTableSize(16 << 20).WithBaseTableSize(8 << 20).WithBaseLevelSize(64 << 20).
		WithBlockSize(1 << 10).WithValueThreshold(64 << 10).WithValueLogFileSize(1 << 20))
	return &keys{versioned: v}, err
}

func (k *keys) get(key IndexKey) (value []byte, err error) {
	k.clearing.RLock()
	defer k.clearing.RUnlock()
	defer asDamage(&err)
	txn := k.reader()
	defer txn.Discard()
	item, err := txn.Get(key[:])
	switch {
	case errors.Is(err, badger.ErrKeyNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return item.ValueCopy(nil)
}

func (k *keys) clear() error {
	k.clearing.Lock()
	defer k.clearing.Unlock()
	k.useless = nil
	return k.db.DropAll()
}

// set writes entries, and the last of them last.
func (k *keys) set(entries []IndexEntry) error {
	// In order, they touch far less of the memtable's skip list.
	slices.SortFunc(entries[:len(entries)-1], func(a, b IndexEntry) int { return bytes.Compare(a.Key[:], b.Key[:]) })
	return k.write(func(batch *badger.WriteBatch) error {
		for i := range entries {
			if err := batch.Set(entries[i].Key[:], entries[i].Value); err != nil {
				return err
			}
		}
		return nil
	})
}

// sweep takes the sweep under way a step further.
func (k *keys) sweep() error {
	const step = 20_000
	txn := k.reader()
	defer txn.Discard()
	entries := txn.NewIterator(badger.IteratorOptions{})
	defer entries.Close()
	return k.write(func(batch *badger.WriteBatch) error {
		entries.Seek(k.sweptTo)
		for seen := 0; entries.Valid() && seen < step; seen++ {
			item := entries.Item()
			err := item.Value(func(value []byte) error {
				if IndexKey(item.Key()) != (IndexKey{}) && k.useless(value) {
					return batch.Delete(item.KeyCopy(nil))
				}
				return nil
			})
			if err != nil {
				return err
			}
			entries.Next()
		}
		if entries.Valid() {
			k.sweptTo = entries.Item().KeyCopy(nil)
		} else {
			k.useless, k.sweptTo = nil, nil
		}
		return nil
	})
}
