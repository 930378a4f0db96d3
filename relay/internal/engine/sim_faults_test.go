package engine_test

import (
	"slices"

	"example.com/kdelay/relay/internal/engine"
)

// pass moves the time on. Under retention, it keeps the one condition of the
// promise: no outage lasts long.
func (w *world) pass(ms int64) {
	w.latestClock()
	w.now += ms
	if w.policy.RetentionMs == 0 {
		return
	}
	if !w.calm && w.now-w.calmAt > w.policy.RetentionMs/12 {
		w.heal()
		w.runFor(1000, tickMs)
		w.calm, w.calmAt = false, w.now
	}
	w.enforceRetention()
}

func (w *world) grow() {
	if len(w.kafka.logs) < maxPartitions && w.oneIn(2) {
		w.addPartition()
		w.rebalance()
	}
}

// obstruct takes a topic down, or brings it back.
func (w *world) obstruct() {
	c := &w.conditions
	topic := pick(w, &c.main, &c.main, &c.other, &c.other, &c.dead, nil)
	switch c.rejecting = w.oneIn(4); {
	case topic == nil:
		c.appendsForbidden = !c.appendsForbidden
	case *topic != up:
		*topic = up
	default:
		*topic = pick(w, missing, missing, leaderless, erring)
	}
	w.trouble("%+v", *c)
}

// degrade changes how slow the cluster is.
func (w *world) degrade() {
	c := &w.conditions
	switch broker := w.anyLog().number; w.IntN(4) {
	case 0:
		c.latencyMs = pick(w, 0, 0, w.Int64N(w.unitMs/10+2))
	case 1:
		c.ackMs[broker] = pick[int64](w, 0, 0, 300, 4000)
	case 2:
		c.quota = quota{bytesPerSecond: pick[int64](w, 0, 0, 500)}
	default:
		c.deadBrokers, c.fenced = [maxPartitions]bool{}, w.oneIn(2)
		c.deadBrokers[broker] = w.oneIn(3)
	}
	w.trouble("%+v", *c)
}

// fillDisk changes how much room a relay has.
func (w *world) fillDisk() {
	r := pick(w, w.relays...)
	r.disk.Capacity = pick(w, 0, int64(r.disk.Bytes())+pick[int64](w, 1, 3000, 8000))
	w.trouble("the disk of relay %d holds %d bytes", r.number, r.disk.Capacity)
}

// failDisk ends a relay's store, and may keep it from opening another.
func (w *world) failDisk() {
	r := pick(w, w.relays...)
	r.disk.Failure, r.diskBroken = errDisk, w.oneIn(2)
	w.trouble("the disk of relay %d fails, for good=%t", r.number, r.diskBroken)
}

// trouble notes a fault after which an engine may back off for long.
func (w *world) trouble(format string, args ...any) {
	w.troubled = true
	w.logf("trouble: "+format, args...)
}

func (w *world) stepClock() {
	w.latestClock()
	r, size := pick(w, w.relays...), pick(w, 0, 2*w.unitMs, 10*w.unitMs, 100_000)
	r.skewMs = w.Int64N(2*size+1) - size
	w.clocksDiffer = true
	w.farSkewed = w.farSkewed || size >= 2000
	w.logf("the clock of relay %d is off by %d", r.number, r.skewMs)
}

// emptyGroup stops every relay, cleanly or not. They start again at their next step.
func (w *world) emptyGroup() {
	for _, r := range w.relays {
		if r.land(); w.oneIn(2) && r.store != nil {
			r.disk.Flush()
			r.store.Save(r.clock())
			r.disk.Flush()
		}
		r.crash()
	}
	w.endLooseTransactions()
}

// stopCleanly gives a relay a moment for its last checkpoints.
func (r *relay) stopCleanly() {
	r.handle(&engine.Stop{})
	for range 200 {
		if r.round(); r.engine.Stopped() {
			return
		}
		r.w.now += 5
	}
}

func (w *world) resetOffset() {
	w.emptyGroup()
	l := w.anyLog()
	reset := commit{offset: pick(w, l.start, l.end(), l.start+w.Int64N(l.end()-l.start+1)), epoch: -1}
	if _, err := l.checkpoint(0); err == nil && reset.offset != l.commits[0].offset && w.oneIn(3) {
		reset.metadata = l.commits[0].metadata // as some tools do
	}
	l.commits[0] = reset
	w.logf("p%d is reset to %d", l.number, reset.offset)
	w.noteReset(l, reset.offset)
}

func (w *world) expireCommit() {
	w.emptyGroup()
	w.forgetCommit(w.anyLog())
}

func (w *world) forgetCommit(l *log) {
	l.commits[0] = noCommit
	w.logf("the commit of p%d expires", l.number)
	w.noteLostCommit(l)
}

// deleteRecords is retention after too long an outage, or an operator's doing.
func (w *world) deleteRecords() {
	l := w.anyLog()
	for end := l.start + w.Int64N(l.stable-l.start+1); l.start < end; l.start++ {
		w.excuseDeleted(l.entries[l.start])
	}
	w.damaged[l.number] = true
	w.eachOrderOf(l, w.excuseControls)
	w.noteLostBackup(l)
	w.logf("p%d now starts at %d", l.number, l.start)
}

// truncate is an unclean election. It takes long enough for every transaction to
// end, and relays notice it before they start another.
func (w *world) truncate() {
	for _, r := range w.relays {
		r.land()
	}
	w.endLooseTransactions()
	l := w.anyLog()
	cut := max(l.start, l.end()-w.Int64N(12))
	if c := l.commits[0]; c.epoch < 0 {
		// Nothing can tell that a commit without an epoch has been overtaken by the cut.
		cut = max(cut, min(c.offset, l.end()))
		if checkpoint, err := l.checkpoint(0); err == nil {
			cut = max(cut, min(checkpoint.Read, l.end()))
		}
	}
	// A marker that is cut off is written again, and this model has no need of that.
	for cut < l.end() && slices.ContainsFunc(l.entries[max(cut-1, 0):cut], func(e entry) bool { return e.txn != nil }) {
		cut++
	}
	w.logf("p%d is cut from %d to %d", l.number, l.end(), cut)
	w.noteTruncation(l, cut)
	w.noteLostBackup(l)
	l.entries, l.stable, l.epochEnds = l.entries[:cut], cut, append(l.epochEnds, cut)
	l.commands = slices.DeleteFunc(l.commands, func(c *command) bool { return c.offset >= cut })
	for epoch, end := range l.epochEnds {
		l.epochEnds[epoch] = min(end, cut)
	}
	for _, r := range w.relays {
		r.loseSession()
	}
}
