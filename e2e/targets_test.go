package e2e_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/kdelay/e2e/harness"
)

// outlastOutage tells the story of a target that is down until mend: its records
// wait, in order and with no copy, while another topic's are delivered.
func (w *world) outlastOutage(relay *harness.Relay, broken, healthy route, mend func()) {
	w.Helper()
	waiting, flowing := w.ledger(broken), w.ledger(healthy)
	w.awaitShares(healthy, 1, relay)
	traffic := w.startTraffic(flowing)

	const records = 100
	w.sendLoad(waiting, records, 500*time.Millisecond, time.Second)
	w.awaitProblem(relay, "target")
	w.awaitLog(relay, broken.target, "level=WARN")
	w.awaitMetricThat(relay, func(s float64) bool { return s > 2 }, "kdelay_overdue_seconds", "topic="+broken.delay)
	traffic.finish()
	w.awaitPending(relay, broken, records)

	mend()
	w.audit(waiting)
	w.awaitNoProblem(relay)
	w.awaitMetric(relay, 0, "kdelay_overdue_seconds", "topic="+broken.delay)
	w.awaitMetric(relay, 0, "kdelay_dead_letters_total")
	w.awaitMetric(relay, 0, "kdelay_copies_total")
}

func TestRecordsWaitForAMissingTarget(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.delay, 2)

	w.outlastOutage(w.startRelay(), orders, w.route("healthy", 1), func() { w.createTopic(orders.target, 2) })
}

func TestRecordsWaitForATargetThatWasDeleted(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	relay := w.startRelay()
	w.produce(record(orders.delay, "shows the relay the old target", "deliver-after=0s"))
	w.awaitSettled(orders)
	w.deleteTopic(orders.target)

	w.outlastOutage(relay, orders, w.route("healthy", 1), func() { w.createTopic(orders.target, 1) })
}

func TestRecordsWaitForAForbiddenTarget(t *testing.T) {
	needsKafka(t, "it takes ACLs")
	w := newWorld(t)
	orders := w.route("orders", 2)
	user := w.trustedUser()
	relay := w.startRelay(user.flags()...)

	w.outlastOutage(relay, orders, w.route("healthy", 1), user.deny(kadm.OpWrite, orders.target))
}

func TestALastingProduceErrorOfAnUnforeseenKindIsNamedAndStopsOnlyItsTarget(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	proxy := w.proxy()
	mend := proxy.RefuseProduce(orders.target, kerr.UnsupportedForMessageFormat)
	relay := w.startRelay(through(proxy)...)

	w.outlastOutage(relay, orders, w.route("healthy", 1), mend)

	w.awaitLog(relay, "problem=target", orders.target, "UNSUPPORTED_FOR_MESSAGE_FORMAT")
}

func TestAMissingTargetIsCreatedIfTheBrokerDoesThatForAnyProducer(t *testing.T) {
	w := newEmbeddedWorld(t, kfake.AllowAutoTopicCreation())
	orders := w.names("orders")
	w.createTopic(orders.delay, 1)
	w.startRelay()

	w.produce(record(orders.delay, "first", "deliver-after=0s"))

	w.watch(orders.target).expect("first")
}

func TestARecordWaitsForItsTargetOnlyAsLongAsRetryFor(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"in place": nil, "as copies": {"--allow-target", "*"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.names("orders")
			w.createTopic(orders.delay, 1)
			w.startRelay(append(flags, "--retry-for", "3s")...)

			// The wait counts from the first refusal, not from the due time.
			sent, at := record(orders.delay, "homeless", dueIn(-time.Hour)), time.Now()
			w.produce(sent)

			letter := w.watch(w.deadLetters).expect("homeless")[0]
			w.expectReason(letter, "target-unavailable", orders.target)
			w.expectNotBefore(letter, at.Add(3*time.Second))
			if letter.header("delay-source") != sourceOf(sent) || len(letter.Headers) != 4 {
				t.Errorf("the dead letter's headers are %q, want the original's and three more", letter.Headers)
			}
			w.awaitSettled(orders)
		})
	}
}

