package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

// elsewhere returns a world with the same names on another cluster, or with nil on an embedded broker.
func (w *world) elsewhere(cluster *kafka.Cluster) *world {
	other := &world{T: w.T, cluster: cluster, number: w.number, prefix: w.prefix, group: w.group, deadLetters: w.deadLetters}
	if cluster == nil {
		other.embed()
	} else {
		other.connect(cluster.Addrs())
	}
	return other
}

// committed returns all of a topic's committed records, control records too.
func (w *world) committed(topic string) (records []*kgo.Record) {
	w.Helper()
	follower, err := w.kafka.Follow(topic, func(record *kgo.Record, _ time.Time) { records = append(records, record) })
	w.must(err)
	err = follower.CatchUp(w.ctx())
	follower.Close()
	w.must(err)
	return records
}

// mirror writes records as a mirroring does: with their timestamps, and from a client of its own.
func (w *world) mirror(client *kgo.Client, records []*kgo.Record) {
	w.Helper()
	copies := make([]*kgo.Record, len(records))
	for i, r := range records {
		copies[i] = &kgo.Record{Topic: r.Topic, Partition: r.Partition, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: r.Headers}
	}
	w.must(client.ProduceSync(w.ctx(), copies...).FirstErr())
}

func TestAMirrorKeepsEachRecordsFateThroughDoubledWritesAndCutShortAdoptions(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	relay := w.startRelay("--default-delay", orders.delay+"=30d")
	due := dueIn(month)
	zstd := w.client(kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	packed := strings.Repeat("packed", 50)
	w.must(zstd.ProduceSync(w.ctx(), inPartition(1, record(orders.delay, packed, "deliver-after=29d"))).FirstErr())
	w.produce(
		record(orders.delay, "first of a tie", "deliver-after=20d", "delay-id=tie"), record(orders.delay, "second of a tie", due),
		record(orders.delay, "given a time"), record(orders.delay, "delivered", "deliver-after=0s"),
		record(orders.delay, "cancelled", "deliver-after=30d", "delay-id=cancelled"), record(orders.delay, "", "delay-cancel=cancelled"),
		record(orders.delay, "cancelled late", "delay-id=late"), record(orders.delay, "filtered late", "deliver-after=30d", "batch=7"),
		record(orders.delay, "cancelled on the mirror", "deliver-after=30d", "delay-id=direct"),
		record(orders.delay, "cancelled afterwards", "deliver-after=30d", "delay-id=afterwards"),
		record(orders.delay, "", "delay-cancel=again"), record(orders.delay, "sent again", "deliver-after=30d", "delay-id=again"),
	)
	w.watch(orders.target).expect("delivered")
	w.succeed("move", orders.delay, "--id", "tie", "--at", strings.TrimPrefix(due, "deliver-at="))
	w.succeed("rate", orders.delay, "500")
	w.stop(relay)
	// No relay reads these, so they lie after the last layout.
	w.produce(inPartition(1, record(orders.delay, "", "delay-cancel=late")), record(orders.delay, "unread", "deliver-after=30d"))
	w.succeed("cancel", orders.delay, "--header", "batch=7")
	want := w.dueTimes(orders)

	m := w.elsewhere(nil)
	m.route("orders", 2, "max.message.bytes=1000")
	all, mirroring := w.committed(orders.delay), m.client(kgo.TransactionalID("mirroring"), kgo.ProducerBatchMaxBytes(1000))
	cut := slices.IndexFunc(all, func(r *kgo.Record) bool { return string(r.Value) == "sent again" })
	for i, part := range [][]*kgo.Record{all[:cut+1], all[cut-4 : cut], all[cut-4:]} { // it goes back twice
		w.must(mirroring.BeginTransaction())
		m.mirror(mirroring, part)
		w.must(mirroring.EndTransaction(w.ctx(), kgo.TryCommit))
		if i == 0 {
			m.produce(record(orders.delay, "direct", due, "batch=7"))
		}
	}
	m.produce(inPartition(1, record(orders.delay, "", "delay-cancel=direct")))
	delete(want, "cancelled on the mirror")
	want["direct"] = want["second of a tie"]

	// A relay that runs too soon reads it all, and must forget what it made of that.
	relay = m.newRelay()
	w.must(relay.Start())
	m.awaitLog(relay, orders.delay+" is refused", "mirror")
	m.awaitSetting(orders.delay, "message.timestamp.type", "CreateTime")
	if failures := m.failedChecks(nil); len(failures) != 1 || !hasAll(failures[0], "mirror", "kdelay adopt") {
		t.Errorf("check says %q", failures)
	}
	before := m.ends(orders.delay)
	m.expectAdoption(adoption{Topic: orders.delay, From: w.group, Mirror: true, Outcome: "would-adopt", Pending: len(want)}, "--dry-run")
	m.expectEnds(orders, before)
	m.failToAdopt(orders, 1)
	m.failToAdopt(orders, 0)
	if got := m.succeed("adopt"); !strings.Contains(got.stderr, "rate of 500") {
		t.Errorf("adopt ended with %+v", got)
	}
	m.awaitSetting(orders.delay, "message.timestamp.type", "LogAppendTime")
	m.awaitPending(relay, orders, len(want))
	if got := m.dueTimes(orders); !maps.Equal(got, want) {
		t.Errorf("the due times are\n%v, want\n%v", got, want)
	}

	m.produce(record(orders.delay, "", "delay-cancel=afterwards"))
	m.succeed("pause", orders.delay)
	m.succeed("move", orders.delay, "--all", "--by", "-31d")
	m.succeed("resume", orders.delay)
	m.awaitSettled(orders)
	got := m.watch(orders.target).expectInAnyOrder(packed, "first of a tie", "second of a tie", "direct", "given a time", "sent again", "unread")
	place := func(value string) int { return slices.Index(valuesOf(got), value) }
	if got[place("first of a tie")].header("delay-source-id") != "tie" {
		t.Error("a record has lost its id")
	}
	if codec := got[place(packed)].Attrs.CompressionType(); codec != uint8(kgo.CodecZstd) {
		t.Errorf("a record that was written with zstd came with codec %d", codec)
	}
	m.watch(m.deadLetters).expect()
}

// dueTimes lists what is pending in a route, by value.
func (w *world) dueTimes(r route) map[string]string {
	w.Helper()
	times := map[string]string{}
	for line := range strings.Lines(w.succeed("list", r.delay, "--format", "json").stdout) {
		var row struct{ Value, Due string }
		w.must(json.Unmarshal([]byte(line), &row))
		if _, twice := times[row.Value]; twice {
			w.Errorf("%q is pending twice", row.Value)
		}
		times[row.Value] = row.Due
	}
	return times
}

func TestAMirrorThatEndsBetweenBackupsDeliversNoRecordBesideItsCopyAndKeepsTheOrder(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 1, stampedByBroker)
	relay := w.startRelay("--default-delay", orders.delay+"=30d")
	due := dueIn(-time.Second)
	w.succeed("pause", orders.delay)
	w.produce(record(orders.delay, "first", "deliver-after=30d", "delay-id=first"), record(orders.delay, "second", due))
	w.succeed("move", orders.delay, "--id", "first", "--at", strings.TrimPrefix(due, "deliver-at="))
	w.stop(relay)
	covered := len(w.committed(orders.delay))
	w.start(relay)
	w.produce(record(orders.delay, "copied", "deliver-after=30d"), record(orders.delay, "copied, then cancelled", "deliver-after=30d", "delay-id=a"))
	w.succeed("move", orders.delay, "--from", "1h", "--by", "1d")
	w.produce(record(orders.delay, "", "delay-cancel=a"))
	w.stop(relay)
	want := w.dueTimes(orders)

	m := w.elsewhere(nil)
	m.route("orders", 1)
	all := w.committed(orders.delay)
	isBackup := func(r *kgo.Record) bool { return strings.Contains(string(r.Value), w.group) }
	m.mirror(m.client(), slices.Concat(all[:covered], slices.DeleteFunc(all[covered:], isBackup)))
	m.expectAdoption(adoption{Topic: orders.delay, From: w.group, Mirror: true, Outcome: "adopted", Pending: 3, Paused: true})
	if got := m.dueTimes(orders); !maps.Equal(got, want) {
		t.Errorf("the due times are\n%v, want\n%v", got, want)
	}
	m.startRelay()
	m.succeed("resume", orders.delay)
	m.watch(orders.target).expect("first", "second")
}

