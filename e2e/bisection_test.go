package e2e_test

import (
	"fmt"
	"math/bits"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A broker that validates schemas refuses a whole batch, for a cause that no
// topic setting shows, and need not say which record it was.
func TestARefusedBatchIsBisectedAndOnlyTheCulpritsAreDeadLettered(t *testing.T) {
	t.Parallel()
	for _, guarantee := range []string{"exactly-once", "at-least-once"} {
		t.Run(guarantee, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 1, stampedByBroker)
			const records = 500
			culprits := []string{"000", "137", "138", "499"}
			var good []string
			due := dueIn(0)
			w.produceMany(records, func(i int) *kgo.Record {
				value := fmt.Sprintf("%03d", i)
				if !slices.Contains(culprits, value) {
					good = append(good, value)
				}
				return record(orders.delay, value, due)
			})
			proxy := w.proxy()
			var refused, refusedWithOthers atomic.Int64
			proxy.RefuseBatches(orders.target, func(batch []*kgo.Record) *kerr.Error {
				if !slices.ContainsFunc(batch, func(r *kgo.Record) bool { return slices.Contains(culprits, string(r.Value)) }) {
					return nil
				}
				if refused.Add(1); len(batch) > 1 {
					refusedWithOthers.Add(1)
				}
				return kerr.InvalidRecord
			})

			relay := w.startRelay(through(proxy, "--guarantee", guarantee)...)

			w.awaitSettled(orders)
			for topic, want := range map[string][]string{orders.target: good, w.deadLetters: culprits} {
				in := w.watch(topic)
				w.must(in.follower.CatchUp(w.ctx()))
				got := valuesOf(in.atLeast(len(want)))
				if guarantee == "at-least-once" { // what was written beside a refused batch is written again
					got = slices.Compact(slices.Sorted(slices.Values(got)))
				}
				if !slices.Equal(got, want) {
					t.Errorf("%s has %q, want %q", topic, got, want)
				}
			}
			for _, letter := range w.watch(w.deadLetters).atLeast(len(culprits)) {
				w.expectReason(letter, "rejected", "INVALID_RECORD")
			}
			w.awaitNoProblem(relay)
			t.Logf("finding %d culprits among %d records took %d refusals", len(culprits), records, refused.Load())
			if refusedWithOthers.Load() == 0 {
				t.Error("no culprit shared a batch, so there was nothing to bisect")
			}
			if most := 2 * len(culprits) * bits.Len(records); int(refused.Load()) > most {
				t.Errorf("halving would take at most %d", most)
			}
		})
	}
}
