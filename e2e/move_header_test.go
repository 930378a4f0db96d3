package e2e_test

import (
	"testing"
	"time"

	"example.com/kdelay/offsets"
)

func TestAMoveKeepsItsRecordAndRevivesNothingInWhicheverPartitionItLands(t *testing.T) {
	t.Parallel()
	for name, partition := range map[string]int32{"in the same": 0, "in another": 1} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 2, stampedByBroker)
			target := w.watch(orders.target)
			relay := w.startRelay()
			move := func(id string, headers ...string) {
				w.produceInTurn(inPartition(partition, record(orders.delay, "move", append(headers, "delay-move="+id)...)))
			}
			sooner := record(orders.delay, "sooner", "delay-id=sooner", "deliver-after=30d", "trace=7")
			sooner.Key = []byte("42")
			w.produceInTurn(
				sooner,
				record(orders.delay, "cancelled", "delay-id=cancelled", "deliver-after=30d"),
				record(orders.delay, "", "delay-cancel=cancelled"),
				record(orders.delay, "twice", "delay-id=twice", "deliver-after=30d"),
			)
			due := time.Now().Add(2 * time.Second).Truncate(time.Millisecond)
			move("sooner", "deliver-at="+timeHeader(due))
			move("cancelled", "deliver-after=0s")
			move("not yet", "deliver-after=0s")
			move("twice", "deliver-after=1h")
			move("twice", "deliver-at=2100-01-01T00:00:00Z")
			move("twice")
			w.produce(record(orders.delay, "not yet", "delay-id=not yet", "deliver-at=2101-01-01T00:00:00Z"))

			got := target.expect("sooner")[0]
			w.expectDueAt(got, due)
			if string(got.Key) != "42" || got.header("trace") != "7" || got.header("delay-source") != sourceOf(sooner) || got.Partition != 0 {
				t.Errorf("it arrived in partition %d with the key %q and the headers %q", got.Partition, got.Key, got.Headers)
			}
			deadLetters := w.watch(w.deadLetters)
			w.expectReason(deadLetters.expect("move")[0], "bad-header", "delay-move")
			move("sooner", "deliver-after=0s")

			// A move of a repeat acts on one occurrence, also when it is read again.
			w.produceInTurn(record(orders.delay, "repeat", "delay-id=repeat", "delay-repeat=36500d", "deliver-after=30d"))
			move("repeat", "deliver-after=0s")
			target.expect("sooner", "repeat")
			w.stop(relay)
			w.must(relay.Wipe())
			w.start(relay)

			w.produce(record(orders.delay, "last", "delay-id=last", "deliver-after=1s"))
			target.expect("sooner", "repeat", "last")
			w.awaitCheckpoints(orders, func(partition int32, c offsets.Checkpoint) bool {
				return partition == 1 || c.Pending == 3 && c.NextDue == time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
			})
			deadLetters.expect("move")
		})
	}
}

func TestDocsMove(t *testing.T) {
	needsKcat(t)
	w := newWorld(t)
	orders := w.route("orders", 3, stampedByBroker)
	w.startRelay()
	w.produce(record(orders.delay, "close", "delay-id=order-42", "deliver-after=30m"))

	before := time.Now().Truncate(time.Millisecond)
	w.runDocShell(w.docCode("headers.md", "Moves", "delay-orders", orders.delay, "45m", "2s")[0])

	got := w.watch(orders.target).expect("close")[0]
	if due := w.timeIn(got, "delay-due"); due.Before(before.Add(2*time.Second)) || due.After(got.seen) {
		t.Errorf("moved by 2 s at %v, it was due at %v and came at %v", before, due, got.seen)
	}
}
