package inspect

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
)

func deadLetter(value, source, reason string) *kgo.Record {
	record := newRecord(deadLetterTopic, 0, value, "deliver-after=1s", "delay-id=id-"+value, "delay-source="+source, "delay-error="+reason)
	record.Key = []byte("key-" + value)
	return record
}

// withDeadLetters has n of them for delay-orders, with the values 0, 1 and so on.
func withDeadLetters(t *testing.T, n int) *cluster {
	c := newCluster(t)
	c.create("delay-orders", 1)
	c.create(deadLetterTopic, 2)
	var letters []*kgo.Record
	for i := range n {
		letters = append(letters, deadLetter(fmt.Sprint(i), fmt.Sprint("delay-orders/0/", 100+i), reasonUnavailable))
	}
	c.produce(letters...)
	return c
}

// redrive returns each report as value:outcome.
func (c *cluster) redrive(options RedriveOptions) string {
	c.Helper()
	var reports []string
	c.must(c.Redrive(c.Context(), options, func(r Redriven) error {
		reports = append(reports, fmt.Sprintf("%.8s:%s", r.Record.Value, r.Outcome))
		return nil
	}))
	slices.Sort(reports)
	return strings.Join(reports, " ")
}

func (c *cluster) expectEachOnce(n int) {
	c.Helper()
	records := c.committed("delay-orders")
	distinct := map[string]bool{}
	for _, record := range records {
		distinct[string(record.Value)] = true
	}
	expect(c, "records", len(records), n)
	expect(c, "distinct records", len(distinct), n)
}

func TestRedriveSendsEachOnceWhateverTheFilters(t *testing.T) {
	for _, guarantee := range []relay.Guarantee{relay.ExactlyOnce, relay.AtLeastOnce} {
		t.Run(string(guarantee), func(t *testing.T) {
			c := withDeadLetters(t, 5)
			c.cfg.Guarantee = guarantee
			other := deadLetter("5", "delay-orders/0/9", reasonDenied)
			other.Partition = 1
			c.produce(other)
			for _, step := range []struct {
				filter Filter
				want   string
			}{
				{Filter{Topics: []string{"delay-other"}}, ""},
				{Filter{Key: []byte("key-3")}, "3:sent"},
				{Filter{ID: []byte("id-1")}, "1:sent"},
				{Filter{Reasons: []string{reasonDenied}}, "5:sent"},
				{Filter{At: []Location{{deadLetterTopic, 0, 3}, {"delay-orders", 0, 104}}}, "3:already-sent 4:sent"},
				{Filter{}, "0:sent 1:already-sent 2:sent 3:already-sent 4:already-sent 5:already-sent"},
			} {
				expect(t, fmt.Sprintf("%+v", step.filter), c.redrive(RedriveOptions{Filter: step.filter}), step.want)
			}
			c.expectEachOnce(6)
		})
	}
}

func TestDryRunWritesNothing(t *testing.T) {
	c := withDeadLetters(t, 2)
	expect(t, "outcomes", c.redrive(RedriveOptions{DryRun: true}), "0:would-send 1:would-send")
	c.expectEachOnce(0)
	if _, err := c.describeTopic(t.Context(), c.receiptTopic()); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("a dry run made the receipts' topic: %v", err)
	}
}

func TestRedriveAfterACrashInATransaction(t *testing.T) {
	c := withDeadLetters(t, 2)
	c.must(c.ensureReceiptTopic(t.Context()))
	letter := readDeadLetter(c.committed(deadLetterTopic)[0], c.topicID(deadLetterTopic))
	receipt, err := newReceipt(letter, Location{Topic: "delay-orders"}).record(c.receiptTopic())
	c.must(err)
	c.begin(c.receiptTopic(), newRecord("delay-orders", 0, "0"), receipt)

	expect(t, "outcomes", c.redrive(RedriveOptions{}), "0:sent 1:sent")
	c.expectEachOnce(2)
}

