package e2e_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// Other tests prove nothing if the proxy's faults do not reach its clients.
func TestTheProxy(t *testing.T) {
	t.Parallel()
	begin := func(t *testing.T) (*world, *harness.Proxy, *kgo.Client) {
		w := newWorld(t)
		proxy := w.proxy()
		return w, proxy, w.client(kgo.SeedBrokers(proxy.Addrs()...))
	}

	t.Run("carries all of a relay's requests", func(t *testing.T) {
		w, proxy, _ := begin(t)
		proxy.SetClientID("renamed")
		proxy.SetLatency(10 * time.Millisecond)
		orders := w.route("orders", 2)
		ledger := w.ledger(orders)
		w.startRelay(through(proxy)...)
		w.sendLoad(ledger, 100, 0, 0)
		w.audit(ledger)

		for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.Fetch, kmsg.Produce, kmsg.EndTxn} {
			if proxy.Count(key) == 0 {
				t.Errorf("no %s came through the proxy", key.Name())
			}
		}
		groups, err := w.kafka.Admin.DescribeGroups(w.ctx(), w.group)
		w.must(err)
		if got := groups[w.group].Members[0].ClientID; got != "renamed" {
			t.Errorf("the broker sees the client id %q", got)
		}
	})

	t.Run("caps and removes versions", func(t *testing.T) {
		w, proxy, client := begin(t)
		proxy.CapVersion(kmsg.Metadata, 8)
		proxy.RemoveAPI(kmsg.ListGroups)

		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(w.ctx(), client)
		w.must(err)
		if metadata.Version != 8 {
			t.Errorf("Metadata has version %d", metadata.Version)
		}
		if _, err := kmsg.NewPtrListGroupsRequest().RequestWith(w.ctx(), client); err == nil {
			t.Error("ListGroups is still served")
		}
	})

	t.Run("refuses one topic's records", func(t *testing.T) {
		w, proxy, client := begin(t)
		topics := w.route("orders", 1)
		mend := proxy.RefuseProduce(topics.target, kerr.InvalidRecord)

		for _, result := range client.ProduceSync(w.ctx(), record(topics.target, "refused"), record(topics.delay, "taken")) {
			if errors.Is(result.Err, kerr.InvalidRecord) != (result.Record.Topic == topics.target) {
				t.Errorf("writing to %s gave %v", result.Record.Topic, result.Err)
			}
		}
		mend()
		w.must(client.ProduceSync(w.ctx(), record(topics.target, "later")).FirstErr())
		w.watch(topics.target).expect("later")
		w.watch(topics.delay).expect("taken")
	})

	t.Run("forwards requests while a response is withheld", func(t *testing.T) {
		w, proxy, client := begin(t)
		release := make(chan struct{})
		harness.Intercept(proxy, func(_ *kmsg.ListGroupsRequest, call *harness.Call) { call.Until = release })
		broker := client.SeedBrokers()[0]
		var requests sync.WaitGroup
		errs := make([]error, 3)
		for i := range errs {
			requests.Go(func() { _, errs[i] = broker.Request(w.Context(), kmsg.NewPtrListGroupsRequest()) })
		}

		w.eventually(func() error {
			if proxy.Count(kmsg.ListGroups) < len(errs) {
				return errors.New("requests wait for the first response")
			}
			return nil
		})
		close(release)
		requests.Wait()
		w.must(errors.Join(errs...))
	})

	t.Run("delays and black-holes", func(t *testing.T) {
		w, proxy, client := begin(t)
		topic := w.route("orders", 1).target
		w.must(client.ProduceSync(w.ctx(), record(topic, "connects")).FirstErr())
		proxy.SetLatency(100 * time.Millisecond)
		proxy.DelayProduce(topic, 200*time.Millisecond)
		began := time.Now()
		w.must(client.ProduceSync(w.ctx(), record(topic, "slow")).FirstErr())
		if took := time.Since(began); took < 300*time.Millisecond {
			t.Errorf("the write took only %v", took)
		}

		heal := proxy.BlackHole(0)
		client.Produce(w.Context(), record(topic, "held up"), nil)
		brief, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if client.Flush(brief) == nil || !slices.Equal(w.ends(topic), []int64{2}) {
			t.Error("a write passed the black hole")
		}
		heal()
		w.watch(topic).expect("connects", "slow", "held up")
	})
}
