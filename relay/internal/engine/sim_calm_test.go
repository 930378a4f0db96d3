package engine_test

import (
	"cmp"
	"math"
	"slices"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// heal ends every fault.
func (w *world) heal() {
	w.logf("all is healed")
	w.latestClock()
	w.calm, w.calmAt, w.conditions = true, w.now, conditions{}
	for _, r := range w.relays {
		r.land()
		r.wake()
		r.skewMs, r.diskBroken, r.disk.Capacity, r.stalled, r.wakeAt = 0, false, 0, nil, w.now
		r.refreshCatalog()
	}
	w.endLooseTransactions()
	w.rebalance()
}

func (w *world) liftControls() {
	if w.commanded {
		w.command(partition.Command{Action: partition.Resume})
		w.command(partition.Command{Action: partition.SetRate})
	}
}

// settle lets the relays do all that they can without any time passing.
func (w *world) settle() {
	const maxRounds = 5000
	for rounds, busy := 0, true; busy; rounds++ {
		if rounds == maxRounds {
			w.failf("the relays are still busy after %d rounds in one millisecond", rounds)
		}
		busy = false
		for _, r := range w.relays {
			busy = r.round() || busy
		}
	}
}

// sleep passes the time until a relay's engine asks to wake or an answer comes, but
// no more than tickMs. That is mostly longer than a real tick, to save time.
func (w *world) sleep(tickMs int64) {
	wake := w.now + tickMs
	for _, r := range w.relays {
		wake = min(wake, r.wakeAt)
		for _, o := range r.ops {
			wake = min(wake, o.readyAt)
		}
	}
	ticked := wake == w.now+tickMs || wake >= w.tickedAt+tickMs
	w.pass(max(wake-w.now, 0))
	if ticked {
		for _, r := range w.relays {
			r.wakeAt = w.now
		}
		w.tickedAt = w.now
	}
	w.settle()
}

func (w *world) longTickMs() int64 { return max(1000, w.unitMs) }

// runFor lets the relays work for a while.
func (w *world) runFor(ms, tickMs int64) {
	w.settle()
	for until := w.now + ms; w.now < until; {
		w.sleep(min(tickMs, until-w.now))
	}
}

// awaitThat runs the relays until nothing is left to wait for.
func (w *world) awaitThat(what string, waitingFor func() any) {
	// The longest delay, counted by the fastest clock, and the longest back-offs.
	deadline := max(w.now, w.latestClock()) + 100*w.unitMs + 150_000
	for w.settle(); ; w.sleep(w.longTickMs()) {
		left := waitingFor()
		if left == nil {
			return
		}
		if w.now > deadline {
			for _, r := range w.relays {
				w.logf("relay %d is at %+v, with %d of %d bytes on disk, starved=%t", r.number, r.status(), r.disk.Bytes(), r.disk.Capacity, r.disk.Starved())
			}
			w.failf("%s: %+v is lost or held up", what, left)
		}
	}
}

// await runs the relays until no order is outstanding.
func (w *world) await(what string, outstanding func(*order) bool) {
	w.awaitThat(what, func() any {
		if at := slices.IndexFunc(w.orders, outstanding); at >= 0 {
			return w.orders[at]
		}
		return nil
	})
}

// awaitCheckpoints runs the relays until they have read every log, and committed
// a checkpoint that will do.
func (w *world) awaitCheckpoints(what string, done func(*log, offsets.Checkpoint) bool) {
	w.awaitThat(what, func() any {
		for _, l := range w.kafka.logs {
			if c, err := l.checkpoint(0); err != nil || c.Read < l.end() || !done(l, c) {
				return []any{l.number, l.end(), c, err}
			}
		}
		return nil
	})
}

// recover demands progress, then punctuality, then progress under some lasting
// fault, then quiet.
func (w *world) recover() {
	down := w.conditions.other
	w.expelIntruder()
	w.heal()
	w.liftControls()
	healedAt := w.now
	late := func(o *order) bool {
		return o.due <= healedAt && w.isOwed(o) && !w.fateOf(o, math.MaxInt64).moved
	}
	if down != up {
		w.conditions.other = down
		w.await("with another target down", func(o *order) bool { return o.target != otherTarget && late(o) })
		w.conditions.other = up
	}
	w.await("after healing", late)

	for _, o := range w.orders {
		if o.everyMs > 0 && o.allowed {
			w.send(w.kafka.logs[o.record.Partition], &order{id: o.id, cancel: true})
		}
	}
	distant := func(o *order) bool { return cmp.Or(w.fateOf(o, math.MaxInt64).due, o.due) > epochMs+yearMs/2 }
	w.await("in the calm", func(o *order) bool { return !distant(o) && w.isOwed(o) })
	onlyDistantLeft := func(_ *log, c offsets.Checkpoint) bool {
		return (c.Pending == 0 || c.NextDue > epochMs+yearMs/2) && c.Frontier.Due <= w.now
	}
	w.awaitCheckpoints("in the calm", onlyDistantLeft)
	w.judgeSurvivors()
	w.probe()
	if w.oneIn(3) {
		pick(w, hardships...).endure(w)
		w.runFor(31_000, 4*w.longTickMs()) // for the longest back-off to end
		w.awaitCheckpoints("after a hardship", onlyDistantLeft)
	}
	w.expectQuiet()
	w.expectBackups()
	if w.retains() && w.oneIn(4) {
		w.pass(11 * 60_000) // longer than a reading of the brokers' clocks lasts
		w.send(w.anyLog(), &order{id: "unknown", cancel: true})
		w.awaitCheckpoints("after an idle spell", onlyDistantLeft)
	}

	if slices.ContainsFunc(w.orders, distant) {
		w.pass(2 * yearMs)
	}
	w.await("two years on", w.isOwed)
	w.awaitCheckpoints("at the end", func(l *log, c offsets.Checkpoint) bool { return c.Pending == 0 && c.Low == l.end() })
}

// probe checks that healthy relays, woken only as they ask, are on time to within
// their commit interval. A rebalance can abort a transaction, and a new measurement can
// move a clock that goes by the brokers'; then a second must do, beyond what the slowest
// of those lags by.
func (w *world) probe() {
	if w.troubled {
		w.runFor(61_000, 4*w.longTickMs()) // for the longest back-off to end
	}
	if w.everUnstamped {
		w.runFor(10_000, w.longTickMs()) // for the wait for an arrival to end
	}
	w.awaitGroup()
	first, generation := len(w.orders), w.group.generation
	w.traffic.stamped = !w.policy.ProducerTimestamps
	for _, l := range w.kafka.logs {
		w.send(l, &order{id: pick(w, "", "probe-"+string('a'+l.number)), timing: header.Absolute, ms: w.now + 1300 + w.Int64N(2*w.unitMs)})
	}
	w.await("the probe", func(o *order) bool { return o.serial >= first && o.owed })
	var slowestMs int64
	for _, l := range w.kafka.logs {
		slowestMs = max(slowestMs, -l.skewMs)
	}
	for _, o := range w.orders[first:] {
		if late := o.concludedAt - o.due; span(late) > 2*w.settings.CommitInterval && (w.group.generation == generation && !w.traffic.skewedBrokers || late > 1000+slowestMs) {
			w.failf("%v left %d ms late, with nothing in its way", o, late)
		}
	}
}

// expectBackups checks that the log alone now says what has left.
func (w *world) expectBackups() {
	for _, o := range w.orders {
		if l := w.kafka.logs[o.record.Partition]; !w.group.sticky && (int64(l.backupAt) < l.start || o.concludedIn >= l.backedUpTo) {
			w.failf("the last backup of p%d is gone, or does not cover %v", l.number, o)
		}
	}
}

// expectQuiet allows for some last checkpoints and copies, and for the end of a scan.
func (w *world) expectQuiet() {
	w.runFor(3000, 1000) // for the last backup
	for ticks, quiet := 0, 0; quiet < 4; ticks++ {
		if ticks == 20 {
			w.failf("idle relays go on asking or committing")
		}
		before := w.activity
		w.runFor(w.longTickMs(), w.longTickMs())
		if quiet++; w.activity > before {
			quiet = 0
		}
	}
}
