package main

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAVolumeFailsUntilItIsHealed(t *testing.T) {
	v, err := mountVolume(t.TempDir())
	if err != nil {
		t.Skipf("needs the right to mount a tmpfs: %v", err)
	}
	defer func() {
		if err := v.unmount(); err != nil {
			t.Error(err)
		}
	}()
	write := func() error { return os.WriteFile(filepath.Join(string(v), "file"), make([]byte, 1<<20), 0o600) }
	for want, spoil := range map[error]func() (func() error, error){syscall.EROFS: v.makeReadOnly, syscall.ENOSPC: v.fill} {
		heal, err := spoil()
		if err != nil {
			t.Fatal(err)
		}
		if err := write(); !errors.Is(err, want) {
			t.Errorf("a write gives %v, want %v", err, want)
		}
		if err := errors.Join(heal(), write(), os.Remove(filepath.Join(string(v), "file"))); err != nil {
			t.Errorf("after %v: %v", want, err)
		}
	}
}
