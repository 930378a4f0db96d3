package inspect_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/partition"
)

const controlled = "delay-orders"

func withTopic(t *testing.T) *clustertest.Cluster {
	c := clustertest.New(t)
	c.Create("orders", 2)
	c.Create(controlled, 2)
	return c
}

// command writes one to partition 0, at a minute.
func command(c *clustertest.Cluster, at int, action partition.Action, ms int64, filter inspect.Filter) {
	c.Helper()
	command := partition.Command{Action: action, Ms: ms, Conditions: filter.Conditions()}
	c.Produce(writtenAt(at, command.Record(controlled, c.TopicID(controlled), 0)))
}

func TestFiltersAndMovesCountBeforeARelayAppliesThem(t *testing.T) {
	c := withTopic(t)
	tenant := inspect.Filter{Headers: []header.Header{{Key: "tenant", Value: []byte("t3")}}}
	c.Produce(
		writtenAt(0, clustertest.NewRecord(controlled, 0, "cancelled", dueAt(100), "tenant=t3")),
		writtenAt(0, clustertest.NewRecord(controlled, 0, "shifted", dueAt(100), "delay-id=spring/1")),
		writtenAt(0, clustertest.NewRecord(controlled, 0, "extended", dueAt(100), "delay-id=order")),
		writtenAt(1, clustertest.NewRecord(controlled, 1, "", dueAt(300), "delay-move=order")),
	)
	command(c, 2, partition.MoveBy, time.Hour.Milliseconds(), inspect.Filter{IDPrefix: []byte("spring/")})
	open := c.Begin("producer", writtenAt(3, clustertest.NewRecord(controlled, 0, "open", dueAt(100))))
	command(c, 4, partition.CancelAll, 0, tenant)
	c.Produce(writtenAt(5, clustertest.NewRecord(controlled, 0, "later", dueAt(100), "tenant=t3")))

	clustertest.Expect(t, "behind the transaction", list(c, inspect.Filter{}), "shifted extended")
	clustertest.Expect(t, "cancelled behind it", story(c, "delay-orders/0/0"), "written@0/0 cancelled@0/5")
	c.Must(open.EndTransaction(t.Context(), kgo.TryCommit))
	for want, filter := range map[string]inspect.Filter{
		"shifted extended open later": {},
		"later":                       tenant,
		"shifted":                     {From: minute(160), To: minute(160)},
		"extended":                    {From: minute(300)},
		"open":                        {Source: inspect.Location{Topic: controlled, Offset: 4}},
	} {
		clustertest.Expect(t, "list", list(c, filter), want)
	}
	for place, want := range map[string]string{
		"delay-orders/0/1": "written@0/1 moved@0/3 pending@0/1",
		"delay-orders/0/2": "written@0/2 moved@1/0 pending@0/2",
		"delay-orders/1/0": "move@1/0",
		"delay-orders/0/3": "control@0/3",
	} {
		clustertest.Expect(t, place, story(c, place), want)
	}
	clustertest.Expect(t, "the record of an id", lastOf(c, controlled, "order"), "delay-orders/0/2")

	c.Checkpoint(controlled, 0, offsets.Checkpoint{Epoch: 1, Confirmed: true, Low: 6, Read: 6, Frontier: offsets.NoFrontier})
	clustertest.Expect(t, "once applied", story(c, "delay-orders/0/0"), "written@0/0 cancelled@0/5")
}

func TestARecordIsReadByTheRulesOfItsOffset(t *testing.T) {
	c := withTopic(t)
	for _, value := range []string{"a schedule", "a move"} {
		c.Produce(clustertest.NewRecord(controlled, 0, value, dueAt(100), "delay-move=x"))
	}
	c.Checkpoint(controlled, 0, offsets.Checkpoint{Epoch: 1, Confirmed: true, Rules2From: 1, Frontier: offsets.NoFrontier})
	clustertest.Expect(t, "list", list(c, inspect.Filter{}), "a schedule")
	clustertest.Expect(t, "before", story(c, "delay-orders/0/0"), "written@0/0 pending@0/0")
	clustertest.Expect(t, "after", story(c, "delay-orders/0/1"), "move@0/1")
}

func TestStatusShowsControlsThatNoRelayHasRead(t *testing.T) {
	c := withTopic(t)
	backup := partition.Backup{Group: c.Config.Group, Checkpoint: offsets.Checkpoint{TopicID: c.TopicID(controlled), Epoch: 1, Confirmed: true}}
	c.Must(c.Begin("relay", backup.Record(controlled, 0)).EndTransaction(t.Context(), kgo.TryCommit))
	c.Checkpoint(controlled, 0, offsets.Checkpoint{Epoch: 1, Confirmed: true, BackupOffsets: 2, Controls: offsets.Controls{Rate: 5}})
	status := func() inspect.TopicCounts {
		all, err := inspectorOf(c).Status(t.Context())
		c.Must(err)
		return all[0]
	}
	want := inspect.TopicCounts{Name: controlled, Target: "orders", Partitions: 2, Checkpoints: 1, Rate: 5}
	clustertest.Expect(t, "after a clean stop", status(), want)

	command(c, 0, partition.Pause, 0, inspect.Filter{})
	command(c, 1, partition.CancelAll, 0, inspect.Filter{})
	command(c, 2, partition.PauseFor, 2*time.Hour.Milliseconds(), inspect.Filter{})
	c.Produce(clustertest.NewRecord(controlled, 0, "unread", dueAt(100)))
	want.Unread, want.Filters, want.Paused, want.PausedUntil = 1, 1, 2, minute(122).UTC()
	clustertest.Expect(t, "paused", status(), want)

	command(c, 3, partition.Resume, 0, inspect.Filter{})
	want.Paused, want.PausedUntil = 0, time.Time{}
	clustertest.Expect(t, "resumed", status(), want)
}

func TestAnotherGroupsTopicIsCalledRefused(t *testing.T) {
	c := withTopic(t)
	backup := partition.Backup{Group: "other", Checkpoint: offsets.Checkpoint{TopicID: c.TopicID(controlled), Epoch: 1, Confirmed: true}}
	c.Produce(clustertest.NewRecord(controlled, 0, "v", dueAt(100)), backup.Record(controlled, 0))
	const cause = `the group "other" serves it`
	all, err := inspectorOf(c).Status(t.Context())
	c.Must(err)
	if !strings.Contains(all[0].Refusal, cause) || !strings.Contains(story(c, "delay-orders/0/0"), cause) {
		t.Errorf("the status is %+v, and the story %q", all[0], story(c, "delay-orders/0/0"))
	}
	clustertest.ExpectError(t, inspectorOf(c).List(t.Context(), inspect.Filter{}, nil, nil), cause)
}

func TestExplainKnowsAMirroredControlRecord(t *testing.T) {
	c := withHistory(t)
	pause := partition.Command{Action: partition.Pause}
	c.Produce(pause.Record("delay-orders", [16]byte{1}, 0))
	c.Checkpoint("delay-orders", 0, offsets.Checkpoint{Epoch: 1, Confirmed: true, Low: 9, Read: 9, Floor: 9, Frontier: offsets.NoFrontier})
	clustertest.Expect(t, "story", story(c, "delay-orders/0/8"), "control@0/8")
}
