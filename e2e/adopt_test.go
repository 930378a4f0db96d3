package e2e_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// adoption is a row of what adopt prints.
type adoption struct {
	Topic, Outcome    string
	From              string `json:"from_group"`
	Mirror, Paused    bool
	Pending, Doubtful int
}

// succeed runs a command with the world's flags, and expects exit status 0.
func (w *world) succeed(command string, args ...string) outcome {
	w.Helper()
	got := w.kdelay(append([]string{command}, w.flags(args...)...)...)
	if got.status != 0 {
		w.Fatalf("%s %q ended with %+v", command, args, got)
	}
	return got
}

func (w *world) adopt(args ...string) (rows []adoption) {
	w.Helper()
	for line := range strings.Lines(w.succeed("adopt", append(args, "--format", "json")...).stdout) {
		rows = append(rows, adoption{})
		w.must(json.Unmarshal([]byte(line), &rows[len(rows)-1]))
	}
	return rows
}

func (w *world) expectAdoption(want adoption, args ...string) {
	w.Helper()
	if got := w.adopt(args...); len(got) != 1 || got[0] != want {
		w.Fatalf("adopt %q printed %+v, want %+v", args, got, want)
	}
}

// expectNoAdoption expects adopt to refuse with a phrase. No relay may be writing to the route.
func (w *world) expectNoAdoption(r route, phrase string, args ...string) {
	w.Helper()
	before := w.ends(r.delay)
	if got := w.kdelay(append([]string{"adopt"}, w.flags(args...)...)...); got.status != 1 || !strings.Contains(got.stderr, phrase) {
		w.Fatalf("adopt %q ended with %+v, want a refusal with %q", args, got, phrase)
	}
	w.expectEnds(r, before)
}

func (w *world) expectEnds(r route, want []int64) {
	w.Helper()
	if got := w.ends(r.delay); !slices.Equal(got, want) {
		w.Fatalf("%s ends at %v, and ended at %v", r.delay, got, want)
	}
}

// expectInAnyOrder waits until a target holds just these values.
func (in *inbox) expectInAnyOrder(values ...string) []arrival {
	in.w.Helper()
	got := in.exactly(len(values))
	if sorted := slices.Sorted(slices.Values(valuesOf(got))); !slices.Equal(sorted, slices.Sorted(slices.Values(values))) {
		in.w.Fatalf("%s has %q, want %q", in.topic, sorted, values)
	}
	return got
}

// drain has all that is pending in a route delivered, and waits until it is.
func (w *world) drain(r route) {
	w.Helper()
	w.succeed("move", r.delay, "--all", "--now")
	w.awaitSettled(r)
}

// servedBefore has another group deliver one record of each partition, and leave one pending.
func (w *world) servedBefore() (orders route, group string, relay *harness.Relay, delivered, pending []string) {
	w.Helper()
	orders, group = w.route("orders", 3, stampedByBroker), "old"+w.number
	for partition, name := range []string{"a", "b", "c"} {
		delivered, pending = append(delivered, "delivered "+name), append(pending, "pending "+name)
		w.produce(
			inPartition(int32(partition), record(orders.delay, "pending "+name, "deliver-after=30d")),
			inPartition(int32(partition), record(orders.delay, "delivered "+name, "deliver-after=0s")))
	}
	relay = w.startRelay("--group", group)
	w.watch(orders.target).expectInAnyOrder(delivered...)
	return orders, group, relay, delivered, pending
}

func TestRunningRelaysTakeUpAnAdoptedTopicAndTheOldGroupIsRefusedInTurn(t *testing.T) {
	w := newWorld(t)
	orders, oldGroup, old, delivered, pending := w.servedBefore()
	relay := w.newRelay()
	w.must(relay.Start())
	w.awaitRefusedFor(relay, orders, oldGroup)
	if failures := w.failedChecks(nil); len(failures) != 1 || !hasAll(failures[0], oldGroup, "kdelay adopt "+orders.delay) {
		t.Errorf("check says %q", failures)
	}
	if got := w.kdelay(append([]string{"adopt"}, w.flags()...)...); got.status != 1 || !hasAll(got.stderr, oldGroup, "must be stopped") {
		t.Fatalf("while the old group runs, adopt ended with %+v", got)
	}
	w.succeed("pause", orders.delay, "--group", oldGroup)
	w.stop(old)
	w.expectNoAdoption(orders, `"`+w.group+`" must be stopped`, "--replay")

	before := w.ends(orders.delay)
	w.expectAdoption(adoption{Topic: orders.delay, From: oldGroup, Outcome: "would-adopt", Pending: 3, Paused: true}, "--dry-run")
	w.expectEnds(orders, before)
	w.expectAdoption(adoption{Topic: orders.delay, From: oldGroup, Outcome: "adopted", Pending: 3, Paused: true})
	w.awaitNoProblem(relay)
	w.awaitMetric(relay, 1, "kdelay_paused", "topic="+orders.delay)
	w.awaitPending(relay, orders, 3)
	if rows := w.adopt(); rows != nil || w.failedChecks(nil) != nil {
		t.Errorf("afterwards adopt prints %+v, and check says %q", rows, w.failedChecks(nil))
	}

	w.must(old.Start())
	w.awaitRefusedFor(old, orders, w.group)
	w.succeed("resume", orders.delay)
	w.drain(orders)
	w.watch(orders.target).expectInAnyOrder(slices.Concat(delivered, pending)...)

	// The topic can go back the same way, over the old group's stale commit and store.
	w.stop(relay)
	w.produce(record(orders.delay, "back", "deliver-after=0s"))
	w.expectAdoption(adoption{Topic: orders.delay, From: w.group, Outcome: "adopted", Pending: 1}, "--group", oldGroup)
	w.group = oldGroup
	w.awaitSettled(orders)
	w.watch(orders.target).expectInAnyOrder(slices.Concat(delivered, pending, []string{"back"})...)
}

