package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"example.com/kdelay/e2e/harness"
)

// volumeSize is several times what a relay stores in a full run.
const volumeSize = "512m"

// volume is the mount point of a tmpfs that holds one relay's data directory.
type volume string

// mountVolume needs root, on Linux.
func mountVolume(dir string) (volume, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return volume(dir), command("mount", "-t", "tmpfs", "-o", "size="+volumeSize, "tmpfs", dir)
}

// unmount takes away the topmost mount, even if files on it are open.
func (v volume) unmount() error { return command("umount", "--lazy", string(v)) }

// makeReadOnly covers the volume with a read-only view of itself, for Linux
// refuses to remount one that has files open for writing. Those stay writable.
func (v volume) makeReadOnly() (heal func() error, err error) {
	return v.unmount, command("mount", "--bind", "-o", "ro", string(v), string(v))
}

// fill takes all the space that is free.
func (v volume) fill() (heal func() error, err error) {
	ballast, err := os.Create(filepath.Join(string(v), "ballast"))
	if err != nil {
		return nil, err
	}
	for block := make([]byte, 1<<20); err == nil; {
		_, err = ballast.Write(block)
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = nil
	}
	return func() error { return os.Remove(ballast.Name()) }, errors.Join(err, ballast.Close())
}

// strikeDisk spoils a relay's disk and heals it. The relay must run throughout.
func (r *run) strikeDisk(ctx context.Context, f fault) error {
	if f.kind == emptyDisk {
		// The relay may make a file in a directory that is about to be removed.
		return harness.Poll(ctx, func() error { return os.RemoveAll(r.relays[f.victim].DataDir) })
	}
	spoil := r.volumes[f.victim].fill
	if f.kind == readOnlyDisk {
		spoil = r.volumes[f.victim].makeReadOnly
	}
	heal, err := spoil()
	if err != nil {
		return err
	}
	return errors.Join(sleep(ctx, f.outage), heal())
}

func command(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, output)
	}
	return nil
}
