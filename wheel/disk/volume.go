package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"example.com/kdelay/wheel"
)

// ErrNoSpace means that the volume is too full for the store to be written.
var ErrNoSpace = errors.New("the volume is full")

// Usage is how a store stands on its volume.
type Usage struct {
	Bytes, FreeBytes int64
	// Starved means that writes are waiting for space.
	Starved bool
}

// space returns the free bytes of dir's volume, and how many of them the store
// leaves alone. Badger writes to sparse mapped files, where running out of space
// is not an error but a fatal signal.
func space(dir string) (free, reserve int64, err error) {
	var volume syscall.Statfs_t
	if err := syscall.Statfs(dir, &volume); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(volume.Bsize)
	return int64(volume.Bavail * block), min(128<<20, int64(volume.Blocks*block/8)), nil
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

// Unsynced writes survive a process, but not a machine. While a store is open, the
// name of an empty file says since which boot, so that the two can be told apart.
const markerPrefix = "open-"

// markOpen returns the marker's path, or wheel.ErrDamaged if the store was open when the
// machine stopped. A system that does not name its boots gives every crash that verdict.
func markOpen(dir string) (string, error) {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	name := markerPrefix + strings.TrimSpace(string(boot))
	earlier, _ := fs.Glob(os.DirFS(dir), markerPrefix+"*") // the pattern is sound
	if len(earlier) > 0 && (len(boot) == 0 || earlier[0] != name) {
		return "", fmt.Errorf("%w: the machine stopped while it was open", wheel.ErrDamaged)
	}
	marker, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return "", err
	}
	return marker.Name(), errors.Join(marker.Sync(), marker.Close())
}
