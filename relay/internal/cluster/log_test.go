package cluster_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

func TestReadEndsWhereNothingVisibleMarksTheEnd(t *testing.T) {
	c := clustertest.New(t)
	c.Create("log", 1)
	c.Produce(clustertest.NewRecord("log", 0, "kept"))
	aborted := c.Begin("first", clustertest.NewRecord("log", 0, "aborted"))
	c.Begin("second", clustertest.NewRecord("log", 0, "open"))
	// The marker lands beyond the stable offset, which the open transaction holds.
	c.Must(aborted.EndTransaction(t.Context(), kgo.TryAbort))
	clustertest.Expect(t, "records", clustertest.ValuesOf(c.Committed("log")), "kept")
}

func TestReadSurvivesANewLeaderAndRetention(t *testing.T) {
	c := clustertest.New(t)
	c.Create("log", 1)
	for _, value := range []string{"a", "b", "c"} {
		c.Produce(clustertest.NewRecord("log", 0, value))
	}
	logs, err := c.Logs(t.Context(), "log")
	c.Must(err)

	c.Must(c.Fake.MoveTopicPartition("log", 0, (logs[0].Leader+1)%3))
	c.Client.PurgeTopicsFromClient("log")
	var drop kadm.Offsets
	drop.AddOffset("log", 0, 1, -1)
	_, err = c.Admin.DeleteRecords(t.Context(), drop)
	c.Must(err)
	c.Produce(clustertest.NewRecord("log", 0, "late"))

	var got []*kgo.Record
	var progress cluster.Progress
	c.Must(c.ReadEach(t.Context(), logs[0], 0, logs[0].Stable, &progress, func(record *kgo.Record) error {
		got = append(got, record)
		return nil
	}))
	clustertest.Expect(t, "records", clustertest.ValuesOf(got), "b c")
	done, _ := progress.Offsets()
	clustertest.Expect(t, "progress", done, 3)
}
