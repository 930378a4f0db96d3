package inspect_test

import (
	"errors"
	"testing"
	"time"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

func TestStatusAddsUpEveryKindOfCommit(t *testing.T) {
	c := clustertest.New(t)
	c.Create("orders", 1)
	c.Create("delay-orders", 5)
	for partition := range int32(5) {
		for range 10 {
			c.Produce(clustertest.NewRecord("delay-orders", partition, "v"))
		}
	}
	c.Checkpoint("delay-orders", 0, offsets.Checkpoint{Low: 2, Read: 10, Pending: 5, Overdue: 1, NextDue: 1_900_000_000_000})
	c.Checkpoint("delay-orders", 1, offsets.Checkpoint{Low: 4, Read: 9, Pending: 2, NextDue: 1_800_000_000_000})
	c.Commit("delay-orders", 2, 7, "") // an operator's reset
	earlierTopic := offsets.Checkpoint{TopicID: [16]byte{1}, Low: 8, Read: 10, Pending: 99}
	c.Commit("delay-orders", 3, 8, earlierTopic.Metadata())

	got, err := inspectorOf(c).Status(t.Context())
	c.Must(err)
	clustertest.Expect(t, "topics", len(got), 1)
	clustertest.Expect(t, "counts", got[0], inspect.TopicCounts{
		Name: "delay-orders", Target: "orders", Partitions: 5, Checkpoints: 2,
		Pending: 7, Overdue: 1, Unread: 0 + 1 + 3 + 10 + 10, NextDue: time.UnixMilli(1_800_000_000_000).UTC(),
	})
}

func TestStatusKeepsABadCheckpointToItsTopic(t *testing.T) {
	c := clustertest.New(t)
	c.Create("delay-a", 1)
	c.Create("delay-b", 1)
	c.Commit("delay-a", 0, 0, "kdelay:99:future")
	c.Checkpoint("delay-b", 0, offsets.Checkpoint{Pending: 3})

	got, err := inspectorOf(c).Status(t.Context())
	c.Must(err)
	if !errors.Is(got[0].Err, offsets.ErrNewerFormat) || got[1].Err != nil || got[1].Pending != 3 {
		t.Errorf("got %+v", got)
	}
	_, err = inspectorOf(c).StatusOf(t.Context(), "delay-c")
	clustertest.ExpectError(t, err, "there is no topic delay-c")
}
