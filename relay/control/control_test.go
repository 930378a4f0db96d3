package control_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/control"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/partition"
)

const topic = "delay-mail"

func setUp(t *testing.T, partitions int32) (*clustertest.Cluster, *control.Controller) {
	c := clustertest.New(t)
	c.Create("mail", 1)
	c.Create(topic, partitions)
	controller, err := control.New(c.Config)
	c.Must(err)
	t.Cleanup(controller.Close)
	return c, controller
}

// written returns how many records each partition has.
func written(c *clustertest.Cluster) string {
	c.Helper()
	logs, err := c.Logs(c.Context(), topic)
	c.Must(err)
	var ends []int64
	for _, log := range logs {
		ends = append(ends, log.End)
	}
	return fmt.Sprint(ends)
}

type namedBalancer struct {
	kgo.GroupBalancer
	name string
}

func (b namedBalancer) ProtocolName() string { return b.name }

// join adds a member to the group that takes up nothing by itself.
func join(c *clustertest.Cluster, protocol string) *kgo.Client {
	c.Helper()
	assigned := make(chan struct{}, 10)
	member := c.NewProducer(kgo.ConsumerGroup(c.Config.Group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.Balancers(namedBalancer{kgo.CooperativeStickyBalancer(), protocol}),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assigned <- struct{}{} }))
	<-assigned
	return member
}

// takeUp commits as an owner does once it has read a partition's first record.
func takeUp(c *clustertest.Cluster, member *kgo.Client, number int32) {
	checkpoint := offsets.Checkpoint{TopicID: c.TopicID(topic), Epoch: 1, Confirmed: true, Controls: offsets.Controls{Through: 1}}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = c.Config.Group
	request.MemberID, request.Generation = member.GroupMetadata()
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, TopicID: checkpoint.TopicID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
		{Partition: number, LeaderEpoch: -1, Metadata: new(checkpoint.Metadata())},
	}}}
	response, err := request.RequestWith(c.Context(), member)
	c.Must(err)
	c.Must(kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
}

func TestAControlGoesToEveryPartitionOrToItsSourceAlone(t *testing.T) {
	c, controller := setUp(t, 3)
	result, err := controller.Pause(t.Context(), topic)
	c.Must(err)
	clustertest.Expect(t, "no relay", result.NoRelay, true)
	_, err = controller.Cancel(t.Context(), topic, inspect.Filter{Source: inspect.Location{Topic: topic, Partition: 1}})
	c.Must(err)
	clustertest.Expect(t, "records", written(c), "[1 2 1]")
}

func TestAControlWaitsForEveryPartitionAndFindsAddedOnes(t *testing.T) {
	c, controller := setUp(t, 2)
	member := join(c, group.Protocol)
	takeUp(c, member, 0)
	var causes []string
	controller.OnWait = func(cause string) {
		if causes = append(causes, cause); len(causes) == 1 {
			added, err := c.Admin.UpdatePartitions(t.Context(), 3, topic)
			c.Must(errors.Join(err, added.Error()))
		}
		takeUp(c, member, int32(len(causes)))
	}
	result, err := controller.Pause(t.Context(), topic)
	c.Must(err)
	if result.NoRelay || len(causes) != 2 {
		t.Fatalf("got %+v after %q", result, causes)
	}
	clustertest.ExpectError(t, errors.New(causes[0]), "has not taken it up in partition 1 of "+topic)
	clustertest.ExpectError(t, errors.New(causes[1]), "partition 2 of "+topic)
	clustertest.Expect(t, "records", written(c), "[1 1 1]")
}

func TestAControlGivesUpWithTheCause(t *testing.T) {
	c, controller := setUp(t, 1)
	c.Create("sms", 1)
	c.Create("delay-sms", 2)
	join(c, group.Protocol)
	controller.Timeout = 3 * time.Second
	_, err := controller.Resume(t.Context(), "delay-sms")
	clustertest.ExpectError(t, err, "is written and holds")
	clustertest.ExpectError(t, err, "no relay of group kdelay has been assigned partitions 0, 1 of delay-sms")
}

func TestNothingIsWrittenBesideTheFirstRelease(t *testing.T) {
	c, controller := setUp(t, 1)
	join(c, "cooperative-sticky")
	_, err := controller.Pause(t.Context(), topic)
	clustertest.ExpectError(t, err, "relay of the first release")
	c.Must(controller.ConfirmCancel(t.Context(), topic, []byte("a")))
	clustertest.Expect(t, "records", written(c), "[0]")
}

func TestNothingIsWrittenToAnotherGroupsTopic(t *testing.T) {
	c, controller := setUp(t, 2)
	backup := partition.Backup{Group: "other", Checkpoint: offsets.Checkpoint{TopicID: c.TopicID(topic), Epoch: 1, Confirmed: true}}
	c.Produce(backup.Record(topic, 0))
	_, err := controller.SetRate(t.Context(), topic, 5)
	clustertest.ExpectError(t, err, `the group "other" serves it`)
	clustertest.Expect(t, "records", written(c), "[1 0]")
}

func TestNothingIsWrittenToATopicThatMerelyMatchesARoute(t *testing.T) {
	c, controller := setUp(t, 1)
	c.Create("delay-statistics", 1)
	c.Produce(clustertest.NewRecord("delay-statistics", 0, "flight 7 is late"))
	_, err := controller.Pause(t.Context(), "delay-statistics")
	clustertest.ExpectError(t, err, c.Rules().WhyIgnored("delay-statistics"))
	clustertest.Expect(t, "records", len(c.Committed("delay-statistics")), 1)
}

func TestFiltersAreRefusedAtTheLimitThoughNoRelayHasReadThem(t *testing.T) {
	c, controller := setUp(t, 1)
	const read, unread = control.MaxFilters - 25_000, 25_000 - 1
	c.Checkpoint(topic, 0, offsets.Checkpoint{Epoch: 1, Confirmed: true, Controls: offsets.Controls{Filters: read}})
	keys := make([][]byte, unread)
	for i := range keys {
		keys[i] = fmt.Append(nil, i)
	}
	_, err := controller.CancelKeys(t.Context(), topic, keys)
	c.Must(err)
	c.Produce(clustertest.NewRecord(topic, 0, "counts as no filter", "deliver-after=1h"))

	_, err = controller.Move(t.Context(), topic, inspect.Filter{}, control.Now())
	c.Must(err)
	_, err = controller.Cancel(t.Context(), topic, inspect.Filter{})
	clustertest.ExpectError(t, err, "100000 cancels and moves are waiting")
	_, err = controller.Pause(t.Context(), topic)
	c.Must(err)
	clustertest.Expect(t, "records", written(c), fmt.Sprint([]int{unread + 3}))
}

func TestAPartialWriteSaysWhetherToRepeat(t *testing.T) {
	c, controller := setUp(t, 2)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Partitions: []int32{1}, Err: kerr.InvalidRecord, Count: -1})
	_, err := controller.Pause(t.Context(), topic)
	clustertest.ExpectError(t, err, "cannot write to partition 1 of "+topic)
	clustertest.ExpectError(t, err, "safe to repeat")
	_, err = controller.Move(t.Context(), topic, inspect.Filter{}, control.By(time.Hour))
	clustertest.ExpectError(t, err, "would shift some records twice")
}
