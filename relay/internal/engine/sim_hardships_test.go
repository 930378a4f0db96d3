package engine_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/partition"
)

// hardship is a fault that lasts, and what the relays must get done in spite of it.
type hardship struct {
	name string
	run  func(w *world)
}

var hardships = []hardship{
	{"quota", (*world).underAQuota},
	{"slow target", (*world).withASlowTarget},
	{"failing target", (*world).withAFailingTarget},
	{"small disk", (*world).onASmallDisk},
	{"broken disk", (*world).withABrokenDisk},
	{"dead broker", (*world).withADeadBroker},
	{"open transactions", (*world).behindOpenTransactions},
	{"no dead letters", (*world).withoutDeadLetters},
	{"reverted timestamps", (*world).withRevertedTimestamps},
	{"failover", (*world).withAFailover},
	{"lagging standby", (*world).withALaggingStandby},
	{"stranger", (*world).withAStranger},
	{"campaign", (*world).withACampaign},
	{"deleted group", (*world).withTheGroupDeleted},
	{"wrong clock", (*world).withAWrongClock},
}

const tickMs = 250

func (h hardship) endure(w *world) {
	w.logf("hardship: %s", h.name)
	w.awaitGroup()
	first := len(w.orders)
	h.run(w)
	if len(w.orders) > first {
		w.seen[h.name]++
	}
	w.heal()
	w.liftControls()
	w.await("after "+h.name, func(o *order) bool { return o.serial >= first && w.isOwed(o) })
}

// burst sends orders to the partitions in turn, and returns them.
func (w *world) burst(count int, make func(i int) order) []*order {
	first := len(w.orders)
	for i := range count {
		o := make(i)
		w.send(w.kafka.logs[i%len(w.kafka.logs)], &o)
	}
	return w.orders[first:]
}

func dueAt(ms int64, padding int) func(int) order {
	return func(int) order { return order{timing: header.Absolute, ms: ms, padding: padding} }
}

func (w *world) awaitAll(what string, orders []*order) {
	w.await(what, func(o *order) bool {
		return o.serial >= orders[0].serial && o.serial <= orders[len(orders)-1].serial && w.isOwed(o)
	})
}

func (w *world) hasProblem(kind engine.ProblemKind, phrase string) bool {
	return slices.ContainsFunc(w.relays, func(r *relay) bool {
		return slices.ContainsFunc(r.status().Problems, func(p engine.Problem) bool { return p.Kind == kind && strings.Contains(p.Detail, phrase) })
	})
}

func (w *world) awaitProblem(kind engine.ProblemKind, phrase string) {
	w.awaitThat("a problem", func() any {
		if w.hasProblem(kind, phrase) {
			return nil
		}
		return fmt.Sprintf("one of kind %s that says %q", kind, phrase)
	})
}

// The hardships that hold records up for long need a retention that outlasts them.
func (w *world) retains() bool { return w.policy.RetentionMs == 0 }

func (w *world) underAQuota() {
	const bytesPerSecond = 4000
	if !w.retains() || w.traffic.skewedBrokers {
		return
	}
	w.runFor(10_000, w.longTickMs()) // what went before was not under this quota
	w.conditions.quota, w.committedBytes, w.abortedBytes = quota{bytesPerSecond: bytesPerSecond}, 0, 0
	began := w.now
	orders := w.burst(120, dueAt(began, 1000))
	w.awaitProblem(engine.ProblemKafka, "quota")
	w.awaitAll("under a quota", orders)
	if rate := w.committedBytes * 1000 / (w.now - began); rate < bytesPerSecond*8/10 || w.abortedBytes > w.committedBytes/20 {
		w.failf("under a quota of %d bytes a second, %d went through, and %d of %d were aborted", bytesPerSecond, rate, w.abortedBytes, w.committedBytes)
	}
}

func (w *world) withASlowTarget() {
	if !w.retains() || w.traffic.skewedBrokers {
		return
	}
	w.conditions.ackMs[0] = pick[int64](w, 150, 1700, 4000, 9000)
	orders := w.burst(8*len(w.kafka.logs), dueAt(w.now, pick(w, 0, 1000)))
	w.runFor(10_000, tickMs)
	for range 10 {
		probes := w.burst(len(w.kafka.logs), dueAt(w.now+100, 0))
		w.runFor(400, tickMs)
		for _, o := range probes[1:] {
			if o.owed {
				w.failf("%v waits for another partition's slow target", o)
			}
		}
	}
	w.awaitAll("with a slow target", orders)
}

func (w *world) withAFailingTarget() {
	if !w.policy.StepAside {
		return
	}
	w.conditions.other = erring
	w.burst(3, func(int) order { return order{timing: header.Absolute, ms: w.now, target: otherTarget} })
	w.awaitAll("beside a failing target", w.burst(6, dueAt(w.now+1, 0)))
	w.awaitProblem(engine.ProblemTarget, "UNSUPPORTED_FOR_MESSAGE_FORMAT")
}

