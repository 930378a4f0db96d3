package e2e_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// These tests imitate managed services with a proxy in front of the broker.

// expectCommand runs a command in this world, and checks its exit status and
// that one line of its output has all the phrases.
func (w *world) expectCommand(command string, flags []string, status int, phrases ...string) outcome {
	w.Helper()
	got := w.kdelay(append(strings.Fields(command), w.flags(flags...)...)...)
	said := slices.ContainsFunc(strings.Split(got.stdout+got.stderr, "\n"), func(line string) bool { return hasAll(line, phrases...) })
	if got.status != status || !said {
		w.Errorf("%s: want status %d and %q, got %d and:\n%s%s", command, status, phrases, got.status, got.stdout, got.stderr)
	}
	return got
}

// expectRefusal waits until a relay exits over the lack of topic ids.
func (w *world) expectRefusal(relay *harness.Relay) {
	w.Helper()
	status, err := relay.Wait(w.ctx())
	w.must(err)
	if status != 1 || !strings.Contains(w.logOf(relay), "has no topic ids") {
		w.Errorf("the relay exited with status %d, and must say that there are no topic ids", status)
	}
}

// awaitRefreshes waits until the relay has described its topics n more times.
func (w *world) awaitRefreshes(proxy *harness.Proxy, n int) {
	w.Helper()
	want := proxy.Count(kmsg.DescribeConfigs) + n
	w.eventually(func() error {
		if got := proxy.Count(kmsg.DescribeConfigs); got < want {
			return fmt.Errorf("%d refreshes are still to come", want-got)
		}
		return nil
	})
}

func zeroTopicIDs(response kmsg.Response) {
	topics := response.(*kmsg.MetadataResponse).Topics
	for i := range topics {
		topics[i].TopicID = [16]byte{}
	}
}

func TestABrokerWithoutTopicIDsIsRefused(t *testing.T) {
	w := newWorld(t)
	orders, refunds := w.route("orders", 1), w.route("refunds", 1)
	w.createTopic(w.deadLetters, 1)
	w.produce(record(orders.delay, "order", dueIn(0)), record(refunds.delay, "refund", dueIn(0)))
	proxy := w.proxy()
	proxy.CapVersion(kmsg.Metadata, 8)

	relay := w.newRelay(through(proxy)...)
	w.must(relay.Start())
	w.expectRefusal(relay)
	for _, command := range []string{"check", "status", "list", "list --dead-letters", "explain " + orders.delay + "/0/0", "redrive"} {
		w.expectCommand(command, through(proxy), 1, "has no topic ids")
	}
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.CreateTopics, kmsg.IncrementalAlterConfigs, kmsg.TxnOffsetCommit} {
		if proxy.Count(key) > 0 {
			t.Errorf("%s was sent to a cluster that is refused", key.Name())
		}
	}
}

func TestOneBrokerWithoutTopicIDsIsEnough(t *testing.T) {
	t.Parallel()
	w := emptyWorld(t)
	brokers, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(1, w.names("orders").delay))
	w.must(err)
	w.Cleanup(brokers.Close)
	w.connect(brokers.ListenAddrs())
	proxy := w.proxy()
	harness.Intercept(proxy, func(_ *kmsg.MetadataRequest, call *harness.Call) {
		if call.Broker == 2 {
			call.OnResponse(zeroTopicIDs)
		}
	})

	relay := w.newRelay(through(proxy)...)
	w.must(relay.Start())
	w.expectRefusal(relay)
	w.expectCommand("check", through(proxy), 1, "FAIL", "broker 2", "has no topic ids")
	if proxy.Count(kmsg.CreateTopics) > 0 {
		t.Error("the relay began its work before it had asked every broker")
	}
}

func TestARelayStopsWhenTopicIDsGoMissing(t *testing.T) {
	w := newWorld(t)
	orders, refunds := w.route("orders", 1), w.route("refunds", 1)
	proxy := w.proxy()
	relay := w.startRelay(through(proxy)...)
	w.produce(record(orders.delay, "order", "deliver-after=30d"), record(refunds.delay, "refund", "deliver-after=30d"))
	w.awaitPending(relay, orders, 1)
	w.awaitPending(relay, refunds, 1)

	mend := harness.Intercept(proxy, func(_ *kmsg.MetadataRequest, call *harness.Call) { call.OnResponse(zeroTopicIDs) })
	w.expectRefusal(relay)

	mend()
	w.start(relay)
	w.awaitPending(relay, orders, 1)
	w.awaitPending(relay, refunds, 1)
}

// enforcePolicy refuses to create a topic for whose configs violation has words.
func enforcePolicy(proxy *harness.Proxy, violation func(configs map[string]string) string) (remove func()) {
	return harness.Answer(proxy, func(request *kmsg.CreateTopicsRequest) kmsg.Response {
		topic, configs := request.Topics[0], map[string]string{}
		for _, config := range topic.Configs {
			configs[config.Name] = *config.Value
		}
		words := violation(configs)
		if words == "" {
			return nil
		}
		response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
		response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: &words}}
		return response
	})
}

