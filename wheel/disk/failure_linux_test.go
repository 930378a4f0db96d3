package disk_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

// expectNoLeaks returns a check that the process holds nothing more than it does now.
func expectNoLeaks(t *testing.T, root string) func() {
	// A collection would close a forgotten file, and so hide it.
	percent := debug.SetGCPercent(-1)
	t.Cleanup(func() { debug.SetGCPercent(percent) })
	goroutines := runtime.NumGoroutine()
	return func() {
		t.Helper()
		maps, err := os.ReadFile("/proc/self/maps")
		must(t, err)
		for line := range strings.Lines(string(maps)) {
			if strings.Contains(line, root) {
				t.Error("still mapped:", line)
			}
		}
		for _, link := range glob(t, "/proc/self/fd/*") {
			if path, _ := os.Readlink(link); strings.HasPrefix(path, root) { // the listing's own has gone
				t.Error("still open:", path)
			}
		}
		await(t, "Badger's goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines })
	}
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	must(t, err)
	return paths
}

func removeAll(t *testing.T, pattern string) {
	t.Helper()
	for _, path := range glob(t, pattern) {
		must(t, os.RemoveAll(path))
	}
}

func (o *owner) awaitFailure() (err error) {
	o.t.Helper()
	await(o.t, "the disk fails", func() bool { _, err = o.backend.Applied(); return err != nil })
	return err
}

// load saves 10 MB, which on a small volume is several log files.
func (o *owner) load() *wheel.Wheel {
	w := o.store.NewWheel(everything)
	for range 1000 {
		o.add(w, epochMs, 10_000)
	}
	o.save("loaded")
	return w
}

func TestAFailingVolumeIsReportedAndAStoreOpensOnceItWorks(t *testing.T) {
	for _, c := range []struct {
		name       string
		fail, mend func(t *testing.T, root string) // no mend: a new store works at once
		cause      error
		says       string
	}{
		{"read-only", func(t *testing.T, root string) {
			// A remount is refused while files are open, so cover the volume with itself.
			must(t, syscall.Mount(root, root, "", syscall.MS_BIND, ""))
			must(t, syscall.Mount("", root, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		}, func(t *testing.T, root string) { must(t, syscall.Unmount(root, 0)) }, syscall.EROFS, "read-only"},
		{"out of inodes", func(t *testing.T, root string) {
			for err := error(nil); !errors.Is(err, syscall.ENOSPC); {
				must(t, err)
				_, err = os.MkdirTemp(root, "ballast")
			}
		}, func(t *testing.T, root string) { removeAll(t, root+"/ballast*") }, disk.ErrNoSpace, "inodes"},
		{"filled", func(t *testing.T, root string) { fill(t, root, 0) },
			func(t *testing.T, root string) { removeAll(t, root+"/ballast") }, disk.ErrNoSpace, "B free"},
		{"emptied", func(t *testing.T, root string) { removeAll(t, root+"/store/*") }, nil, wheel.ErrDamaged, "emptied"},
		{"removed", func(t *testing.T, root string) { removeAll(t, root+"/store") }, nil, wheel.ErrDamaged, "removed"},
	} {
		for _, writing := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, writing %t", c.name, writing), func(t *testing.T) {
				root := mountVolume(t, "size=128m,nr_inodes=200")
				dir, checkLeaks := filepath.Join(root, "store"), expectNoLeaks(t, root)
				expectCause := func(what string, err error) {
					t.Helper()
					if !errors.Is(err, c.cause) || !strings.Contains(err.Error(), c.says) {
						t.Fatalf("%s gave: %v", what, err)
					}
				}
				o := openOwner(t, dir)
				w := o.load()

				if c.fail(t, root); writing {
					o.add(w, epochMs, 1<<20)
					o.store.Save(nil, epochMs)
				}
				expectCause("Applied", o.awaitFailure())
				expectCause("View", o.backend.View(0, func([]byte) error { return nil }))
				expectCause("Close", o.backend.Close())

				if c.mend != nil {
					if os.RemoveAll(dir) == nil {
						c.fail(t, root) // take what that freed
					}
					for range 50 {
						_, err := disk.Open(dir)
						expectCause("Open", err)
					}
					c.mend(t, root)
				}
				must(t, os.RemoveAll(dir))
				if used := 128<<20 - freeBytes(t, root); used != 0 {
					t.Errorf("the deleted store still takes %d bytes", used)
				}
				o = openOwner(t, dir)
				if taken := o.pop(o.load(), 1001, 10_000); taken != 1000 {
					t.Errorf("the new store gave back %d of 1000 items", taken)
				}
				must(t, o.backend.Close())
				checkLeaks()
			})
		}
	}
}

