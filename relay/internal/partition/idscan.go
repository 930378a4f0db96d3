package partition

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/wheel"
)

// skewMs is how far brokers' clocks may differ without a cancel being missed.
const skewMs = 60_000

// maxIDEvents bounds a scan's queues together, and each partition's pending cancels.
const maxIDEvents = 50_000

// maxEventsAtOnce bounds a step's lookups in the id index.
const maxEventsAtOnce = 500

// ScanKind names one of a topic's two id scans.
type ScanKind uint8

// The kinds of scan.
const (
	MainScan ScanKind = iota // follows the ends of the logs
	Backfill                 // reads what the main scan had passed when a partition joined it
)

// idScan reads all of a topic's partitions, so that a record in one can supersede
// those of its id in the others. Clients disagree on where a key goes.
type idScan struct {
	session uint64 // 0 while there is no scan
	fromMs  int64
	queued  int // id events, in all
}

// partitionScan is an id scan's progress in one partition.
type partitionScan struct {
	active        bool
	position, end int64     // the next offset to scan, and the first that is not wanted
	events        []idEvent // scanned and not yet applied, in order
	skip          skip
	barrier       readBarrier
	arrivalWait   backoff // for the arrival of the first event

	// Events that wait for read-before-scan are also applied early, once after each barrier
	// that the served partitions reach. That is enough for what was due by then.
	early     int
	earlyAsOf uint64
}

// applied returns the offset below which every record has had its effect.
func (s *partitionScan) applied() int64 {
	if len(s.events) > 0 {
		return s.events[0].offset
	}
	return s.position
}

// idEvent is a record with an id, or a cancel, that a scan has come across.
type idEvent struct {
	key             wheel.IndexKey
	id              []byte
	partition       int32
	offset, sent    int64
	cancel, stamped bool
	moveTo          int64 // the due time that a move gives; 0 for any other record
	// rules, unless 0, is the version that it was read by, which may be the wrong one.
	rules   header.Rules
	arrival *arrival // if it is not stamped, and once that is known
	// The record existed by this tick. It takes effect only once the held
	// partitions have been read as of a later one (read-before-scan).
	tick uint64
}

func (e *idEvent) supersedes(h holder, p *Partition) bool {
	return e.outranks(h, p.state.Number, p.state.Arrivals)
}

// outranks takes the number and the arrivals of the holder's partition.
func (e *idEvent) outranks(h holder, number int32, arrived arrivals) bool {
	own := Rank{Partition: e.partition, Timestamp: e.arrival.timestampOf(e.sent)}
	other := Rank{Partition: number, Timestamp: h.sent}
	switch {
	case !h.stamped:
		other.Timestamp = arrived.covering(h.origin).timestampOf(h.sent)
	case e.cancel && e.arrival != nil:
		// The broker's timestamp and the producer's cannot be compared, but an arrival can.
		own.Timestamp = e.arrival.Ms
	}
	return own.Partition != other.Partition && own.Follows(other)
}

func (e *idEvent) moveOf(h holder) move {
	return move{Rank: Rank{Partition: e.partition, Origin: e.offset, Timestamp: e.arrival.timestampOf(e.sent)}, Due: e.moveTo, OriginBelow: h.origin + 1}
}

// HasIDs reports whether a held partition may have a pending record with an id.
func (t *Topic) HasIDs() bool {
	return slices.ContainsFunc(t.held, func(p *Partition) bool { return p.state.OldestWithID != Never })
}

// ScanSession returns a number that changes whenever a scan must start afresh, and
// that is 0 while there is no need for it.
func (t *Topic) ScanSession(kind ScanKind) uint64 { return t.scans[kind].session }

// ToScan returns the partitions to scan. Each starts at its first record with a
// timestamp of at least fromMs, or else at its end; see [Topic.ScanFrom].
func (t *Topic) ToScan(kind ScanKind) (numbers []int32, fromMs int64) {
	for number := range t.Partitions() {
		if t.trackers[number].scans[kind].active {
			numbers = append(numbers, number)
		}
	}
	return numbers, t.scans[kind].fromMs
}

// ScanFrom takes a partition's first offset and the one that [Topic.ToScan] asked
// for, and sets [Topic.ScanPosition].
func (t *Topic) ScanFrom(kind ScanKind, number int32, logStart, byTime int64) {
	tr, from := &t.trackers[number], byTime
	for _, a := range tr.arrivals {
		if t.changesRanks(a, kind) {
			from = min(from, max(logStart, a.First))
		}
	}
	if tr.rankedFrom = max(tr.rankedFrom, from); kind == MainScan {
		tr.rankedFrom = from
	}
	s := &tr.scans[kind]
	s.position, s.skip = from, t.skipFor(kind, tr)
	s.skipAhead()
}

