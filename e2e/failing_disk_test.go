package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
)

// bulkyLedger's records take 100 kB each, so that a few keep the disk busy.
func (w *world) bulkyLedger(r route) *harness.Ledger {
	w.Helper()
	return w.ledgerWith(harness.LedgerOptions{DelayTopic: r.delay, Target: r.target, ValueBytes: 100_000})
}

// bulk is how many of those a relay is writing when its disk fails.
const bulk = 100

func TestARelayWhoseVolumeTurnsReadOnlyHandsOverAndReturnsWhenItIsMended(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.bulkyLedger(orders)
	victim, disk := w.newRelayOnDisk("1g", endlessTimeouts...)
	w.start(victim)
	peer := w.startRelay(endlessTimeouts...)
	w.awaitShares(orders, 1, victim, peer)

	mend := w.makeReadOnly(disk)
	w.sendLoad(ledger, 2*bulk, month, 2*month)

	w.awaitProblem(victim, "disk")
	w.awaitStatus(victim, "/readyz", http.StatusServiceUnavailable)
	w.awaitShares(orders, 2, peer)
	w.flush(ledger, orders)
	w.awaitPending(peer, orders, 2*bulk)

	mend()
	w.awaitShares(orders, 1, victim, peer)
	w.flush(ledger, orders)
	w.awaitPending(victim, orders, bulk)
	w.awaitNoProblem(victim)
}

func TestALoneRelayWhoseVolumeTurnsReadOnlySaysSoAndEndsAtSIGTERM(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	relay, disk := w.newRelayOnDisk("1g")
	w.start(relay)

	w.makeReadOnly(disk)
	w.sendLoad(w.bulkyLedger(orders), bulk, month, 2*month)

	w.awaitProblem(relay, "disk")
	w.awaitLog(relay, "problem=disk", "read-only")
	w.awaitStatus(relay, "/readyz", http.StatusServiceUnavailable)
	w.terminate(relay)
}

func TestARelayWhoseVolumeRunsOutOfInodesHoldsNothingUp(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.bulkyLedger(orders)
	victim, disk := w.newRelayOnDisk("1g", endlessTimeouts...)
	w.start(victim)
	peer := w.startRelay(endlessTimeouts...)
	w.awaitShares(orders, 1, victim, peer)

	w.eventually(func() error { // the store may make a file between the two steps
		var volume syscall.Statfs_t
		w.must(syscall.Statfs(disk, &volume))
		return mount("-o", fmt.Sprint("remount,nr_inodes=", volume.Files-volume.Ffree), disk)
	})
	w.sendLoad(ledger, 2*bulk, month, 2*month)

	// Deleting the store frees inodes, but too few to go on with.
	w.awaitLog(victim, "problem=disk")
	w.flush(ledger, orders)

	w.must(mount("-o", "remount,nr_inodes=10000", disk))
	w.awaitShares(orders, 1, victim, peer)
	w.awaitPending(victim, orders, bulk)
	w.flush(ledger, orders)
	w.terminate(victim)
}

func TestAStoreThatIsDeletedUnderARunningRelayIsRebuilt(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	ledger := w.bulkyLedger(orders)
	relay := w.startRelay()
	const before = 100
	w.sendLoad(ledger, before, month, 2*month)
	w.awaitPending(relay, orders, before)

	w.eventually(func() error { return os.RemoveAll(relay.DataDir) }) // the store may make a file meanwhile
	w.sendLoad(ledger, bulk, month, 2*month)

	w.awaitMetricThat(relay, positive, "kdelay_store_rebuilds_total")
	w.flush(ledger, orders)
	w.awaitPending(relay, orders, before+bulk)
	w.awaitNoProblem(relay)
	w.stop(relay)
}

func TestAPeerTakesThePartitionsOfARelayWhoseStoreCannotBeOpened(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 4)
	ledger := w.ledger(orders)
	victim, disk := w.newRelayOnDisk("64m", endlessTimeouts...)
	w.start(victim)
	w.stop(victim)
	w.fill(filepath.Join(disk, "ballast"))
	peer := w.startRelay(endlessTimeouts...)
	traffic := w.startTraffic(ledger)

	w.must(victim.Start())

	w.awaitProblem(victim, "disk")
	w.awaitStatus(victim, "/readyz", http.StatusServiceUnavailable)
	w.awaitSoleMember(orders, peer)
	t.Logf("the longest pause was %v; the goal is 10s", traffic.finish().Lateness.Max)

	w.must(mount("-o", "remount,size=1g", disk))
	w.awaitShares(orders, 2, victim, peer)
	w.flush(ledger, orders)
	w.awaitNoProblem(victim)
}