func TestAStoreThatFailedOnAFullVolumeOpensAsOfItsLastSave(t *testing.T) {
	root := mountVolume(t, "size=128m")
	dir := filepath.Join(root, "store")
	o := openOwner(t, dir)
	id := o.load().ID()
	fill(t, root, 0)
	if err := o.backend.Close(); !errors.Is(err, disk.ErrNoSpace) {
		t.Fatal("Close gave", err)
	}
	removeAll(t, root+"/ballast")
	if o = openOwner(t, dir); string(o.state) != "loaded" || o.pop(o.store.Wheel(id, everything), 1001, 10_000) != 1000 {
		t.Errorf("the store lost items, or has the state %q", o.state)
	}
	must(t, o.backend.Close())
}

// The probe sees none of these, so Badger itself meets them, as it does when a
// volume fails in the middle of a write.
func TestWhatBadgerDoesNotSurviveOnlyFailsTheDisk(t *testing.T) {
	// Badger cannot create a file whose name a directory has.
	block := func(format string) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			for n := range 100 {
				if err := os.Mkdir(filepath.Join(dir, fmt.Sprintf(format, n)), 0o700); !errors.Is(err, os.ErrExist) {
					must(t, err)
				}
			}
		}
	}
	// Past the end of its file, a mapping faults as it does on a volume that fails.
	cut := func(pattern string) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			for _, path := range glob(t, filepath.Join(dir, pattern)) {
				must(t, os.Truncate(path, 0))
			}
		}
	}
	churn := func(o *owner, _ *wheel.Wheel) {
		for n := 0; n < 200 && o.store.Err() == nil; n++ { // overwriting makes garbage, and so compactions
			o.store.Save(make([]byte, 1<<19), epochMs)
			await(o.t, "the save ends", func() bool { return !o.store.Saving() })
		}
	}
	for _, c := range []struct {
		name string
		harm func(t *testing.T, dir string)
		use  func(*owner, *wheel.Wheel)
		says string
	}{
		{"no new table", block("%06d.sst"), churn, ".sst"},
		{"no new memtable", block("%05d.mem"), churn, ".mem"},
		{"no new log file", block("%06d.vlog"), churn, ".vlog"},
		{"a fault in writing the value log", cut("*.vlog"), churn, "cannot read or write"},
		{"a fault in writing the write-ahead log", cut("*.mem"), churn, "cannot read or write"},
		{"a fault in reading", cut("*.vlog"), func(o *owner, w *wheel.Wheel) { o.pop(w, 1000, 10_000) }, "cannot read or write"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			checkLeaks := expectNoLeaks(t, dir)
			o := openOwner(t, dir)
			w := o.load()
			c.harm(t, dir)
			c.use(o, w)
			err := o.awaitFailure()
			if closeErr := o.backend.Close(); !strings.Contains(err.Error(), c.says) || !errors.Is(closeErr, err) {
				t.Errorf("the disk failed with %q, and closed with %q", err, closeErr)
			}
			checkLeaks()
		})
	}
}

func TestCloseReturnsThoughBadgerHangs(t *testing.T) {
	dir := t.TempDir()
	checkLeaks := expectNoLeaks(t, dir)
	o := openOwner(t, dir)
	o.load()
	// Badger's Close waits for a reader, and this one waits for Close.
	must(t, o.backend.View(0, func([]byte) error {
		if err := o.backend.Close(); err == nil || !strings.Contains(err.Error(), "did not close") {
			t.Error("Close gave", err)
		}
		return nil
	}))
	await(t, "the files are let go", func() bool {
		backend, err := disk.Open(dir)
		return err == nil && backend.Close() == nil
	})
	checkLeaks()
}