// ScanPosition returns the next offset that a scan needs of a partition, or NoOffset.
func (t *Topic) ScanPosition(kind ScanKind, number int32) int64 {
	return t.trackers[number].scans[kind].position
}

// Scan takes a partition's next records, as for [Partition.Ingest]. It reports whether
// the reading should jump to [Topic.ScanPosition].
func (t *Topic) Scan(kind ScanKind, number int32, records []*kgo.Record) (jump bool) {
	tr, now := &t.trackers[number], t.store.tick()
	if kind == Backfill {
		now = t.scans[kind].session // all that it wants had been scanned by then
	}
	s := &tr.scans[kind]
	for _, record := range records {
		if record.Offset < s.position {
			continue
		}
		if s.position = record.Offset; s.skipAhead() {
			jump = true
			continue
		}
		if s.position++; record.Offset >= s.end {
			return false
		}
		if record.Attrs.IsControl() {
			continue
		}
		rules := t.rulesAt(tr, record.Offset)
		r := parseBy(cmp.Or(rules, header.LatestRules), t.ID, record)
		if a, ok := parseArrival(record, &r); ok && t.scanArrival(tr, a) {
			t.StopScan(MainScan)
			return false
		}
		queue := func(r *ParsedRecord, unsure header.Rules) {
			if event, ok := t.eventOf(record, r); ok {
				event.tick, event.rules = min(now, s.barrier.knownBy(record.Offset)), unsure
				s.events = append(s.events, event)
				t.noteScanned(event.sent)
				t.scans[kind].queued++
			}
		}
		// Few records depend on the rules, so only those wait for the partition's commit to tell.
		if rules == 0 {
			if older := parseBy(header.Rules1, t.ID, record); !bytes.Equal(older.ID, r.ID) || older.Cancel != r.Cancel || r.Move || r.ID != nil && r.needsDefaultDelay() {
				queue(&older, header.Rules1)
				queue(&r, r.Rules)
				continue
			}
		}
		queue(&r, 0)
	}
	return jump && s.position > records[len(records)-1].Offset+1
}

// noteScanned takes a timestamp. One from the future would keep an idle relay busy until then.
func (t *Topic) noteScanned(ms int64) { t.newest = max(t.newest, min(ms, t.now)) }

func (t *Topic) eventOf(record *kgo.Record, r *ParsedRecord) (idEvent, bool) {
	if r.ID == nil || r.Copied || r.needsDefaultDelay() && !t.HasDefaultDelay {
		return idEvent{}, false
	}
	event := idEvent{
		key: indexKey(t.ID, r.ID), id: bytes.Clone(r.ID), partition: record.Partition,
		offset: r.Offset, sent: r.Sent, cancel: r.Cancel || r.Move, stamped: r.Stamped,
	}
	if r.Move {
		event.moveTo = max(t.dueOfMove(r, t.now), 1)
	}
	return event, true
}

// scanArrival notes an arrival, and reports whether the scan must go back for its
// records. Their old timestamps may have put them before its start.
func (t *Topic) scanArrival(tr *tracker, a arrival) (goBack bool) {
	tr.scans[MainScan].arrivalWait, tr.scans[Backfill].arrivalWait = backoff{}, backoff{}
	if tr.arrivals.covering(a.Last) != nil {
		return false
	}
	tr.arrivals.add(a)
	return a.First < tr.rankedFrom && (t.changesRanks(a, MainScan) || t.changesRanks(a, Backfill))
}

// changesRanks reports whether an arrival can give its records an effect in a scan.
func (t *Topic) changesRanks(a arrival, kind ScanKind) bool {
	scan := &t.scans[kind]
	return scan.session != 0 && a.Ms >= scan.fromMs &&
		(a.Live || slices.ContainsFunc(t.held, func(p *Partition) bool { return p.state.OldestStamped <= a.Ms }))
}

// ScanFull reports that a scan should wait for the partitions that it serves.
func (t *Topic) ScanFull(kind ScanKind) bool { return t.scans[kind].queued >= maxIDEvents }

