package e2e_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// slowAck is how long a broker on object storage can take over a write.
const slowAck = 1700 * time.Millisecond

func TestABacklogDrainsUnderAProduceQuotaWithLittleWaste(t *testing.T) {
	needsKafka(t, "it takes quotas")
	t.Parallel()
	for _, guarantee := range []string{"exactly-once", "at-least-once"} {
		t.Run(guarantee, func(t *testing.T) {
			w := newWorld(t)
			const bytesPerSecond, valueBytes = 500_000, 1000
			records := sized(12_000, 20_000) // Kafka lets ten seconds' worth pass before it throttles
			orders := w.route("orders", 2, stampedByBroker)
			ledger := w.ledgerWith(harness.LedgerOptions{DelayTopic: orders.delay, Target: orders.target, ValueBytes: valueBytes})
			w.sendLoad(ledger, records, 0, 0)
			proxy := w.proxy()
			w.setProduceQuota(proxy, bytesPerSecond)

			relay := w.startRelay(through(proxy, "--guarantee", guarantee)...)
			began := time.Now()

			if guarantee == "at-least-once" {
				w.audit(ledger, harness.Doubled)
			} else {
				w.audit(ledger)
			}
			rate := float64(records*valueBytes) / time.Since(began).Seconds()
			w.awaitSettled(orders)
			wasted := w.countWritten(orders.target) - records
			t.Logf("it drained at %.0f%% of the quota, with %d records aborted or repeated", 100*rate/bytesPerSecond, wasted)
			if wasted > records/20 {
				t.Errorf("that is over 5%% of %d", records)
			}
			w.awaitMetricThat(relay, positive, "kdelay_throttled_seconds_total")
			w.awaitLog(relay, "problem=kafka", "quota")
		})
	}
}

// setProduceQuota has the broker limit the clients of a proxy, and no others.
func (w *world) setProduceQuota(proxy *harness.Proxy, bytesPerSecond float64) {
	w.Helper()
	id := "throttled" + w.number
	proxy.SetClientID(id)
	altered, err := w.kafka.Admin.AlterClientQuotas(w.ctx(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &id}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: bytesPerSecond}},
	}})
	w.must(err)
	w.must(altered[0].Err)
	w.eventually(func() error {
		quotas, err := w.kafka.Admin.DescribeClientQuotas(w.ctx(), true, []kadm.DescribeClientQuotaComponent{{Type: "client-id", MatchName: &id}})
		if err == nil && len(quotas) == 0 {
			return errors.New("the broker has yet to learn of the quota")
		}
		return err
	})
}

// countWritten returns how many records a topic holds, aborted ones included.
func (w *world) countWritten(topic string) (records int) {
	w.Helper()
	var unread int64
	for _, end := range w.ends(topic) {
		unread += end
	}
	client, ctx := w.client(kgo.ConsumeTopics(topic), kgo.KeepControlRecords()), w.ctx()
	for unread > 0 {
		fetches := client.PollFetches(ctx)
		w.must(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if unread--; !r.Attrs.IsControl() {
				records++
			}
		})
	}
	return records
}

func TestRecordsAreDeliveredThoughAcknowledgementsAreSlow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		delay    time.Duration
		records  int
		settings []string
	}{
		"by seconds": {slowAck, 100, nil},
		// One batch after another, they take longer than a transaction may.
		"for each of many small batches": {150 * time.Millisecond, 9000, []string{"max.message.bytes=100000"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.names("orders")
			w.createTopic(orders.target, 1, c.settings...)
			w.createTopic(orders.delay, 1, stampedByBroker)
			ledger := w.ledgerWith(harness.LedgerOptions{DelayTopic: orders.delay, Target: orders.target, ValueBytes: 1000})
			w.sendLoad(ledger, c.records, 0, 0)
			proxy := w.proxy()
			proxy.DelayProduce("", c.delay)

			relay := w.startRelay(through(proxy)...)

			w.audit(ledger)
			t.Logf("%d records were aborted", w.countWritten(orders.target)-c.records)
			w.awaitNoProblem(relay)
		})
	}
}

func TestOtherTopicsFlowWhileASlowTargetsAcknowledgementIsAwaited(t *testing.T) {
	w := newWorld(t)
	slow, fast, measured := w.route("slow", 1), w.route("fast", 1), w.route("measured", 1)
	fastLedger := w.ledger(fast)
	proxy := w.proxy()
	var overtaken atomic.Int64 // acknowledgements in a row
	harness.Intercept(proxy, func(request *kmsg.ProduceRequest, call *harness.Call) {
		if !harness.WritesTo(request, slow.target) {
			return
		}
		sentBefore, _ := fastLedger.Progress()
		acknowledge := make(chan struct{})
		call.Until = acknowledge
		time.AfterFunc(slowAck, func() {
			defer close(acknowledge)
			if _, arrived := fastLedger.Progress(); arrived > sentBefore {
				overtaken.Add(1)
			} else {
				overtaken.Store(0)
			}
		})
	})
	relay := w.startRelay(through(proxy)...)
	w.awaitShares(measured, 1, relay)
	slowTraffic, fastTraffic := w.startTraffic(w.ledger(slow)), w.startTraffic(fastLedger)

	slowTraffic.awaitFlow()
	overtaken.Store(0)
	w.eventually(func() error {
		if n := overtaken.Load(); n < 3 {
			return fmt.Errorf("later records of another topic overtook only %d slow acknowledgements in a row", n)
		}
		return nil
	})

	sample := w.ledger(measured)
	w.must(sample.Send(w.Context(), harness.Load{Records: 150, PerSecond: 50, MaxDelay: time.Second}))
	t.Logf("beside the slow target, others are up to %v late; the goal is 300ms", w.audit(sample).Lateness.Max)
	fastTraffic.finish()
	slowTraffic.finish()
}
