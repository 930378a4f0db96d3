package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/kdelay/cmd/kdelay/embedded"
	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

// patience bounds each wait. Only a failing test uses it up.
var patience = sized(90*time.Second, 5*time.Minute)

// world is one test's corner of Kafka: its own prefix, group and topics. Its
// methods end the test if they fail, and all that they start ends with it.
type world struct {
	*testing.T
	kafka *harness.Kafka
	addrs []string
	// One of these is set.
	embedded *kfake.Cluster
	cluster  *kafka.Cluster

	number                     string
	prefix, group, deadLetters string
}

var worlds atomic.Int32

// newWorld gives a test its world, and lets it run beside others.
func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return newWorldOn(t, nil)
}

// newHeavyWorld is for a test of volume. At full size it has the machine to itself.
func newHeavyWorld(t *testing.T) *world {
	t.Helper()
	if !fullSize {
		t.Parallel()
	}
	return newWorldOn(t, nil)
}

// newEmbeddedWorld is for a test that watches requests or makes them fail. It
// is on the embedded broker whatever E2E_KAFKA says.
func newEmbeddedWorld(t *testing.T, options ...kfake.Opt) *world {
	t.Helper()
	t.Parallel()
	w := emptyWorld(t)
	w.embed(options...)
	return w
}

// newWorldOn makes a world on a cluster, or with nil on the suite's broker. It
// does not call t.Parallel.
func newWorldOn(t *testing.T, cluster *kafka.Cluster) *world {
	t.Helper()
	w := emptyWorld(t)
	if cluster == nil && kafkaVersion == "" {
		w.embed()
		return w
	}
	if cluster == nil {
		w.must(startSharedBroker())
		cluster = sharedBroker
	}
	w.cluster = cluster
	w.connect(cluster.Addrs())
	return w
}

func emptyWorld(t *testing.T) *world {
	n := strconv.Itoa(int(worlds.Add(1)))
	w := &world{T: t, number: n, prefix: "delay" + n + "-", group: "group" + n + "-relays", deadLetters: "dead-letters" + n}
	w.must(declareInputs())
	return w
}

func (w *world) embed(options ...kfake.Opt) {
	var err error
	w.embedded, err = embedded.Start(append(options,
		kfake.NumBrokers(1),
		kfake.GroupMinSessionTimeout(time.Second), kfake.GroupMaxSessionTimeout(30*time.Minute),
		kfake.BrokerConfigs(map[string]string{"log.cleaner.backoff.ms": "500"}), // also paces retention
	)...)
	w.must(err)
	w.Cleanup(w.embedded.Close)
	w.connect(w.embedded.ListenAddrs())
}

func (w *world) connect(addrs []string) {
	connection, err := harness.Connect(addrs)
	w.must(err)
	w.Cleanup(connection.Close)
	w.addrs, w.kafka = addrs, connection
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// ctx returns a context for one step of the test.
func (w *world) ctx() context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), patience)
	w.Cleanup(cancel)
	return ctx
}

// eventually waits until check returns nil.
func (w *world) eventually(check func() error) {
	w.Helper()
	w.must(harness.Poll(w.ctx(), check))
}

// route is a delay topic and its target.
type route struct{ delay, target string }

// names returns the names of a route in this world, and creates nothing.
func (w *world) names(name string) route {
	return route{delay: w.prefix + name + w.number, target: name + w.number}
}

// route creates a target and its delay topic. The settings, written as
// name=value, are the delay topic's.
func (w *world) route(name string, partitions int, settings ...string) route {
	w.Helper()
	r := w.names(name)
	w.createTopic(r.target, partitions)
	w.createTopic(r.delay, partitions, settings...)
	return r
}

func (w *world) createTopic(topic string, partitions int, settings ...string) {
	w.Helper()
	w.must(w.kafka.CreateTopic(w.ctx(), topic, partitions, settings...))
}

// flags returns the flags that point a command at this world, and then extra.
// A flag in extra takes the place of the world's own.
func (w *world) flags(extra ...string) (flags []string) {
	for _, own := range [][]string{
		{"--prefix", w.prefix}, {"--group", w.group}, {"--dead-letter-topic", w.deadLetters}, {"--brokers", strings.Join(w.addrs, ",")},
	} {
		if own[0] == "--prefix" && slices.Contains(extra, "--route") {
			continue
		}
		if !slices.ContainsFunc(extra, func(arg string) bool { return arg == own[0] || strings.HasPrefix(arg, own[0]+"=") }) {
			flags = append(flags, own...)
		}
	}
	return append(flags, extra...)
}