// onASmallDisk has a backlog larger than a disk come due, with cancels at its end.
func (w *world) onASmallDisk() {
	r, first := w.owner(0), len(w.orders)
	r.disk.Capacity = int64(r.disk.Bytes()) + 60_000
	own := slices.DeleteFunc(slices.Clone(w.kafka.logs), func(l *log) bool { return w.owner(l.number) != r })
	due, spread := w.now+pick[int64](w, -10_000, 20_000, w.policy.RetentionMs*3/2), pick[int64](w, 1, 5000)
	id := func(i int) string { return fmt.Sprint("backlog-", i) }
	for i := range 100 {
		w.send(own[i%len(own)], &order{timing: header.Absolute, ms: due + w.Int64N(spread), padding: 800, id: pick(w, "", id(i))})
	}
	w.burst(6, func(i int) order { return order{id: id(i), cancel: true} })
	w.awaitAll("on a small disk", w.orders[first:])
}

func (w *world) withABrokenDisk() {
	r := w.owner(0)
	r.disk.Failure, r.wakeAt = errDisk, w.now
	if r.diskBroken = len(w.relays) > 1 && w.oneIn(2); !r.diskBroken && !w.retains() {
		r.crash() // or the back-off after an earlier failure could outlast the retention
	}
	w.awaitAll("with a broken disk", w.burst(6, dueAt(w.now+100, 0)))
	if r.diskBroken && (!w.hasProblem(engine.ProblemDisk, errDisk.Error()) || r.status().Ready) {
		w.failf("relay %d says nothing of its broken disk", r.number)
	}
}

func (w *world) withADeadBroker() {
	last := len(w.kafka.logs) - 1
	if last == 0 || !w.retains() {
		return
	}
	w.conditions.deadBrokers[last], w.conditions.fenced = true, w.oneIn(2)
	if w.oneIn(2) {
		w.owner(0).crash() // so that it must look its partitions up
	}
	w.awaitAll("beside a dead broker", w.burst(last, dueAt(w.now+100, 0)))
	w.awaitProblem(engine.ProblemTopic, fmt.Sprintf("partition %d of %s", last, delayTopic))
	w.awaitThat("beside a dead broker", func() any {
		if w.owner(int32(last)).status().Topics[0].HeldSince.IsZero() {
			return "the time held"
		}
		return nil
	})
}

// behindOpenTransactions has a producer begin each transaction before it commits the last.
func (w *world) behindOpenTransactions() {
	transactionMs := pick[int64](w, 1000, 3000)
	if !w.retains() || w.traffic.skewedBrokers || w.policy.RetentionBytes > 0 { // a carried record waits once more
		return
	}
	timeless := w.policy.HasDefaultDelay && w.policy.DefaultDelayMs < 5000 && w.oneIn(2)
	ids, first := w.oneIn(2), len(w.orders)
	var last *transaction
	for range 6 {
		open := &transaction{open: true}
		w.kafka.loose = append(w.kafka.loose, open)
		for range 4 {
			w.burst(len(w.kafka.logs), func(int) order {
				o := order{txn: open, timing: header.Relative, ms: w.Int64N(2000)}
				if timeless {
					o.timing = header.Untimed
				}
				if ids {
					o.id = fmt.Sprint("stream-", len(w.orders))
				}
				return o
			})
			if last.isOpen() {
				w.end(last, true)
			}
			w.runFor(transactionMs/4, tickMs)
		}
		last = open
	}
	for _, o := range w.orders[first:] {
		if late := cmp.Or(o.concludedAt, w.now) - max(o.due, o.sentAt); late > 2*transactionMs+1000 {
			w.failf("behind transactions of %d ms, %v is %d ms late", transactionMs, o, late)
		}
	}
}

// withoutDeadLetters has bad records wait for twice the retention, and then loses the disks.
func (w *world) withoutDeadLetters() {
	if w.retains() {
		return
	}
	w.conditions.dead = pick(w, missing, erring)
	w.burst(3, func(int) order { return order{bad: w.policy.HasDefaultDelay || w.oneIn(2)} })
	w.burst(6, dueAt(w.now+2*w.policy.RetentionMs, 0))
	w.awaitProblem(engine.ProblemDeadLetters, "dead letter")
	w.runFor(2*w.policy.RetentionMs, w.longTickMs())
	for _, r := range w.relays {
		r.disk.Failure = errDisk
		r.crash()
	}
}

// withRevertedTimestamps has a cancel with an old timestamp land in another partition,
// and be read again after the id has been scheduled anew.
func (w *world) withRevertedTimestamps() {
	if len(w.kafka.logs) < 2 || w.policy.ProducerTimestamps || w.traffic.skewedBrokers || !w.retains() {
		return
	}
	here, there := w.kafka.logs[0], w.kafka.logs[1]
	restart := func() {
		for _, r := range w.relays {
			r.crash()
		}
	}
	cancelled := &order{id: "reverted", timing: header.Relative, ms: 5000}
	w.send(here, cancelled)
	if w.runFor(100, tickMs); w.oneIn(2) {
		restart() // so that the cancel is found in a backlog
	}
	w.traffic.stamped = false
	w.send(there, &order{id: cancelled.id, cancel: true, backdatedMs: pick[int64](w, 1000, 30_000, 86_400_000)})
	w.traffic.stamped = true
	if w.runFor(6000, tickMs); cancelled.concludedAt != 0 {
		w.failf("%v left, though a cancel with an old timestamp followed it", cancelled)
	}
	again := &order{id: cancelled.id, timing: header.Relative, ms: 5000}
	w.send(here, again)
	restart()
	w.await("scheduled again after a cancel", func(o *order) bool { return o == again && o.concludedAt == 0 })
}

