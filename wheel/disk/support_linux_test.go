package disk_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
	"example.com/kdelay/wheel/wheeltest"
)

const epochMs = 1_800_000_000_000

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// mountVolume returns a small file system in memory, or skips the test.
func mountVolume(t *testing.T, options string) string {
	t.Helper()
	root := t.TempDir()
	if err := syscall.Mount("tmpfs", root, "tmpfs", 0, options); err != nil {
		t.Skip("needs the right to mount a tmpfs:", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(root, syscall.MNT_DETACH)) })
	return root
}

func freeBytes(t *testing.T, root string) int64 {
	t.Helper()
	var stat syscall.Statfs_t
	must(t, syscall.Statfs(root, &stat))
	return int64(stat.Bavail) * stat.Bsize
}

// fill acts as another program, which leaves so many bytes of a volume free.
func fill(t *testing.T, root string, leaveBytes int64) {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(root, "ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	for block := make([]byte, 256<<10); err == nil && freeBytes(t, root) > leaveBytes; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		must(t, err)
	}
	must(t, file.Close())
}

// owner drives a store on a disk as the relay does.
type owner struct {
	t       *testing.T
	backend *disk.Disk
	store   *wheel.Store
	state   []byte
	lastID  int64
}

func openOwner(t *testing.T, dir string) *owner {
	t.Helper()
	backend, err := disk.Open(dir)
	must(t, err)
	store, state, err := wheel.Open(backend, wheel.DefaultLimits())
	must(t, err)
	return &owner{t: t, backend: backend, store: store, state: state}
}

func everything(int64) bool { return true }

func (o *owner) add(w *wheel.Wheel, due int64, size int) {
	o.lastID++
	w.Add(wheel.Item{Key: wheel.Key{Due: due, Rank: o.lastID, ID: o.lastID}, Payload: wheeltest.Noise(o.lastID, size)}, epochMs)
}

// pop takes up to count items of one size, and returns how many it took.
func (o *owner) pop(w *wheel.Wheel, count, size int) int {
	o.t.Helper()
	for taken := range count {
		item, ok := w.Pop()
		if !ok {
			return taken
		}
		if !bytes.Equal(item.Payload, wheeltest.Noise(item.ID, size)) {
			o.t.Fatalf("item %d has another's payload", item.ID)
		}
	}
	return count
}

// upkeep saves when the store asks. Time stands still, so it asks only for room.
func (o *owner) upkeep(now int64) {
	for busy := true; busy; busy = o.store.Upkeep(now) {
		if o.store.WantsSave(epochMs) {
			o.store.Save(nil, epochMs)
		}
	}
}

func (o *owner) save(state string) {
	o.t.Helper()
	saved := func() bool { return !o.store.Saving() }
	await(o.t, "the last save ends", saved)
	o.store.Save([]byte(state), epochMs)
	await(o.t, "the save ends", saved)
	must(o.t, o.store.Err())
}
