package e2e_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/kafka"
)

// The stories of this test take turns on one cluster, which is dear to start.
func TestOnThreeBrokers(t *testing.T) {
	needsKafka(t, "the embedded broker has no replication")
	t.Parallel()
	cluster, err := kafka.Start(t.Context(), kafka.Options{
		Version: kafkaVersion, Brokers: 3, HeapMiB: 384, Brief: true,
		Settings: map[string]string{"broker.session.timeout.ms": "6000", "broker.heartbeat.interval.ms": "500"},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
	})

	t.Run("records wait for a target that is short of replicas", func(t *testing.T) {
		w := newWorldOn(t, cluster)
		orders := w.names("orders")
		w.createTopic(orders.delay, 1)
		w.createTopicOn(orders.target, [][]int32{{0, 2}}, "min.insync.replicas", "2")
		healthy := w.route("healthy", 1)
		relay := w.startRelay()

		w.must(cluster.Stop(w.ctx(), 2))

		w.outlastOutage(relay, orders, healthy, func() { w.must(cluster.Restart(w.ctx(), 2)) })
	})

	t.Run("a leaderless partition that holds up a topic with ids is named", func(t *testing.T) {
		w := newWorldOn(t, cluster)
		orders := w.names("orders")
		w.createTopic(orders.target, 1)
		w.createTopicOn(orders.delay, [][]int32{{0}, {2}}, "min.insync.replicas", "1", "message.timestamp.type", "LogAppendTime")
		target := w.watch(orders.target)
		relay := w.startRelay()
		w.produce(record(orders.delay, "pending", "delay-id=a", "deliver-after=30d"), record(orders.delay, "before", "delay-id=b", "deliver-after=0s"))
		target.expect("before")

		w.must(cluster.Stop(w.ctx(), 2))
		restart := sync.OnceFunc(func() { w.must(cluster.Restart(t.Context(), 2)) })
		defer restart() // for the next story
		w.produce(record(orders.delay, "could have a cancel there", "delay-id=c", "deliver-after=0s"))

		w.awaitLog(relay, "problem=topic", "partition 1 of "+orders.delay)
		w.awaitProblem(relay, "topic")
		w.awaitMetricThat(relay, positive, "kdelay_held_seconds", "topic="+orders.delay)
		target.expect("before")

		restart()
		target.expect("before", "could have a cancel there")
		w.awaitMetric(relay, 0, "kdelay_held_seconds", "topic="+orders.delay)
		w.awaitNoProblem(relay)
	})

	t.Run("records that an unclean election drops are rescued from the wheel", func(t *testing.T) {
		w := newWorldOn(t, cluster)
		orders := w.names("orders")
		w.createTopic(orders.target, 1)
		w.createTopicOn(orders.delay, [][]int32{{1, 2}}, "min.insync.replicas", "1", "unclean.leader.election.enable", "true")
		ledger := w.ledger(orders)
		relay := w.startRelay()
		w.sendLoad(ledger, 100, month, 2*month)
		w.flush(ledger, orders)

		// Only broker 1 gets these, and then broker 2 leads without them.
		w.must(cluster.Stop(w.ctx(), 2))
		w.sendLoad(ledger, 200, month, 2*month)
		w.flush(ledger, orders)
		cluster.Kill(1)
		w.must(cluster.Restart(w.ctx(), 2))
		w.awaitReplicas(orders.delay, 2, 1)
		w.must(cluster.Restart(w.ctx(), 1))

		w.awaitMetric(relay, 200, "kdelay_copies_total", "need=rescue")
		w.stop(relay)
		w.must(relay.Wipe())
		w.start(relay)
		w.awaitPending(relay, orders, 300)
		w.flush(ledger, orders)
	})
}

// createTopicOn creates a topic with each partition on its list of brokers, with
// settings given as name, value, name, value.
func (w *world) createTopicOn(name string, replicas [][]int32, settings ...string) {
	w.Helper()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, -1, -1
	for partition, brokers := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(partition), Replicas: brokers})
	}
	for i := 0; i < len(settings); i += 2 {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: settings[i], Value: &settings[i+1]})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(w.ctx(), w.kafka.Client)
	w.must(err)
	w.must(kerr.ErrorForCode(response.Topics[0].ErrorCode))
	w.must(w.kafka.WaitForPartitions(w.ctx(), name, len(replicas)))
}

// awaitReplicas waits until a topic's first partition has this leader, and that
// many replicas in sync.
func (w *world) awaitReplicas(topic string, leader int32, inSync int) {
	w.Helper()
	w.eventually(func() error {
		topics, err := w.kafka.Admin.ListTopics(w.ctx(), topic)
		if err = errors.Join(err, topics.Error()); err != nil {
			return err
		}
		if p := topics[topic].Partitions[0]; p.Leader != leader || len(p.ISR) != inSync {
			return fmt.Errorf("%s is led by %d, with %v in sync", topic, p.Leader, p.ISR)
		}
		return nil
	})
}