// withALaggingStandby has only the standbys find a cancel. They then learn from the owner's
// commit that its record is gone, before they have read the copy that took its place.
func (w *world) withALaggingStandby() {
	if len(w.relays) < 2 || len(w.kafka.logs) < 2 || w.group.sticky || !w.retains() || !w.traffic.stamped || w.traffic.skewedBrokers {
		return
	}
	owner, o := w.owner(0), &order{timing: header.Absolute, ms: w.now + 15_000, id: "lagging"}
	stallOthers := func(purposes ...engine.Purpose) {
		for _, r := range w.relays {
			if r != owner {
				r.stalled = purposes
			}
		}
	}
	w.send(w.kafka.logs[0], o)
	w.runFor(1000, tickMs)
	owner.stalled = []engine.Purpose{engine.IDScan, engine.Backfill}
	w.send(w.kafka.logs[1], &order{id: o.id, cancel: true})
	w.runFor(2000, tickMs)
	stallOthers(engine.Ingest)
	w.command(partition.Command{Action: partition.MoveBy, Ms: 1000, Conditions: []partition.Condition{{Field: partition.ByID, Value: o.id}}})
	w.runFor(4000, tickMs)

	stallOthers()
	owner.land()
	owner.member, owner.zombie = false, true
	w.rebalance()
	if w.runFor(10_000, tickMs); o.concludedAt != 0 {
		w.failf("%v left, though a standby had found its cancel", o)
	}
}

// withAFailover has a relay leave just before records with ids are due. Its standbys
// must deliver them on time, and read nothing again.
func (w *world) withAFailover() {
	if len(w.relays) < 2 || w.group.sticky || w.traffic.skewedBrokers || w.settings.Member.Standbys == 0 || w.hasProblem(engine.ProblemDisk, "standbys") {
		return
	}
	orders := w.burst(6, func(i int) order {
		return order{timing: header.Absolute, ms: w.now + 4000, id: fmt.Sprint("failover-", i)}
	})
	w.runFor(3900, tickMs)
	r, subscriptions := w.owner(0), w.subscriptions
	r.land()
	r.member, r.zombie = false, true
	w.rebalance()
	w.runFor(100+tickMs, tickMs)
	if slices.ContainsFunc(orders, w.isOwed) || len(w.relays) == 2 && w.subscriptions > subscriptions {
		w.failf("the standbys of relay %d were late, or started %d readings", r.number, w.subscriptions-subscriptions)
	}
}

// withAStranger restarts a relay with other settings.
func (w *world) withAStranger() {
	if len(w.relays) < 2 || w.group.sticky || !w.retains() {
		return
	}
	r := w.owner(0)
	r.stranger = true
	r.crash()
	w.awaitAll("beside a stranger", w.burst(6, dueAt(w.now+100, 0)))
	w.awaitProblem(engine.ProblemSettings, "--rate")
	w.awaitGroup()
	r.stranger = false
	r.crash()
}

// withTheGroupDeleted stops the relays cleanly in the middle of a backlog. Nothing may come twice.
func (w *world) withTheGroupDeleted() {
	if w.group.sticky || w.excused() {
		return
	}
	w.burst(12, func(i int) order { return order{timing: header.Absolute, ms: w.now + int64(i)*300} })
	w.runFor(2000, tickMs)
	for _, r := range w.relays {
		r.stopCleanly()
	}
	w.expectBackups()
	w.emptyGroup()
	for _, l := range w.kafka.logs {
		w.forgetCommit(l)
	}
}

// withAWrongClock puts a relay a day ahead, and later has a sound one go on from it.
func (w *world) withAWrongClock() {
	if !w.brokersTellTime() || !w.retains() {
		return
	}
	r := w.owner(0)
	if r.skewMs, w.clocksDiffer = 86_400_000, true; w.oneIn(2) {
		r.crash()
	}
	repeating := &order{id: "wrong-clock", everyMs: 2000}
	w.send(w.kafka.logs[0], repeating)
	w.burst(6, dueAt(w.now+30_000, 0))
	w.awaitProblem(engine.ProblemClock, "ahead of")
	w.runFor(5000, tickMs)
	r.skewMs = 0
	r.crash()
	before := repeating.concludedIn
	if w.runFor(25_000, tickMs); repeating.concludedIn == before {
		w.failf("%v has gone silent after a relay with a wrong clock", repeating)
	}
	w.send(w.kafka.logs[0], &order{id: repeating.id, cancel: true})
}
