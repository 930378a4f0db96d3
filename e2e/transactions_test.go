package e2e_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

func TestAProducersOpenTransactionHoldsUpOnlyItsPartition(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  kgo.TransactionEndTry
		want []string
	}{
		"committed": {kgo.TryCommit, []string{"beside it", "inside it", "behind it"}},
		"aborted":   {kgo.TryAbort, []string{"beside it", "behind it"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 2)
			target := w.watch(orders.target)
			relay := w.startRelay()

			producer := w.client(kgo.TransactionalID("producer"+w.number), kgo.TransactionTimeout(10*time.Minute))
			w.must(producer.BeginTransaction())
			w.must(producer.ProduceSync(w.ctx(), record(orders.delay, "inside it", "deliver-after=0s")).FirstErr())
			w.produce(
				record(orders.delay, "behind it", "deliver-after=0s"),
				inPartition(1, record(orders.delay, "beside it", "deliver-after=1s")),
			)
			target.expect("beside it")
			w.awaitMetricThat(relay, positive, "kdelay_held_seconds", "topic="+orders.delay)

			w.must(producer.EndTransaction(w.ctx(), c.end))
			target.expect(c.want...)
			w.awaitMetric(relay, 0, "kdelay_held_seconds", "topic="+orders.delay)
			w.awaitSettled(orders) // past the marker too
		})
	}
}

func TestTransactionsThatFailOrEndInDoubtRepeatNothing(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 2)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay(failoverFlags...)
	traffic := w.startTraffic(ledger)

	for _, fault := range []kfake.Fault{
		{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.UnknownServerError},
		{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.RequestTimedOut}, // which takes effect all the same
		{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ProducerFenced},
		{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.IllegalGeneration},
		{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.UnknownServerError},
		{Keys: []kmsg.Key{kmsg.Produce}, Topic: orders.target, Err: kerr.UnknownServerError},
		{Keys: []kmsg.Key{kmsg.Produce}, Topic: orders.target, Err: kerr.NotEnoughReplicasAfterAppend},
		{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID},
	} {
		w.must(w.embedded.Fault(fault).Wait(w.ctx(), 1))
		traffic.awaitFlow()
	}

	traffic.finish()
	w.awaitMetric(relay, 0, "kdelay_dead_letters_total")
}

func TestAtLeastOnceRepeatsOnlyAfterACrashAndLosesNothing(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 3)
	ledger := w.watchfulLedger(orders)
	relay := w.startRelay(append([]string{"--guarantee", "at-least-once"}, failoverFlags...)...)
	w.sendLoad(ledger, 3, month, month)

	traffic := w.startTraffic(ledger)
	traffic.awaitFlow()
	w.stop(relay)
	w.start(relay)
	traffic.finish()

	traffic = w.startTraffic(ledger)
	traffic.awaitFlow()
	w.must(relay.Wipe())
	w.start(relay)
	traffic.finish(harness.Doubled)

	w.awaitPending(relay, orders, 3)
	if w.watch(orders.target).atLeast(1)[0].Attrs.IsTransactional() {
		t.Error("a delivery was written in a transaction")
	}
}

func TestAtLeastOnceNeedsNoRightToTransactions(t *testing.T) {
	needsKafka(t, "it takes ACLs")
	w := newWorld(t)
	orders := w.route("orders", 1)
	user := w.user("plain")
	user.allow(kadm.NewACLs().Topics("*").Groups("*").Operations(kadm.OpAll).ResourcePatternType(kadm.ACLPatternLiteral))
	w.produce(record(orders.delay, "copied", "deliver-after=1s"), record(orders.delay, "no time"))

	w.startRelay(user.flags("--guarantee", "at-least-once")...)

	w.watch(orders.target).expect("copied")
	w.watch(w.deadLetters).expect("no time")
	w.awaitSettled(orders)
}

// awaitNoOpenTransaction waits until every transaction in a topic has its marker.
func (w *world) awaitNoOpenTransaction(topic string) {
	w.Helper()
	w.eventually(func() error {
		ends := w.ends(topic)
		stable, err := w.kafka.Admin.ListCommittedOffsets(w.ctx(), topic)
		for partition, end := range ends {
			if listed, _ := stable.Lookup(topic, int32(partition)); listed.Offset < end {
				return fmt.Errorf("a transaction is open in partition %d", partition)
			}
		}
		return err
	})
}