func TestALaterRedriveFencesAnEarlierOne(t *testing.T) {
	const letters = redriveBatchRecords + 10
	c := withDeadLetters(t, letters)
	// The later run does the rest while the earlier one is between batches.
	later := sync.OnceFunc(func() { c.redrive(RedriveOptions{}) })
	err := c.Redrive(t.Context(), RedriveOptions{}, func(Redriven) error { later(); return nil })
	if !errors.Is(err, ErrOvertaken) {
		t.Errorf("the earlier run ended with %v", err)
	}
	c.expectEachOnce(letters)
}

func TestRedriveGoesOnPastRecordsThatCannotGo(t *testing.T) {
	c := withDeadLetters(t, 2)
	c.create("payments", 1)
	c.create("delay-small", 1, "max.message.bytes=1000")
	large := []byte("oversize")
	for range 100 {
		large = append(large, rand.Text()...)
	}
	c.produce(
		deadLetter("before", "delay-small/0/0", reasonUnavailable),
		&kgo.Record{Topic: deadLetterTopic, Value: large, Headers: deadLetter("", "delay-small/0/1", reasonRejected).Headers},
		deadLetter("after", "delay-small/7/2", reasonUnavailable),
		deadLetter("forged", "payments/0/0", reasonUnavailable),
		deadLetter("orphan", "delay-gone/0/0", reasonUnavailable),
		newRecord(deadLetterTopic, 0, "stray"),
	)
	expect(t, "outcomes", c.redrive(RedriveOptions{}), "0:sent 1:sent after:sent before:sent forged:skipped orphan:refused oversize:refused stray:skipped")
	c.expectEachOnce(2)
	expect(t, "delay-small", valuesOf(c.committed("delay-small")), "before after")
	expect(t, "payments", valuesOf(c.committed("payments")), "")
}

func TestReceiptsDoNotOutliveTheirDeadLetterTopic(t *testing.T) {
	c := withDeadLetters(t, 1)
	expect(t, "first", c.redrive(RedriveOptions{}), "0:sent")
	_, err := c.admin.DeleteTopic(t.Context(), deadLetterTopic)
	c.must(err)
	c.Inspector = c.inspector(func(*relay.Config) {})
	c.create(deadLetterTopic, 1)
	c.producer = c.newProducer()
	c.produce(deadLetter("new", "delay-orders/0/1", reasonUnavailable))
	expect(t, "second", c.redrive(RedriveOptions{}), "new:sent")
}

func TestRedriveRefusesReceiptsThatItCannotTrust(t *testing.T) {
	for phrase, test := range map[string]struct{ setting, value string }{
		"cleanup.policy=compact": {"retention.ms=86400000", ""},
		"newer format":           {"cleanup.policy=compact", `{"version":2,"dead_letter":7}`},
		"damaged":                {"cleanup.policy=compact", `{"version":1,"dead_letter":"x"}`},
	} {
		t.Run(phrase, func(t *testing.T) {
			c := withDeadLetters(t, 1)
			c.create(c.receiptTopic(), 1, test.setting)
			c.produce(&kgo.Record{Topic: c.receiptTopic(), Key: []byte(receiptKeyPrefix), Value: []byte(test.value)})
			expectError(t, c.Redrive(t.Context(), RedriveOptions{}, func(Redriven) error { return nil }), phrase)
			c.expectEachOnce(0)
		})
	}
}

func TestReceiptFormat(t *testing.T) {
	letter := &DeadLetter{Location: Location{deadLetterTopic, 2, 41}, topicID: [16]byte{0: 0xab, 15: 1}}
	record, err := newReceipt(letter, Location{"delay-orders", 1, 7}).record("receipts")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "key", string(record.Key), "kdelay-receipt:ab000000000000000000000000000001/2/41")
	expect(t, "value", string(record.Value), `{"version":1,"topic_id":"ab000000000000000000000000000001","dead_letter":"kdelay-dead-letters/2/41","to":"delay-orders/1/7"}`)
}
