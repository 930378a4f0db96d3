package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/offsets"
)

// dropGroup deletes the group and its commits, as soon as Kafka takes it for empty.
func (w *world) dropGroup() {
	w.Helper()
	w.eventually(func() error {
		deleted, err := w.kafka.Admin.DeleteGroup(w.ctx(), w.group)
		return errors.Join(err, deleted.Err)
	})
}

// hasten makes the records of these ids due now, if they are pending.
func (w *world) hasten(r route, ids ...string) {
	w.Helper()
	time.Sleep(time.Millisecond) // between partitions, timestamps give the order
	for _, id := range ids {
		w.produce(record(r.delay, "", "delay-move="+id, "deliver-after=0s"))
	}
}

// settleEachWay leaves a route of two partitions with records of each fate, behind pending
// ones. What it returns expects each to have kept its fate.
func (w *world) settleEachWay(r route, relays ...*harness.Relay) (expectSameFates func()) {
	w.Helper()
	w.produceInTurn(
		record(r.delay, "pending", "delay-id=pending", "deliver-after=30d"),
		inPartition(1, record(r.delay, "replaced", "delay-id=replaced", "deliver-after=30d")),
		inPartition(1, record(r.delay, "cancelled", "delay-id=cancelled", "deliver-after=30d")),
		inPartition(1, record(r.delay, "replacement", "delay-id=replaced", "deliver-after=30d")),
		record(r.delay, "", "delay-cancel=cancelled"),
		record(r.delay, "bad", "deliver-after=soon"),
		record(r.delay, "delivered 0", "deliver-after=0s"),
		inPartition(1, record(r.delay, "delivered 1", "deliver-after=0s")),
	)
	deadLetters := w.watch(w.deadLetters)
	deadLetters.expect("bad")
	w.watch(r.target).exactly(2)
	w.awaitTotal(relays, 2, "kdelay_pending_records", "topic="+r.delay)
	return func() {
		w.Helper()
		w.hasten(r, "cancelled", "pending", "replaced")
		w.watch(r.target).atLeast(4)
		w.expectOnly(r, "delivered 0", "delivered 1", "pending", "replacement")
		deadLetters.expect("bad")
	}
}

func TestAGroupThatIsDeletedAfterACleanStopRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, wiped := range map[string]bool{"with its disks": false, "without its disks": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders, fates := w.route("orders", 4, stampedByBroker), w.route("fates", 2, stampedByBroker)
			ledger := w.ledger(orders)
			proxy := w.proxy()
			relays := []*harness.Relay{w.startRelay(), w.startRelay(through(proxy)...)}
			w.awaitShares(orders, 2, relays...)
			expectSameFates := w.settleEachWay(fates, relays...)
			w.sendLoad(ledger, 100, month, month)
			w.sendLoad(ledger, 500, 0, 2*time.Second)
			traffic := w.startTraffic(ledger)
			traffic.awaitFlow()

			// The second stops amid the rebalance that the first causes, and its commit is refused.
			w.stop(relays[0])
			var refusals atomic.Int32
			remove := harness.Answer(proxy, func(request *kmsg.TxnOffsetCommitRequest) kmsg.Response {
				if refusals.Add(1) > 1 {
					return nil
				}
				return refuseCommit(request)
			})
			w.stop(relays[1])
			remove()
			if strings.Contains(w.logOf(relays[0])+w.logOf(relays[1]), "stopping without a last backup") {
				w.must(traffic.stop())
				t.Skip("the machine was too slow for a clean stop")
			}
			w.dropGroup()
			for _, relay := range relays {
				if wiped {
					w.must(relay.Wipe())
				}
				w.must(relay.Start())
			}

			traffic.finish()
			w.awaitTotal(relays, 100, "kdelay_pending_records", "topic="+orders.delay)
			expectSameFates()
			w.awaitTotal(relays, 0, "kdelay_problems")
		})
	}
}

func refuseCommit(request *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
	for _, topic := range request.Topics {
		refused := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			refused.Partitions = append(refused.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.IllegalGeneration.Code})
		}
		response.Topics = append(response.Topics, refused)
	}
	return response
}

