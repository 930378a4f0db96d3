package e2e_test

import (
	"net/http"
	"os"
	"os/exec"
	"sync"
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
