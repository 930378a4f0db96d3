package engine_test

import (
	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

// This file says exactly how far the promises bend when an operator moves a
// commit or Kafka loses data. Every other record is held to all of them.

func (w *world) eachOrderOf(l *log, visit func(*order)) {
	for _, o := range w.orders {
		if o.record.Partition == l.number && !o.cancel && !o.move {
			visit(o)
		}
	}
}

// noteLostCommit: only what left after the last backup may come once more. It reports
// whether there is such a backup, without which all may.
func (w *world) noteLostCommit(l *log) (backedUp bool) {
	backedUp = int64(l.backupAt) >= l.start && !w.damaged[l.number]
	again := w.replayed[l.number] // what an earlier reset asked for may be forgotten
	w.replayed[l.number], w.forgotten[l.number], w.lastOut[l.number] = true, w.forgotten[l.number] || !backedUp, turn{}
	w.eachOrderOf(l, func(o *order) {
		if !backedUp || again {
			o.owed = o.owed && o.concludedAt == 0 && !o.skipped
		}
		if o.concludedIn >= l.backedUpTo || !backedUp {
			o.allowed, o.unordered = true, true
			w.excuseControls(o)
		}
	})
	if !backedUp {
		for _, e := range l.entries[:l.start] {
			w.excuseDeleted(e) // a store that stands in may be older than the log
		}
	}
	return backedUp
}

// noteLostBackup is for damage to a log that has yet to stand in for its commit.
func (w *world) noteLostBackup(l *log) {
	if _, err := l.checkpoint(0); err == nil || !w.replayed[l.number] {
		return
	}
	if !w.noteLostCommit(l) {
		w.eachOrderOf(l, func(o *order) { // only a backup could tell what is pending below a reset
			if o.place < l.commits[0].offset {
				o.skipped, o.owed = true, false
			}
		})
	}
}

// noteReset: every record from the new offset on is pending again, once, and what is
// pending below it stays so.
func (w *world) noteReset(l *log, offset int64) {
	backedUp := w.noteLostCommit(l)
	w.eachOrderOf(l, func(o *order) {
		switch o.unordered = true; {
		case o.place >= offset:
			// A record that left out of turn is settled by an append, which a replay honours.
			o.allowed, o.owed = true, !o.adrift && (o.owed || !o.deadLettered && o.expiresAt == 0)
			if o.concludedAt != 0 || o.skipped {
				w.excuseControls(o)
			}
		case !backedUp:
			o.skipped, o.owed = true, false
		}
		// A copy can lie past the new offset, and what superseded it before.
		o.revivable = o.revivable || o.record.Offset < offset && (!backedUp || o.place >= offset) || w.policy.RetentionMs > 0
	})
}

// excuseDeleted: a record that Kafka deleted early survives only in a wheel.
func (w *world) excuseDeleted(e entry) {
	if o := e.order; o != nil && e.txn.counts() {
		o.weak, o.revivable, o.unordered = true, true, true
		w.excuseControls(o)
		o.owed = o.owed && o.place > e.Offset
		if o.place != o.record.Offset {
			o.adrift, o.owed = true, false
		}
	}
}

// noteTruncation: so does one that was cut off, and cancels may be gone.
func (w *world) noteTruncation(l *log, cut int64) {
	w.damaged[l.number] = true
	for _, e := range l.entries[cut:] {
		if o := e.order; o != nil && e.txn.counts() {
			o.weak, o.adrift, o.owed = true, true, false
		}
	}
	w.eachOrderOf(l, func(o *order) {
		o.revivable, o.unordered = true, true
		o.allowed = o.allowed || o.deadLettered
		w.excuseControls(o)
	})
}

// noteBlindStandIn: a store that has read nothing knows no leader epoch, and so
// cannot tell that the log has been cut short of its position.
func (w *world) noteBlindStandIn(l *log, position int64) {
	w.eachOrderOf(l, func(o *order) { o.owed = o.owed && (o.place >= position || len(l.epochEnds) == 0) })
}

// judgeReplay asks what a new owner with an empty disk would find pending. That
// catches at once what would otherwise take a crash at just this moment.
func (w *world) judgeReplay(l *log, checkpoint offsets.Checkpoint) {
	store, err := partition.Open(wheeltest.NewMemory(), wheel.DefaultLimits(), "group", func() uint64 { return 0 })
	if err != nil {
		w.failf("a new store: %v", err)
	}
	replay := store.NewReplay(delayTopic, topicID, w.policy)
	replay.Know(l.number, checkpoint)
	from := replay.Begin(l.number, l.start, l.end(), 0)
	for _, e := range l.entries[from:] {
		if err == nil && e.txn.counts() {
			err = replay.Read(0, e.Record)
		}
	}
	if err != nil {
		w.failf("a replay of p%d: %v", l.number, err)
	}
	pending := replay.Pending(l.number)
	for _, e := range l.entries[from:] {
		o := e.order
		if !pending.Has(e.Offset) || o.adrift {
			continue
		}
		if _, verdict, _ := replay.Apply(e.Record, w.now); verdict == partition.Cancelled {
			continue
		}
		if !o.allowed || e.Offset != o.place {
			w.failf("promise 3: a replay would find %v pending at %d", o, e.Offset)
		}
		for _, later := range w.byID[o.id] {
			if later.record.Partition == l.number && w.follows(later, o) && !later.weak && !o.revivable {
				w.failf("promise 6: a replay would bring back %v, which %v superseded", o, later)
			}
		}
	}
	w.eachOrderOf(l, func(o *order) {
		if !pending.Has(o.place) && w.isOwed(o) {
			w.failf("promise 2: a replay would lose %v", o)
		}
	})
}
