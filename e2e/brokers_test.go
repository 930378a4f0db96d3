package e2e_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// rewriteTopic lets rewrite change each Metadata response that describes a topic.
func rewriteTopic(proxy *harness.Proxy, name string, rewrite func(*kmsg.MetadataResponse, *kmsg.MetadataResponseTopic)) (remove func()) {
	return harness.Rewrite(proxy, func(_ *kmsg.MetadataRequest, response *kmsg.MetadataResponse) {
		for i, topic := range response.Topics {
			if topic.Topic != nil && *topic.Topic == name {
				rewrite(response, &response.Topics[i])
			}
		}
	})
}

func TestASilentBrokerKeepsNoOtherPartitionFromBeingTakenUp(t *testing.T) {
	t.Parallel()
	const second = 1 // in the proxy's order
	story := func(w *world, silence func(*harness.Proxy) (heal func())) {
		orders := w.route("orders", 2, stampedByBroker)
		target := w.watch(orders.target)
		w.produce(record(orders.delay, "reachable", dueIn(0)), inPartition(1, record(orders.delay, "cut off", dueIn(0))))

		// The one broker, under another name, plays a second that leads partition 1
		// and coordinates neither the group nor a transaction.
		const secondID = 99
		proxy, err := harness.StartProxy([]string{w.addrs[0], strings.Replace(w.addrs[0], "127.0.0.1", "localhost", 1)})
		w.must(err)
		w.Cleanup(proxy.Close)
		addr := netip.MustParseAddrPort(proxy.Addrs()[second])
		harness.Rewrite(proxy, func(_ *kmsg.MetadataRequest, response *kmsg.MetadataResponse) {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: secondID, Host: addr.Addr().String(), Port: int32(addr.Port())})
		})
		harness.Intercept(proxy, func(request *kmsg.ApiVersionsRequest, call *harness.Call) {
			request.ClusterID, request.NodeID, call.Edited = nil, -1, true // or a newer broker says that it is not the one meant
		})
		rewriteTopic(proxy, orders.delay, func(_ *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
			for i := range topic.Partitions {
				if p := &topic.Partitions[i]; p.Partition == 1 {
					p.Leader, p.Replicas, p.ISR = secondID, []int32{secondID}, []int32{secondID}
				}
			}
		})
		heal := silence(proxy)
		relay := w.newRelay("--brokers", proxy.Addrs()[0])
		w.must(relay.Start())

		target.expect("reachable")
		w.awaitLog(relay, "problem=", "partition 1 of "+orders.delay)

		heal()
		target.expect("reachable", "cut off")
	}
	t.Run("it lists no offsets", func(t *testing.T) {
		story(newWorld(t), func(proxy *harness.Proxy) func() {
			healed := make(chan struct{})
			harness.Intercept(proxy, func(_ *kmsg.ListOffsetsRequest, call *harness.Call) {
				if call.Broker == second {
					call.Until = healed
				}
			})
			return func() { close(healed) }
		})
	})
	// A client also sends it some of the requests that any broker could answer.
	t.Run("it answers nothing", func(t *testing.T) {
		story(newWorld(t), func(proxy *harness.Proxy) func() { return proxy.BlackHole(second) })
	})
}

func TestALaggingBrokersOldPartitionCountDoesNoHarm(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 3, stampedByBroker)
	// The backlog needs no further word from the partition's leader, and each
	// delivery writes a copy to a partition that the broker has not heard of.
	const records = 200
	w.produceMany(records, func(i int) *kgo.Record {
		return inPartition(2, record(jobs.delay, fmt.Sprint(i), fmt.Sprint("delay-id=", i), "deliver-after=0s", "delay-repeat=30d"))
	})
	arrivals := w.followNumbers(jobs.target)
	proxy := w.proxy()
	relay := w.startRelay(through(proxy, "--rate", jobs.delay+"=25")...)
	w.awaitMetricThat(relay, positive, "kdelay_delivered_total")

	// The group's assignment still has that partition, as the rebalance is held up.
	caughtUp := make(chan struct{})
	harness.Intercept(proxy, func(_ *kmsg.JoinGroupRequest, call *harness.Call) { call.Until = caughtUp })
	var stale atomic.Int64
	catchUp := rewriteTopic(proxy, jobs.delay, func(_ *kmsg.MetadataResponse, topic *kmsg.MetadataResponseTopic) {
		topic.Partitions = slices.DeleteFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition > 0 })
		stale.Add(1)
	})
	w.eventually(func() error {
		if relay.Running() && stale.Load() < 2 {
			return errors.New("the relay has yet to see the old partition count")
		}
		return nil
	})
	time.Sleep(time.Second) // for a delivery to fall into
	catchUp()
	close(caughtUp)

	w.must(relay.WaitReady(w.ctx()))
	arrivals.expectEachOnce(records)
	w.awaitPending(relay, jobs, records)
	w.awaitShares(jobs, 3, relay)
}
