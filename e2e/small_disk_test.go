package e2e_test

import (
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
)

// How long one step of the relay takes shows only in a time, which this test
// logs. The simulation bounds the work of each.
func TestAWarmRestartOnAStoreThatAPeerHasDrainedRepeatsNothingAndFreesTheDisk(t *testing.T) {
	needsKafka(t, "the embedded broker would hold it all in memory")
	w := newHeavyWorld(t)
	campaign, healthy := w.route("campaign", 2), w.route("healthy", 1)
	const held, valueBytes = 100, 1000
	records := sized(100_000, 4_000_000)
	ledger := w.ledgerWith(harness.LedgerOptions{DelayTopic: campaign.delay, Target: campaign.target, ValueBytes: valueBytes})
	relay := w.startRelay("--rate", campaign.delay+"=0.001")
	w.sendLoad(ledger, held, month, 2*month)
	w.sendLoad(ledger, records, 0, 0)
	w.awaitMetricThat(relay, func(n float64) bool { return n >= float64(records) }, "kdelay_pending_records", "topic="+campaign.delay)
	w.stop(relay)

	peer := w.startRelay()
	w.audit(ledger)
	w.stop(peer)

	relay.Args = w.flags()
	began := time.Now()
	traffic := w.startTraffic(w.ledger(healthy))
	w.must(relay.Start())
	traffic.awaitFlow()
	flowing := time.Since(began)

	w.awaitPending(relay, campaign, held)
	w.awaitMetricThat(relay, func(n float64) bool { return n < float64(records*valueBytes/2) }, "kdelay_store_bytes")
	t.Logf("on a store of %d MB, another topic flowed %v after the start, and was up to %v late", records*valueBytes/1e6, flowing, traffic.finish().Lateness.Max)
	w.flush(ledger, campaign)
	w.awaitMetric(relay, 0, "kdelay_store_rebuilds_total")
}
