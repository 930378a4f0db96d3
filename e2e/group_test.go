package e2e_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// failoverFlags shorten the wait for a dead relay, except at full size.
var failoverFlags = sized([]string{"--session-timeout", "3s", "--transaction-timeout", "3s"}, nil)

// endlessTimeouts outlast a test's patience, so that only another way can pass it.
var endlessTimeouts = []string{"--session-timeout", "10m", "--transaction-timeout", "10m"}

func TestRelaysJoinAndLeaveWithoutARepeat(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 6)
	ledger := w.watchfulLedger(orders)
	first := w.startRelay(failoverFlags...)
	const held = 600
	w.sendLoad(ledger, held, month, 2*month)
	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()

	second, third := w.startRelay(failoverFlags...), w.startRelay(failoverFlags...)
	w.awaitShares(orders, 2, first, second, third)
	for _, relay := range []*harness.Relay{second, third} {
		w.awaitMetricThat(relay, positive, "kdelay_delivered_total")
	}

	// The first gets back partitions that have moved on since it had them.
	w.stop(second)
	w.stop(third)
	w.awaitShares(orders, 6, first)
	traffic.finish()
	w.awaitPending(first, orders, held)
}

// A failover takes the timeouts, the rebalances and the reading of what the standby
// lacks. The test bounds each of those, and only logs the time.
func TestDeliveriesResumeAfterARelayIsLost(t *testing.T) {
	if !fullSize {
		t.Parallel()
	}
	for _, c := range []struct {
		name    string
		lose    func(*world, *harness.Relay)
		flags   []string
		timeout time.Duration // that the relay may ask the broker for
	}{
		{"stopped", (*world).stop, endlessTimeouts, 10 * time.Minute},
		{"killed", func(_ *world, relay *harness.Relay) { relay.Kill() }, nil, 10 * time.Second},
		{"frozen", func(w *world, relay *harness.Relay) { w.must(relay.Freeze()) }, nil, 10 * time.Second},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newHeavyWorld(t)
			orders := w.route("orders", 4)
			ledger := w.ledger(orders)
			proxy := w.proxy()
			expectTimeout := func(name string, ms int32) {
				if asked := time.Duration(ms) * time.Millisecond; asked > c.timeout {
					t.Errorf("the relay asks for a %s timeout of %v", name, asked)
				}
			}
			harness.Observe(proxy, func(r *kmsg.JoinGroupRequest) { expectTimeout("session", r.SessionTimeoutMillis) })
			harness.Observe(proxy, func(r *kmsg.InitProducerIDRequest) {
				if r.TransactionalID != nil {
					expectTimeout("transaction", r.TransactionTimeoutMillis)
				}
			})
			survivor, victim := w.startRelay(through(proxy, c.flags...)...), w.startRelay(c.flags...)
			w.awaitShares(orders, 2, survivor, victim)
			held := sized(10_000, 100_000)
			w.sendLoad(ledger, held, month, 2*month)
			w.awaitPending(survivor, orders, held/2)
			w.awaitPending(victim, orders, held/2)
			fetched := func() float64 { return w.metric(survivor, "kdelay_kafka_fetch_bytes_total", "topic="+orders.delay) }
			w.awaitStandbys(orders, 2, survivor)
			w.awaitMetric(survivor, 0, "kdelay_standby_lag_records", "topic="+orders.delay)
			both := fetched()
			traffic := w.startTraffic(ledger)
			traffic.awaitFlow()
			rebalances := proxy.Count(kmsg.SyncGroup)

			c.lose(w, victim)

			w.awaitShares(orders, 4, survivor)
			report := traffic.finish()
			w.awaitPending(survivor, orders, held)
			rebalances = proxy.Count(kmsg.SyncGroup) - rebalances
			// Each record of the traffic may have a marker of its own.
			shares := (fetched()-both)/(both/2) - 2*float64(report.Sent-held)/float64(held/2)
			t.Logf("with %d records pending, the longest pause was %v, with %d rebalances and %.2f times the lost relay's share read",
				held, report.Lateness.Max, rebalances, max(shares, 0))
			if rebalances < 1 || rebalances > 2 {
				t.Errorf("the survivor went through %d rebalances, want 1 or 2", rebalances)
			}
			if shares > 0.5 {
				t.Error("the survivor read again what it had as a standby")
			}
		})
	}
}

func TestAFrozenRelayThatWakesIsFencedAndRejoins(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 4)
	ledger := w.watchfulLedger(orders)
	awake, sleeper := w.startRelay(failoverFlags...), w.startRelay(failoverFlags...)
	w.awaitShares(orders, 2, awake, sleeper)
	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()

	// What the sleeper holds comes due, and the other relay delivers it.
	w.must(sleeper.Freeze())
	w.awaitShares(orders, 4, awake)
	traffic.awaitFlow()
	w.must(sleeper.Thaw())

	w.awaitShares(orders, 2, awake, sleeper)
	traffic.finish()
}

func TestACrashedRelayTakesItsPartitionsBackWithoutATimeout(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay(endlessTimeouts...)
	traffic := w.startTraffic(ledger)

	for range 3 {
		traffic.awaitFlow()
		relay.Kill()
		w.start(relay)
	}

	traffic.finish()
}

func TestAStoppedRelayLeavesItsGroup(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	w.stop(w.startRelay(endlessTimeouts...))

	w.awaitShares(orders, 2, w.startRelay(endlessTimeouts...))
}

func TestOfTwoRelaysOnCopiesOfADataDirectoryOneExitsAndSaysWhy(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	ledger := w.ledger(orders)
	original, clone := w.startRelay(), w.newRelay()
	w.stop(original)
	w.must(os.CopyFS(clone.DataDir, os.DirFS(original.DataDir)))
	w.start(original)
	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()

	w.must(clone.Start())

	w.eventually(func() error {
		if original.Running() && clone.Running() {
			return errors.New("both relays still run")
		}
		return nil
	})
	loser := original
	if original.Running() {
		loser = clone
	}
	status, err := loser.Wait(w.ctx())
	w.must(err)
	if status <= 0 || !strings.Contains(w.logOf(loser), "data directory") {
		t.Errorf("the fenced relay ended with status %d, want a failure that names the data directory", status)
	}
	traffic.finish()
}

// awaitShares waits until each relay owns that many of a route's partitions.
func (w *world) awaitShares(r route, each int, relays ...*harness.Relay) {
	w.Helper()
	for _, relay := range relays {
		w.awaitMetric(relay, each, "kdelay_owned_partitions", "topic="+r.delay)
		w.must(relay.WaitReady(w.ctx()))
	}
}
