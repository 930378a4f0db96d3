package story

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// The stories of cleanStories.
const (
	moved = iota
	cancelled
	repeated
	unnamed
)

// cleanStories have gone as they should. Each first step is sent at 100 ms,
// stamped at 105 and acknowledged at 110.
func cleanStories() []story {
	sent := func(kind Kind, atMs int64, arrivals ...arrival) step {
		return step{Step: Step{Kind: kind, Partition: 2, Delay: time.Second}, sentMs: atMs, ackedMs: atMs + 10, offset: 7, arrivals: arrivals}
	}
	return []story{
		moved:     {true, []step{sent(At, 100), sent(After, 500, arrived("story-0", 505, 1505, 1505))}},
		cancelled: {true, []step{sent(At, 100), sent(Cancel, 1089)}},
		repeated: {true, []step{sent(Repeat, 100,
			arrived("story-2", 105, 1105, 1110),
			arrived("story-2", 105, 2105, 4500), // after an outage
			arrived("story-2", 105, 5105, 5110),
		), sent(Cancel, 5500)}},
		unnamed: {false, []step{sent(Default, 100, arrived("", 105, 1105, 1200))}},
	}
}

func arrived(id string, sentMs, dueMs, stampMs int64) arrival {
	return arrival{source: "delay-orders/2/7", id: id, sentMs: sentMs, dueMs: dueMs, stampMs: stampMs, seenMs: stampMs + 5}
}

func TestTheJudgeFindsEachFaultAndNoOther(t *testing.T) {
	add := func(got arrival) func([]step) {
		return func(s []step) { s[0].arrivals = append(s[0].arrivals, got) }
	}
	for name, c := range map[string]struct {
		story int
		spoil func([]step)
		want  harness.Fault
	}{
		"nothing wrong":          {moved, func([]step) {}, ""},
		"stamped 1 ms early":     {moved, func(s []step) { s[1].arrivals[0].stampMs-- }, harness.Early},
		"seen 1 ms early":        {moved, func(s []step) { s[1].arrivals[0].seenMs = 1504 }, harness.Early},
		"the last is missing":    {moved, func(s []step) { s[1].arrivals = nil }, harness.Lost},
		"the replaced one came":  {moved, add(arrived("story-0", 105, 1100, 1100)), Undead},
		"a shorter delay":        {moved, func(s []step) { s[1].arrivals[0].dueMs-- }, harness.Changed},
		"another id":             {moved, func(s []step) { s[1].arrivals[0].id = "story-1" }, harness.Changed},
		"another source":         {moved, func(s []step) { s[1].offset++ }, harness.Changed},
		"the cancelled one came": {cancelled, add(arrived("story-1", 105, 1100, 1100)), Undead},
		"a late cancel won":      {cancelled, func(s []step) { s[1].ackedMs = 1100 }, ""},
		"a late cancel lost":     {cancelled, func(s []step) { s[1].ackedMs = 1100; add(arrived("story-1", 105, 1100, 1100))(s) }, ""},
		"the cancel came":        {cancelled, func(s []step) { s[1].arrivals = []arrival{{}} }, harness.Changed},
		"twice":                  {unnamed, add(arrived("", 105, 1105, 1300)), harness.Doubled},
		"twice, at a later time": {unnamed, add(arrived("", 105, 2105, 2105)), harness.Doubled},
		"counted from a copy":    {unnamed, func(s []step) { s[0].arrivals[0] = arrived("", 111, 1111, 1200) }, harness.Changed},
		"counted from before":    {unnamed, func(s []step) { s[0].arrivals[0] = arrived("", 99, 1099, 1200) }, harness.Changed},
		"one time twice":         {repeated, add(arrived("story-2", 105, 5105, 5200)), harness.Doubled},
		"after its cancel":       {repeated, add(arrived("story-2", 105, 6105, 6105)), Undead},
		"a time skipped":         {repeated, func(s []step) { s[0].arrivals = slices.Delete(s[0].arrivals, 1, 2) }, harness.Lost},
		"drift":                  {repeated, func(s []step) { s[0].arrivals[2].dueMs++ }, harness.Changed},
		"a missed time made up":  {repeated, func(s []step) { s[0].arrivals[2].dueMs = 3105 }, harness.Changed},
		"an occurrence early":    {repeated, func(s []step) { s[0].arrivals[2].stampMs = 5104 }, harness.Early},
	} {
		stories := cleanStories()
		c.spoil(stories[c.story].steps)
		want := map[harness.Fault]int{}
		if c.want != "" {
			want[c.want] = 1
		}
		if v := judge("delay-orders", stories, 0); !maps.Equal(v.Faults, want) || (v.Err() == nil) != (c.want == "") {
			t.Errorf("%s: found %v (%v), want %v", name, v.Faults, v.Err(), want)
		}
	}
}

func TestTheVerdictReadsAsOneLine(t *testing.T) {
	const want = "5 records and 2 cancels sent, 5 delivered (3 by repeats), 2 superseded in time and 0 later, " +
		"0 early, 0 lost, 0 doubled, 0 changed, 0 delivered though superseded; late by 2.4s (most)"
	if got := judge("delay-orders", cleanStories(), 0).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestABookCatchesARelayThatIgnoresIDsAndTimes(t *testing.T) {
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
	book, err := Open(kafka, "delay-orders", "orders")
	check(err)
	defer book.Close()

	// It forwards each record once and at once, as due in an hour.
	relay, err := kafka.Follow("delay-orders", func(in *kgo.Record, _ time.Time) {
		if harness.Header(in, "delay-cancel") == "" {
			check(kafka.Client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: in.Value, Headers: []kgo.RecordHeader{
				{Key: "delay-source", Value: fmt.Appendf(nil, "%s/%d/%d", in.Topic, in.Partition, in.Offset)},
				{Key: "delay-source-id", Value: []byte(harness.Header(in, "delay-id"))},
				{Key: "delay-sent", Value: []byte(in.Timestamp.Format(time.RFC3339Nano))},
				{Key: "delay-due", Value: []byte(in.Timestamp.Add(time.Hour).Format(time.RFC3339Nano))},
			}}).FirstErr())
		}
	})
	check(err)
	defer relay.Close()

	book.Tell(Step{Kind: After, Delay: time.Hour}, Step{Kind: Cancel, Partition: 1})
	book.Tell(Step{Kind: Repeat, Delay: time.Hour})
	check(book.Flush(ctx))
	check(kafka.Client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("9/0")}).FirstErr())
	check(relay.CatchUp(ctx))
	check(book.target.CatchUp(ctx))

	want := map[harness.Fault]int{harness.Early: 2, Undead: 1, harness.Lost: 1, harness.Changed: 1}
	if v := book.Judge(); !maps.Equal(v.Faults, want) || !strings.Contains(v.Examples[Undead], "1: cancel") {
		t.Errorf("found %v, want %v:\n%v", v.Faults, want, v.Err())
	}
	brief, cancelBrief := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancelBrief()
	if book.Finish(brief, "group") == nil {
		t.Error("Finish returned although nothing is settled")
	}
}
