package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/dgraph-io/ristretto/v2/z"
	"github.com/dustin/go-humanize"

	"example.com/kdelay/wheel"
)

// ErrNoSpace means that the volume has too few bytes or inodes left for the store.
var ErrNoSpace = errors.New("the volume is full")

// minInodes is more than Badger creates between two probes.
const minInodes = 16

// volume is a store's directory, and the first failure in it.
type volume struct {
	dir, marker string
	// reserveBytes is left free by writes: an eighth of the volume, from 8 to 128 MiB.
	// Reclaiming dips into it. Opening needs half, and under a quarter the store fails.
	reserveBytes int64
	failure      atomic.Pointer[error]
}

// logFileBytes lets the reserve hold what collecting a log file writes.
func (v *volume) logFileBytes() int64 { return v.reserveBytes / 4 }

// pieceBytes keeps a value well within a log file. A longer blob is split.
func (v *volume) pieceBytes() int { return int(max(1<<20, v.logFileBytes()/4)) }

// marginBytes can still be written once Room is zero. Half is for the owner, and
// half for saves and for chunks that are being rewritten.
func (v *volume) marginBytes() int64 { return max(8<<20, v.reserveBytes/2) }

// openVolume makes sure that Badger can start in dir. Where it cannot, its Open
// leaks goroutines and mappings, or ends the process.
func openVolume(dir string) (*volume, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		if stats, _ := statVolume(filepath.Dir(dir)); errors.Is(err, syscall.ENOSPC) {
			return nil, fmt.Errorf("%w: it has %s and %d inodes free", ErrNoSpace, humanize.IBytes(uint64(stats.freeBytes)), stats.freeInodes)
		}
		return nil, err
	}
	stats, err := statVolume(dir)
	if err != nil {
		return nil, err
	}
	v := &volume{dir: dir, reserveBytes: min(max(stats.totalBytes/8, 8<<20), 128<<20)}
	// This asks for twice what a running store needs, so that one does not fail at once.
	if err := v.check(stats, 2); err != nil {
		return nil, err
	}
	if v.marker, err = markOpen(dir); err != nil {
		return nil, err
	}
	return v, tryMappedFiles(dir)
}

// tryMappedFiles does what Badger does as it starts. That finds what statfs does
// not show: a quota, a limit on descriptors, a file system with no shared mappings.
func tryMappedFiles(dir string) error {
	const files, fileBytes = 8, 4 << 10
	for n := range files {
		path := filepath.Join(dir, fmt.Sprint("probe-", n))
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		defer func() { _, _ = file.Close(), os.Remove(path) }() // the next try reuses it
		if _, err := file.Write(make([]byte, fileBytes)); err != nil {
			return err
		}
		data, err := z.Mmap(file, true, fileBytes)
		if err == nil {
			err = z.Munmap(data)
		}
		if err != nil {
			return &fs.PathError{Op: "mmap", Path: path, Err: err}
		}
	}
	return nil
}

// probe returns the volume's free bytes, or the store's failure. It writes nothing.
func (v *volume) probe() (freeBytes int64, err error) {
	if err := v.err(); err != nil {
		return 0, err
	}
	// After an error, ext4 refuses this, though statfs may still call it writable.
	marker, err := syscall.Open(v.marker, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	switch {
	case err == nil:
		_ = syscall.Close(marker) // nothing was written
	case errors.Is(err, fs.ErrNotExist):
		return 0, v.record(fmt.Errorf("%w: %s was emptied or removed", wheel.ErrDamaged, v.dir))
	case !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.EINTR): // these say nothing of the volume
		return 0, v.record(fmt.Errorf("%s cannot be written: %w", v.dir, err))
	}
	stats, err := statVolume(v.dir)
	if err == nil {
		err = v.check(stats, 1)
	}
	if err != nil {
		return 0, v.record(err)
	}
	return stats.freeBytes, nil
}

// check demands some times the least that Badger needs.
func (v *volume) check(stats volumeStats, times int64) error {
	switch {
	case stats.freeBytes < times*v.reserveBytes/4:
		return v.full(stats.freeBytes)
	case stats.countsInodes && stats.freeInodes < times*minInodes:
		return fmt.Errorf("%w: it has %d inodes free, and the store needs %d", ErrNoSpace, stats.freeInodes, 2*minInodes)
	}
	return nil
}

func (v *volume) full(freeBytes int64) error {
	return fmt.Errorf("%w: it has %s free, and the store needs over %s", ErrNoSpace,
		humanize.IBytes(uint64(freeBytes)), humanize.IBytes(uint64(v.reserveBytes)))
}

func (v *volume) err() error {
	if err := v.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// record keeps err if it is the first failure, and returns the first.
func (v *volume) record(err error) error {
	v.failure.CompareAndSwap(nil, &err)
	return v.err()
}

// fail records an error of Badger's. That is often only a symptom, so whatever is
// wrong with the volume goes first.
func (v *volume) fail(err error) error {
	if _, cause := v.probe(); cause != nil {
		return cause
	}
	return v.record(err)
}

type volumeStats struct {
	totalBytes, freeBytes, freeInodes int64
	countsInodes                      bool
}

func statVolume(dir string) (volumeStats, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(dir, &stat); err != nil {
		return volumeStats{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	// Some file systems say that they have no limit with a huge number.
	clamp := func(count, unit uint64) int64 { return int64(min(count, 1<<60/max(1, unit)) * unit) }
	return volumeStats{
		totalBytes: clamp(stat.Blocks, uint64(stat.Bsize)), freeBytes: clamp(stat.Bavail, uint64(stat.Bsize)),
		freeInodes: clamp(stat.Ffree, 1), countsInodes: stat.Files > 0,
	}, nil
}

// allocated returns the disk space of the files under dir.
func allocated(dir string) (total int64) {
	const blockBytes = 512
	// Files come and go meanwhile; one that has gone takes no space.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var file syscall.Stat_t
		if syscall.Stat(path, &file) == nil {
			total += file.Blocks * blockBytes
		}
		return nil
	})
	return total
}
