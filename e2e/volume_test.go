package e2e_test

import (
	"fmt"
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
)

func TestManyRecordsArriveOnceInOrderAndAheadOfTheCommit(t *testing.T) {
	w := newHeavyWorld(t)
	orders := w.route("orders", 6)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay()

	records := sized(30_000, 1_000_000)
	w.sendLoad(ledger, records, 0, sized(5*time.Second, 40*time.Second))

	w.audit(ledger)
	w.awaitMetric(relay, records, "kdelay_delivered_total")
	w.awaitSettled(orders)
}

func TestALongDelayCausesNoRepeatsWhenTheRelayAndItsDiskAreLost(t *testing.T) {
	w := newHeavyWorld(t)
	orders := w.route("orders", 1)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay(failoverFlags...)
	w.sendLoad(ledger, 1, month, month)
	w.sendLoad(ledger, sized(5000, 100_000), 0, 2*time.Second)
	w.audit(ledger)

	w.must(relay.Wipe())
	w.start(relay)

	w.flush(ledger, orders)
	w.awaitPending(relay, orders, 1)
	w.awaitMetric(relay, 1, "kdelay_delivered_total")
}

func TestALongDelayDoesNotPinTheConsumerLag(t *testing.T) {
	w := newHeavyWorld(t)
	orders := w.route("orders", 1)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay()

	w.sendLoad(ledger, 1, 12*month, 12*month)
	w.sendLoad(ledger, sized(160_000, 1_000_000), 0, time.Second)
	w.audit(ledger)

	var lag int64
	w.eventually(func() (err error) {
		if lag, err = w.kafka.Lag(w.ctx(), w.group, orders.delay); err == nil && lag >= 150_000 {
			return fmt.Errorf("the lag is %d", lag)
		}
		return err
	})
	t.Logf("the lag is %d", lag)

	// Kafka alone must know that the long one is pending.
	w.stop(relay)
	w.must(relay.Wipe())
	w.start(relay)
	w.flush(ledger, orders)
	w.awaitPending(relay, orders, 1)
}

// watchfulLedger returns a ledger that also checks the group's commits.
func (w *world) watchfulLedger(r route) *harness.Ledger {
	w.Helper()
	return w.ledgerWith(harness.LedgerOptions{DelayTopic: r.delay, Target: r.target, Group: w.group})
}
