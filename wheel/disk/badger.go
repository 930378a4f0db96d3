package disk

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// database is a Badger database that one goroutine writes. It numbers its own
// versions, which makes a read several times cheaper than Badger's oracle does.
type database struct {
	guard
	db      *badger.DB
	version uint64

	longestValue int
	writtenBytes int64 // to the value log, since it was opened
	hintedAt     int64 // writtenBytes at the last call of startWriteback
}

// entry sets a key, or deletes it if there is no value.
type entry struct {
	key, value []byte
	meta       byte
}

const (
	memtableBytes = 1 << 20
	// entryBytes is more than the value log adds to a value: a header, the key, a checksum.
	entryBytes = 64
)

func (d *database) options() badger.Options {
	return badger.DefaultOptions(d.volume.dir).
		WithLogger(&d.guard).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithValueThreshold(32).WithValueLogFileSize(d.volume.logFileBytes()).WithMemTableSize(memtableBytes).
		// A write would wait for ever behind this many memtables that cannot be flushed.
		// Each commit waits for its flush, so they never pile up.
		WithNumMemtables(64).
		// Compactors wake twenty times a second, and write however full the volume
		// is. [Disk] asks for each compaction itself.
		WithNumCompactors(0).WithNumLevelZeroTables(1).WithNumLevelZeroTablesStall(math.MaxInt32).
		// With all keys in one level, one compaction finds everything that is dead.
		WithBaseLevelSize(1 << 30).
		// Damage that a compaction finds ends the process, so find it on opening.
		WithChecksumVerificationMode(options.OnTableRead)
}

func (d *database) open() (err error) {
	defer catchPanics(&err)()
	if err := removeEmptyLogs(d.volume.dir); err != nil {
		return err
	}
	d.db, err = badger.OpenManaged(d.options())
	d.internals = internalsOf(d.db)
	if err == nil {
		d.version = d.db.MaxVersion()
	} else if d.db != nil {
		d.internals.dropLogs()
		d.internals.dropTables()
	}
	return err
}

// close writes nothing if the store has failed.
func (d *database) close() (err error) {
	defer catchPanics(&err)()
	if d.volume.err() != nil {
		d.internals.dropLogs()
	}
	defer d.internals.dropTables()
	return d.db.Close()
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

func (d *database) reader() *badger.Txn { return d.db.NewTransactionAt(math.MaxUint64, false) }

// write applies groups of entries under a new version, in order but not atomically.
// Only then may older versions go. Badger never splits a commit between log files,
// so each group gets its own.
func (d *database) write(groups ...[]entry) error {
	d.version++
	for _, entries := range groups {
		for len(entries) > 0 {
			count, err := d.commit(entries)
			if err != nil {
				return err
			}
			entries = entries[count:]
		}
	}
	d.db.SetDiscardTs(d.version)
	return nil
}

// commit writes as many entries as fit one transaction. Badger's own batches have
// several under way, and one that follows a failed one ends the process.
func (d *database) commit(entries []entry) (count int, err error) {
	txn := d.db.NewTransactionAt(d.version, true)
	defer txn.Discard()
	d.logBytes = 0
	for _, e := range entries {
		if e.value == nil {
			err = txn.Delete(e.key)
		} else {
			err = txn.SetEntry(badger.NewEntry(e.key, e.value).WithMeta(e.meta))
		}
		if errors.Is(err, badger.ErrTxnTooBig) && count > 0 {
			break
		} else if err != nil {
			return 0, err
		}
		if count++; e.value != nil {
			d.logBytes += len(e.value) + entryBytes
			d.longestValue = max(d.longestValue, len(e.value))
		}
	}
	if err := txn.CommitAt(d.version, nil); err != nil {
		return 0, err
	}
	// Keep the newest log file nearly clean. When that is full, Badger syncs it, and
	// meanwhile neither writes nor lets it be read.
	if d.writtenBytes += int64(d.logBytes); d.writtenBytes-d.hintedAt >= d.volume.logFileBytes()/16 {
		log, _ := d.internals.newestLog()
		d.hintedAt = d.writtenBytes
		startWriteback(log.Fd)
	}
	return count, d.awaitFlush()
}

func (d *database) awaitFlush() error {
	for d.volume.err() == nil && d.internals.flushing() {
		time.Sleep(time.Millisecond)
	}
	return d.volume.err()
}

func (d *database) newTables() int { return d.db.Levels()[0].NumTables }

// needsCompaction reports that the tree has grown slow to read, whatever is dead.
func (d *database) needsCompaction() bool { return d.newTables() > 4 }

// compact merges the whole tree into one level. DropPrefix would do it in one
// call, but keeps readers out through several fsyncs. It calls probe just before
// Badger creates a table.
func (d *database) compact(probe func() error) error {
	// Badger sees no need to compact a tree of one table, so a new tree takes two.
	for range 2 {
		if err := d.flushMemtable(probe); err != nil {
			return err
		}
		if err := probe(); err != nil {
			return err
		}
		if err := d.db.Flatten(1); err != nil || d.newTables() == 0 {
			return err
		}
	}
	return nil
}

// filler is a key that is never set, and nor is any shorter run of zeros over 9 bytes.
var filler = make([]byte, 32<<10)

// flushMemtable has no counterpart in Badger. It fills the memtable with deletions
// of long keys, and the write after them starts the flush.
func (d *database) flushMemtable(probe func() error) error {
	entries := make([]entry, memtableBytes/len(filler)+1)
	for shorter := range entries {
		entries[shorter].key = filler[shorter:]
	}
	if err := d.write(entries); err != nil {
		return err
	}
	if err := probe(); err != nil {
		return err
	}
	return d.write(entries[:1])
}

// rollLog starts a new log file, if the newest has at least so many bytes.
func (d *database) rollLog(minBytes int64) error {
	if _, length := d.internals.newestLog(); int64(length) < minBytes {
		return nil
	}
	d.internals.endLog()
	return d.write([]entry{{key: filler}})
}

// collect frees the log file with the most garbage, by writing the rest of it
// again. It reports false if less than deadShare of that file is dead.
func (d *database) collect(deadShare float64) (bool, error) {
	d.logBytes = d.longestValue + memtableBytes/4 // Badger moves one value, or a transaction's worth
	err := d.db.RunValueLogGC(deadShare)
	if errors.Is(err, badger.ErrNoRewrite) {
		return false, nil
	}
	return true, errors.Join(err, d.awaitFlush())
}
