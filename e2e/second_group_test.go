package e2e_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// awaitRefusedFor waits until a relay says that another group serves a route.
func (w *world) awaitRefusedFor(relay *harness.Relay, r route, group string) {
	w.Helper()
	w.awaitLog(relay, r.delay+" is refused", group, "kdelay adopt "+r.delay)
	w.awaitProblem(relay, "topic")
}

func TestAMistypedGroupDeliversNothingAndDisturbsNobody(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 4, stampedByBroker)
	ledger := w.ledger(orders)
	relays := []*harness.Relay{w.startRelay(), w.startRelay()}
	w.awaitShares(orders, 2, relays...)
	w.sendLoad(ledger, 500, 0, 0)
	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()

	proxy := w.proxy()
	mistyped := w.newRelay(through(proxy, "--group", "mistyped"+w.number)...)
	w.must(mistyped.Start())
	w.awaitRefusedFor(mistyped, orders, w.group)
	traffic.awaitFlow()
	w.awaitTotal(relays, 0, "kdelay_problems")

	// The topic stays the group's while none of its relays runs.
	for _, relay := range relays {
		w.stop(relay)
	}
	w.stop(mistyped)
	// Nor does it help to give the other group offsets.
	var earliest kadm.Offsets
	for partition := range int32(4) {
		earliest.AddOffset(orders.delay, partition, 0, -1)
	}
	w.must(w.kafka.Admin.CommitAllOffsets(w.ctx(), "mistyped"+w.number, earliest))
	w.must(mistyped.Start())
	w.awaitProblem(mistyped, "topic")
	w.start(relays[0])

	traffic.finish()
	if n := proxy.Count(kmsg.Produce); n > 0 {
		t.Errorf("the mistyped relay wrote %d times", n)
	}
}

func TestOfTwoGroupsThatStartTogetherOnANewTopicOneDeliversAll(t *testing.T) {
	w := newWorld(t)
	const partitions = 3
	groups := []string{w.group, "rival" + w.number}
	for round := range sized(2, 10) {
		w.prefix = fmt.Sprint("delay", w.number, "-", round, "-")
		routes := make([]route, 8)
		for i := range routes {
			routes[i] = w.route(fmt.Sprint("orders", round, "-", i, "-"), partitions, stampedByBroker)
			for partition := range int32(partitions) {
				w.produce(inPartition(partition, record(routes[i].delay, fmt.Sprint(partition), "deliver-after=0s")))
			}
		}

		// Neither's first write gets through until the other has sent its own, so both have found no claim.
		var waiting atomic.Int32
		both := make(chan struct{})
		relays := make([]*harness.Relay, len(groups))
		for i, group := range groups {
			proxy := w.proxy()
			arrive := sync.OnceFunc(func() {
				if waiting.Add(1) == 2 {
					close(both)
				}
			})
			harness.Observe(proxy, func(*kmsg.ProduceRequest) {
				arrive()
				select {
				case <-both:
				case <-t.Context().Done():
				}
			})
			relays[i] = w.newRelay(through(proxy, "--group", group)...)
			w.must(relays[i].Start())
		}

		targets := make([]*inbox, len(routes))
		for i, r := range routes {
			targets[i] = w.watch(r.target)
			targets[i].atLeast(partitions)
			w.awaitTotal(relays, partitions, "kdelay_delivered_total", "topic="+r.delay)
			winner := slices.IndexFunc(relays, func(relay *harness.Relay) bool {
				return w.metric(relay, "kdelay_delivered_total", "topic="+r.delay) == partitions
			})
			if winner < 0 {
				t.Fatalf("each group delivered a part of %s", r.delay)
			}
			w.awaitRefusedFor(relays[1-winner], r, groups[winner])
		}
		for _, relay := range relays {
			w.stop(relay)
		}
		for _, target := range targets {
			target.exactly(partitions)
			target.follower.Close()
		}
	}
}

func TestATopicThatIsIdleForLongerThanItsRetentionStaysItsGroups(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker, fmt.Sprint("retention.ms=", sized(8000, 30_000)), "segment.ms=1000")
	ledger := w.ledger(orders)
	relay := w.startRelay()
	w.flush(ledger, orders)
	w.stop(relay) // so that the last backup which a record causes is written now
	ends := w.ends(orders.delay)
	w.start(relay)
	w.awaitShares(orders, 2, relay)
	w.eventually(func() error {
		if now := w.ends(orders.delay); now[0] == ends[0] || now[1] == ends[1] {
			return fmt.Errorf("the relay has not claimed %s again", orders.delay)
		}
		return nil
	})
	w.awaitAllDeleted(orders, w.ends(orders.delay))

	mistyped := w.newRelay("--group", "mistyped"+w.number)
	w.must(mistyped.Start())
	w.awaitRefusedFor(mistyped, orders, w.group)
	w.flush(ledger, orders)
	w.awaitMetric(relay, 2, "kdelay_delivered_total", "topic="+orders.delay)
}

// With no relay to renew it, retention takes the claim.
func TestAGroupThatWasAwayForLongerThanTheRetentionYieldsToOneThatCameMeanwhile(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	ledger := w.ledger(orders)
	first := w.startRelay()
	w.flush(ledger, orders)
	w.stop(first)
	w.alterTopic(orders.delay, "retention.ms", "1")
	w.awaitAllDeleted(orders, w.ends(orders.delay))
	w.alterTopic(orders.delay, "retention.ms", "-1")

	second := w.startRelay("--group", "second"+w.number)
	w.flush(ledger, orders)
	w.must(first.Start())
	w.awaitRefusedFor(first, orders, "second"+w.number)
	w.flush(ledger, orders)
	w.awaitNoProblem(second)
}

// awaitAllDeleted waits until retention has taken each partition's offsets below these.
func (w *world) awaitAllDeleted(r route, ends []int64) {
	w.Helper()
	w.eventually(func() error {
		starts, err := w.kafka.Starts(w.ctx(), r.delay)
		for partition, start := range starts {
			if start < ends[partition] {
				return fmt.Errorf("%s starts at %v, and not yet at %v", r.delay, starts, ends)
			}
		}
		return err
	})
}
