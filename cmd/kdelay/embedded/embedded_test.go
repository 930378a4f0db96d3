package embedded_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/kdelay/cmd/kdelay/embedded"
)

func start(t *testing.T, options ...kgo.Opt) (address string, client *kgo.Client) {
	t.Helper()
	cluster, err := embedded.Start(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	address = cluster.ListenAddrs()[0]
	client, err = kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.ConsumeTopics("events"))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return address, client
}

func TestStampsFromWhenTheTopicAsks(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"topic ids": kversion.Stable(), "topic names": kversion.V2_4_0()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, client := start(t, kgo.MaxVersions(versions), kgo.ProducerLinger(0))
			old := time.Now().Add(-2 * time.Hour).Truncate(time.Millisecond)
			produce := func() {
				if err := client.ProduceSync(ctx, &kgo.Record{Topic: "events", Timestamp: old}).FirstErr(); err != nil {
					t.Fatal(err)
				}
			}

			produce()
			admin := kadm.NewClient(client)
			setting := kadm.AlterConfig{Name: "message.timestamp.type", Value: new("LogAppendTime")}
			if _, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{setting}, "events"); err != nil {
				t.Fatal(err)
			}
			const stamped = 500 // enough batches for some to straddle a millisecond
			before := time.Now().Truncate(time.Millisecond)
			for range stamped {
				produce()
			}
			after := time.Now()

			for seen := 0; seen <= stamped; {
				fetches := client.PollFetches(ctx)
				if err := fetches.Err(); err != nil {
					t.Fatal(err)
				}
				for _, r := range fetches.Records() {
					byBroker := r.Attrs.TimestampType() == 1
					if r.Offset == 0 && (byBroker || !r.Timestamp.Equal(old)) {
						t.Errorf("the record from before the setting has %v (by the broker: %v), want %v", r.Timestamp, byBroker, old)
					}
					if r.Offset > 0 && (!byBroker || r.Timestamp.Before(before) || r.Timestamp.After(after)) {
						t.Fatalf("offset %d has %v (by the broker: %v), want %v to %v", r.Offset, r.Timestamp, byBroker, before, after)
					}
					seen++
				}
			}
			offsets, err := admin.ListOffsetsAfterMilli(ctx, before.UnixMilli(), "events")
			if found, _ := offsets.Lookup("events", 0); err != nil || found.Offset != 1 {
				t.Errorf("the first offset since the setting is %+v (%v), want 1", found, err)
			}
		})
	}
}

func TestOutlivesABrowser(t *testing.T) {
	address, client := start(t)
	if response, err := http.Get("http://" + address); err == nil {
		_ = response.Body.Close()
		t.Error("the broker answered HTTP")
	}
	if err := client.Ping(t.Context()); err != nil {
		t.Error(err)
	}
}
