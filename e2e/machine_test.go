package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
)

func TestADamagedWheelIsRebuiltFromKafka(t *testing.T) {
	t.Parallel()
	flipBits := func(content []byte) []byte {
		for i := len(content) / 2; i < len(content); i += 997 {
			content[i] ^= 0x10
		}
		return content
	}
	cutInHalf := func(content []byte) []byte { return content[:len(content)/2] }
	for _, c := range []struct {
		name, suffix string // of the files to damage
		crash        bool
		damage       func([]byte) []byte
	}{
		{"flipped bits in the values", ".vlog", false, flipBits},
		{"flipped bits in the index", ".sst", false, flipBits},
		{"values cut short", ".vlog", false, cutInHalf},
		{"values torn by a power cut", ".vlog", true, cutInHalf},
		{"every file overwritten", "", false, func(content []byte) []byte { return []byte(noise(len(content))) }},
		{"every file empty", "", true, func([]byte) []byte { return nil }},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 2)
			ledger := w.ledger(orders)
			relay := w.startRelay(failoverFlags...)
			const held = 500
			w.sendLoad(ledger, held, month, 2*month)
			w.sendLoad(ledger, 2000, 5*time.Second, 8*time.Second)
			w.awaitRead(ledger, orders)
			w.stop(relay) // which writes out what was still in memory
			if c.crash {
				w.start(relay)
				relay.Kill()
			}

			w.damageFiles(relay.DataDir, c.suffix, c.damage)
			w.start(relay)

			w.audit(ledger)
			w.awaitPending(relay, orders, held)
		})
	}
}

// damageFiles rewrites each file under dir whose name ends in suffix.
func (w *world) damageFiles(dir, suffix string, damage func([]byte) []byte) {
	w.Helper()
	damaged := 0
	w.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, suffix) {
			return err
		}
		content, err := os.ReadFile(path)
		damaged++
		// After a crash, most of a file can be space that was only reserved.
		return errors.Join(err, os.WriteFile(path, damage(bytes.TrimRight(content, "\x00")), 0o600))
	}))
	if damaged == 0 {
		w.Fatalf("the data directory has no file that ends in %q", suffix)
	}
}

func TestAFullDiskRaisesTheAlarmAndLosesNothing(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.ledgerWith(harness.LedgerOptions{DelayTopic: orders.delay, Target: orders.target, ValueBytes: 20_000})
	relay, disk := w.newRelayOnDisk("400m")
	w.start(relay)
	w.sendLoad(ledger, 100, month, 2*month)
	w.awaitPending(relay, orders, 100)

	ballast := filepath.Join(disk, "ballast")
	w.fill(ballast)
	w.sendLoad(ledger, 2000, month, 2*month)
	w.sendLoad(ledger, 200, 0, 3*time.Second)
	w.awaitProblem(relay, "disk")
	w.awaitLog(relay, "level=ERROR", "disk")
	w.awaitStatus(relay, "/healthz", http.StatusOK)

	w.must(os.Remove(ballast))
	w.audit(ledger)
	w.awaitPending(relay, orders, 2100)
	w.awaitNoProblem(relay)
}

func TestARelayStopsAndStartsOnAFullDisk(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	ledger := w.ledger(orders)
	relay, disk := w.newRelayOnDisk("400m")
	w.start(relay)
	w.sendLoad(ledger, 1000, month, 2*month)
	w.awaitPending(relay, orders, 1000)

	ballast := filepath.Join(disk, "ballast")
	w.fill(ballast)
	w.stop(relay)
	w.must(relay.Start())
	w.awaitProblem(relay, "disk")

	w.must(os.Remove(ballast))
	w.flush(ledger, orders)
	w.awaitPending(relay, orders, 1000)
}

// newRelayOnDisk prepares a relay whose data directory is on a file system of
// that size in memory, or skips the test.
func (w *world) newRelayOnDisk(size string, flags ...string) (relay *harness.Relay, disk string) {
	w.Helper()
	disk = w.TempDir()
	if err := mount("-t", "tmpfs", "-o", "size="+size, "tmpfs", disk); err != nil {
		w.Skipf("needs the right to mount a tmpfs: %v", err)
	}
	w.Cleanup(func() { w.must(exec.Command("umount", disk).Run()) })
	relay = w.newRelay(flags...)
	relay.DataDir = filepath.Join(disk, "data")
	return relay, disk
}

func mount(args ...string) error {
	if output, err := exec.Command("mount", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// fill writes to a new file until its disk is full.
func (w *world) fill(path string) {
	w.Helper()
	file, err := os.Create(path)
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		w.Fatal(err)
	}
	w.must(file.Close())
}

func TestASuspendedRelayGoesOnWhereItWas(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay(failoverFlags...)
	w.sendLoad(ledger, 100, month, 2*month)
	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()

	w.must(relay.Freeze())
	w.eventually(func() error {
		groups, err := w.kafka.Admin.DescribeGroups(w.ctx(), w.group)
		if err == nil && len(groups[w.group].Members) > 0 {
			return errors.New("the frozen relay is still in its group")
		}
		return err
	})
	w.must(relay.Thaw())

	traffic.finish()
	w.awaitPending(relay, orders, 100)
}