// applyEvents gives some id events their effect, and reports whether more are
// ready. Each partition has its own queue, so an event that must wait holds up
// only what lies behind it in its log.
func (t *Topic) applyEvents(kind ScanKind, now int64) (more bool) {
	if t.scans[kind].session == 0 {
		return false
	}
	latest := EndOffsetRequest{At: Never, tick: math.MaxUint64}
	budget, readAsOf, oldest, cleared := maxEventsAtOnce, latest, latest, int64(Never)
	for _, p := range t.held {
		switch {
		case !p.servedBy(kind):
		case len(p.pendingCancels)+len(p.deferredCancels)+len(p.state.Moves) >= maxIDEvents:
			readAsOf = EndOffsetRequest{}
		case p.barrier.latestHigh.tick < readAsOf.tick:
			readAsOf = p.barrier.latestHigh
		}
	}
	for number := range t.trackers {
		tr := &t.trackers[number]
		s := &tr.scans[kind]
		if !s.active {
			continue
		}
		for ; len(s.events) > 0 && budget > 0; budget-- {
			if s.events[0].tick >= readAsOf.tick {
				t.blockedTick = max(t.blockedTick, s.events[0].tick)
				break
			}
			if !t.applyEvent(kind, tr, &s.events[0], now) {
				break
			}
			s.events[0], s.events, s.earlyAsOf = idEvent{}, s.events[1:], 0
			t.scans[kind].queued--
		}
		if s.barrier.reach(s.applied()); s.barrier.latestHigh.tick < oldest.tick {
			oldest = s.barrier.latestHigh
		}
		if kind == MainScan {
			cleared = min(cleared, t.applyEarly(tr, readAsOf, &budget, now))
		}
	}
	if kind == MainScan {
		t.scanned, t.cleared = oldest, max(t.cleared, cleared)
	} else {
		t.finishBackfill()
	}
	return budget == 0
}

// applyEarly returns the latest due time for which a partition's events have all had
// their effect. One that was written by then can only supersede a record that was too,
// and the served partitions have been read as of readAsOf. So deliveries need not wait
// a round trip for the events that came while the end offsets were on their way.
func (t *Topic) applyEarly(tr *tracker, readAsOf EndOffsetRequest, budget *int, now int64) (cleared int64) {
	s := &tr.scans[MainScan]
	cleared = s.barrier.latestHigh.through()
	// All that is ahead was asked for after that, so none could help if the first does not.
	if len(s.events) == 0 || len(s.events) > maxEventsAtOnce || len(s.barrier.ahead) == 0 || s.barrier.ahead[0].tick > readAsOf.tick {
		return cleared
	}
	if s.earlyAsOf != readAsOf.tick {
		s.earlyAsOf, s.early = readAsOf.tick, 0
	}
	for _, e := range s.barrier.ahead {
		if e.tick > readAsOf.tick || e.end > s.position {
			continue
		}
		for ; s.early < len(s.events) && s.events[s.early].offset < e.end; s.early++ {
			if *budget == 0 || !t.applyEvent(MainScan, tr, &s.events[s.early], now) {
				return cleared
			}
			*budget--
		}
		cleared = max(cleared, e.At)
	}
	return cleared
}

// applyEvent reports false if the event must wait for its arrival or its rules.
func (t *Topic) applyEvent(kind ScanKind, tr *tracker, event *idEvent, now int64) bool {
	if t.knowsRules(tr) && tr.rules != nil && event.offset < tr.rules.Floor {
		return true // a mirrored record, which has had its effect in the adoption
	}
	if event.rules != 0 && t.rulesAt(tr, event.offset) != event.rules {
		return t.knowsRules(tr)
	}
	if !event.stamped {
		if a := tr.arrivals.covering(event.offset); a != nil {
			event.arrival = new(*a)
		}
	}
	for _, h := range t.store.holders(event.key) {
		p := t.store.byIndexID[h.indexID]
		if p.topic != t || !p.servedBy(kind) || p.state.Number == event.partition || !p.mayBePending(h.offset) {
			continue
		}
		if !event.stamped && event.arrival == nil && t.awaitsArrival(kind, tr, event.offset, now) {
			return false
		}
		switch {
		case !event.supersedes(h, p):
		case event.moveTo != 0:
			p.addMove(event.key, event.moveOf(h), h)
		default:
			p.pendingCancels = append(p.pendingCancels, *event)
		}
	}
	return true
}

// supersededBy returns the partition's record that an event supersedes, if any.
func (p *Partition) supersededBy(event *idEvent) (holder, bool) {
	holders := p.store.holders(event.key)
	if at := p.holderIn(holders); at >= 0 && event.supersedes(holders[at], p) {
		return holders[at], true
	}
	return holder{}, false
}

// awaitsArrival waits as long as a partition can take to get a new owner. An
// arrival may never come: no relay writes one for a record that was read before.
func (t *Topic) awaitsArrival(kind ScanKind, tr *tracker, offset, now int64) bool {
	const timeoutMs = 10_000
	s := &tr.scans[kind]
	if s.arrivalWait == (backoff{}) {
		s.arrivalWait = backoff{now, now + timeoutMs}
	}
	if s.arrivalWait.covers(now) && !t.ScanFull(kind) {
		return true
	}
	tr.rankedFrom = max(tr.rankedFrom, offset+1)
	return false
}

// hasPending reports whether a record is pending, itself or as a copy that is yet to be read.
func (p *Partition) hasPending(offset int64) bool {
	return p.state.Pending.Has(offset) || p.unread.originals.Has(offset)
}

// mayBePending also allows for an earlier owner's copies.
func (p *Partition) mayBePending(offset int64) bool { return p.hasPending(offset) || !p.Ready() }
