package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// awaitStandbys waits until each relay has caught up on that many standbys of a route.
func (w *world) awaitStandbys(r route, each int, relays ...*harness.Relay) {
	w.Helper()
	for _, relay := range relays {
		w.awaitMetric(relay, each, "kdelay_standby_partitions", "topic="+r.delay)
		w.must(relay.WaitReady(w.ctx()))
	}
}

func TestRelaysThatRestartInTurnReadNothingAgainThatTheyHaveOnDisk(t *testing.T) {
	if !fullSize {
		t.Parallel()
	}
	const partitions, share = 6, 2
	for _, standbys := range []int{1, 2} {
		t.Run(fmt.Sprint("standbys=", standbys), func(t *testing.T) {
			w := newHeavyWorld(t)
			orders := w.route("orders", partitions)
			ledger := w.ledger(orders)
			held := sized(12_000, 600_000)
			w.sendLoad(ledger, held, month, 2*month)
			fetched := func(relay *harness.Relay) float64 {
				return w.metric(relay, "kdelay_kafka_fetch_bytes_total", "topic="+orders.delay)
			}
			flags := []string{"--standbys", strconv.Itoa(standbys)}
			first := w.startRelay(flags...)
			w.awaitPending(first, orders, held)
			recordBytes := fetched(first) / float64(held)
			relays := []*harness.Relay{first, w.startRelay(flags...), w.startRelay(flags...)}
			w.awaitShares(orders, share, relays...)
			w.awaitStandbys(orders, share*standbys, relays...)
			traffic := w.startTraffic(ledger)
			traffic.awaitFlow()

			for i, relay := range relays {
				w.stop(relay)
				w.start(relay)

				bytes := fetched(relay)
				sent, _ := ledger.Progress()
				// Each record of the traffic may have a marker of its own.
				read := (bytes/recordBytes - 2*float64(sent-held)) / float64(held/partitions)
				if lacks := partitions - share*(1+standbys); read > float64(lacks)+0.5 {
					t.Errorf("relay %d read %.1f partitions, and its disk lacked %d", i, read, lacks)
				}
			}

			w.awaitShares(orders, share, relays...)
			traffic.finish()
			w.awaitTotal(relays, held, "kdelay_pending_records", "topic="+orders.delay)
		})
	}
}

func TestARelayWithOtherSettingsDeliversNothingAndSaysWhy(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 4, stampedByBroker)
	serving := w.startRelay("--default-delay", orders.delay+"=100ms")

	laptop := w.startRelay()

	w.awaitProblem(laptop, "settings")
	w.awaitLog(laptop, "--default-delay", orders.delay)
	w.awaitStandbys(orders, 4, laptop)
	// To the laptop, each of these is a dead letter.
	values := []string{"0", "1", "2", "3"}
	for partition, value := range values {
		w.produce(inPartition(int32(partition), record(orders.delay, value)))
	}
	w.expectOnly(orders, values...)
	w.awaitMetric(serving, len(values), "kdelay_delivered_total")
	for _, name := range []string{"kdelay_owned_partitions", "kdelay_delivered_total", "kdelay_dead_letters_total"} {
		w.awaitTotal([]*harness.Relay{laptop}, 0, name)
	}
	w.awaitNoProblem(serving)
}

func TestARollingChangeOfARateEndsWithTheNewRate(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2, 3} {
		t.Run(fmt.Sprint(size, " relays"), func(t *testing.T) {
			w := newWorld(t)
			const partitions = 6
			campaign := w.route("campaign", partitions, stampedByBroker)
			ledger := w.ledger(campaign)
			var relays []*harness.Relay
			for range size { // at this rate the records outlast the test's patience
				relays = append(relays, w.startRelay("--rate", campaign.delay+"=0.001"))
			}
			w.awaitShares(campaign, partitions/size, relays...)
			const records = 120
			w.sendLoad(ledger, records, 0, 0)

			for i, relay := range relays {
				w.stop(relay)
				relay.Args = w.flags("--rate", campaign.delay+"=1000")
				w.start(relay)
				if i > 0 {
					continue
				}
				w.awaitProblem(relay, "settings")
				w.awaitLog(relay, "--rate", "0.001")
				w.awaitShares(campaign, partitions/(size-1), relays[1:]...)
				if _, arrived := ledger.Progress(); arrived > records/2 {
					t.Errorf("%d records have arrived, though the old rate still has the majority or a tie", arrived)
				}
			}

			w.audit(ledger)
			w.awaitShares(campaign, partitions/size, relays...)
			w.awaitTotal(relays, 0, "kdelay_problems")
		})
	}
}

func TestWithoutStandbysAPartitionStillWarmsUpBeforeItMoves(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 4)
	ledger := w.ledger(orders)
	first := w.startRelay("--standbys", "0")
	const held = 400
	w.sendLoad(ledger, held, month, 2*month)
	traffic := w.startTraffic(ledger)
	proxy, mayRead := w.proxy(), make(chan struct{})
	harness.Intercept(proxy, func(_ *kmsg.FetchRequest, call *harness.Call) { call.Until = mayRead })
	second := w.newRelay(through(proxy, "--standbys", "0")...)

	w.must(second.Start())
	w.awaitMetric(second, 2, "kdelay_standby_partitions", "topic="+orders.delay)
	w.awaitMetricThat(second, func(lag float64) bool { return lag >= held/2 }, "kdelay_standby_lag_records", "topic="+orders.delay)
	traffic.finish()
	w.awaitShares(orders, 4, first)
	w.awaitStatus(second, "/readyz", http.StatusServiceUnavailable)

	close(mayRead)
	w.awaitShares(orders, 2, first, second)
	w.awaitTotal([]*harness.Relay{first, second}, 0, "kdelay_standby_partitions")
	w.flush(ledger, orders)
	w.awaitPending(second, orders, held/2)
}