func TestAGroupThatIsDeletedAfterACrashRepeatsAtMostItsLastFiveSeconds(t *testing.T) {
	const mostRepeated = 5 * time.Second
	t.Parallel()
	for name, wiped := range map[string]bool{"with its disk": false, "without its disk": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders, fates := w.route("orders", 1, stampedByBroker), w.route("fates", 2, stampedByBroker)
			ledger, target := w.ledger(orders), w.watch(orders.target)
			relay := w.startRelay(failoverFlags...)
			expectSameFates := w.settleEachWay(fates, relay) // and that topic is idle from then on
			w.sendLoad(ledger, 10, month, month)
			traffic := w.startTraffic(ledger)
			// Time goes by the relay's own deliveries, so a slow machine changes nothing.
			w.eventually(func() error {
				got := target.atLeast(1)
				if span := got[len(got)-1].Timestamp.Sub(got[0].Timestamp); span < mostRepeated*3/2 {
					return fmt.Errorf("the relay has delivered for %v", span)
				}
				return nil
			})

			relay.Kill()
			killed := time.Now()
			if wiped {
				w.must(relay.Wipe())
			}
			w.dropGroup()
			w.start(relay)

			traffic.finish(harness.Doubled)
			expectSameFates()
			w.awaitPending(relay, orders, 10)
			got, first := target.atLeast(0), map[string]time.Time{}
			last := got[slices.IndexFunc(got, func(a arrival) bool { return a.Timestamp.After(killed) })-1].Timestamp
			for _, a := range got {
				switch at, repeated := first[a.header("delay-source")]; {
				case !repeated:
					first[a.header("delay-source")] = a.Timestamp
				case at.After(killed) || last.Sub(at) > mostRepeated:
					t.Fatalf("a record that left at %v was repeated; the last before the crash left at %v", at, last)
				}
			}
		})
	}
}

func TestAnOffsetResetReplaysFromThereAndKeepsWhatIsPendingBelow(t *testing.T) {
	t.Parallel()
	for name, wiped := range map[string]bool{"with its disk": false, "without its disk": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			earliest, middle, latest := w.route("earliest", 1), w.route("middle", 1), w.route("latest", 1)
			routes := []route{earliest, middle, latest}
			relay := w.startRelay(
				"--default-delay", earliest.delay+"=1s", "--default-delay", middle.delay+"=1s", "--default-delay", latest.delay+"=1s")
			var halfway int64
			for _, r := range routes {
				w.awaitShares(r, 1, relay)
				second := record(r.delay, "second", "deliver-after=0s")
				w.produce(
					record(r.delay, "pending below", "delay-id=below", "deliver-after=30d"),
					record(r.delay, "cancelled", "delay-id=cancelled", "deliver-after=30d"),
					record(r.delay, "first", "deliver-after=0s"),
					record(r.delay, "", "delay-cancel=cancelled"),
					second,
					record(r.delay, "has a copy"),
					record(r.delay, "pending above", "delay-id=above", "deliver-after=30d"),
				)
				if r == middle {
					halfway = second.Offset
				}
			}
			for _, r := range routes {
				w.watch(r.target).exactly(3)
			}
			if w.stop(relay); wiped {
				w.must(relay.Wipe())
			}
			for _, r := range routes {
				w.produce(record(r.delay, "unread", "deliver-after=0s"))
			}

			w.commit(earliest, 0, "")
			w.commit(middle, halfway, "")
			w.commit(latest, w.ends(latest.delay)[0], "")
			w.start(relay)

			for _, r := range routes {
				w.awaitPending(relay, r, 2)
			}
			w.awaitLog(relay, "kdelay cancel --all "+middle.delay)
			w.awaitLog(relay, "kdelay cancel --all "+latest.delay)
			w.awaitMetric(relay, 2, "kdelay_problems", "kind=checkpoint")
			if strings.Contains(w.logOf(relay), "kdelay cancel --all "+earliest.delay) {
				t.Error("a reset that passed nothing raised a problem")
			}

			// The reset has been taken up, and does not act again.
			w.stop(relay)
			w.must(relay.Wipe())
			w.start(relay)
			once := []string{"first", "second", "has a copy", "unread", "pending below", "pending above"}
			for r, again := range map[route][]string{earliest: once[:3], middle: once[1:3], latest: nil} {
				w.hasten(r, "cancelled", "below", "above")
				w.watch(r.target).atLeast(len(once) + len(again))
				w.expectOnly(r, slices.Concat(once, again)...)
			}
			w.awaitNoProblem(relay)
		})
	}
}

func TestAPauseOutlivesAResetAndADeletedGroupAndTheProblemsCureWorks(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1, stampedByBroker)
	target := w.watch(orders.target)
	relay := w.startRelay()
	w.awaitShares(orders, 1, relay)
	w.expectCommand("pause "+orders.delay, nil, 0)
	w.produce(record(orders.delay, "overdue", "deliver-after=0s"), record(orders.delay, "next month", "deliver-after=30d"))
	w.awaitPending(relay, orders, 2)

	for _, slip := range []func(){w.dropGroup, func() { w.commit(orders, w.ends(orders.delay)[0], "") }} {
		w.stop(relay)
		w.must(relay.Wipe())
		slip()
		w.start(relay)
		w.awaitPending(relay, orders, 2)
		w.awaitCheckpoints(orders, func(_ int32, c offsets.Checkpoint) bool {
			return c.Pending == 2 && c.Controls.PausedUntil == offsets.Indefinitely
		})
	}

	w.awaitLog(relay, "kdelay cancel --all "+orders.delay)
	w.expectCommand("cancel --all "+orders.delay, nil, 0)
	w.awaitPending(relay, orders, 0)
	w.awaitNoProblem(relay)
	w.expectCommand("resume "+orders.delay, nil, 0)
	w.produce(record(orders.delay, "next", "deliver-after=0s"))
	target.expect("next")
}
