package e2e_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/kdelay/offsets"
)

func TestTheCommitWaitsAtThePendingRecordAndTheCheckpointTellsTheRest(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	w.startRelay()

	long, last := record(orders.delay, "long", "deliver-at=2100-01-01T00:00:00Z"), record(orders.delay, "b", "deliver-after=0s")
	w.produce(record(orders.delay, "a", "deliver-after=0s"), long, last)
	w.watch(orders.target).expect("a", "b")

	w.eventually(func() error {
		checkpoints, err := w.kafka.Checkpoints(w.ctx(), w.group, orders.delay)
		if c := checkpoints[0]; err == nil && (c.Low != long.Offset || c.Read <= last.Offset || c.Pending != 1 || c.NextDue != 4102444800000) {
			return fmt.Errorf("the checkpoint is %+v", c)
		}
		return err
	})
}

func TestAnOffsetResetReplaysEachRecordOnce(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	relay := w.startRelay("--default-delay", orders.delay+"=1s")
	plain := record(orders.delay, "plain", "deliver-after=0s")
	w.produce(record(orders.delay, "before the reset", "deliver-after=0s"), plain, record(orders.delay, "has a copy"))
	target.expect("before the reset", "plain", "has a copy")
	w.stop(relay)

	w.commit(orders, plain.Offset, "")
	w.start(relay) // on a wheel that calls them all settled

	target.atLeast(5)
	w.awaitSettled(orders)
	target.expect("before the reset", "plain", "has a copy", "plain", "has a copy")
}

func TestWhenCommitsAndBackupsAreGoneTheStoresCheckpointStandsIn(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	ledger := w.ledger(orders)
	relay := w.startRelay()
	w.sendLoad(ledger, 1, month, month)
	w.sendLoad(ledger, 100, 0, 0)
	w.audit(ledger)
	w.stop(relay)

	deleted, err := w.kafka.Admin.DeleteGroup(w.ctx(), w.group)
	w.must(errors.Join(err, deleted.Err))
	w.deleteAllRecords(orders)
	w.start(relay)

	w.flush(ledger, orders)
	w.awaitPending(relay, orders, 1)
	w.awaitLog(relay, orders.delay, "level=WARN", "commit")
}

func TestACheckpointThatCannotBeReadIsRefusedAndNeverOverwritten(t *testing.T) {
	t.Parallel()
	for phrase, metadata := range map[string]string{
		"newer":   fmt.Sprintf("kdelay:%d:AAAA", offsets.FormatVersion+1),
		"damaged": fmt.Sprintf("kdelay:%d:AAAA", offsets.FormatVersion),
	} {
		t.Run(phrase, func(t *testing.T) {
			w := newWorld(t)
			orders, healthy := w.route("orders", 1), w.route("healthy", 1)
			w.produce(record(orders.delay, "perhaps settled", dueIn(0)), record(healthy.delay, "goes on", "deliver-after=1s"))
			w.commit(orders, 0, metadata)

			relay := w.newRelay()
			w.must(relay.Start())
			w.awaitProblem(relay, "checkpoint")
			w.awaitLog(relay, orders.delay, phrase)
			w.watch(healthy.target).expect("goes on")
			w.stop(relay)

			w.watch(orders.target).expect()
			if got := w.commits(orders)[0]; got.At != 0 || got.Metadata != metadata {
				t.Errorf("the commit has become %d, %q", got.At, got.Metadata)
			}
		})
	}
}

// commit sets the group's offset in a route's first partition, as an operator's
// tool does. No relay may be in the group.
func (w *world) commit(r route, offset int64, metadata string) {
	w.Helper()
	var commits kadm.Offsets
	commits.Add(kadm.Offset{Topic: r.delay, At: offset, LeaderEpoch: -1, Metadata: metadata})
	w.must(w.kafka.Admin.CommitAllOffsets(w.ctx(), w.group, commits))
}
