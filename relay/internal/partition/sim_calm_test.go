package partition_test

import (
	"slices"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// heal ends every fault.
func (w *world) heal() {
	w.logf("all is healed")
	w.latestClock()
	w.calm, w.calmAt, w.outlet = true, w.now, outlet{w: w}
	for _, r := range w.relays {
		if r.land(); r.zombie {
			r.rejoin()
		}
		r.skewMs = 0
	}
	w.endLooseTransactions()
}

// settle lets the relays do all that they can without any time passing.
func (w *world) settle() {
	const mostRounds = 1000
	for rounds, busy := 0, true; busy; rounds++ {
		if rounds == mostRounds {
			w.failf("the relays are still busy after %d rounds in one millisecond", rounds)
		}
		busy = false
		for _, r := range w.relays {
			busy = r.round() || busy
			r.land()
		}
	}
	for _, r := range w.relays {
		for steps := 0; r.ledger.Upkeep(r.clock()) || r.ledger.AwaitsDisk(); steps++ {
			if r.ledger.AwaitsDisk() {
				r.disk.Flush()
			}
			if steps == mostRounds {
				w.failf("the upkeep of relay %d never ends", r.number)
			}
		}
	}
}

// sleep passes the time until a relay's loop would wake.
func (w *world) sleep() {
	wake := w.now + max(1000, w.unitMs)
	for _, r := range w.relays {
		wake = min(wake, r.wakeAt())
	}
	w.pass(wake - w.now)
	w.settle()
}

// await runs the relays until no order is outstanding.
func (w *world) await(what string, outstanding func(*order) bool) {
	// The longest delay, counted by the fastest clock, and the longest back-off.
	deadline := max(w.now, w.latestClock()) + 100*w.unitMs + 70_000
	for w.settle(); ; w.sleep() {
		at := slices.IndexFunc(w.orders, outstanding)
		if at < 0 {
			return
		}
		if w.now > deadline {
			w.failf("%s: %v is lost or held up", what, w.orders[at])
		}
	}
}

// recover demands progress, then punctuality, then quiet.
func (w *world) recover() {
	down := w.outlet.other
	w.heal()
	healedAt := w.now
	late := func(o *order) bool { return w.isOwed(o) && o.due <= healedAt }
	if down != nil && down.Reason != partition.Unconfirmed {
		w.outlet.other = down
		w.await("with another target down", func(o *order) bool { return late(o) && o.target != otherTarget })
		w.outlet.other = nil
	}
	w.await("after healing", late)

	for _, o := range w.orders {
		if o.everyMs > 0 && o.allowed {
			w.send(w.kafka.logs[o.record.Partition], &order{id: o.id, cancel: true})
		}
	}
	distant := func(o *order) bool { return o.due > epochMs+yearMs/2 }
	w.await("in the calm", func(o *order) bool { return w.isOwed(o) && !distant(o) })
	w.awaitOwners(func(p *partition.Partition) bool {
		return (p.Pending.Len() == 0 || p.NextDue() > epochMs+yearMs/2) && p.Checkpoint.Frontier.Due <= w.now
	})
	w.probe()
	w.expectQuiet()

	if slices.ContainsFunc(w.orders, distant) {
		w.pass(2 * yearMs)
	}
	w.await("two years on", w.isOwed)
	w.awaitOwners(func(p *partition.Partition) bool { return p.Pending.Len() == 0 })
	for _, l := range w.kafka.logs {
		if l.commit.offset != l.end() {
			w.failf("nothing is pending in p%d, which ends at %d, yet the committed offset is %d", l.number, l.end(), l.commit.offset)
		}
	}
}

func (w *world) awaitOwners(done func(*partition.Partition) bool) {
	deadline := max(w.now, w.latestClock()) + 100*w.unitMs + 70_000
	for _, l := range w.kafka.logs {
		for ; !done(w.assigned[l.number].partition(l.number)); w.sleep() {
			if p := w.assigned[l.number].partition(l.number); w.now > deadline {
				w.failf("p%d never gets done: %d pending under %+v", l.number, p.Pending.Len(), p.Checkpoint)
			}
		}
	}
}

// probe checks that healthy relays, woken only as they ask, are on time to the millisecond.
func (w *world) probe() {
	first := len(w.orders)
	for _, l := range w.kafka.logs {
		w.assigned[l.number].partition(l.number).Retry() // a fast clock may have left a rest in the future
		w.send(l, &order{id: pick(w, "", "probe-"+string('a'+l.number)), timing: header.Absolute, ms: w.now + 300 + w.Int64N(2*w.unitMs)})
	}
	w.await("the probe", func(o *order) bool { return o.serial >= first && o.owed })
	for _, o := range w.orders[first:] {
		if o.concludedAt != o.due {
			w.failf("%v left %d ms late, with nothing in its way", o, o.concludedAt-o.due)
		}
	}
}

// expectQuiet allows for some last checkpoints and copies, and for the end of listening.
func (w *world) expectQuiet() {
	for sleeps, quiet := 0, 0; quiet < 4; sleeps++ {
		if sleeps == 12 {
			w.failf("idle relays go on asking or committing")
		}
		before := w.activity
		w.sleep()
		if quiet++; w.activity > before {
			quiet = 0
		}
	}
}
