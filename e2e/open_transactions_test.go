package e2e_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Like Flink, the producer opens each transaction before it commits the last. A
// record that comes due in one must arrive before the third from there commits.
// The producer waits a little for that, so lateness is counted in transactions.
func TestAProducerThatAlwaysHasATransactionOpenMakesRecordsAtMostTwoOfThemLate(t *testing.T) {
	if !fullSize {
		t.Parallel()
	}
	// The sizes of a transaction. It holds more records than one of the relay's can.
	const (
		burstRecords, burstEvery = 1000, 100 * time.Millisecond
		shortest, longest        = 2 * time.Second, 8 * time.Second
	)
	const (
		delay              = 200 * time.Millisecond
		slack              = 500 * time.Millisecond // a record due so near a transaction's end counts to the next
		wanted, mostTrials = 3, 10                  // transactions: on time in a row, and in all
	)
	for name, headers := range map[string]func(number string) []string{
		"with a default delay": func(string) []string { return nil },
		"with ids":             func(number string) []string { return []string{"delay-id=" + number, "deliver-after=" + delay.String()} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newHeavyWorld(t)
			const partitions = 2
			events := w.route("events", partitions, stampedByBroker)
			relay := w.startRelay("--default-delay", fmt.Sprint(events.delay, "=", delay))
			w.awaitShares(events, partitions, relay)
			arrivals := w.followNumbers(events.target)

			var dueBy []time.Time // by record number
			write := func(producer *kgo.Client) {
				next := time.After(burstEvery)
				burst := make([]*kgo.Record, burstRecords)
				for i := range burst {
					number := strconv.Itoa(len(dueBy) + i)
					burst[i] = inPartition(int32(i%partitions), record(events.delay, number, headers(number)...))
				}
				w.must(producer.ProduceSync(w.ctx(), burst...).FirstErr())
				for range burst {
					dueBy = append(dueBy, time.Now().Add(delay))
				}
				<-next
			}
			newProducer := func(name string) *kgo.Client {
				return w.client(kgo.TransactionalID(name+w.number), kgo.TransactionTimeout(10*time.Minute))
			}
			open, spare := newProducer("even"), newProducer("odd")
			w.must(open.BeginTransaction())
			write(open)

			var lastBegan time.Time
			var slowest time.Duration
			for onTime, trial := 0, 0; onTime < wanted; trial++ {
				if trial == mostTrials {
					t.Fatalf("after %d transactions, the first %d of %d records have arrived, and the last %d transactions were on time",
						trial, arrivals.firstMissing(), len(dueBy), onTime)
				}
				began := time.Now()
				w.must(spare.BeginTransaction())
				write(spare)
				w.must(open.EndTransaction(w.ctx(), kgo.TryCommit))
				open, spare = spare, open

				behind := func() bool {
					first := arrivals.firstMissing()
					return first < len(dueBy) && dueBy[first].Add(slack).Before(lastBegan)
				}
				for range shortest/burstEvery - 1 {
					write(open)
				}
				for behind() && time.Since(began) < longest {
					time.Sleep(10 * time.Millisecond)
				}
				if onTime++; behind() || trial < 2 { // nothing can be late yet
					onTime = 0
				}
				lastBegan, slowest = began, max(slowest, time.Since(began))
			}

			w.must(open.EndTransaction(w.ctx(), kgo.TryCommit))
			w.awaitSettled(events)
			t.Logf("with transactions of %v to %v, records were up to %v late", shortest, slowest, arrivals.expectEachOnce(len(dueBy)))
		})
	}
}
