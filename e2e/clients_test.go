package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/kafka"
)

// systemPython is the one that Debian's python3-confluent-kafka installs into.
const systemPython = "/usr/bin/python3"

const stampedByBroker = "message.timestamp.type=LogAppendTime"

func needsKcat(t *testing.T) {
	t.Helper()
	needsProgram(t, "kcat")
}

// needsPython is needsProgram for Python with its Kafka client.
func needsPython(t *testing.T) {
	t.Helper()
	if err := exec.Command(systemPython, "-c", "import confluent_kafka").Run(); err != nil {
		lacksClient(t, "needs %s with confluent_kafka: %v", systemPython, err)
	}
}

// lacksClient ends a test as needsProgram does.
func lacksClient(t *testing.T, format string, args ...any) {
	t.Helper()
	if os.Getenv("E2E_KAFKA") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// installedClient returns the path of something that .ci/install-clients installs.
func installedClient(t *testing.T, name string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	path := filepath.Join(cache, "kdelay", "clients", name)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		lacksClient(t, "needs the clients that .ci/install-clients installs: %v", err)
	}
	return path
}

func needsKafkajs(t *testing.T) {
	t.Helper()
	needsProgram(t, "node")
	installedClient(t, "node_modules")
}

func needsKafkaPython(t *testing.T) {
	t.Helper()
	needsProgram(t, systemPython)
	installedClient(t, "python")
}

func needsJava(t *testing.T) {
	t.Helper()
	needsKafka(t, "Java's client comes with its jars")
}

