package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// codecNames is indexed by a batch's compression attribute.
var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// compressible is a value that every codec shrinks to a fraction, even alone in a batch.
var compressible = "[" + strings.Repeat(`{"item":"book","state":"unpaid"},`, 60) + "{}]"

// produceWith is produce by a producer that has this codec.
func (w *world) produceWith(codec string, records ...*kgo.Record) {
	w.Helper()
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	client, err := w.kafka.NewClient(kgo.ProducerBatchCompression(codecs[slices.Index(codecNames, codec)]))
	w.must(err)
	defer client.Close()
	w.must(client.ProduceSync(w.ctx(), records...).FirstErr())
}

// jsonOrders returns records that are all due, and that compress well together.
func jsonOrders(topic string, count int) []*kgo.Record {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = record(topic, fmt.Sprintf(`{"order":%d,"state":"unpaid","currency":"EUR","note":"close it unless it is paid"}`, i), "deliver-after=0s")
	}
	return records
}

func (a arrival) codec() string { return codecNames[a.Attrs.CompressionType()] }

func (w *world) expectCodec(want string, arrivals ...arrival) {
	w.Helper()
	for _, a := range arrivals {
		if a.codec() != want {
			w.Fatalf("%s/%d/%d is in a batch with the codec %s, want %s", a.Topic, a.Partition, a.Offset, a.codec(), want)
		}
	}
}

// sendCommand runs `kdelay send` in this world, and expects success.
func (w *world) sendCommand(args ...string) {
	w.Helper()
	if got := w.kdelay(append([]string{"send", "--brokers", w.addrs[0], "--prefix", w.prefix}, args...)...); got.status != 0 {
		w.Fatalf("send: %+v", got)
	}
}

// redriveAll runs `kdelay redrive` in this world, and expects success.
func (w *world) redriveAll(flags ...string) {
	w.Helper()
	if got := w.kdelay(append([]string{"redrive"}, w.flags(flags...)...)...); got.status != 0 {
		w.Fatalf("redrive: %+v", got)
	}
}

func TestUncompressedRecordsAreDeliveredUncompressed(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1, stampedByBroker)
	w.produceWith("none", jsonOrders(orders.delay, 500)...)

	w.startRelay()

	w.expectCodec("none", w.watch(orders.target).exactly(500)...)
}

func TestEachPartitionsDeliveriesAndDeadLettersKeepTheirProducersCodec(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", len(codecNames), stampedByBroker)
	for partition, codec := range codecNames {
		w.produceWith(codec, inPartition(int32(partition), record(orders.delay, compressible, "deliver-after=0s")))
	}

	w.startRelay()

	for _, a := range w.watch(orders.target).exactly(len(codecNames)) {
		w.expectCodec(codecNames[a.Partition], a)
	}
	// One at a time, for dead letters share a partition and so could share a batch.
	dead := w.watch(w.deadLetters)
	for i, codec := range codecNames {
		w.produceWith(codec, record(orders.delay, compressible))
		w.expectCodec(codec, dead.atLeast(i + 1)[i])
	}
}

func TestRecordsOfMixedCodecsKeepTheirOrderAndGetNoOthersCodec(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1, stampedByBroker)
	producers, due := []string{"zstd", "none", "zstd", "lz4", "snappy", "zstd"}, dueIn(0)
	var values []string
	for i, codec := range producers {
		values = append(values, fmt.Sprint(i, compressible))
		w.produceWith(codec, record(orders.delay, values[i], due))
	}

	w.startRelay()

	for i, a := range w.watch(orders.target).expect(values...) {
		if a.codec() != "none" {
			w.expectCodec(producers[i], a)
		}
	}
}

func TestOnlyARecordThatFitsNoOtherWayGetsGzip(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.target, 1, "max.message.bytes=40000")
	w.createTopic(orders.delay, 1, stampedByBroker)
	// Random hex halves under gzip, and hardly shrinks under Snappy.
	var hex strings.Builder
	for range 3000 {
		fmt.Fprintf(&hex, "%016x", rand.Uint64())
	}
	large, due := strings.Repeat(compressible, 50), dueIn(0)
	w.produceWith("none", record(orders.delay, compressible, due), record(orders.delay, large, due), record(orders.delay, compressible, due))
	w.produceWith("zstd", record(orders.delay, large, due))
	w.produceWith("snappy", record(orders.delay, compressible+hex.String(), due))
	w.expectCodec("snappy", w.watch(orders.delay).exactly(5)[4])

	w.startRelay()

	got := w.watch(orders.target).expect(compressible, large, compressible, large, compressible+hex.String())
	for i, codec := range []string{"none", "gzip", "none", "zstd", "gzip"} {
		w.expectCodec(codec, got[i])
	}
}