// proxy starts a fault-injecting proxy in front of this world's brokers. Only
// what is started with [through] uses it.
func (w *world) proxy() *harness.Proxy {
	w.Helper()
	proxy, err := harness.StartProxy(w.addrs)
	w.must(err)
	w.Cleanup(proxy.Close)
	return proxy
}

// through returns the flags that send a relay or a command through a proxy,
// and then extra: w.startRelay(through(proxy)...), or w.flags(through(proxy)...).
func through(proxy *harness.Proxy, extra ...string) []string {
	return append([]string{"--brokers", proxy.Bootstrap()}, extra...)
}

// newRelay prepares a relay of this world. If the test fails, its log is shown.
// A data race in that log fails the test.
func (w *world) newRelay(flags ...string) *harness.Relay {
	w.Helper()
	relay, err := harness.NewRelay(binary, w.TempDir(), w.flags(flags...)...)
	w.must(err)
	w.Cleanup(func() {
		relay.Kill()
		log, _ := relay.Log() // a relay that never started has none
		if err := harness.DataRace(log); err != nil {
			w.Error(err)
		}
		if w.Failed() {
			w.Logf("the log of the relay at %s ends:\n%s", relay.HTTP, child.Tail(relay.LogPath, 60))
		}
	})
	return relay
}

// startRelay returns a new relay of this world, once it is ready.
func (w *world) startRelay(flags ...string) *harness.Relay {
	w.Helper()
	relay := w.newRelay(flags...)
	w.start(relay)
	return relay
}

// start starts a relay, for the first time or again, and waits until it is ready.
func (w *world) start(relay *harness.Relay) {
	w.Helper()
	w.must(relay.Start())
	w.must(relay.WaitReady(w.ctx()))
}

// stop sends a relay SIGTERM, and expects exit status 0.
func (w *world) stop(relay *harness.Relay) {
	w.Helper()
	w.must(relay.Stop(w.ctx()))
}

// outcome is how a command ended.
type outcome struct {
	stdout, stderr string
	status         int
}

// kdelay runs the binary to its end with exactly these arguments; see flags.
func (w *world) kdelay(args ...string) outcome {
	w.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(w.ctx(), binary, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = w.TempDir(), harness.Environ(), &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		w.must(err)
	}
	w.must(harness.DataRace(stderr.String()))
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// logOf returns all that a relay has printed.
func (w *world) logOf(relay *harness.Relay) string {
	w.Helper()
	log, err := relay.Log()
	w.must(err)
	return log
}

// awaitLog waits until one line of a relay's log has all the phrases.
func (w *world) awaitLog(relay *harness.Relay, phrases ...string) {
	w.Helper()
	w.eventually(func() error {
		for line := range strings.Lines(w.logOf(relay)) {
			if hasAll(line, phrases...) {
				return nil
			}
		}
		return fmt.Errorf("no line of the log has %q", phrases)
	})
}

func hasAll(text string, phrases ...string) bool {
	return !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) })
}

// awaitMetric waits until the series with these labels (name=value) add up to want.
func (w *world) awaitMetric(relay *harness.Relay, want int, name string, labels ...string) {
	w.Helper()
	w.awaitMetricThat(relay, func(got float64) bool { return got == float64(want) }, name, labels...)
}

func (w *world) awaitMetricThat(relay *harness.Relay, holds func(float64) bool, name string, labels ...string) {
	w.Helper()
	ctx := w.ctx()
	w.eventually(func() error {
		metrics, err := relay.Metrics(ctx)
		if err != nil {
			return err
		}
		got, found := metrics.Sum(name, labels...)
		if !found {
			return fmt.Errorf("there is no metric %s%v", name, labels)
		}
		if !holds(got) {
			return fmt.Errorf("%s%v is still %v", name, labels, got)
		}
		return nil
	})
}

// metric returns the present sum of the series with these labels, or 0 if there are none.
func (w *world) metric(relay *harness.Relay, name string, labels ...string) float64 {
	w.Helper()
	metrics, err := relay.Metrics(w.ctx())
	w.must(err)
	sum, _ := metrics.Sum(name, labels...)
	return sum
}

func positive(value float64) bool { return value > 0 }

// awaitPending waits until a relay holds that many pending records of a route.
func (w *world) awaitPending(relay *harness.Relay, r route, want int) {
	w.Helper()
	w.awaitMetric(relay, want, "kdelay_pending_records", "topic="+r.delay)
}