// A named pipe in place of one of the store's files makes a read that never
// returns, as on a network volume that has gone.
func TestARelayWhoseStoreHangsOnOpeningSaysSoAndStaysOutOfTheWay(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.ledger(orders)
	victim := w.startRelay(endlessTimeouts...)
	w.stop(victim)
	manifests, err := filepath.Glob(filepath.Join(victim.DataDir, "*", "MANIFEST"))
	if err != nil || len(manifests) != 1 {
		t.Fatalf("the store's manifests are %q (%v)", manifests, err)
	}
	w.must(os.Remove(manifests[0]))
	w.must(syscall.Mkfifo(manifests[0], 0o600))
	peer := w.startRelay(endlessTimeouts...)

	w.must(victim.Start())

	w.flush(ledger, orders)
	w.awaitProblem(victim, "disk")
	w.awaitStatus(victim, "/readyz", http.StatusServiceUnavailable)
	w.awaitSoleMember(orders, peer)
	w.terminate(victim)
}

// A log that nobody reads hangs the relay at its next line, as a disk could at any call.
func TestARelayThatHangsFailsItsHealthCheckAndAPeerTakesOver(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.ledger(orders)
	victim := w.newRelay(endlessTimeouts...)
	pipePath := filepath.Join(w.TempDir(), "pipe")
	w.must(syscall.Mkfifo(pipePath, 0o600))
	pipe, err := syscall.Open(pipePath, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	w.must(err)
	w.Cleanup(func() { w.must(syscall.Close(pipe)) })
	logPath := victim.LogPath
	victim.LogPath = pipePath
	err = victim.Start()
	victim.LogPath = logPath // or the test would hang on reading it
	w.must(err)
	peer := w.startRelay(endlessTimeouts...)
	w.must(victim.WaitReady(w.ctx()))
	w.awaitShares(orders, 1, victim, peer)

	for err == nil {
		_, err = syscall.Write(pipe, []byte{'\n'})
	}
	// Each relay gets a partition of this topic, and has its missing target to report.
	homeless := w.names("homeless")
	w.createTopic(homeless.delay, 2, stampedByBroker)
	w.produce(record(homeless.delay, "v", dueIn(0)), inPartition(1, record(homeless.delay, "v", dueIn(0))))

	w.awaitStatus(victim, "/healthz", http.StatusServiceUnavailable)
	w.awaitStatus(victim, "/readyz", http.StatusServiceUnavailable)
	w.awaitMetricThat(victim, func(age float64) bool { return age > 5 }, "kdelay_status_age_seconds")
	w.awaitSoleMember(orders, peer)
	w.flush(ledger, orders)
	w.terminate(victim)
}

// awaitSoleMember waits until a relay is alone in its group, with all of a route.
func (w *world) awaitSoleMember(r route, relay *harness.Relay) {
	w.Helper()
	w.eventually(func() error {
		groups, err := w.kafka.Admin.DescribeGroups(w.ctx(), w.group)
		if members := len(groups[w.group].Members); err == nil && members != 1 {
			return fmt.Errorf("the group has %d members", members)
		}
		return err
	})
	w.awaitShares(r, len(w.ends(r.delay)), relay)
}

// terminate expects SIGTERM to end a relay, with any exit status.
func (w *world) terminate(relay *harness.Relay) {
	w.Helper()
	began := time.Now()
	status, err := relay.Terminate(w.ctx())
	w.must(err)
	w.Logf("SIGTERM ended the relay in %v, with status %d", time.Since(began).Round(time.Millisecond), status)
	if status < 0 {
		w.Error("the relay did not handle the signal")
	}
}

// makeReadOnly covers a disk with a read-only view of itself. Linux refuses to
// remount one that has files open for writing.
func (w *world) makeReadOnly(disk string) (mend func()) {
	w.Helper()
	w.must(mount("--bind", "-o", "ro", disk, disk))
	mend = sync.OnceFunc(func() { w.must(exec.Command("umount", "--lazy", disk).Run()) })
	w.Cleanup(mend)
	return mend
}