func TestAFixedCodecIsUsedForAllThatIsWritten(t *testing.T) {
	t.Parallel()
	for i, codec := range codecNames {
		t.Run(codec, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 1, stampedByBroker)
			other := codecNames[(i+1)%len(codecNames)]
			// It has no time, so the relay copies it before it delivers it.
			w.produceWith(other, record(orders.delay, compressible), record(orders.delay, compressible, "deliver-after=0s", "delay-target=payroll"))

			relay := w.startRelay("--compression", codec, "--default-delay", orders.delay+"=0s")

			delayed := w.watch(orders.delay)
			w.expectCodec(codec, w.watch(orders.target).exactly(1)[0], w.watch(w.deadLetters).exactly(1)[0], delayed.exactly(3)[2])
			w.stop(relay)
			w.redriveAll("--compression", codec)
			w.sendCommand("--compression", codec, "--after", "1h", orders.delay, compressible)
			w.expectCodec(codec, delayed.exactly(5)[3:]...)
		})
	}
}

func TestUnderNoneARecordThatFitsOnlyCompressedIsADeadLetterThatNamesTheFlag(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.target, 1, "max.message.bytes=20000")
	w.createTopic(orders.delay, 1, stampedByBroker)
	w.produceWith("zstd", record(orders.delay, strings.Repeat(compressible, 50), "deliver-after=0s"))

	w.startRelay("--compression", "none")

	dead := w.watch(w.deadLetters).exactly(1)[0]
	if detail := dead.header("delay-error-detail"); dead.header("delay-error") != "rejected" || !hasAll(detail, "--compression none", "max.message.bytes") {
		t.Errorf("the dead letter says %s: %s", dead.header("delay-error"), detail)
	}
}

func TestACopyKeepsItsProducersCodecThroughALostDisk(t *testing.T) {
	w := newWorld(t)
	producers := []string{"none", "lz4"}
	orders := w.route("orders", len(producers), stampedByBroker)
	for partition, codec := range producers {
		w.produceWith(codec, inPartition(int32(partition), record(orders.delay, compressible, "delay-id="+codec, "deliver-after=0s", "delay-repeat=1s")))
	}
	target, delayed := w.watch(orders.target), w.watch(orders.delay)
	// awaitEach waits until each partition has two more deliveries, and returns those from these offsets on.
	awaitEach := func(from []int64) (got []arrival) {
		w.eventually(func() error {
			got = slices.DeleteFunc(target.atLeast(0), func(a arrival) bool { return a.Offset < from[a.Partition] })
			counts := make([]int, len(producers))
			for _, a := range got {
				counts[a.Partition]++
			}
			if slices.Min(counts) < 2 {
				return fmt.Errorf("the partitions have %v deliveries", counts)
			}
			return nil
		})
		return got
	}
	first := w.startRelay("--compression", "zstd")
	awaitEach([]int64{0, 0})
	w.stop(first)
	w.expectCodec("zstd", slices.DeleteFunc(delayed.atLeast(6), func(a arrival) bool { return a.Offset == 0 })...)
	ends := w.ends(orders.target)

	w.startRelay() // on a disk of its own

	for _, a := range awaitEach(ends) {
		w.expectCodec(producers[a.Partition], a)
		if a.header("kdelay-copy") != "" {
			t.Errorf("a delivery has the headers %q", a.Headers)
		}
	}
}

func TestSendAndRedriveCompressOnlyWhatFitsNoOtherWay(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1, stampedByBroker, "max.message.bytes=20000")
	large := strings.Repeat(compressible, 20)
	for _, value := range []string{compressible, large} {
		w.sendCommand("--after", "0s", "--target", "payroll", orders.delay, value)
	}
	// The codec of a dead letter's batch says nothing of its producer.
	relay := w.startRelay("--compression", "zstd")
	w.expectCodec("zstd", w.watch(w.deadLetters).exactly(2)...)
	w.stop(relay)

	w.redriveAll()

	got := w.watch(orders.delay).expect(compressible, large, compressible, large)
	w.expectCodec("none", got[0], got[2])
	w.expectCodec("gzip", got[1], got[3])
}