// runClient runs a program to its end with these lines as input, and expects success.
func (w *world) runClient(cmd *exec.Cmd, input ...string) {
	w.Helper()
	cmd.Stdin = strings.NewReader(strings.Join(input, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		w.Fatalf("%s: %v\n%s", cmd.Args[0], err, output)
	}
}

// javaClient returns the command for a class or a source file, with Kafka's jars.
func (w *world) javaClient(main string, args ...string) *exec.Cmd {
	w.Helper()
	cmd, err := kafka.Tool(w.ctx(), kafkaVersion, main, args...)
	w.must(err)
	return cmd
}

// nodeClient returns the command for a module that imports kafkajs.
func (w *world) nodeClient(code string, args ...string) *exec.Cmd {
	w.Helper()
	path := w.docFile("main.mjs", code)
	w.must(os.Symlink(installedClient(w.T, "node_modules"), filepath.Join(filepath.Dir(path), "node_modules")))
	return exec.CommandContext(w.ctx(), "node", append([]string{path}, args...)...)
}

// clientLine is one record for produceFromJava or produceFromPython. An empty key is none.
func clientLine(topic, key, value string, headers ...string) string {
	return strings.Join(append([]string{topic, key, value}, headers...), "\t")
}

func (w *world) produceFromJava(lines ...string) {
	w.Helper()
	w.runClient(w.javaClient("testdata/clients/Produce.java", w.addrs[0]), lines...)
}

func (w *world) produceFromPython(lines ...string) {
	w.Helper()
	w.runClient(exec.CommandContext(w.ctx(), systemPython, "testdata/clients/produce.py", w.addrs[0]), lines...)
}

// timeIn reads a time that the relay added to a delivery.
func (w *world) timeIn(a arrival, header string) time.Time {
	w.Helper()
	at, err := time.Parse(time.RFC3339, a.header(header))
	w.must(err)
	return at
}

// expectDueAt checks that a delivery was due at that time, and did not come before it.
func (w *world) expectDueAt(a arrival, due time.Time) {
	w.Helper()
	if got := w.timeIn(a, "delay-due"); !got.Equal(due) {
		w.Fatalf("%s was due at %v, want %v", a.Value, got, due)
	}
	w.expectNotBefore(a, due)
}

func (w *world) expectDueAfter(a arrival, delay time.Duration) {
	w.Helper()
	w.expectDueAt(a, w.timeIn(a, "delay-sent").Add(delay))
}

func TestClientsScheduleByTime(t *testing.T) {
	t.Parallel()
	for name, client := range map[string]struct {
		needs   func(*testing.T)
		produce func(w *world, topic string, due time.Time)
	}{
		"kcat": {needsKcat, func(w *world, topic string, due time.Time) {
			at := "deliver-at=" + due.Format(time.RFC3339Nano)
			w.runClient(exec.CommandContext(w.ctx(), "kcat", "-P", "-b", w.addrs[0], "-t", topic, "-H", at), "hello")
		}},
		"console producer": {needsJava, func(w *world, topic string, due time.Time) {
			class := "org.apache.kafka.tools.ConsoleProducer"
			if strings.HasPrefix(kafkaVersion, "3.") {
				class = "kafka.tools.ConsoleProducer"
			}
			console := w.javaClient(class, "--bootstrap-server", w.addrs[0], "--topic", topic, "--property", "parse.headers=true")
			w.runClient(console, "deliver-at:"+due.UTC().Format(time.RFC3339Nano)+"\thello")
		}},
		"python": {needsPython, func(w *world, topic string, due time.Time) {
			w.produceFromPython(clientLine(topic, "", "hello", fmt.Sprint("deliver-at=", due.UnixMilli())))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			client.needs(t)
			w := newWorld(t)
			orders := w.route("orders", 3)
			w.startRelay()
			target := w.watch(orders.target)

			due := time.Now().Add(8 * time.Second).Truncate(time.Millisecond)
			client.produce(w, orders.delay, due)

			got := target.expect("hello")[0]
			w.expectDueAt(got, due)
			t.Logf("written %v before it was due, and seen %v after", due.Sub(w.timeIn(got, "delay-sent")), got.seen.Sub(due))
		})
	}
}

func TestStockConsumersReadCompressibleDeliveries(t *testing.T) {
	t.Parallel()
	for name, client := range map[string]struct {
		needs func(*testing.T)
		// onSnappy is how the client fails on that codec, if it does.
		onSnappy string
		command  func(w *world, args ...string) *exec.Cmd
	}{
		"kafkajs": {needsKafkajs, "Snappy compression not implemented", func(w *world, args ...string) *exec.Cmd {
			code, err := os.ReadFile("testdata/clients/consume.mjs")
			w.must(err)
			return w.nodeClient(string(code), args...)
		}},
		"kafka-python": {needsKafkaPython, "UnsupportedCodecError", func(w *world, args ...string) *exec.Cmd {
			// -S and -s hide the machine's own packages, and so any codec among them.
			cmd := exec.CommandContext(w.ctx(), systemPython, append([]string{"-S", "-s", "testdata/clients/consume_kafka_python.py"}, args...)...)
			cmd.Env = append(os.Environ(), "PYTHONPATH="+installedClient(w.T, "python"))
			return cmd
		}},
		"confluent-kafka": {needsPython, "", func(w *world, args ...string) *exec.Cmd {
			return exec.CommandContext(w.ctx(), systemPython, append([]string{"testdata/clients/consume_confluent.py"}, args...)...)
		}},
		"java": {needsJava, "", func(w *world, args ...string) *exec.Cmd {
			return w.javaClient("testdata/clients/Consume.java", args...)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			client.needs(t)
			w := newWorld(t)
			orders := w.route("orders", 1, stampedByBroker)
			records := jsonOrders(orders.delay, 500)
			w.produceWith("none", records...)
			w.startRelay()

			var want, stderr strings.Builder
			for _, r := range records {
				fmt.Fprintln(&want, string(r.Value))
			}
			consumer := client.command(w, w.addrs[0], orders.target, strconv.Itoa(len(records)))
			consumer.Stderr = &stderr
			if got, err := consumer.Output(); err != nil || string(got) != want.String() {
				t.Fatalf("the consumer printed %d lines (%v): %.200q\n%s", strings.Count(string(got), "\n"), err, got, &stderr)
			}

			if client.onSnappy == "" {
				return
			}
			snappy := w.names("snappy").target
			w.createTopic(snappy, 1)
			w.produceWith("snappy", record(snappy, compressible))
			if output, err := client.command(w, w.addrs[0], snappy, "1").CombinedOutput(); err == nil || !hasAll(string(output), client.onSnappy) {
				t.Errorf("the consumer does not fail on Snappy, so this shows nothing: %v\n%.2000s", err, output)
			}
		})
	}
}

func TestClientsKeyKeepsLibrdkafkasPartition(t *testing.T) {
	needsPython(t)
	w := newWorld(t)
	const keys, partitions = 60, 6
	orders := w.route("orders", partitions)
	w.startRelay()

	var lines []string
	for key := range keys {
		lines = append(lines,
			clientLine(orders.target, strconv.Itoa(key), "direct"),
			clientLine(orders.delay, strconv.Itoa(key), "delayed", "deliver-after=1s"))
	}
	w.produceFromPython(lines...)

	java := kgo.StickyKeyPartitioner(nil).ForTopic(orders.target)
	landed, unlikeJava := map[string]int32{}, 0
	for _, a := range w.watch(orders.target).exactly(2 * keys) {
		if other, seen := landed[string(a.Key)]; seen && other != a.Partition {
			t.Errorf("key %s is in partitions %d and %d", a.Key, other, a.Partition)
		}
		landed[string(a.Key)] = a.Partition
		if java.Partition(a.Record, partitions) != int(a.Partition) {
			unlikeJava++
		}
	}
	if unlikeJava == 0 {
		t.Error("librdkafka hashed every key as Java does, so this shows nothing")
	}
}

// Java schedules the orders, each of them twice. Python, which puts the same key
// in another partition, cancels a third of them and moves another third.
func TestClientsCancelFromAnotherLanguage(t *testing.T) {
	needsJava(t)
	needsPython(t)
	t.Parallel()
	for name, c := range map[string]struct {
		keyed      bool
		partitions int // at the time of the cancels
	}{
		"keys":             {true, 4},
		"no keys":          {false, 4},
		"added partitions": {true, 7},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			const firstPartitions, after = 4, "deliver-after=15s"
			orders := w.route("orders", firstPartitions, stampedByBroker)
			w.awaitShares(orders, firstPartitions/2, w.startRelay(), w.startRelay())

			var schedules, changes, want []string
			for i := range sized(300, 30_000) {
				id, key := fmt.Sprint("order-", i), ""
				if c.keyed {
					key = id
				}
				schedules = append(schedules, clientLine(orders.delay, key, "old "+id, "delay-id="+id, after))
				switch i % 3 {
				case 0:
					changes = append(changes, clientLine(orders.delay, key, "", "delay-cancel="+id))
				case 1:
					changes = append(changes, clientLine(orders.delay, key, "moved "+id, "delay-id="+id, after))
					want = append(want, "moved "+id)
				case 2:
					want = append(want, "old "+id)
				}
			}
			w.produceFromJava(slices.Concat(schedules, schedules)...)
			if c.partitions > firstPartitions {
				grown, err := w.kafka.Admin.UpdatePartitions(w.ctx(), c.partitions, orders.delay)
				w.must(err)
				w.must(grown.Error())
				w.must(w.kafka.WaitForPartitions(w.ctx(), orders.delay, c.partitions))
			}
			w.produceFromPython(changes...)
			// A partition delivers in order, so once these have come, so has all that would.
			for partition := range c.partitions {
				last := inPartition(int32(partition), record(orders.delay, "last", after))
				w.must(w.client().ProduceSync(w.ctx(), last).FirstErr()) // a new client knows every partition
				want = append(want, "last")
			}

			target := w.watch(orders.target)
			w.eventually(func() error {
				lasts := slices.DeleteFunc(valuesOf(target.atLeast(0)), func(value string) bool { return value != "last" })
				if len(lasts) < c.partitions {
					return fmt.Errorf("%d of %d partitions have finished", len(lasts), c.partitions)
				}
				return nil
			})
			arrivals := target.exactly(len(want))
			for _, a := range arrivals {
				w.expectDueAfter(a, 15*time.Second)
			}
			if got := valuesOf(arrivals); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
				t.Errorf("got %q\nwant, in any order, %q", got, want)
			}
			w.expectCancelsCrossed(orders.delay, 2*len(schedules)+len(changes))
		})
	}
}

// expectCancelsCrossed checks the premise: that some of Python's cancels landed
// in a partition that never held their record.
func (w *world) expectCancelsCrossed(topic string, records int) {
	w.Helper()
	type place struct {
		id        string
		partition int32
	}
	written, held := w.watch(topic).atLeast(records), map[place]bool{}
	for _, a := range written {
		held[place{a.header("delay-id"), a.Partition}] = true
	}
	crossed := func(a arrival) bool {
		id := a.header("delay-cancel")
		return id != "" && !held[place{id, a.Partition}]
	}
	if !slices.ContainsFunc(written, crossed) {
		w.Error("every cancel landed beside its record, so this shows nothing")
	}
}
