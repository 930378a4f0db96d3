package wheel

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// versioned is a Badger database that one goroutine writes. It numbers its own
// versions, which makes a read several times cheaper than Badger's oracle does.
type versioned struct {
	db      *badger.DB
	version uint64
}

func tuning(dir string) badger.Options {
	return badger.DefaultOptions(dir).
		WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithValueThreshold(32).WithValueLogFileSize(logFileBytes).WithMemTableSize(4 << 20).WithNumMemtables(2).
		// Compactors wake twenty times a second, and write however full the volume
		// is. [Disk] asks for each compaction itself.
		WithNumCompactors(0).WithNumLevelZeroTablesStall(math.MaxInt32).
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
		*err = fmt.Errorf("%w: %v", ErrDamaged, cause)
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
