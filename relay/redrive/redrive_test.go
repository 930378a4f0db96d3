package redrive

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/deadletter"
)

const receiptTopic = clustertest.DeadLetterTopic + "-redriven"

// withDeadLetters has n of them for delay-orders, with the values 0, 1 and so on.
func withDeadLetters(t *testing.T, n int) *clustertest.Cluster {
	c := clustertest.New(t)
	c.Create("delay-orders", 1)
	c.Create(clustertest.DeadLetterTopic, 2)
	var letters []*kgo.Record
	for i := range n {
		letters = append(letters, clustertest.DeadLetter(fmt.Sprint(i), fmt.Sprint("delay-orders/0/", 100+i), "target-unavailable"))
	}
	c.Produce(letters...)
	return c
}

// redrive returns each report as value:outcome.
func redrive(c *clustertest.Cluster, options Options) string {
	c.Helper()
	var reports []string
	c.Must(Run(c.Context(), c.Config, options, func(r Result) error {
		reports = append(reports, fmt.Sprintf("%.8s:%s", r.Record.Value, r.Outcome))
		return nil
	}))
	slices.Sort(reports)
	return strings.Join(reports, " ")
}

func expectEachOnce(c *clustertest.Cluster, n int) {
	c.Helper()
	records := c.Committed("delay-orders")
	distinct := map[string]bool{}
	for _, record := range records {
		distinct[string(record.Value)] = true
	}
	clustertest.Expect(c, "records", len(records), n)
	clustertest.Expect(c, "distinct records", len(distinct), n)
}

func TestRedriveSendsEachOnceWhateverTheFilters(t *testing.T) {
	for _, guarantee := range []relay.Guarantee{relay.ExactlyOnce, relay.AtLeastOnce} {
		t.Run(string(guarantee), func(t *testing.T) {
			c := withDeadLetters(t, 5)
			c.Config.Guarantee = guarantee
			other := clustertest.DeadLetter("5", "delay-orders/0/9", "target-denied")
			other.Partition = 1
			c.Produce(other)
			for _, step := range []struct {
				filter inspect.Filter
				want   string
			}{
				{inspect.Filter{Topics: []string{"delay-other"}}, ""},
				{inspect.Filter{Key: []byte("key-3")}, "3:sent"},
				{inspect.Filter{ID: []byte("id-1")}, "1:sent"},
				{inspect.Filter{Reasons: []string{"target-denied"}}, "5:sent"},
				{inspect.Filter{At: []inspect.Location{{Topic: clustertest.DeadLetterTopic, Offset: 3}, {Topic: "delay-orders", Offset: 104}}}, "3:already-sent 4:sent"},
				{inspect.Filter{}, "0:sent 1:already-sent 2:sent 3:already-sent 4:already-sent 5:already-sent"},
			} {
				clustertest.Expect(t, fmt.Sprintf("%+v", step.filter), redrive(c, Options{Filter: step.filter}), step.want)
			}
			expectEachOnce(c, 6)
		})
	}
}

func TestDryRunWritesNothing(t *testing.T) {
	c := withDeadLetters(t, 2)
	clustertest.Expect(t, "outcomes", redrive(c, Options{DryRun: true}), "0:would-send 1:would-send")
	expectEachOnce(c, 0)
	if _, err := c.DescribeTopic(t.Context(), receiptTopic); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("a dry run made the receipts' topic: %v", err)
	}
}

func TestRedriveAfterACrashInATransaction(t *testing.T) {
	c := withDeadLetters(t, 2)
	c.Create(receiptTopic, 1, "cleanup.policy=compact")
	letter := deadletter.Parse(c.Committed(clustertest.DeadLetterTopic)[0], c.TopicID(clustertest.DeadLetterTopic))
	receipt, err := deadletter.NewReceipt(letter, inspect.Location{Topic: "delay-orders"}).Record(receiptTopic)
	c.Must(err)
	c.Begin(receiptTopic, clustertest.NewRecord("delay-orders", 0, "0"), receipt)

	clustertest.Expect(t, "outcomes", redrive(c, Options{}), "0:sent 1:sent")
	expectEachOnce(c, 2)
}

func TestALaterRedriveFencesAnEarlierOne(t *testing.T) {
	const letters = batchRecords + 10
	c := withDeadLetters(t, letters)
	// The later run does the rest while the earlier one is between batches.
	later := sync.OnceFunc(func() { redrive(c, Options{}) })
	err := Run(t.Context(), c.Config, Options{}, func(Result) error { later(); return nil })
	if !errors.Is(err, ErrFenced) {
		t.Errorf("the earlier run ended with %v", err)
	}
	expectEachOnce(c, letters)
}

func TestRedriveGoesOnPastRecordsThatCannotGo(t *testing.T) {
	c := withDeadLetters(t, 2)
	c.Create("payments", 1)
	c.Create("delay-small", 1, "max.message.bytes=1000")
	large := []byte("oversize")
	for range 100 {
		large = append(large, rand.Text()...)
	}
	c.Produce(
		clustertest.DeadLetter("before", "delay-small/0/0", "target-unavailable"),
		&kgo.Record{Topic: clustertest.DeadLetterTopic, Value: large, Headers: clustertest.DeadLetter("", "delay-small/0/1", "rejected").Headers},
		clustertest.DeadLetter("after", "delay-small/7/2", "target-unavailable"),
		clustertest.DeadLetter("forged", "payments/0/0", "target-unavailable"),
		clustertest.DeadLetter("orphan", "delay-gone/0/0", "target-unavailable"),
		clustertest.NewRecord(clustertest.DeadLetterTopic, 0, "stray"),
	)
	clustertest.Expect(t, "outcomes", redrive(c, Options{}), "0:sent 1:sent after:sent before:sent forged:skipped orphan:refused oversize:refused stray:skipped")
	expectEachOnce(c, 2)
	clustertest.Expect(t, "delay-small", clustertest.ValuesOf(c.Committed("delay-small")), "before after")
	clustertest.Expect(t, "payments", clustertest.ValuesOf(c.Committed("payments")), "")
}

func TestReceiptsDoNotOutliveTheirDeadLetterTopic(t *testing.T) {
	c := withDeadLetters(t, 1)
	clustertest.Expect(t, "first", redrive(c, Options{}), "0:sent")
	_, err := c.Admin.DeleteTopic(t.Context(), clustertest.DeadLetterTopic)
	c.Must(err)
	c.Create(clustertest.DeadLetterTopic, 1)
	c.Producer = c.NewProducer()
	c.Produce(clustertest.DeadLetter("new", "delay-orders/0/1", "target-unavailable"))
	clustertest.Expect(t, "second", redrive(c, Options{}), "new:sent")
}

func TestRedriveRefusesReceiptsThatItCannotTrust(t *testing.T) {
	for phrase, test := range map[string]struct{ setting, value string }{
		"cleanup.policy=compact": {"retention.ms=86400000", ""},
		"newer format":           {"cleanup.policy=compact", `{"version":2,"dead_letter":7}`},
		"damaged":                {"cleanup.policy=compact", `{"version":1,"dead_letter":"x"}`},
	} {
		t.Run(phrase, func(t *testing.T) {
			c := withDeadLetters(t, 1)
			c.Create(receiptTopic, 1, test.setting)
			c.Produce(&kgo.Record{Topic: receiptTopic, Key: []byte("kdelay-receipt:"), Value: []byte(test.value)})
			clustertest.ExpectError(t, Run(t.Context(), c.Config, Options{}, func(Result) error { return nil }), phrase)
			expectEachOnce(c, 0)
		})
	}
}
