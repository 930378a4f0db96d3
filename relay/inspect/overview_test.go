package inspect_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

func TestOverviewFindsOpenTransactionsAndMissingTargets(t *testing.T) {
	c := clustertest.New(t)
	c.Create("orders", 1)
	for topic, due := range map[string]time.Duration{"delay-orders": -time.Hour, "delay-mail": -time.Hour, "delay-later": time.Hour} {
		c.Create(topic, 2)
		c.Checkpoint(topic, 0, offsets.Checkpoint{Pending: 1, NextDue: time.Now().Add(due).UnixMilli()})
	}
	c.Produce(clustertest.NewRecord("delay-orders", 1, "committed"))
	c.Begin("open", clustertest.NewRecord("delay-orders", 1, "open"))

	got, err := inspectorOf(c).Overview(t.Context())
	c.Must(err)
	clustertest.Expect(t, "topics", len(got.Topics), 3)
	clustertest.Expect(t, "open transactions", fmt.Sprint(got.OpenTransactions), "[delay-orders/1/1]")
	clustertest.Expect(t, "missing targets", fmt.Sprint(got.MissingTargets), "[mail]")
	clustertest.Expect(t, "dead-letter topics", len(got.DeadLetters), 0)
}

func TestOverviewCountsTheDeadLettersThatKafkaHoldsAndReadsNone(t *testing.T) {
	c := clustertest.New(t)
	c.Create(clustertest.DeadLetterTopic, 2)
	last := time.UnixMilli(time.Now().UnixMilli())
	for i := range 5 {
		letter := clustertest.DeadLetter("v", "delay-orders/0/0", "rejected")
		letter.Partition, letter.Timestamp = int32(i%2), last.Add(time.Duration(i-4)*time.Minute)
		c.Produce(letter)
	}
	c.Create("delay-orders", 1)
	c.Produce(clustertest.NewRecord("delay-orders", 0, "unread"))
	var gone kadm.Offsets
	gone.AddOffset(clustertest.DeadLetterTopic, 0, 2, -1)
	_, err := c.Admin.DeleteRecords(t.Context(), gone)
	c.Must(err)
	c.Fake.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		t.Error("it fetched records")
		return nil, nil, false
	})

	got, err := inspectorOf(c).Overview(t.Context())
	c.Must(err)
	clustertest.Expect(t, "dead letters", fmt.Sprint(got.DeadLetters),
		fmt.Sprint([]inspect.DeadLetterLog{{Topic: clustertest.DeadLetterTopic, Offsets: 3, LastWritten: last}}))
}

func TestOverviewHasEachRoutesDeadLetterTopic(t *testing.T) {
	c := clustertest.New(t)
	c.Config.Routes, c.Config.DeadLetterTopic = []relay.Route{{Source: "{team}.delay.{name}", Target: "{team}.{name}"}}, "{team}.dead"
	// One team has had no dead letter yet, and another has deleted its delay topic.
	for _, topic := range []string{"shop.delay.orders", "shop.dead", "shop.dead-redriven", "new.delay.mail", "old.dead"} {
		c.Create(topic, 1)
	}
	c.Produce(clustertest.NewRecord("shop.dead", 0, "v"), clustertest.NewRecord("shop.dead", 0, "v"), clustertest.NewRecord("old.dead", 0, "v"))

	got, err := inspectorOf(c).Overview(t.Context())
	c.Must(err)
	var logs []string
	for _, log := range got.DeadLetters {
		c.Must(log.Err)
		logs = append(logs, fmt.Sprint(log.Topic, "=", log.Offsets))
	}
	clustertest.Expect(t, "dead letters", fmt.Sprint(logs), "[old.dead=1 shop.dead=2]")
}
