package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"example.com/kdelay/e2e/harness"
)

const (
	memoryEvery = 25 * time.Millisecond
	diskEvery   = 250 * time.Millisecond
)

// meter follows what one process uses, from outside.
type meter struct {
	trial   *trial
	process procfs.Proc
	dir     string // empty if it keeps nothing on disk
	stop    func()
	profile *profile // nil unless one is being taken

	began           time.Time
	cpuBefore       float64
	otherBefore     float64
	peakMemory      int64
	peakDisk        diskUse
	peakDescriptors int
}

// usage is what a process took while it was metered.
type usage struct {
	cpuSeconds float64
	elapsed    time.Duration
}

// startMeter fails the trial if the process exits before the meter is read.
func (t *trial) startMeter(ctx context.Context, pid int, dir string) (*meter, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil, fmt.Errorf("the process has exited: %w", err)
	}
	stat, err := process.Stat()
	if err != nil {
		return nil, err
	}
	m := &meter{trial: t, process: process, dir: dir, began: time.Now(), cpuBefore: stat.CPUTime()}
	if m.otherBefore, err = otherCPU(); err != nil {
		return nil, err
	}
	m.stop = t.background(ctx, func(ctx context.Context) error {
		for i := 0; ; i++ {
			if err := m.sample(i%int(diskEvery/memoryEvery) == 0); err != nil {
				return err
			}
			if err := sleep(ctx, memoryEvery); err != nil {
				return err
			}
		}
	})
	return m, nil
}

// meterRelay is startMeter, and also profiles the relay if that was asked for.
func (t *trial) meterRelay(ctx context.Context, relay *harness.Relay) (*meter, error) {
	m, err := t.startMeter(ctx, relay.PID(), relay.DataDir)
	if err == nil && t.profileDir != "" {
		m.profile, err = t.startProfile(ctx, relay, m.process)
	}
	return m, err
}

func (m *meter) sample(disk bool) error {
	memory, err := anonymousMemory(m.process)
	if err != nil {
		return err
	}
	m.peakMemory = max(m.peakMemory, memory)
	if !disk || m.dir == "" {
		return nil
	}
	open, err := m.process.FileDescriptorsLen()
	if err != nil {
		return err
	}
	m.peakDescriptors = max(m.peakDescriptors, open)
	use, err := diskUseOf(m.dir)
	m.peakDisk = diskUse{max(m.peakDisk.allocated, use.allocated), max(m.peakDisk.apparent, use.apparent)}
	return err
}

// read stops the meter, and notes the peaks and the CPU for each of so many
// records, if there were any.
func (m *meter) read(records int) (usage, error) {
	m.stop()
	stat, err := m.process.Stat()
	other, otherErr := otherCPU()
	if err = errors.Join(err, otherErr, m.sample(true)); err != nil {
		return usage{}, err
	}
	used := usage{cpuSeconds: stat.CPUTime() - m.cpuBefore, elapsed: time.Since(m.began)}
	if records > 0 {
		m.trial.note(cpuPerRecord, used.cpuSeconds*1e6/float64(records))
	}
	m.trial.note(peakMemory, mebibytes(m.peakMemory))
	if m.dir != "" {
		m.trial.note(peakDisk, mebibytes(m.peakDisk.allocated))
		m.trial.note(peakDiskApparent, mebibytes(m.peakDisk.apparent))
	}
	m.trial.note(disturbance, math.Round(max(0, 100*(other-m.otherBefore)/used.elapsed.Seconds())))
	if m.profile != nil {
		err = m.profile.save()
	}
	return used, err
}

// anonymousMemory leaves out mapped files, which the kernel can drop at will.
func anonymousMemory(process procfs.Proc) (int64, error) {
	status, err := process.NewStatus()
	if err != nil {
		return 0, fmt.Errorf("the process has exited: %w", err)
	}
	return int64(status.RssAnon), nil
}

// diskUse is in bytes. Badger's files are sparse, so they look larger than the
// blocks that they take.
type diskUse struct{ allocated, apparent int64 }

func diskUseOf(dir string) (use diskUse, err error) {
	const blockBytes = 512
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // deleted during the walk, or not yet made
		}
		if err == nil && info.Mode().IsRegular() {
			use.allocated += info.Sys().(*syscall.Stat_t).Blocks * blockBytes
			use.apparent += info.Size()
		}
		return err
	})
	return use, err
}

// otherCPU returns the seconds of CPU that have gone to anything but the
// benchmark and its children. Where that grows, the figures are disturbed.
func otherCPU() (float64, error) {
	const ticksPerSecond = 100
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	machine, err := proc.Stat()
	if err != nil {
		return 0, err
	}
	processes, err := proc.AllProcs()
	all := machine.CPUTotal
	seconds := all.User + all.Nice + all.System + all.IRQ + all.SoftIRQ + all.Steal
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && (stat.PID == os.Getpid() || stat.PPID == os.Getpid()) {
			seconds -= stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
		}
	}
	return seconds, err
}
