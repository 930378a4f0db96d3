package e2e_test

import (
	"crypto/rand"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestEachKindOfTimeIsKept(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	w.startRelay()

	at := time.Now().Add(2 * time.Second).Truncate(time.Millisecond)
	w.produce(
		record(orders.delay, "at", "deliver-at="+at.Format(time.RFC3339Nano)),
		record(orders.delay, "after", "deliver-after=1500ms"),
		record(orders.delay, "level", "delay-level=1"),
		record(orders.delay, "overdue", "deliver-at=2020-01-01T00:00:00Z"),
	)

	written := w.watch(orders.delay).atLeast(4)
	wantDue := map[string]time.Time{
		"at":      at,
		"after":   written[1].Timestamp.Add(1500 * time.Millisecond),
		"level":   written[2].Timestamp.Add(time.Second),
		"overdue": time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	for _, got := range target.exactly(4) {
		due := wantDue[string(got.Value)]
		if got.header("delay-due") != timeHeader(due) {
			t.Errorf("%s says that it was due at %s, want %s", got.Value, got.header("delay-due"), timeHeader(due))
		}
		w.expectNotBefore(got, due)
	}
}

func TestRecordsLeaveByDueTimeAndThenAsWritten(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	soon, later, last := dueIn(3*time.Second), dueIn(3*time.Second+2*time.Millisecond), dueIn(4*time.Second)
	w.produce(
		record(orders.delay, "e", last),
		record(orders.delay, "c", later),
		record(orders.delay, "a", soon),
		record(orders.delay, "d", later),
		record(orders.delay, "b", soon),
	)
	w.startRelay()

	w.watch(orders.target).expect("a", "b", "c", "d", "e")
}

func TestAnOverdueRecordLeavesAlthoughLaterOnesHaveGone(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	w.startRelay()
	w.produce(record(orders.delay, "holds the offset", "deliver-after=30d"), record(orders.delay, "now", dueIn(0)))
	target.expect("now")

	w.produce(record(orders.delay, "yesterday", dueIn(-24*time.Hour)))

	target.expect("now", "yesterday")
}

func TestKeysAndValuesArriveByteForByte(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	w.startRelay()

	due := dueIn(time.Second)
	kinds := [][]byte{nil, {}, []byte("text"), {0, 0xff, 0xfe, '\n'}}
	var sent []*kgo.Record
	for _, key := range kinds {
		for _, value := range kinds {
			r := record(orders.delay, "", due)
			r.Key, r.Value = key, value
			sent = append(sent, r)
		}
	}
	w.produce(sent...)

	for i, got := range w.watch(orders.target).exactly(len(sent)) {
		// DeepEqual tells null from empty.
		if !reflect.DeepEqual(got.Key, sent[i].Key) || !reflect.DeepEqual(got.Value, sent[i].Value) {
			t.Errorf("sent %#v: %#v, got %#v: %#v", sent[i].Key, sent[i].Value, got.Key, got.Value)
		}
	}
}

func TestHeadersStayInOrderWithoutTheScheduleAndWithTheTrip(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	w.startRelay()

	due := time.Now().Add(time.Second)
	own := []kgo.RecordHeader{
		{Key: "trace", Value: []byte("first")},
		{Key: "null"},
		{Key: "empty", Value: []byte{}},
		{Key: "trace", Value: []byte{0, 0xff}},
		{Key: "delay-reason", Value: []byte("not one of the relay's")},
	}
	sent := record(orders.delay, "v",
		"Deliver_At="+timeHeader(due), "DELAY-ID=order-42", "delay-expires=1h", "delay-target="+orders.target,
		"delay-source=earlier/0/7", "delay-source-id=earlier", "delay-due=2020-01-01T00:00:00.000Z", "delay-sent=2019-01-01T00:00:00.000Z")
	sent.Headers = append(append(own[:2:2], sent.Headers...), own[2:]...)
	w.produce(sent)

	got := w.watch(orders.target).expect("v")[0]
	if len(got.Headers) != len(own)+4 || !reflect.DeepEqual(got.Headers[:len(own)], own) {
		t.Fatalf("the headers are %q, want %q and four more", got.Headers, own)
	}
	for name, want := range map[string]string{
		"delay-source":    sourceOf(sent),
		"delay-source-id": "order-42",
		"delay-due":       timeHeader(due),
		"delay-sent":      timeHeader(w.watch(orders.delay).atLeast(1)[0].Timestamp),
	} {
		if got.header(name) != want {
			t.Errorf("%s is %q, want %q", name, got.header(name), want)
		}
	}
	w.expectNotBefore(got, due)
}

func TestARecordAsLargeAsItsTopicsTakeIsDelivered(t *testing.T) {
	w := newWorld(t)
	videos := w.names("videos")
	w.createTopic(videos.target, 1, "max.message.bytes=8388608")
	w.createTopic(videos.delay, 1, "max.message.bytes=8388608")
	w.startRelay()

	large := noise(6 << 20)
	producer := w.client(kgo.ProducerBatchMaxBytes(8 << 20))
	w.must(producer.ProduceSync(w.ctx(), record(videos.delay, large, "deliver-after=1s")).FirstErr())

	w.watch(videos.target).expect(large)
}

func TestDelayTargetOpensOnlyTheAllowedTopics(t *testing.T) {
	w := newWorld(t)
	hub := w.route("hub", 1)
	europe, payroll := "region"+w.number+"-eu", "payroll"+w.number
	w.createTopic(europe, 1)
	w.createTopic(payroll, 1)
	w.startRelay("--allow-target", "region"+w.number+"-*")

	w.produce(
		record(hub.delay, "allowed", "deliver-after=1s", "delay-target="+europe),
		record(hub.delay, "not allowed", "deliver-after=1s", "delay-target="+payroll),
		record(hub.delay, "unnamed", "deliver-after=1s"),
	)

	w.watch(europe).expect("allowed")
	w.watch(hub.target).expect("unnamed")
	w.expectReason(w.watch(w.deadLetters).expect("not allowed")[0], "target-denied", "--allow-target")
	w.watch(payroll).expect()
}

func TestNoGlobOpensKafkasTopicsOrTheRelaysOwn(t *testing.T) {
	w := newWorld(t)
	hub := w.route("hub", 1)
	w.startRelay("--allow-target", "*")

	closed := []string{"__consumer_offsets", hub.delay, w.deadLetters}
	for _, target := range closed {
		w.produce(record(hub.delay, target, "deliver-after=0s", "delay-target="+target))
	}

	for _, letter := range w.watch(w.deadLetters).expect(closed...) {
		w.expectReason(letter, "target-denied", string(letter.Value))
	}
}

// expectNotBefore checks an arrival by the consumer's clock and by its timestamp.
func (w *world) expectNotBefore(got arrival, due time.Time) {
	w.Helper()
	if due = due.Truncate(time.Millisecond); got.seen.Before(due) || got.Timestamp.Before(due) {
		w.Errorf("%.40q was stamped %s and seen at %s, before %s", got.Value, timeHeader(got.Timestamp), timeHeader(got.seen), timeHeader(due))
	}
}

// timeHeader spells a time as the relay's headers do.
func timeHeader(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// sourceOf returns the delay-source of a record that has been produced.
func sourceOf(r *kgo.Record) string { return fmt.Sprintf("%s/%d/%d", r.Topic, r.Partition, r.Offset) }

// noise returns n bytes that do not compress.
func noise(n int) string {
	bytes := make([]byte, n)
	_, _ = rand.Read(bytes) // it never fails
	return string(bytes)
}
