package harness_test

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

func TestTheLedgerCatchesAFaultyRelay(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "delay-orders", "orders"))
	defer cluster.Close()
	kafka, err := harness.Connect(cluster.ListenAddrs())
	check(err)
	defer kafka.Close()
	ledger, err := kafka.NewLedger(harness.LedgerOptions{DelayTopic: "delay-orders", Target: "orders"})
	check(err)
	defer ledger.Close()

	// This relay forwards at once. It drops record 3, repeats 4 and spoils 5.
	relay, err := kafka.Follow("delay-orders", func(in *kgo.Record, _ time.Time) {
		dueMs, err := strconv.ParseInt(harness.Header(in, "deliver-at"), 10, 64)
		check(err)
		copies := 1
		switch string(in.Key) {
		case "3":
			copies = 0
		case "4":
			copies = 2
		case "5":
			in.Value[50]++
		}
		for range copies {
			check(kafka.Client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Key: in.Key, Value: in.Value, Headers: []kgo.RecordHeader{
				{Key: "delay-source", Value: fmt.Appendf(nil, "%s/%d/%d", in.Topic, in.Partition, in.Offset)},
				{Key: "delay-sent", Value: []byte(in.Timestamp.Format(time.RFC3339Nano))},
				{Key: "delay-due", Value: []byte(time.UnixMilli(dueMs).UTC().Format(time.RFC3339Nano))},
			}}).FirstErr())
		}
	})
	check(err)
	defer relay.Close()

	check(ledger.Send(ctx, harness.Load{Records: 10}))
	check(ledger.Send(ctx, harness.Load{Records: 1, MinDelay: 24 * time.Hour}))
	check(relay.CatchUp(ctx))
	want := map[harness.Fault]int{harness.Lost: 1, harness.Doubled: 1, harness.Changed: 1, harness.Early: 1}
	check(harness.Poll(ctx, func() error {
		if report := ledger.Audit(); !maps.Equal(report.Faults, want) {
			return fmt.Errorf("found %v, want %v", report.Faults, want)
		}
		return nil
	}))

	brief, cancelBrief := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancelBrief()
	if ledger.Wait(brief) == nil {
		t.Error("Wait returned although a record never came")
	}
}

func TestTheLedgerCatchesARelayThatIgnoresIDsAndTimes(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "delay-orders", "orders"))
	defer cluster.Close()
	kafka, err := harness.Connect(cluster.ListenAddrs())
	check(err)
	defer kafka.Close()
	ledger, err := kafka.NewLedger(harness.LedgerOptions{DelayTopic: "delay-orders", Target: "orders", Group: "group"})
	check(err)
	defer ledger.Close()

	// It forwards each record once and at once, as due in an hour.
	relay, err := kafka.Follow("delay-orders", func(in *kgo.Record, _ time.Time) {
		if harness.Header(in, "delay-cancel") == "" {
			check(kafka.Client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Key: in.Key, Value: in.Value, Headers: []kgo.RecordHeader{
				{Key: "delay-source", Value: fmt.Appendf(nil, "%s/%d/%d", in.Topic, in.Partition, in.Offset)},
				{Key: "delay-source-id", Value: []byte(harness.Header(in, "delay-id"))},
				{Key: "delay-sent", Value: []byte(in.Timestamp.Format(time.RFC3339Nano))},
				{Key: "delay-due", Value: []byte(in.Timestamp.Add(time.Hour).Format(time.RFC3339Nano))},
			}}).FirstErr())
		}
	})
	check(err)
	defer relay.Close()

	ledger.Tell(harness.Step{Kind: harness.After, Delay: time.Hour}, harness.Step{Kind: harness.Cancel, Partition: 1})
	ledger.Tell(harness.Step{Kind: harness.Repeat, Delay: time.Hour})
	check(kafka.Client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Key: []byte("9")}).FirstErr())

	want := map[harness.Fault]int{harness.Early: 2, harness.Undead: 1, harness.Lost: 1, harness.Changed: 1}
	check(harness.Poll(ctx, func() error {
		if report := ledger.Audit(); !maps.Equal(report.Faults, want) || !strings.Contains(report.Examples[harness.Undead], "1: cancel") {
			return fmt.Errorf("found %v, want %v:\n%w", report.Faults, want, report.Err())
		}
		return nil
	}))
	brief, cancelBrief := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancelBrief()
	if ledger.Finish(brief) == nil {
		t.Error("Finish returned although nothing is settled")
	}
}