func TestANegativeNumberOfStandbysIsAnError(t *testing.T) {
	w := newWorld(t)
	w.expectCommand("run --http off", []string{"--standbys=-1"}, 1, "--standbys is negative")
}

func TestAStandbyThatWasFrozenTakesOverAndRevivesNothing(t *testing.T) {
	w := newWorld(t)
	const partitions, each = 4, 100
	jobs, timeouts := w.route("jobs", partitions, stampedByBroker), w.route("timeouts", partitions, stampedByBroker)
	book := w.book(jobs)
	owner, sleeper := w.startRelay(failoverFlags...), w.startRelay(failoverFlags...)
	w.produceMany(2*each, func(i int) *kgo.Record {
		return inPartition(int32(i%partitions), record(timeouts.delay, "timeout", fmt.Sprint("delay-id=", i), "deliver-after=30d"))
	})
	w.awaitShares(timeouts, partitions/2, owner, sleeper)
	w.awaitStandbys(timeouts, partitions/2, owner, sleeper)
	cancelTimeouts := func(from int) {
		w.produceMany(each, func(i int) *kgo.Record { // most in another partition than their record
			return inPartition(int32(i/partitions%partitions), record(timeouts.delay, "", fmt.Sprint("delay-cancel=", from+i)))
		})
	}
	// These are cancelled, moved and delivered all through the span.
	tellStories := func(span time.Duration) {
		for i := range int32(each) {
			delay := span * time.Duration(i+1) / each
			steps := []harness.Step{
				{Kind: harness.After, Partition: i % partitions, Delay: delay},
				{Kind: harness.Cancel, Partition: i / partitions % partitions, Pause: delay / 2},
			}
			if i%3 == 1 {
				steps[1].Kind, steps[1].Delay = harness.At, span/4
			}
			book.Tell(steps[:min(1+i%3, 2)]...)
		}
	}
	freeze := sized(0, time.Minute)
	tellStories(freeze + 8*time.Second)
	w.awaitMetricThat(sleeper, positive, "kdelay_delivered_total", "topic="+jobs.delay)

	w.must(sleeper.Freeze())
	frozen := time.After(freeze)
	w.awaitShares(timeouts, partitions, owner)
	cancelTimeouts(0)
	w.awaitPending(owner, timeouts, each)
	tellStories(4 * time.Second)
	<-frozen
	owner.Kill()
	w.must(sleeper.Thaw())

	w.judge(book)
	w.awaitShares(timeouts, partitions, sleeper)
	w.awaitPending(sleeper, timeouts, each)
	cancelTimeouts(each)
	w.expectOnly(timeouts)
}

func TestASuccessorEndsTheOpenTransactionOfARelayThatWasKilled(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 4)
	ledger := w.ledger(orders)
	flags := []string{"--session-timeout", "3s", "--transaction-timeout", "10m"} // longer than the test's patience
	proxy := w.proxy()
	successor, victim := w.startRelay(flags...), w.startRelay(through(proxy, flags...)...)
	w.awaitShares(orders, 2, successor, victim)
	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()

	// The end of its next transaction with a delivery never reaches the broker.
	var delivering atomic.Bool
	open := make(chan struct{})
	opened := sync.OnceFunc(func() { close(open) })
	harness.Intercept(proxy, func(request *kmsg.EndTxnRequest, call *harness.Call) {
		if delivering.Load() {
			call.Answer, call.Until = request.ResponseKind(), w.Context().Done()
			opened()
		}
	})
	harness.Observe(proxy, func(request *kmsg.ProduceRequest) {
		if harness.WritesTo(request, orders.target) {
			delivering.Store(true)
		}
	})
	select {
	case <-open:
	case <-w.ctx().Done():
		t.Fatal("the relay delivers nothing")
	}
	victim.Kill()

	w.awaitShares(orders, 4, successor)
	traffic.finish()
}

func TestAGroupDoesNotRebalanceWhileNothingChanges(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 6)
	proxy := w.proxy()
	traffic := w.startTraffic(w.ledger(orders))
	var relays []*harness.Relay
	for range 3 {
		relays = append(relays, w.startRelay(through(proxy)...))
	}
	w.awaitShares(orders, 2, relays...)
	w.awaitStandbys(orders, 2, relays...)

	// Each relay may yet have to tell the group that it has caught up.
	joins, heartbeats := proxy.Count(kmsg.JoinGroup), proxy.Count(kmsg.Heartbeat)
	mostJoins := joins + len(relays)*len(relays)
	w.eventually(func() error {
		if now := proxy.Count(kmsg.JoinGroup); now > mostJoins {
			t.Fatal("the group keeps rebalancing")
		} else if now > joins {
			joins, heartbeats = now, proxy.Count(kmsg.Heartbeat)
		}
		if proxy.Count(kmsg.Heartbeat) < heartbeats+len(relays)*sized(12, 150) {
			return errors.New("the group has not been still for long")
		}
		return nil
	})
	traffic.finish()
}
