package partition_test

import (
	"slices"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/partition"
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
		w.settle()
		w.calm = false
	}
	w.enforceRetention()
}

func (w *world) assign(number int32, to *relay) {
	if to.zombie {
		to.rejoin()
	}
	w.logf("p%d is assigned to relay %d", number, to.number)
	w.assigned[number], to.claims[number] = to, true
}

func (w *world) assignOrphans() {
	for _, l := range w.kafka.logs {
		if w.assigned[l.number] == nil {
			w.assign(l.number, pick(w, w.relays...))
		}
	}
}

// handOver is a cooperative rebalance, in which revoking waits for the transaction.
func (w *world) handOver() {
	number := w.anyLog().number
	from := w.assigned[number]
	from.land()
	from.release(number)
	from.claims[number] = false
	w.assign(number, pick(w, w.relays...))
}

// expel gives a relay's partitions to another without a word to it.
func (w *world) expel() {
	r, heir := pick(w, w.relays...), pick(w, w.relays...)
	if r == heir {
		return
	}
	w.logf("relay %d is a zombie", r.number)
	r.zombie = true
	for number, owner := range w.assigned {
		if owner == r {
			w.assign(int32(number), heir)
		}
	}
}

func (r *relay) rejoin() {
	r.land()
	for number := range int32(mostPartitions) {
		r.release(number)
	}
	r.zombie, r.claims = false, [mostPartitions]bool{}
}

func (w *world) grow() {
	if len(w.kafka.logs) < mostPartitions && w.oneIn(2) {
		w.addPartition()
		w.assignOrphans()
	}
}

func (w *world) obstruct() {
	o := &w.outlet
	topic := pick(w, &o.main, &o.main, &o.other, &o.other, &o.dead, &o.appends)
	if o.rejecting = w.oneIn(4); *topic != nil {
		*topic = nil
	} else {
		obstacle := pick(w, partition.Unconfirmed, partition.Offline, partition.Unavailable)
		*topic = &partition.Rejection{Reason: obstacle, SinceMs: w.now, Detail: "the topic is down"}
	}
	w.logf("obstacles: main %v, other %v, dead letters %v, appends %v", o.main, o.other, o.dead, o.appends)
}

func (w *world) stepClock() {
	w.latestClock()
	r, size := pick(w, w.relays...), pick(w, 0, 2*w.unitMs, 10*w.unitMs, 100_000)
	r.skewMs = w.Int64N(2*size+1) - size
	w.logf("the clock of relay %d is off by %d", r.number, r.skewMs)
}

// emptyGroup stops every relay, cleanly or not. They start again at their next step.
func (w *world) emptyGroup() {
	for _, r := range w.relays {
		if r.land(); w.oneIn(2) {
			r.disk.Flush()
			r.ledger.Save(r.clock())
			r.disk.Flush()
		}
		r.crash()
	}
	w.endLooseTransactions()
}

func (w *world) resetOffset() {
	w.emptyGroup()
	l := w.anyLog()
	reset := commit{offset: pick(w, l.start, l.start+w.Int64N(l.end()-l.start+1)), epoch: -1}
	if _, err := offsets.Parse(l.commit.offset, l.commit.metadata); err == nil && reset.offset != l.commit.offset && w.oneIn(3) {
		reset.metadata = l.commit.metadata // as some tools do
	}
	l.commit = reset
	w.logf("p%d is reset to %d", l.number, reset.offset)
	w.noteReset(l)
}

func (w *world) expireCommit() {
	w.emptyGroup()
	l := w.anyLog()
	l.commit = noCommit
	w.logf("the commit of p%d expires", l.number)
	w.noteExpiry(l)
}

// deleteRecords is retention after too long an outage, or an operator's doing.
func (w *world) deleteRecords() {
	l := w.anyLog()
	for end := l.start + w.Int64N(l.stable-l.start+1); l.start < end; l.start++ {
		w.excuseDeleted(l.entries[l.start])
	}
	w.damaged[l.number] = true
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
	if l.commit.epoch < 0 {
		// Nothing can tell that a commit without an epoch has been overtaken by the cut.
		cut = max(cut, min(l.commit.offset, l.end()))
		if checkpoint, err := offsets.Parse(l.commit.offset, l.commit.metadata); err == nil {
			cut = max(cut, min(checkpoint.Read, l.end()))
		}
	}
	// A marker that is cut off is written again, and this model has no need of that.
	for cut < l.end() && slices.ContainsFunc(l.entries[max(cut-1, 0):cut], func(e entry) bool { return e.txn != nil }) {
		cut++
	}
	w.logf("p%d is cut from %d to %d", l.number, l.end(), cut)
	w.noteTruncation(l, cut)
	l.entries, l.stable, l.epochEnds = l.entries[:cut], cut, append(l.epochEnds, cut)
	for epoch, end := range l.epochEnds {
		l.epochEnds[epoch] = min(end, cut)
	}
	for _, r := range w.relays {
		r.release(l.number)
		r.topic.StopScan()
	}
}
