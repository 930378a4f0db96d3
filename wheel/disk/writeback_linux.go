package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback has the kernel begin to write a file out, and does not wait.
// It is only a hint, so a failure does not matter.
func startWriteback(file *os.File) {
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}
