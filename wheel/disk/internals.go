package disk

import (
	"errors"
	"math"
	"os"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/ristretto/v2/z"
)

// internals reaches the unexported fields of a Badger database, and is the only
// code that does. Badger has no way to refuse a write, or to close without one.
// The tests use every field, so an upgrade that renames one fails them.
type internals struct{ db reflect.Value }

func internalsOf(db *badger.DB) internals { return internals{reflect.ValueOf(db)} }

// field follows names through structs and pointers, and returns a value that can
// be set. It returns the zero Value if it meets a nil pointer.
func field(v reflect.Value, names ...string) reflect.Value {
	for _, name := range names {
		if v = reflect.Indirect(v); !v.IsValid() {
			break
		}
		v = v.FieldByName(name)
		v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
	}
	return v
}

// fileOf returns the mapped file that a struct embeds, or nil.
func fileOf(owner reflect.Value) *z.MmapFile {
	if file := field(owner, "MmapFile"); file.IsValid() {
		return file.Interface().(*z.MmapFile)
	}
	return nil
}

func (in internals) logOffset() *atomic.Uint32 {
	return field(in.db, "vlog", "writableLogOffset").Addr().Interface().(*atomic.Uint32)
}

// newestLog returns the log file that is being written, and its length so far.
// Like wal, it is for use between writes.
func (in internals) newestLog() (*z.MmapFile, int) {
	log := field(in.db, "vlog")
	return fileOf(field(log, "filesMap").MapIndex(field(log, "maxFid"))), int(in.logOffset().Load())
}

// wal returns the memtable's write-ahead log, and its length so far.
func (in internals) wal() (*z.MmapFile, int) {
	wal := field(in.db, "mt", "wal")
	return fileOf(wal), int(field(wal, "writeAt").Uint())
}

// refuseWrites makes every later write fail Badger's check for an oversized log
// file, which comes before it touches anything.
func (in internals) refuseWrites() { in.logOffset().Store(math.MaxUint32) }

// endLog makes the next write the last of its log file.
func (in internals) endLog() { field(in.db, "vlog", "numEntriesWritten").SetUint(math.MaxInt32) }

// flushing reports that a full memtable is not in a table yet.
func (in internals) flushing() bool {
	lock := field(in.db, "lock").Addr().Interface().(*sync.RWMutex)
	lock.RLock()
	defer lock.RUnlock()
	return field(in.db, "imm").Len() > 0
}

// dropLogs takes away from Badger the files that its Close would write or sync.
func (in internals) dropLogs() {
	files := field(in.db, "vlog", "filesMap")
	for _, log := range files.Seq2() {
		unmap(fileOf(log))
	}
	unmap(fileOf(field(in.db, "vlog", "discardStats")))
	unmap(fileOf(field(in.db, "mt", "wal")))
	files.SetZero()
	field(in.db, "vlog", "discardStats").SetZero()
	field(in.db, "mt").SetZero()
}

// dropTables lets go of what Badger's Close has left open: the memtables that it
// could not flush, and the tables that it could not sync.
func (in internals) dropTables() {
	for _, memtable := range field(in.db, "imm").Seq2() {
		unmap(fileOf(field(memtable, "wal")))
	}
	if levels := field(in.db, "lc", "levels"); levels.IsValid() {
		for _, level := range levels.Seq2() {
			for _, table := range field(level, "tables").Seq2() {
				unmap(fileOf(table))
			}
		}
	}
}

// unmap closes a file, unless Badger has. A mapping would hold the file's space
// until the process ends, even once it is deleted.
func unmap(file *z.MmapFile) {
	if file != nil && !errors.Is(file.Fd.Close(), os.ErrClosed) {
		_ = z.Munmap(file.Data) // it fails only for a file that was never mapped
	}
}