// refuseWritesTo makes a command fail when it comes to write a control record to one partition.
func (w *world) refuseWritesTo(r route, partition int32) (flags []string) {
	proxy := w.proxy()
	proxy.RefuseBatches(r.delay, func(records []*kgo.Record) *kerr.Error {
		if records[0].Partition == partition && isControlRecord(records[0]) {
			return kerr.InvalidRequiredAcks
		}
		return nil
	})
	return w.flags(through(proxy)...)
}

func (w *world) failToAdopt(r route, atPartition int32) {
	w.Helper()
	if got := w.kdelay(append([]string{"adopt"}, w.refuseWritesTo(r, atPartition)...)...); got.status != 1 || !strings.Contains(got.stderr, "run this again") {
		w.Fatalf("adopt ended with %+v", got)
	}
}

func TestAnAdoptionGoesByTheCommitOfAGroupThatCrashedAndCanItselfBeCutShort(t *testing.T) {
	w := newWorld(t)
	orders, oldGroup, old, delivered, pending := w.servedBefore()
	old.Kill() // before its backups have caught up
	w.eventually(func() error {
		if got := w.kdelay(append([]string{"adopt", "--dry-run"}, w.flags()...)...); got.status != 0 {
			return errors.New(got.stderr)
		}
		return nil
	})
	w.failToAdopt(orders, 1)
	w.failToAdopt(orders, 0)
	w.expectAdoption(adoption{Topic: orders.delay, From: oldGroup, Outcome: "adopted", Pending: 3})
	w.expectAdoption(adoption{Topic: orders.delay, Outcome: "not-refused", Pending: 3}, orders.target)
	if listed := w.succeed("list", orders.delay).stdout; strings.Count(listed, "pending") != 3 || strings.Contains(listed, "delivered") {
		t.Errorf("before any relay has run, list prints:\n%s", listed)
	}
	w.startRelay()
	w.drain(orders)
	w.watch(orders.target).expectInAnyOrder(slices.Concat(delivered, pending)...)
}

func TestAdoptWithReplayDeliversAllThatKafkaHoldsAgain(t *testing.T) {
	w := newWorld(t)
	orders, oldGroup, old, delivered, pending := w.servedBefore()
	w.stop(old)
	w.expectAdoption(adoption{Topic: orders.delay, From: oldGroup, Outcome: "adopted", Pending: 6}, "--replay")
	w.startRelay()
	w.drain(orders)
	w.watch(orders.target).expectInAnyOrder(slices.Concat(delivered, delivered, pending)...)
}

func TestAdoptWorksWithItsDocumentedPermissions(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	orders, oldGroup, old, _, _ := w.servedBefore()
	w.stop(old)
	u := w.user("operator")
	w.grantAll(u.name, grant{"Describe", "topic", "delay-", "prefixed"})
	for _, g := range []grant{{"Describe", "group", "kdelay", "literal"}, {"Read", "topic", "delay-", "prefixed"}, {"Write", "topic", "delay-", "prefixed"}} {
		w.expectNoAdoption(orders, "missing permission: "+g.operation+" on "+g.resource+" "+g.in(w).name, u.flags()...)
		w.grantAll(u.name, g)
	}
	w.expectNoAdoption(orders, "missing permission: Describe on group "+oldGroup, u.flags()...)
	u.allow(kadm.NewACLs().Groups(oldGroup).Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	w.expectNoAdoption(orders, "missing permission: Read on group "+w.group, u.flags("--replay")...)
	w.expectAdoption(adoption{Topic: orders.delay, From: oldGroup, Outcome: "adopted", Pending: 3}, u.flags()...)
	w.grantAll(u.name, grant{"Read", "group", "kdelay", "literal"})
	w.expectAdoption(adoption{Topic: orders.delay, Outcome: "replayed", Pending: 6}, u.flags("--replay", orders.delay)...)
}
