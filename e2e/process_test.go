package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

func TestHealthAndMetricsFollowTheRecords(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2)
	relay := w.startRelay()
	topic := "topic=" + orders.delay

	w.produce(
		record(orders.delay, "soon", "deliver-after=100ms"),
		inPartition(1, record(orders.delay, "soon", "deliver-after=100ms")),
		record(orders.delay, "next month", "deliver-after=30d"),
	)
	w.watch(orders.target).expect("soon", "soon")

	w.awaitStatus(relay, "/healthz", http.StatusOK)
	w.awaitMetric(relay, 2, "kdelay_delivered_total", topic)
	w.awaitMetric(relay, 2, "kdelay_lateness_seconds_count", topic)
	w.awaitMetric(relay, 1, "kdelay_pending_records", topic)
	for _, name := range []string{"kdelay_overdue_seconds", "kdelay_unread_records", "kdelay_lost_offsets_total", "kdelay_dead_letters_total"} {
		w.awaitMetric(relay, 0, name, topic)
	}
	w.awaitMetricThat(relay, positive, "kdelay_store_bytes")
	w.awaitNoProblem(relay)
}

func TestARelayOutsideItsGroupIsAliveButNotReady(t *testing.T) {
	w := newEmbeddedWorld(t)
	w.route("orders", 1)
	refusal := w.embedded.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Count: -1})
	relay := w.newRelay()
	w.must(relay.Start())
	w.must(refusal.Wait(w.ctx(), 1))

	w.awaitStatus(relay, "/healthz", http.StatusOK)
	w.awaitStatus(relay, "/readyz", http.StatusServiceUnavailable)

	refusal.Remove()
	w.must(relay.WaitReady(w.ctx()))
}

func TestAnIdleRelayStartsNoTransactions(t *testing.T) {
	w := newEmbeddedWorld(t)
	orders := w.route("orders", 1)
	relay := w.startRelay()
	w.produce(record(orders.delay, "next month", "deliver-after=30d"))
	w.awaitPending(relay, orders, 1)

	ends := w.embedded.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Observe: true, Count: -1})
	w.eventually(func() error {
		before := ends.Hits()
		time.Sleep(3 * time.Second)
		if n := ends.Hits() - before; n > 0 {
			return fmt.Errorf("%d transactions in 3 s", n)
		}
		return nil
	})
}

func TestSIGTERMUnderLoadEndsCleanlyAndRepeatsNothing(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 3)
	ledger := w.ledger(orders)
	relay := w.startRelay()
	traffic := w.startTraffic(ledger)

	for range 3 {
		traffic.awaitFlow()
		w.stop(relay)
		w.start(relay)
	}

	traffic.finish()
	if log := w.logOf(relay); strings.Contains(log, "level=ERROR") {
		t.Error("clean stops logged an error")
	}
}

func TestAWarmRestartReadsOnlyWhatIsNew(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	ledger := w.ledger(orders)
	relay := w.startRelay()
	const held = 2000
	w.sendLoad(ledger, held, month, 2*month)
	w.sendLoad(ledger, 100, 0, 5*time.Second)
	w.awaitMetricThat(relay, positive, "kdelay_delivered_total")
	w.stop(relay)

	w.start(relay)
	w.flush(ledger, orders)
	w.awaitPending(relay, orders, held)

	// The values alone of the records that it holds are twice this.
	w.awaitMetricThat(relay, func(bytes float64) bool { return bytes < held*50 }, "kdelay_kafka_fetch_bytes_total", "topic="+orders.delay)
}

func TestWhatStopsARelayFromStartingIsSaidInOneSentence(t *testing.T) {
	w := newWorld(t)
	running := w.startRelay()
	nowhere := w.refusingAddress()
	fresh := []string{"--data-dir", t.TempDir(), "--http", "off"}

	for _, c := range []struct {
		name    string
		flags   []string
		phrases []string
	}{
		{"unreachable brokers", append([]string{"--brokers", nowhere}, fresh...), []string{nowhere, "--brokers"}},
		{"a locked data directory", []string{"--data-dir", running.DataDir, "--http", "off"}, []string{running.DataDir, "--data-dir"}},
		{"a file for a data directory", []string{"--data-dir", running.LogPath, "--http", "off"}, []string{running.LogPath}},
		{"a taken port", []string{"--data-dir", t.TempDir(), "--http", running.HTTP}, []string{running.HTTP, "--http"}},
		{"a misspelt flag", append([]string{"--gaurantee", "at-least-once"}, fresh...), []string{"gaurantee", "--guarantee"}},
		{"a misspelt value", append([]string{"--guarantee", "exactly-ones"}, fresh...), []string{"exactly-ones", "exactly-once"}},
	} {
		got := w.kdelay(append([]string{"run"}, w.flags(c.flags...)...)...)
		if got.status == 0 || strings.Count(got.stderr, "\n") != 1 || !hasAll(got.stderr, c.phrases...) {
			t.Errorf("%s: exit status %d after\n%swant a failure and one line with %q", c.name, got.status, got.stderr, c.phrases)
		}
	}
	w.awaitStatus(running, "/readyz", http.StatusOK)
}

func (w *world) awaitStatus(relay *harness.Relay, path string, want int) {
	w.Helper()
	w.eventually(func() error {
		status, body, err := relay.Get(w.ctx(), path)
		if err == nil && status != want {
			return fmt.Errorf("%s answers %d, want %d: %s", path, status, want, body)
		}
		return err
	})
}

// refusingAddress returns a loopback address that refuses connections. Its port
// is bound, so that nobody else can begin to listen there.
func (w *world) refusingAddress() string {
	w.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	w.must(err)
	w.Cleanup(func() { w.must(syscall.Close(socket)) })
	w.must(syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	w.must(err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}
