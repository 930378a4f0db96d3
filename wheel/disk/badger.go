package disk

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"example.com/kdelay/wheel"
)

// versioned is a Badger database that one goroutine writes. It numbers its own
// versions, which makes a read several times cheaper than Badger's oracle does.
type versioned struct {
	db      *badger.DB
	version uint64
}

const memtableBytes = 1 << 20

func tuning(dir string) badger.Options {
	return badger.DefaultOptions(dir).
		WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithValueThreshold(32).WithValueLogFileSize(logFileBytes).WithMemTableSize(memtableBytes).WithNumMemtables(2).
		// Compactors wake twenty times a second, and write however full the volume
		// is. [Disk] asks for each compaction itself.
		WithNumCompactors(0).WithNumLevelZeroTables(1).WithNumLevelZeroTablesStall(math.MaxInt32).
		// With all keys in one level, one compaction finds everything that is dead.
		WithBaseLevelSize(1 << 30).
		// Damage that a compaction finds ends the process, so find it on opening.
		WithChecksumVerificationMode(options.OnTableRead)
}

func openVersioned(dir string) (v versioned, err error) {
	defer asDamage(&err)
	if err := removeEmptyLogs(dir); err != nil {
		return v, err
	}
	db, err := badger.OpenManaged(tuning(dir))
	if err != nil {
		return v, err
	}
	return versioned{db: db, version: db.MaxVersion()}, nil
}

// removeEmptyLogs finishes what a crash cut short. A log file is empty for a moment
// as Badger creates or deletes it, and Badger refuses to open with one.
func removeEmptyLogs(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if kind := filepath.Ext(entry.Name()); kind != ".vlog" && kind != ".mem" {
			continue
		}
		if info, statErr := entry.Info(); statErr == nil && info.Size() == 0 {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// asDamage turns the panics with which Badger meets torn files into errors.
func asDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", wheel.ErrDamaged, cause)
	}
}

func (v *versioned) reader() *badger.Txn { return v.db.NewTransactionAt(math.MaxUint64, false) }

// write applies changes under a new version, in order but not atomically. Only
// then may older versions go.
func (v *versioned) write(changes func(*badger.WriteBatch) error) error {
	v.version++
	batch := v.db.NewWriteBatchAt(v.version)
	if err := errors.Join(changes(batch), batch.Flush()); err != nil {
		return err
	}
	v.db.SetDiscardTs(v.version)
	return nil
}

func (v *versioned) newTables() int { return v.db.Levels()[0].NumTables }

// crowded reports that the tree needs a compaction, whatever is dead.
func (v *versioned) crowded() bool { return v.newTables() > 4 }

// compact merges the whole tree into one level. DropPrefix would do it in one
// call, but keeps readers out through several fsyncs.
func (v *versioned) compact() error {
	// Badger sees no need to compact a tree of one table, so a new tree takes two.
	for range 2 {
		if err := v.flushMemtable(); err != nil {
			return err
		}
		if err := v.db.Flatten(1); err != nil || v.newTables() == 0 {
			return err
		}
	}
	return nil
}

// flushMemtable has no counterpart in Badger. It fills the memtable with deletions
// of long keys that are never set, and the write after them starts the flush.
func (v *versioned) flushMemtable() error {
	filler, wanted := make([]byte, 32<<10), v.version+1
	for _, count := range []int{memtableBytes/len(filler) + 1, 1} {
		err := v.write(func(batch *badger.WriteBatch) (err error) {
			for shorter := range count {
				err = errors.Join(err, batch.Delete(filler[shorter:]))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	flushed := func(table badger.TableInfo) bool { return table.MaxVersion >= wanted }
	for giveUp := time.Now().Add(5 * time.Second); !slices.ContainsFunc(v.db.Tables(), flushed) && time.Now().Before(giveUp); {
		time.Sleep(time.Millisecond)
	}
	return nil
}