func TestWhatProducersWriteDuringAnAdoptionCountsAndMirroringStopsIt(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	relay := w.startRelay()
	w.produce(
		record(orders.delay, "kept", "deliver-after=30d"),
		record(orders.delay, "cancelled here", "deliver-after=30d", "delay-id=here"), record(orders.delay, "cancelled there", "deliver-after=30d", "delay-id=there"),
		record(orders.delay, "moved", "deliver-after=30d", "delay-id=moved"),
	)
	w.awaitPending(relay, orders, 4)
	w.produce(inPartition(1, record(orders.delay, "", "delay-move=moved", "deliver-after=1d")))
	w.awaitMetric(relay, 1, "kdelay_copies_total")
	w.stop(relay)
	m := w.elsewhere(nil)
	m.route("orders", 2)
	mirroring := m.client()
	m.mirror(mirroring, w.committed(orders.delay))

	meanwhile := func(write func()) (flags []string) {
		proxy, once := m.proxy(), sync.OnceFunc(write)
		harness.Observe(proxy, func(*kmsg.ProduceRequest) { once() })
		return through(proxy)
	}
	late := []*kgo.Record{w.lastBackup(orders, 0)}
	if got := m.kdelay(append([]string{"adopt"}, m.flags(meanwhile(func() { m.mirror(mirroring, late) })...)...)...); got.status != 1 || !strings.Contains(got.stderr, "still being mirrored") {
		t.Fatalf("adopt ended with %+v", got)
	}
	m.adopt(meanwhile(func() {
		m.produce(record(orders.delay, "meanwhile", "deliver-after=30d"), record(orders.delay, "", "delay-cancel=here"), inPartition(1, record(orders.delay, "", "delay-cancel=there")))
	})...)
	m.awaitPending(m.startRelay(), orders, 3)
	m.succeed("cancel", orders.delay, "--key", "none") // so that the relay has written any copy
	if got, want := m.dueTimes(orders)["moved"], w.dueTimes(orders)["moved"]; got != want {
		t.Errorf("a record that was moved at the source is due at %s, want %s", got, want)
	}
	m.drain(orders)
	m.watch(orders.target).expectInAnyOrder("kept", "moved", "meanwhile")
}

