package e2e_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// record returns a record for partition 0, with no key and with headers
// written as name=value.
func record(topic, value string, headers ...string) *kgo.Record {
	r := &kgo.Record{Topic: topic, Value: []byte(value)}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, "=")
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return r
}

func inPartition(partition int32, r *kgo.Record) *kgo.Record {
	r.Partition = partition
	return r
}

// dueIn returns a deliver-at header for that long from now.
func dueIn(delay time.Duration) string {
	return "deliver-at=" + strconv.FormatInt(time.Now().Add(delay).UnixMilli(), 10)
}

// produce writes records, and fills in their offsets.
func (w *world) produce(records ...*kgo.Record) {
	w.Helper()
	w.must(w.kafka.Client.ProduceSync(w.ctx(), records...).FirstErr())
}

// arrival is a record with the time at which a consumer got it.
type arrival struct {
	*kgo.Record
	seen time.Time
}

func (a arrival) header(name string) string { return harness.Header(a.Record, name) }

// inbox collects what a read_committed consumer of one topic gets.
type inbox struct {
	w        *world
	topic    string
	follower *harness.Follower

	mu       sync.Mutex
	arrivals []arrival
}

// watch reads a topic from its start, but for control records. It need not exist yet.
func (w *world) watch(topic string) *inbox {
	w.Helper()
	in := &inbox{w: w, topic: topic}
	var err error
	in.follower, err = w.kafka.Follow(topic, func(record *kgo.Record, seen time.Time) {
		in.mu.Lock()
		defer in.mu.Unlock()
		if !isControlRecord(record) {
			in.arrivals = append(in.arrivals, arrival{record, seen})
		}
	})
	w.must(err)
	w.Cleanup(in.follower.Close)
	return in
}

// isControlRecord knows one by its only header, and by the version that its value starts with.
func isControlRecord(r *kgo.Record) bool {
	return len(r.Headers) == 1 && r.Headers[0].Key == "kdelay-copy" && len(r.Value) > 0 && r.Value[0] == 1
}

// atLeast waits for n records, and returns all that have come.
func (in *inbox) atLeast(n int) (got []arrival) {
	in.w.Helper()
	in.w.eventually(func() error {
		in.mu.Lock()
		defer in.mu.Unlock()
		if got = slices.Clone(in.arrivals); len(got) < n {
			return fmt.Errorf("%s has %d of %d records: %.40q", in.topic, len(got), n, valuesOf(got))
		}
		return nil
	})
	return got
}

// exactly waits for n records, and expects the topic to hold no others.
func (in *inbox) exactly(n int) []arrival {
	in.w.Helper()
	in.atLeast(n)
	in.w.must(in.follower.CatchUp(in.w.ctx()))
	got := in.atLeast(n)
	if len(got) != n {
		in.w.Fatalf("%s has %d records, want %d: %.40q", in.topic, len(got), n, valuesOf(got))
	}
	return got
}

// expect waits until the topic holds just these values, in this order.
func (in *inbox) expect(values ...string) []arrival {
	in.w.Helper()
	got := in.exactly(len(values))
	if !slices.Equal(valuesOf(got), values) {
		in.w.Fatalf("%s has %.40q, want %.40q", in.topic, valuesOf(got), values)
	}
	return got
}

func valuesOf(arrivals []arrival) []string {
	values := make([]string, len(arrivals))
	for i, a := range arrivals {
		values[i] = string(a.Value)
	}
	return values
}

// ledger returns a ledger of a route.
func (w *world) ledger(r route) *harness.Ledger {
	w.Helper()
	return w.ledgerWith(harness.LedgerOptions{DelayTopic: r.delay, Target: r.target})
}

func (w *world) ledgerWith(options harness.LedgerOptions) *harness.Ledger {
	w.Helper()
	ledger, err := w.kafka.NewLedger(options)
	w.must(err)
	w.Cleanup(ledger.Close)
	return ledger
}

// sendLoad sends that many records, with delays between the two given.
func (w *world) sendLoad(ledger *harness.Ledger, records int, minDelay, maxDelay time.Duration) {
	w.Helper()
	w.must(ledger.Send(w.Context(), harness.Load{Records: records, MinDelay: minDelay, MaxDelay: maxDelay}))
}

// audit waits for a ledger's records, and expects no fault but those tolerated.
func (w *world) audit(ledger *harness.Ledger, tolerated ...harness.Fault) harness.Report {
	w.Helper()
	err := ledger.Wait(w.ctx())
	report := ledger.Audit()
	w.Log(report)
	w.must(report.Err(tolerated...))
	w.must(err)
	return report
}
