package partition

import (
	"maps"
	"math"
	"slices"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// This file decides when scans start and stop, and which partitions they serve.
//
// A partition joins the main scan once it has been read to its end. If that scan is
// under way, it has missed what came before, and a backfill reads that for it. So a
// newcomer never holds up the partitions that were there.

// coverage says which id events a partition has been given.
type coverage uint8

const (
	uncovered   coverage = iota
	backfilling          // those that the main scan has applied since it joined
	covered              // all, as far as the main scan has come
)

func (t *Topic) considerScans(now int64) {
	for _, p := range t.held {
		p.reviewCoverage(now)
	}
	main, backfill := &t.scans[MainScan], &t.scans[Backfill]
	if backfill.session != 0 && !slices.ContainsFunc(t.held, func(p *Partition) bool { return p.coverage == backfilling }) {
		t.StopScan(Backfill)
	}
	// Starting again costs a minute of the topic, so a short idle spell does not stop it.
	if !t.HasIDs() || t.ProducerTimestamps {
		if main.session != 0 && (len(t.held) == 0 || now > t.neededAt+skewMs) {
			t.StopScan(MainScan)
		}
		return
	}
	t.neededAt = now
	switch newcomers := t.newcomers(now); {
	case len(newcomers) == 0 || backfill.session != 0:
	case main.session != 0 && slices.ContainsFunc(t.held, func(p *Partition) bool { return p.coverage == covered }):
		t.startBackfill(newcomers, now)
	default:
		t.startMainScan(newcomers, now)
	}
}

func (p *Partition) reviewCoverage(now int64) {
	s := &p.state
	if s.OldestWithID != Never && p.hasNoIDsLeft() {
		s.OldestWithID, s.OldestStamped = Never, Never
	}
	if p.readToEndAt == 0 && p.Ready() && (s.Position >= p.resumed.offset || p.barrier.latest.tick != 0) {
		p.readToEndAt = now
	}
	if p.coverage != uncovered && max(s.Checkpoint.Scanned-skewMs, s.OldestWithID, 0) < p.coveredFromMs {
		p.coverage = uncovered // it has come across a record from before the scan's start
	}
	// A standby cannot write its cancels, so it must not make the scan wait for that.
	if p.role == Standby && p.coverage != uncovered && len(p.pendingCancels)+len(s.Moves) >= maxIDEvents {
		p.coverage, p.pendingCancels, p.readToEndAt = uncovered, nil, 0
		maps.DeleteFunc(s.Moves, func(_ wheel.IndexKey, m *move) bool { return m.Partition != s.Number })
	}
}

func (p *Partition) hasNoIDsLeft() bool {
	h, queued := p.head()
	mayHaveTimeless := p.inFlight != nil || queued && h.Due == offsets.Timeless
	return p.state.WithID.Len() == 0 && p.Ready() && !p.unread.any() && !mayHaveTimeless
}

// newcomers returns the partitions that are to join the main scan now. Unless a record
// is waiting, they join together: that takes one reading, and leaves a rebuild the
// whole machine.
func (t *Topic) newcomers(now int64) (ready []*Partition) {
	const patienceMs = 2000
	all, urgent := true, false
	for _, p := range t.held {
		switch {
		case p.coverage != uncovered || p.Rescuing():
		case p.readToEndAt == 0:
			all = false
		default:
			h, queued := p.head()
			waits := p.role == Active && queued && h.Due <= now && p.state.WithID.Has(h.ID)
			ready, urgent = append(ready, p), urgent || waits && max(now-p.readToEndAt, p.readToEndAt-now) > patienceMs
		}
	}
	if !all && !urgent {
		return nil
	}
	return ready
}

func (t *Topic) startScan(kind ScanKind, partitions []*Partition, as coverage, now int64) {
	from := now
	for _, p := range partitions {
		from = min(from, p.scanFrom())
	}
	t.scans[kind] = idScan{session: t.store.tick(), fromMs: max(0, from-skewMs)}
	for _, p := range partitions {
		p.coverage, p.coveredFromMs = as, t.scans[kind].fromMs
	}
}

func (t *Topic) startMainScan(partitions []*Partition, now int64) {
	t.StopScan(MainScan)
	t.startScan(MainScan, partitions, covered, now)
	for number := range t.trackers {
		// A partition's own records tell it nothing that reading it does not.
		t.trackers[number].scans[MainScan] = partitionScan{active: t.Partitions() > 1, position: NoOffset, end: Never}
	}
	t.trackers[t.Partitions()].scans[MainScan] = partitionScan{active: true, end: Never}
}

func (t *Topic) startBackfill(partitions []*Partition, now int64) {
	trackers := t.trackers[:t.Partitions()]
	if slices.ContainsFunc(trackers, func(tr tracker) bool { return tr.scans[MainScan].active && tr.scans[MainScan].position == NoOffset }) {
		return // where the main scan starts is not known yet
	}
	t.startScan(Backfill, partitions, backfilling, now)
	t.cleared = t.scanned.through() // what was applied early has missed them
	for number := range trackers {
		main := &trackers[number].scans[MainScan]
		end := main.applied()
		if main.skip.from < main.skip.to && main.position >= main.skip.to { // they may need what the others did not
			end = max(end, main.skip.to)
		}
		main.earlyAsOf, main.skip = 0, skip{from: main.skip.from, to: min(main.skip.to, end)}
		trackers[number].scans[Backfill] = partitionScan{active: main.active, position: NoOffset, end: end}
	}
}

// finishBackfill ends one that has reached where the main scan was when it began.
func (t *Topic) finishBackfill() {
	for number := range t.trackers {
		if s := &t.trackers[number].scans[Backfill]; s.active && (s.position == NoOffset || s.applied() < s.end) {
			return
		}
	}
	for _, p := range t.held {
		if p.coverage == backfilling {
			p.coverage = covered
		}
	}
	t.StopScan(Backfill)
}

// StopScan forgets what was scanned but has had no effect yet. A scan starts afresh
// if one is needed; to apply an event twice is harmless.
func (t *Topic) StopScan(kind ScanKind) {
	if kind == MainScan {
		t.StopScan(Backfill)
		t.blockedTick, t.scanned, t.cleared = 0, EndOffsetRequest{}, math.MinInt64
	}
	t.scans[kind] = idScan{}
	for number := range t.trackers {
		tr := &t.trackers[number]
		if tr.scans[kind] = (partitionScan{}); kind == MainScan {
			tr.requested = EndOffsetRequest{}
		}
	}
	for _, p := range t.held {
		if p.servedBy(kind) {
			p.coverage = uncovered
		}
	}
}

func (p *Partition) servedBy(kind ScanKind) bool {
	return p.coverage == backfilling || p.coverage == covered && kind == MainScan
}

// scanFrom returns the timestamp from which other partitions' records may still
// have an effect on the pending ones.
func (p *Partition) scanFrom() int64 { return max(p.state.Checkpoint.Scanned, p.state.OldestWithID) }
