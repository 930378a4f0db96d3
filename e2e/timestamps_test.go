package e2e_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// backdated gives a record the timestamp of one that a consumer sends on.
func backdated(r *kgo.Record, age time.Duration) *kgo.Record {
	r.Timestamp = time.Now().Add(-age).Truncate(time.Millisecond)
	return r
}

func TestAnOldTimestampDoesNotShortenADelay(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	relay := w.startRelay()
	w.awaitLog(relay, orders.delay, "LogAppendTime")
	w.awaitSetting(orders.delay, "message.timestamp.type", "LogAppendTime")

	sent := time.Now()
	w.produce(backdated(record(orders.delay, "resent", "deliver-after=3s"), 2*time.Hour))

	w.expectNotBefore(target.expect("resent")[0], sent.Add(3*time.Second))
	w.watch(orders.delay).expect("resent") // and it needed no copy
}

func TestADelayThatTheBrokerDidNotStampCountsFromItsFirstReading(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	early := backdated(record(orders.delay, "before the relay", "deliver-after=3s", "trace=7"), 2*time.Hour)
	w.produce(early)

	started := time.Now()
	relay := w.startRelay()

	got := target.expect("before the relay")[0]
	w.expectNotBefore(got, started.Add(3*time.Second))
	if got.header("delay-source") != sourceOf(early) || got.header("delay-sent") != timeHeader(early.Timestamp) || len(got.Headers) != 4 {
		t.Errorf("the headers are %q, want trace, and the source and times of the original", got.Headers)
	}
	w.awaitMetric(relay, 1, "kdelay_copies_total", "need=time")
}

func TestATimeOnceGivenOutlivesTheRelayAndItsFlags(t *testing.T) {
	w := newWorld(t)
	retries := w.route("retries", 1)
	first := w.startRelay("--default-delay", retries.delay+"=4s")
	w.produce(record(retries.delay, "no time of its own"))
	written := w.watch(retries.delay).atLeast(2) // the record and its copy
	w.stop(first)

	w.startRelay("--default-delay", retries.delay+"=30d")

	got := w.watch(retries.target).expect("no time of its own")[0]
	if want := timeHeader(written[0].Timestamp.Add(4 * time.Second)); got.header("delay-due") != want {
		t.Errorf("it was due at %s, want %s", got.header("delay-due"), want)
	}
	w.expectNotBefore(got, written[0].Timestamp.Add(4*time.Second))
}

func TestProducerTimestampsCountFromTheRecordAndLeaveTheTopicAlone(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	w.startRelay("--timestamps", "producer")

	sent := backdated(record(orders.delay, "v", "deliver-after=1h2s"), time.Hour)
	w.produce(sent)

	due := sent.Timestamp.Add(time.Hour + 2*time.Second)
	got := w.watch(orders.target).expect("v")[0]
	if got.header("delay-due") != timeHeader(due) {
		t.Errorf("it was due at %s, want %s", got.header("delay-due"), timeHeader(due))
	}
	w.expectNotBefore(got, due)
	w.awaitSetting(orders.delay, "message.timestamp.type", "CreateTime")
}

func TestATopicWhoseTimestampsCannotBeSetIsRefusedUntilMended(t *testing.T) {
	needsKafka(t, "it takes ACLs")
	w := newWorld(t)
	orders := w.route("orders", 1)
	user := w.trustedUser()
	user.deny(kadm.OpAlterConfigs, orders.delay)
	w.produce(record(orders.delay, "waits", dueIn(0)))
	target := w.watch(orders.target)

	relay := w.startRelay(user.flags()...)
	w.awaitProblem(relay, "topic")
	w.awaitLog(relay, orders.delay, "message.timestamp.type=LogAppendTime")
	target.expect()

	w.alterTopic(orders.delay, "message.timestamp.type", "LogAppendTime")
	target.expect("waits")
	w.awaitNoProblem(relay)
}

// Strimzi reverts a setting that its KafkaTopic does not declare.
func TestACancelThatTheBrokerDidNotStampWinsButOnlyOverEarlierRecords(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	target := w.watch(orders.target)
	relay := w.startRelay()
	w.produce(
		record(orders.delay, "cancelled", "delay-id=42", "deliver-after=30d"),
		// These keep both commits before the cancel, so that a replay meets it again.
		record(orders.delay, "pending", "delay-id=a", "deliver-after=30d"),
		inPartition(1, record(orders.delay, "pending", "delay-id=b", "deliver-after=30d")),
	)
	w.awaitPending(relay, orders, 3)

	w.must(relay.Freeze()) // or it might set the topic right before the cancel is written
	w.alterTopic(orders.delay, "message.timestamp.type", "CreateTime")
	log := w.watch(orders.delay)
	w.eventually(func() error { // the log takes a new setting after the broker has begun to report it
		w.produce(inPartition(1, record(orders.delay, "", "delay-cancel=never scheduled")))
		w.must(log.follower.CatchUp(w.ctx()))
		if !slices.ContainsFunc(log.atLeast(0), func(a arrival) bool { return a.Attrs.TimestampType() == 0 }) {
			return errors.New("the broker still stamps records")
		}
		return nil
	})
	w.produce(backdated(inPartition(1, record(orders.delay, "", "delay-cancel=42")), 30*time.Second))
	w.must(relay.Thaw())

	// A record with an id leaves only when all that was written before it has had its effect.
	w.awaitSetting(orders.delay, "message.timestamp.type", "LogAppendTime")
	w.produce(record(orders.delay, "probe", "delay-id=probe", dueIn(time.Second)))
	target.expect("probe")
	w.awaitPending(relay, orders, 2)

	w.stop(relay)
	w.must(relay.Wipe())
	w.produce(record(orders.delay, "scheduled again", "delay-id=42", dueIn(time.Second)))
	w.start(relay)

	target.expect("probe", "scheduled again")
	w.awaitPending(relay, orders, 2)
}
