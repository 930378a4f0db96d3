package e2e_test

import (
	"errors"
	"testing"
	"time"
)

func TestNewTopicsAndPartitionsArePickedUp(t *testing.T) {
	w := newWorld(t)
	relay := w.startRelay()

	orders := w.route("orders", 1)
	target := w.watch(orders.target)
	created := time.Now()
	w.produce(record(orders.delay, "new topic", dueIn(0)))
	t.Logf("a new topic took %v", target.expect("new topic")[0].seen.Sub(created))

	added, err := w.kafka.Admin.UpdatePartitions(w.ctx(), 3, orders.delay)
	w.must(errors.Join(err, added.Error()))
	w.must(w.kafka.WaitForPartitions(w.ctx(), orders.delay, 3))
	created = time.Now()
	w.must(w.client().ProduceSync(w.ctx(), inPartition(2, record(orders.delay, "new partition", dueIn(0)))).FirstErr())
	t.Logf("a new partition took %v", target.expect("new topic", "new partition")[1].seen.Sub(created))
	w.awaitShares(orders, 3, relay)
}

func TestOnlyTopicsThatStartWithThePrefixAreRead(t *testing.T) {
	w := newWorld(t)
	w.prefix = "delay" + w.number + "."
	orders := w.route("orders", 1)
	lookalikes := []string{"my-" + orders.delay, "delay" + w.number + "x" + orders.target}
	for _, topic := range lookalikes {
		w.createTopic(topic, 1)
		w.produce(record(topic, "not for the relay", dueIn(0)))
	}
	w.startRelay()

	w.produce(record(orders.delay, "for the relay", "deliver-after=1s"))

	w.watch(orders.target).expect("for the relay")
	for _, topic := range lookalikes {
		w.awaitSetting(topic, "message.timestamp.type", "CreateTime")
	}
}

func TestADeletedTopicStopsNoOther(t *testing.T) {
	w := newWorld(t)
	doomed, healthy := w.route("doomed", 2), w.route("healthy", 1)
	relay := w.startRelay()
	traffic := w.startTraffic(w.ledger(healthy))
	w.sendLoad(w.ledger(doomed), 2000, 0, 10*time.Second)
	w.awaitMetricThat(relay, positive, "kdelay_delivered_total", "topic="+doomed.delay)

	w.deleteTopic(doomed.delay)

	w.awaitMetric(relay, 1, "kdelay_owned_partitions")
	traffic.finish()
	w.awaitNoProblem(relay)
}

func TestARecreatedTopicStartsAfresh(t *testing.T) {
	t.Parallel()
	for name, stopped := range map[string]bool{"while the relay runs": false, "while it is stopped": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 1)
			target := w.watch(orders.target)
			relay := w.startRelay()
			w.produce(
				record(orders.delay, "old", "deliver-after=0s"),
				record(orders.delay, "goes with the topic", "deliver-after=30d"),
				record(orders.delay, "old", "deliver-after=0s"),
			)
			target.expect("old", "old")

			if stopped {
				w.stop(relay)
			}
			w.deleteTopic(orders.delay)
			w.createTopic(orders.delay, 1)
			// The old checkpoint would call these offsets and times settled.
			yesterday := dueIn(-24 * time.Hour)
			w.must(w.client().ProduceSync(w.ctx(),
				record(orders.delay, "new 0", yesterday), record(orders.delay, "new 1", yesterday),
				record(orders.delay, "new 2", yesterday), record(orders.delay, "new 3", yesterday),
			).FirstErr())
			if stopped {
				w.start(relay)
			}

			target.expect("old", "old", "new 0", "new 1", "new 2", "new 3")
			w.awaitPending(relay, orders, 0)
			w.awaitSettled(orders)
			w.awaitSetting(orders.delay, "message.timestamp.type", "LogAppendTime")
		})
	}
}

func TestACompactedDelayTopicIsRefusedUntilMended(t *testing.T) {
	w := newWorld(t)
	orders, healthy := w.route("orders", 1, "cleanup.policy=compact,delete"), w.route("healthy", 1)
	target := w.watch(orders.target)
	waits := record(orders.delay, "waits", dueIn(0))
	waits.Key = []byte("k")
	w.produce(waits, record(healthy.delay, "goes on", "deliver-after=1s"))

	relay := w.startRelay()
	w.awaitProblem(relay, "topic")
	w.awaitLog(relay, orders.delay, "kafka-configs", "cleanup.policy=delete")
	w.watch(healthy.target).expect("goes on")
	target.expect()

	w.alterTopic(orders.delay, "cleanup.policy", "delete")
	target.expect("waits")
	w.awaitNoProblem(relay)
}

func TestATopicThatMerelyHasThePrefixIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	statistics, healthy := w.names("statistics"), w.route("healthy", 1)
	w.createTopic(statistics.delay, 1)
	w.produce(record(statistics.delay, "flight 7 is late"))

	relay := w.startRelay()
	w.awaitProblem(relay, "ignored")
	w.awaitLog(relay, statistics.delay)

	w.produce(record(healthy.delay, "no time"))
	w.watch(w.deadLetters).expect("no time")
	w.stop(relay)
	w.awaitSetting(statistics.delay, "message.timestamp.type", "CreateTime")
	if commits := w.commits(statistics); len(commits) > 0 {
		t.Errorf("the relay committed %v", commits)
	}
}

func TestADelayTopicWhoseNameGivesAClosedTargetIsRefused(t *testing.T) {
	w := newWorld(t)
	loop := w.prefix + w.deadLetters
	w.createTopic(loop, 1)
	w.produce(record(loop, "v", dueIn(0)))

	healthy := w.route("healthy", 1)

	relay := w.startRelay()

	w.awaitProblem(relay, "topic")
	w.awaitLog(relay, loop+" cannot be a delay topic", "is the dead-letter topic")
	w.expectCommand("check", nil, 1, "FAIL", loop+" cannot be a delay topic")
	w.produce(record(healthy.delay, "no time"))
	w.watch(w.deadLetters).expect("no time")
	w.awaitSetting(loop, "message.timestamp.type", "CreateTime")
}