func TestTopicsAreCreatedWithTheLargestSizeThatAPolicyAllows(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	proxy := w.proxy()
	enforcePolicy(proxy, func(configs map[string]string) string {
		if size, _ := strconv.Atoi(configs["max.message.bytes"]); size > 8<<20 {
			return "max.message.bytes is limited to 8 MiB"
		}
		return ""
	})
	w.expectCommand("check", through(proxy), 0, "does not exist yet", "max.message.bytes=8388608")

	relay := w.startRelay(through(proxy)...)
	w.awaitSetting(w.deadLetters, "max.message.bytes", "8388608")
	w.awaitSetting(w.deadLetters, "retention.ms", "-1")
	w.produce(record(orders.delay, "no time"), record(orders.delay, "behind it", "deliver-after=0s"))
	w.watch(w.deadLetters).expect("no time")
	w.watch(orders.target).expect("behind it")
	w.awaitNoProblem(relay)

	w.expectCommand("redrive", through(proxy), 0, "Sent 1 dead letter")
	w.awaitSetting(w.deadLetters+"-redriven", "max.message.bytes", "8388608")
}

func TestATopicThatAPolicyForbidsIsReportedInTheBrokersWords(t *testing.T) {
	w := newWorld(t)
	w.route("orders", 1)
	const words = "topics are created in the portal"
	forbid := func(map[string]string) string { return words }
	proxy := w.proxy()
	allow := enforcePolicy(proxy, forbid)
	w.expectCommand("check", through(proxy), 1, "FAIL", w.deadLetters, words)

	relay := w.startRelay(through(proxy)...)
	w.awaitProblem(relay, "dead-letters")
	w.awaitLog(relay, "level=ERROR", w.deadLetters, words)

	allow()
	w.awaitSetting(w.deadLetters, "retention.ms", "-1")
	w.awaitNoProblem(relay)

	enforcePolicy(proxy, forbid)
	w.expectCommand("redrive", through(proxy), 1, w.deadLetters+"-redriven", words)
}

func TestARevertedTimestampTypeIsAProblem(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	relay := w.startRelay()
	w.awaitSetting(orders.delay, "message.timestamp.type", "LogAppendTime")
	w.awaitNoProblem(relay)

	_, err := w.kafka.Admin.AlterTopicConfigs(w.ctx(), []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "message.timestamp.type"}}, orders.delay)
	w.must(err)

	w.awaitProblem(relay, "topic")
	w.awaitLog(relay, orders.delay, "message.timestamp.type=LogAppendTime", "reverts", "KafkaTopic")
	w.awaitSetting(orders.delay, "message.timestamp.type", "LogAppendTime")
	w.produce(record(orders.delay, "still served", "deliver-after=0s"))
	w.watch(orders.target).expect("still served")
}

// spoilConfigs changes what DescribeConfigs says of some topics.
func spoilConfigs(proxy *harness.Proxy, spoil func(*kmsg.DescribeConfigsResponseResource), topics ...string) (mend func()) {
	return harness.Rewrite(proxy, func(_ *kmsg.DescribeConfigsRequest, response *kmsg.DescribeConfigsResponse) {
		for i, resource := range response.Resources {
			if slices.Contains(topics, resource.ResourceName) {
				spoil(&response.Resources[i])
			}
		}
	})
}

func failConfigs(resource *kmsg.DescribeConfigsResponseResource) {
	resource.ErrorCode, resource.ErrorMessage, resource.Configs = kerr.InvalidRequest.Code, new("not on this plan"), nil
}

func omitConfig(name string) func(*kmsg.DescribeConfigsResponseResource) {
	return func(resource *kmsg.DescribeConfigsResponseResource) {
		resource.Configs = slices.DeleteFunc(resource.Configs, func(config kmsg.DescribeConfigsResponseResourceConfig) bool { return config.Name == name })
	}
}

func TestADelayTopicOfUnknownRetentionIsRefusedUntilItIsKnown(t *testing.T) {
	t.Parallel()
	for phrase, spoil := range map[string]func(*kmsg.DescribeConfigsResponseResource){
		"not on this plan": failConfigs,
		"retention.ms":     omitConfig("retention.ms"),
	} {
		t.Run(phrase, func(t *testing.T) {
			w := newWorld(t)
			orders, healthy := w.route("orders", 1), w.route("healthy", 1)
			target := w.watch(orders.target)
			w.produce(record(orders.delay, "waits", dueIn(0)), record(healthy.delay, "goes on", dueIn(0)))
			proxy := w.proxy()
			mend := spoilConfigs(proxy, spoil, orders.delay)

			relay := w.startRelay(through(proxy)...)
			w.awaitProblem(relay, "topic")
			w.awaitLog(relay, orders.delay, "retention is unknown", phrase)
			w.watch(healthy.target).expect("goes on")
			target.expect()
			w.expectCommand("check", through(proxy), 1, "FAIL", orders.delay, phrase)

			// A slow machine only makes the gaps longer.
			w.awaitRefreshes(proxy, 1)
			began := time.Now()
			w.awaitRefreshes(proxy, 2)
			if took := time.Since(began); took < time.Second {
				t.Errorf("the relay asked twice more within %v, so it does not back off", took)
			}

			mend()
			target.expect("waits")
			w.awaitNoProblem(relay)
		})
	}
}

