package inspect

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestReadEndsWhereNothingVisibleMarksTheEnd(t *testing.T) {
	c := newCluster(t)
	c.create("log", 1)
	c.produce(newRecord("log", 0, "kept"))
	aborted := c.begin("first", newRecord("log", 0, "aborted"))
	c.begin("second", newRecord("log", 0, "open"))
	// The marker lands beyond the stable offset, which the open transaction holds.
	c.must(aborted.EndTransaction(t.Context(), kgo.TryAbort))
	expect(t, "records", valuesOf(c.committed("log")), "kept")
}

func TestReadSurvivesANewLeaderAndRetention(t *testing.T) {
	c := newCluster(t)
	c.create("log", 1)
	for _, value := range []string{"a", "b", "c"} {
		c.produce(newRecord("log", 0, value))
	}
	logs, err := c.logsOf(t.Context(), "log")
	c.must(err)

	c.must(c.fake.MoveTopicPartition("log", 0, (logs[0].leader+1)%3))
	c.client.PurgeTopicsFromClient("log")
	var drop kadm.Offsets
	drop.AddOffset("log", 0, 1, -1)
	_, err = c.admin.DeleteRecords(t.Context(), drop)
	c.must(err)
	c.produce(newRecord("log", 0, "late"))

	var got []*kgo.Record
	var meter Progress
	c.must(c.readEach(t.Context(), logs[0], 0, logs[0].stable, &meter, func(record *kgo.Record) error {
		got = append(got, record)
		return nil
	}))
	expect(t, "records", valuesOf(got), "b c")
	done, _ := meter.Offsets()
	expect(t, "progress", done, 3)
}
