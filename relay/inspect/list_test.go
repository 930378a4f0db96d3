package inspect_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

// The records of these tests are written and due at so many minutes after epoch.
var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func minute(n int) time.Time { return epoch.Add(time.Duration(n) * time.Minute) }

func dueAt(n int) string { return fmt.Sprint("deliver-at=", minute(n).UnixMilli()) }

func writtenAt(n int, record *kgo.Record) *kgo.Record {
	record.Timestamp = minute(n)
	return record
}

func inspectorOf(c *clustertest.Cluster) *inspect.Inspector {
	c.Helper()
	inspector, err := inspect.New(c.Config)
	c.Must(err)
	c.Cleanup(inspector.Close)
	return inspector
}

// withHistory has a relay stopped after it delivered offset 1 of partition 0.
func withHistory(t *testing.T) *clustertest.Cluster {
	const topic = "delay-orders"
	c := clustertest.New(t)
	c.Create("orders", 2)
	c.Create(topic, 2)
	keyed := clustertest.NewRecord(topic, 0, "waiting", dueAt(100))
	keyed.Key = []byte("k")
	for _, record := range []*kgo.Record{
		writtenAt(0, keyed),
		writtenAt(1, clustertest.NewRecord(topic, 0, "delivered", dueAt(10))),
		writtenAt(2, clustertest.NewRecord(topic, 0, "cancelled", dueAt(100), "delay-id=a")),
		writtenAt(3, clustertest.NewRecord(topic, 0, "outdone", dueAt(100), "delay-id=b")),
		writtenAt(4, clustertest.NewRecord(topic, 0, "", "delay-cancel=a")),
		writtenAt(20, clustertest.NewRecord(topic, 0, "overdue", dueAt(5))),
		writtenAt(21, clustertest.NewRecord(topic, 0, "bad", "deliver-after=5")),
		writtenAt(23, clustertest.NewRecord(topic, 0, "revived", dueAt(300), "delay-id=c")),
		writtenAt(5, clustertest.NewRecord(topic, 1, "moved", dueAt(200), "delay-id=b")),
		writtenAt(22, clustertest.NewRecord(topic, 1, "", "delay-cancel=c")),
	} {
		c.Produce(record)
	}
	c.Must(c.Begin("producer", clustertest.NewRecord(topic, 1, "aborted", dueAt(100))).EndTransaction(t.Context(), kgo.TryAbort))
	c.Checkpoint(topic, 0, offsets.Checkpoint{Read: 5, Frontier: offsets.Key{Due: minute(10).UnixMilli(), Origin: 1, Offset: 1}})
	return c
}

func list(c *clustertest.Cluster, filter inspect.Filter) string {
	c.Helper()
	var records []*kgo.Record
	var progress inspect.Progress
	c.Must(inspectorOf(c).List(c.Context(), filter, &progress, func(r *inspect.ParsedRecord) error {
		records = append(records, r.Record)
		return nil
	}))
	done, total := progress.Offsets()
	clustertest.Expect(c, "progress", done, total)
	return clustertest.ValuesOf(records)
}

func TestListShowsExactlyWhatIsPending(t *testing.T) {
	c := withHistory(t)
	c.Create("delay-stats", 1)
	c.Produce(clustertest.NewRecord("delay-stats", 0, "merely has the prefix"))
	for want, filter := range map[string]inspect.Filter{
		"waiting overdue bad revived moved": {},
		"waiting":                           {Key: []byte("k")},
		"":                                  {Key: []byte{}},
		"moved":                             {ID: []byte("b"), Topics: []string{"delay-orders"}},
		"waiting moved":                     {From: minute(100), To: minute(200)},
		"overdue bad":                       {To: minute(60)},
	} {
		clustertest.Expect(t, fmt.Sprintf("%+v", filter), list(c, filter), want)
	}
}

func TestListKeepsIDsToAPartitionUnderProducerTimestamps(t *testing.T) {
	c := withHistory(t)
	c.Config.Timestamps = relay.ProducerTimestamps
	clustertest.Expect(t, "records", list(c, inspect.Filter{ID: []byte("b")}), "outdone moved")
}

func TestListAfterAResetShowsEverythingFromThere(t *testing.T) {
	c := withHistory(t)
	c.Commit("delay-orders", 0, 1, "")
	clustertest.Expect(t, "records", list(c, inspect.Filter{}), "delivered overdue bad revived moved")
}

func TestListDoesNotGuessAtACheckpoint(t *testing.T) {
	c := withHistory(t)
	c.Commit("delay-orders", 1, 0, "kdelay:99:future")
	clustertest.ExpectError(t, inspectorOf(c).List(t.Context(), inspect.Filter{}, nil, nil), "newer format")
}

func TestListSpansManyFetches(t *testing.T) {
	c := clustertest.New(t)
	c.Create("delay-orders", 1)
	c.Producer = c.NewProducer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	var records []*kgo.Record
	for i := range 3000 {
		records = append(records, clustertest.NewRecord("delay-orders", 0, fmt.Sprint(i), dueAt(100), fmt.Sprint("delay-id=", min(i, 1)), "padding="+strings.Repeat("x", 1000)))
	}
	c.Produce(records...)
	clustertest.Expect(t, "records", list(c, inspect.Filter{}), "0 2999")
}
