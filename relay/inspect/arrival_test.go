package inspect_test

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

// arrivedAt writes a record with its producer's timestamp, and then the control record
// of a relay that saw it come at minute n.
func arrivedAt(c *clustertest.Cluster, n int, record *kgo.Record) {
	c.Helper()
	varints := func(dst []byte, numbers ...int64) []byte {
		for _, number := range numbers {
			dst = binary.AppendVarint(dst, number)
		}
		return dst
	}
	c.Produce(record)
	topicID := c.TopicID(record.Topic)
	value := varints([]byte{1, 1}, record.Offset, record.Offset, minute(n).UnixMilli(), 1)
	c.Produce(writtenAt(n, &kgo.Record{
		Topic: record.Topic, Partition: record.Partition, Value: binary.BigEndian.AppendUint32(value, crc32.ChecksumIEEE(value)),
		Headers: []kgo.RecordHeader{{Key: "kdelay-copy", Value: varints(append([]byte{1}, topicID[:]...), int64(record.Partition), -1, -1, 0, 0, 0, -1, 0)}},
	}))
}

func withThreePartitions(t *testing.T) *clustertest.Cluster {
	c := clustertest.New(t)
	c.Create("orders", 1)
	c.Create("delay-orders", 3)
	return c
}

func order(partition int32, stampMinute int, value string, headers ...string) *kgo.Record {
	return writtenAt(stampMinute, clustertest.NewRecord("delay-orders", partition, value, headers...))
}

func TestACancelRanksByItsArrivalAndNotByItsProducersTimestamp(t *testing.T) {
	c := withThreePartitions(t)
	arrivedAt(c, 5, order(2, 12, "", "delay-cancel=a"))
	arrivedAt(c, 10, order(0, 10, "cancelled", dueAt(100), "delay-id=a"))
	clustertest.Expect(t, "after a cancel that only seems later", story(c, "delay-orders/0/0"), "written@0/0 pending@0/0")
	clustertest.Expect(t, "pending", list(c, inspect.Filter{}), "cancelled")

	arrivedAt(c, 20, order(1, 1, "", "delay-cancel=a"))
	clustertest.Expect(t, "after one that only seems earlier", story(c, "delay-orders/0/0"), "written@0/0 cancelled@1/0")
	clustertest.Expect(t, "pending", list(c, inspect.Filter{}), "")
}

func TestExplainAgreesWithItselfOnWhichRecordArrivedLast(t *testing.T) {
	c := withThreePartitions(t)
	arrivedAt(c, 10, order(0, 30, "replaced", dueAt(100), "delay-id=a"))
	arrivedAt(c, 20, order(1, 20, "last", dueAt(100), "delay-id=a"))
	clustertest.Expect(t, "the last", lastOf(c, "delay-orders", "a"), "delay-orders/1/0")
	clustertest.Expect(t, "the first", story(c, "delay-orders/0/0"), "written@0/0 replaced@1/0")
}

func TestACancelThatArrivedTooLateDoesNotHideADelivery(t *testing.T) {
	c := withThreePartitions(t)
	arrivedAt(c, 1, order(0, 1, "delivered", dueAt(10), "delay-id=a"))
	c.Produce(writtenAt(10, clustertest.NewRecord("orders", 0, "delivered", "delay-source=delay-orders/0/0")))
	arrivedAt(c, 20, order(0, 2, "", "delay-cancel=a"))
	c.Checkpoint("delay-orders", 0, offsets.Checkpoint{Low: 4, Read: 4})
	clustertest.Expect(t, "story", story(c, "delay-orders/0/0"), "written@0/0 delivered@orders/0/0")
}

func TestAControlRecordIsNeitherPendingNorACancel(t *testing.T) {
	c := withThreePartitions(t)
	arrivedAt(c, 1, order(0, 1, "waiting", dueAt(100), "delay-id=a"))
	clustertest.Expect(t, "pending", list(c, inspect.Filter{}), "waiting")
	clustertest.Expect(t, "story", story(c, "delay-orders/0/1"), "control@0/1")
}