func TestControlRecordsThatWereCopiedToAnUnrelatedTopicSettleNothingInItsAdoption(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 1, stampedByBroker)
	m := w.elsewhere(nil)
	m.route("orders", 1)
	var values []string
	for i := range 5 {
		values = append(values, fmt.Sprint(i))
		m.produce(record(orders.delay, values[i], "deliver-at=1700000000000"))
	}
	relay := w.startRelay()
	w.sendLoad(w.ledger(orders), 50, 0, 0)
	w.awaitSettled(orders)
	for range 2 {
		w.succeed("cancel", orders.delay, "--all")
	}
	w.stop(relay)

	m.mirror(m.kafka.Client, slices.DeleteFunc(w.committed(orders.delay), func(r *kgo.Record) bool { return !isControlRecord(r) }))
	if got := m.succeed("adopt"); !strings.Contains(got.stderr, "No record of "+orders.delay+" matches") {
		t.Errorf("adopt ended with %+v", got)
	}
	m.startRelay()
	m.watch(orders.target).expect(values...)
}

func TestAMirrorCanBeReplayedAndMirroredAgain(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 1, stampedByBroker)
	relay := w.startRelay()
	w.produce(record(orders.delay, "pending", "deliver-after=30d"), record(orders.delay, "delivered", "deliver-after=0s"))
	w.watch(orders.target).expect("delivered")
	w.stop(relay)
	want := w.dueTimes(orders)

	second := w.elsewhere(nil)
	second.route("orders", 1)
	second.mirror(second.client(), w.committed(orders.delay))
	second.expectAdoption(adoption{Topic: orders.delay, From: w.group, Mirror: true, Outcome: "adopted", Pending: 2}, "--replay")
	relay = second.startRelay()
	second.watch(orders.target).expect("delivered")
	second.stop(relay)

	third := w.elsewhere(nil)
	third.createTopic(orders.delay, 1)
	third.mirror(third.client(), second.committed(orders.delay))
	third.expectAdoption(adoption{Topic: orders.delay, From: w.group, Mirror: true, Outcome: "adopted", Pending: 1})
	if got := third.dueTimes(orders); !maps.Equal(got, want) {
		t.Errorf("the due times are %v, want %v", got, want)
	}
}