func TestAServedTopicKeepsItsLastKnownRetention(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1, "retention.ms=3000", "segment.ms=1000", "message.timestamp.type=LogAppendTime")
	proxy := w.proxy()
	relay := w.startRelay(through(proxy)...)
	w.awaitShares(orders, 1, relay)

	spoilConfigs(proxy, omitConfig("retention.ms"), orders.delay)
	w.awaitProblem(relay, "topic")
	w.awaitLog(relay, orders.delay, "retention that it last had")

	w.produce(record(orders.delay, "outlasts retention", "deliver-after=30d"))
	w.awaitMetricThat(relay, positive, "kdelay_copies_total", "topic="+orders.delay)
}

func TestUnreportedRetentionIsNotCalledUnlimited(t *testing.T) {
	w := newWorld(t)
	orders, receipts := w.route("orders", 1), w.deadLetters+"-redriven"
	for _, topic := range []string{w.deadLetters, receipts} {
		w.createTopic(topic, 1, "retention.ms=86400000")
	}
	proxy := w.proxy()
	spoilConfigs(proxy, omitConfig("retention.ms"), w.deadLetters, receipts)
	spoilConfigs(proxy, omitConfig("retention.bytes"), orders.delay)

	w.expectCommand("check", through(proxy), 0, "warn", w.deadLetters, "does not report retention.ms")
	w.expectCommand("check", through(proxy), 0, "warn", orders.delay, "does not report retention.bytes")
	w.expectCommand("redrive", through(proxy), 1, receipts, "does not report retention.ms")
	w.awaitLog(w.startRelay(through(proxy)...), "problem=topic", orders.delay, "does not report retention.bytes")
}

func TestCheckValidatesTheChangeOfTimestamps(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	proxy := w.proxy()
	w.expectCommand("check", through(proxy), 0, orders.delay, "the relay will set")
	w.awaitSetting(orders.delay, "message.timestamp.type", "CreateTime")

	allow := harness.Rewrite(proxy, func(_ *kmsg.IncrementalAlterConfigsRequest, response *kmsg.IncrementalAlterConfigsResponse) {
		response.Resources[0].ErrorCode, response.Resources[0].ErrorMessage = kerr.PolicyViolation.Code, new("timestamps are fixed")
	})
	w.expectCommand("check", through(proxy), 1, "FAIL", orders.delay, "LogAppendTime", "timestamps are fixed")
	allow()

	proxy.RemoveAPI(kmsg.IncrementalAlterConfigs)
	w.expectCommand("check", through(proxy), 1, "FAIL", orders.delay, "LogAppendTime", "IncrementalAlterConfigs")
	w.awaitLog(w.startRelay(through(proxy)...), "problem=topic", orders.delay, "IncrementalAlterConfigs")
}

func TestAuthorizedOperationsAreAskedSeldomAndOnlyForTheRelaysTopics(t *testing.T) {
	w := newWorld(t)
	orders, refunds := w.route("orders", 1), w.names("refunds")
	w.createTopic(w.deadLetters, 1)
	w.createTopic("unrelated"+w.number, 1)
	asked := map[string]*atomic.Int32{orders.delay: {}, orders.target: {}, refunds.delay: {}, refunds.target: {}, w.deadLetters: {}}
	proxy := w.proxy()
	harness.Rewrite(proxy, func(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) {
		for _, topic := range response.Topics {
			if !request.IncludeTopicAuthorizedOperations {
				return
			} else if count := asked[*topic.Topic]; count != nil {
				count.Add(1)
			} else {
				t.Errorf("the relay asked what it may do to %s", *topic.Topic)
			}
		}
	})
	w.startRelay(through(proxy)...)

	w.route("refunds", 1)
	w.produce(record(refunds.delay, "new topic", dueIn(0)))
	w.watch(refunds.target).expect("new topic")
	w.awaitRefreshes(proxy, 2)
	for _, topic := range []string{orders.delay, orders.target, refunds.delay, w.deadLetters} {
		if got := asked[topic].Load(); got != 1 {
			t.Errorf("the relay asked %d times for %s, want once", got, topic)
		}
	}

	proxy.RefuseProduce(orders.target, kerr.TopicAuthorizationFailed)
	w.produce(record(orders.delay, "refused", dueIn(0)))
	w.eventually(func() error {
		if asked[orders.target].Load() == 1 {
			return fmt.Errorf("the relay has not asked again for %s, which refused a write", orders.target)
		}
		return nil
	})
}
