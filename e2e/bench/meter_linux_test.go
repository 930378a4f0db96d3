package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestDiskUseTellsBlocksFromApparentSize(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "store", "sparse")
	const written, apparent = 1 << 20, 64 << 20
	data := (&load{valueBytes: written}).appendValue(nil, 0)
	expectError(t, errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600), os.Truncate(path, apparent)), "")
	use, err := diskUseOf(dir)
	if err != nil || use.apparent != apparent || use.allocated < written || use.allocated > 4*written {
		t.Errorf("1 MiB in a file of 64 MiB counts as %+v (%v)", use, err)
	}
}

func TestAProcessThatExitsFailsItsTrial(t *testing.T) {
	b := &bench{dir: t.TempDir()}
	_, err := b.try(t.Context(), "", func(ctx context.Context, t *trial) error {
		process, err := t.startChild(exec.Command("sleep", "600"), filepath.Join(t.dir, "log"))
		if err != nil {
			return err
		}
		if _, err := t.startMeter(ctx, process.PID(), ""); err != nil {
			return err
		}
		process.Kill()
		return sleep(ctx, patience)
	})
	expectError(t, err, "the process has exited")
}