func TestWithAllowTargetARecordStepsAsideUntilItsTargetIsBack(t *testing.T) {
	w := newWorld(t)
	hub := w.route("hub", 1)
	late := "late" + w.number
	relay := w.startRelay("--allow-target", late)

	due := time.Now().Add(time.Second)
	waits := record(hub.delay, "waits", "deliver-at="+timeHeader(due), "delay-target="+late)
	w.produce(waits, record(hub.delay, "overtakes", dueIn(2*time.Second)))
	w.watch(hub.target).expect("overtakes")
	w.awaitMetricThat(relay, positive, "kdelay_copies_total", "need=retry")

	// The retry is in Kafka, not in the relay.
	w.stop(relay)
	w.must(relay.Wipe())
	w.start(relay)
	w.createTopic(late, 1)

	got := w.watch(late).expect("waits")[0]
	if got.header("delay-source") != sourceOf(waits) || got.header("delay-due") != timeHeader(due) || len(got.Headers) != 3 {
		t.Errorf("the headers are %q, want the source and the two times of the original", got.Headers)
	}
	w.awaitSettled(hub)
}

// rejectOnlyTheCulprits sends records, of which the target refuses every third,
// and expects those alone among the dead letters.
func (w *world) rejectOnlyTheCulprits(orders route, phrase string, culprit func() (key, value []byte)) {
	w.Helper()
	healthy := w.route("healthy", 1)
	relay := w.startRelay()
	traffic := w.startTraffic(w.ledger(healthy))

	var good, bad []string
	due := dueIn(2 * time.Second)
	for i := range 30 {
		r := record(orders.delay, noise(200), due)
		r.Key = []byte{byte(i)}
		if i%3 == 1 {
			r.Key, r.Value = culprit()
			bad = append(bad, string(r.Value))
		} else {
			good = append(good, string(r.Value))
		}
		w.produce(r)
	}

	w.watch(orders.target).expect(good...)
	for _, letter := range w.watch(w.deadLetters).expect(bad...) {
		w.expectReason(letter, "rejected", phrase)
	}
	traffic.finish()
	w.awaitSettled(orders)
	w.awaitNoProblem(relay)
}

func TestATargetThatIsTooSmallRejectsOnlyTheLargeRecords(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.target, 1, "max.message.bytes=2000") // also too small for the good ones in one batch
	w.createTopic(orders.delay, 1)

	w.rejectOnlyTheCulprits(orders, "max.message.bytes", func() (key, value []byte) { return []byte("k"), []byte(noise(3000)) })
}

func TestACompactedTargetRejectsOnlyTheRecordsWithNoKey(t *testing.T) {
	needsKafka(t, "the embedded broker takes null keys on a compacted topic")
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.target, 1, "cleanup.policy=compact")
	w.createTopic(orders.delay, 1)

	w.rejectOnlyTheCulprits(orders, "key", func() (key, value []byte) { return nil, []byte(noise(200)) })
}

func TestARecordThatFitsItsTargetOnceCompressedIsDelivered(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.target, 1, "max.message.bytes=20000")
	w.createTopic(orders.delay, 1)
	w.startRelay()

	zeros := string(make([]byte, 100_000))
	w.produce(record(orders.delay, zeros, "deliver-after=0s"))

	w.watch(orders.target).expect(zeros)
}

func TestATargetThatAsksForMoreReplicasThanItHasIsWrittenAsByAnyProducer(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.target, 1, "min.insync.replicas=2")
	w.createTopic(orders.delay, 1)
	w.produce(record(orders.target, "direct")) // Kafka caps the setting at the number of replicas
	w.startRelay()

	w.produce(record(orders.delay, "delayed", "deliver-after=0s"))

	w.watch(orders.target).expect("direct", "delayed")
}
