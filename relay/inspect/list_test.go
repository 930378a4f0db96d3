package inspect

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
)

// The records of these tests are written and due at so many minutes after epoch.
var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func minute(n int) time.Time { return epoch.Add(time.Duration(n) * time.Minute) }

func dueAt(n int) string { return fmt.Sprint("deliver-at=", minute(n).UnixMilli()) }

func writtenAt(n int, record *kgo.Record) *kgo.Record {
	record.Timestamp = minute(n)
	return record
}

// withHistory has a relay stopped after it delivered offset 1 of partition 0.
func withHistory(t *testing.T) *cluster {
	const topic = "delay-orders"
	c := newCluster(t)
	c.create("orders", 2)
	c.create(topic, 2)
	keyed := newRecord(topic, 0, "waiting", dueAt(100))
	keyed.Key = []byte("k")
	for _, record := range []*kgo.Record{
		writtenAt(0, keyed),
		writtenAt(1, newRecord(topic, 0, "delivered", dueAt(10))),
		writtenAt(2, newRecord(topic, 0, "cancelled", dueAt(100), "delay-id=a")),
		writtenAt(3, newRecord(topic, 0, "outdone", dueAt(100), "delay-id=b")),
		writtenAt(4, newRecord(topic, 0, "", "delay-cancel=a")),
		writtenAt(20, newRecord(topic, 0, "overdue", dueAt(5))),
		writtenAt(21, newRecord(topic, 0, "bad", "deliver-after=5")),
		writtenAt(23, newRecord(topic, 0, "revived", dueAt(300), "delay-id=c")),
		writtenAt(5, newRecord(topic, 1, "moved", dueAt(200), "delay-id=b")),
		writtenAt(22, newRecord(topic, 1, "", "delay-cancel=c")),
	} {
		c.produce(record)
	}
	c.must(c.begin("producer", newRecord(topic, 1, "aborted", dueAt(100))).EndTransaction(t.Context(), kgo.TryAbort))
	c.checkpoint(topic, 0, offsets.Checkpoint{Read: 5, Frontier: offsets.Key{Due: minute(10).UnixMilli(), Origin: 1, Offset: 1}})
	return c
}

func (c *cluster) list(filter Filter) string {
	c.Helper()
	var records []*kgo.Record
	var meter Progress
	c.must(c.List(c.Context(), filter, &meter, func(r *Reading) error {
		records = append(records, r.Record)
		return nil
	}))
	done, total := meter.Offsets()
	expect(c, "progress", done, total)
	return valuesOf(records)
}

func TestListShowsExactlyWhatIsPending(t *testing.T) {
	c := withHistory(t)
	c.create("delay-stats", 1)
	c.produce(newRecord("delay-stats", 0, "merely has the prefix"))
	for want, filter := range map[string]Filter{
		"waiting overdue bad revived moved": {},
		"waiting":                           {Key: []byte("k")},
		"":                                  {Key: []byte{}},
		"moved":                             {ID: []byte("b"), Topics: []string{"delay-orders"}},
		"waiting moved":                     {From: minute(100), To: minute(200)},
		"overdue bad":                       {To: minute(60)},
	} {
		expect(t, fmt.Sprintf("%+v", filter), c.list(filter), want)
	}
}

func TestListKeepsIDsToAPartitionUnderProducerTimestamps(t *testing.T) {
	c := withHistory(t)
	c.cfg.Timestamps = relay.ProducerTimestamps
	expect(t, "records", c.list(Filter{ID: []byte("b")}), "outdone moved")
}

func TestListAfterAResetShowsEverythingFromThere(t *testing.T) {
	c := withHistory(t)
	c.commit("delay-orders", 0, 1, "")
	expect(t, "records", c.list(Filter{}), "delivered overdue bad revived moved")
}

func TestListDoesNotGuessAtACheckpoint(t *testing.T) {
	c := withHistory(t)
	c.commit("delay-orders", 1, 0, "kdelay:99:future")
	expectError(t, c.List(t.Context(), Filter{}, nil, nil), "newer format")
}

func TestListSpansManyFetches(t *testing.T) {
	c := newCluster(t)
	c.create("delay-orders", 1)
	c.producer = c.newProducer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	var records []*kgo.Record
	for i := range 3000 {
		records = append(records, newRecord("delay-orders", 0, fmt.Sprint(i), dueAt(100), fmt.Sprint("delay-id=", min(i, 1)), "padding="+strings.Repeat("x", 1000)))
	}
	c.produce(records...)
	expect(t, "records", c.list(Filter{}), "0 2999")
}
