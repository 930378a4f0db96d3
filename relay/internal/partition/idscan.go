package partition

import (
	"bytes"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// skewMs is how far brokers' clocks may differ without a cancel being missed.
const skewMs = 60_000

// maxIDEvents bounds a scan's queues together, and each partition's pending cancels.
const maxIDEvents = 50_000

// idScan reads all of a topic's partitions, so that a record in one can supersede
// those of its id in the others. Clients disagree on where a key goes.
type idScan struct {
	session  uint64 // 0 while there is no scan
	fromMs   int64
	neededAt int64 // when the topic last had ids

	queued int   // id events, in all
	newest int64 // timestamp
	// blockedTick is the latest tick of an event that waits for read-before-scan.
	blockedTick uint64
	// scanned is the latest request to whose end offsets every partition has been
	// scanned, with every event applied.
	scanned EndOffsetRequest
}

// partitionScan is an id scan's progress in one partition.
type partitionScan struct {
	active   bool
	position int64     // the next offset to scan
	events   []idEvent // scanned and not yet applied, in order
	barrier  readBarrier
	// rankedFrom is the offset from which no unstamped record has been passed over
	// without its arrival. arrivalWait is the wait for the next of those.
	rankedFrom  int64
	arrivalWait backoff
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
	arrival         *arrival // if it is not stamped, and once that is known
	// The record existed by this tick. It takes effect only once the owned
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

// HasIDs reports whether an owned partition may have a pending record with an id.
func (t *Topic) HasIDs() bool {
	return slices.ContainsFunc(t.owned, func(p *Partition) bool { return p.state.OldestWithID != Never })
}

// ScanSession returns a number that changes whenever the id scan must start afresh,
// and that is 0 while there is no need for one.
func (t *Topic) ScanSession() uint64 { return t.session }

// ToScan returns the partitions to scan. Each starts at its first record with a
// timestamp of at least fromMs, or else at its end; see [Topic.ScanFrom].
func (t *Topic) ToScan() (numbers []int32, fromMs int64) {
	for number := range t.Partitions() {
		if t.trackers[number].scan.active {
			numbers = append(numbers, number)
		}
	}
	return numbers, t.fromMs
}

// ScanFrom takes a partition's first offset and the one that [Topic.ToScan] asked
// for, and returns the offset to scan it from.
func (t *Topic) ScanFrom(number int32, logStart, byTime int64) int64 {
	tr := &t.trackers[number]
	from := byTime
	if tr.rescan != nil {
		from = min(from, max(logStart, tr.rescan.First))
	}
	tr.scan.position, tr.scan.rankedFrom = from, from
	tr.scan.barrier.reach(from)
	return from
}

// Scan takes a partition's next records, as for [Partition.Ingest].
func (t *Topic) Scan(number int32, records []*kgo.Record) {
	tr, now := &t.trackers[number], t.store.tick()
	for _, record := range records {
		tr.scan.position = record.Offset + 1
		if record.Attrs.IsControl() {
			continue
		}
		r := Parse(t.ID, record)
		if a, ok := parseArrival(record, &r); ok && t.scanArrival(tr, a) {
			t.StopScan()
			return
		}
		if event, ok := t.eventOf(record, &r); ok {
			event.tick = min(now, tr.scan.barrier.knownBy(record.Offset))
			tr.scan.events = append(tr.scan.events, event)
			t.queued, t.newest = t.queued+1, max(t.newest, event.sent)
		}
	}
}

func (t *Topic) eventOf(record *kgo.Record, r *ParsedRecord) (idEvent, bool) {
	if r.ID == nil || r.Copied {
		return idEvent{}, false
	}
	return idEvent{
		key: indexKey(t.ID, r.ID), id: bytes.Clone(r.ID), partition: record.Partition,
		offset: r.Offset, sent: r.Sent, cancel: r.Cancel, stamped: r.Stamped,
	}, true
}

// scanArrival notes an arrival, and reports whether the scan must go back for its
// records. Their old timestamps may have put them before its start.
func (t *Topic) scanArrival(tr *tracker, a arrival) (goBack bool) {
	tr.scan.arrivalWait = backoff{}
	if tr.arrivals.covering(a.Last) != nil {
		return false
	}
	tr.arrivals.add(a)
	changesRanks := a.Live || slices.ContainsFunc(t.owned, func(p *Partition) bool { return p.state.OldestStamped <= a.Ms })
	if goBack = changesRanks && a.First < tr.scan.rankedFrom; goBack {
		if tr.rescan != nil {
			a.First = min(a.First, tr.rescan.First)
		}
		tr.rescan = &a
	}
	return goBack
}

// ScanFull reports that the scan should wait for the owned partitions.
func (t *Topic) ScanFull() bool { return t.queued >= maxIDEvents }

// StopScan forgets what was scanned but has had no effect yet. A scan starts afresh
// if one is needed; to apply an event twice is harmless.
func (t *Topic) StopScan() {
	t.idScan = idScan{newest: t.newest}
	for number := range t.trackers {
		t.trackers[number].requested, t.trackers[number].scan = EndOffsetRequest{}, partitionScan{}
	}
}

func (t *Topic) considerScan(now int64) {
	for _, p := range t.owned {
		if p.state.OldestWithID != Never && p.hasNoIDsLeft() {
			p.state.OldestWithID, p.state.OldestStamped = Never, Never
		}
		if t.session != 0 && max(p.state.Checkpoint.Scanned-skewMs, p.state.OldestWithID, 0) < t.fromMs {
			t.StopScan() // it has come across a record from before the scan's start
		}
	}
	// Starting again costs a minute of the topic, so a short idle spell does not stop it.
	switch needed := t.HasIDs() && !t.ProducerTimestamps; {
	case needed && t.session == 0:
		t.startScan(now)
		fallthrough
	case needed:
		t.neededAt = now
	case t.session != 0 && (len(t.owned) == 0 || now > t.neededAt+skewMs):
		t.StopScan()
	}
}

func (p *Partition) hasNoIDsLeft() bool {
	h, queued := p.head()
	mayHaveTimeless := p.inFlight != nil || queued && h.Due == offsets.Timeless
	return p.state.WithID.Len() == 0 && p.Ready() && !p.unread.any() && !mayHaveTimeless
}

// startScan waits until every owned partition has caught up once. That shows how
// far back to start, and leaves a rebuild the whole machine.
func (t *Topic) startScan(now int64) {
	from := now
	for _, p := range t.owned {
		if p.state.Position < p.resumed.offset && p.barrier.latest.tick == 0 || !p.Ready() {
			return
		}
		from = min(from, p.scanFrom())
	}
	t.session, t.fromMs = t.store.tick(), max(0, from-skewMs)
	for number := range t.trackers {
		// A partition's own records tell it nothing that reading it does not.
		if tr := &t.trackers[number]; tr.owner == nil || len(t.owned) > 1 {
			tr.requested, tr.scan = EndOffsetRequest{}, partitionScan{active: true, position: NoOffset}
		}
	}
	t.trackers[t.Partitions()].scan.position = 0
}

// scanFrom returns the timestamp from which other partitions' records may still
// have an effect on the pending ones.
func (p *Partition) scanFrom() int64 { return max(p.state.Checkpoint.Scanned, p.state.OldestWithID) }

// applyEvents gives some id events their effect, and reports whether more are
// ready. Each partition has its own queue, so an event that must wait holds up
// only what lies behind it in its log.
func (t *Topic) applyEvents(now int64) (more bool) {
	if t.session == 0 {
		return false
	}
	budget, readAsOf := 500, uint64(math.MaxUint64)
	for _, p := range t.owned {
		if readAsOf = min(readAsOf, p.barrier.latestHigh.tick); len(p.pendingCancels)+len(p.deferredCancels) >= maxIDEvents {
			readAsOf = 0
		}
	}
	oldest := EndOffsetRequest{tick: math.MaxUint64}
	for number := range t.trackers {
		tr := &t.trackers[number]
		s := &tr.scan
		if !s.active {
			continue
		}
		for ; len(s.events) > 0 && budget > 0; budget-- {
			if s.events[0].tick >= readAsOf {
				t.blockedTick = max(t.blockedTick, s.events[0].tick)
				break
			}
			if !t.applyEvent(tr, &s.events[0], now) {
				break
			}
			s.events[0], s.events, t.queued = idEvent{}, s.events[1:], t.queued-1
		}
		if s.barrier.reach(s.applied()); s.barrier.latestHigh.tick < oldest.tick {
			oldest = s.barrier.latestHigh
		}
		if tr.rescan != nil && s.applied() > tr.rescan.Last {
			tr.rescan = nil
		}
	}
	t.scanned = oldest
	return budget == 0
}

// applyEvent reports false if the event must wait for its arrival.
func (t *Topic) applyEvent(tr *tracker, event *idEvent, now int64) bool {
	if !event.stamped {
		if a := tr.arrivals.covering(event.offset); a != nil {
			event.arrival = new(*a)
		}
	}
	for _, h := range t.store.holders(event.key) {
		p := t.store.byIndexID[h.indexID]
		if p.topic != t || p.state.Number == event.partition || !p.mayBePending(h.offset) {
			continue
		}
		if !event.stamped && event.arrival == nil && t.awaitsArrival(&tr.scan, event.offset, now) {
			return false
		}
		if event.supersedes(h, p) {
			p.pendingCancels = append(p.pendingCancels, *event)
		}
	}
	return true
}

// awaitsArrival waits as long as a partition can take to get a new owner. An
// arrival may never come: no relay writes one for a record that was read before.
func (t *Topic) awaitsArrival(s *partitionScan, offset, now int64) bool {
	const timeoutMs = 10_000
	if s.arrivalWait == (backoff{}) {
		s.arrivalWait = backoff{now, now + timeoutMs}
	}
	if s.arrivalWait.covers(now) && !t.ScanFull() {
		return true
	}
	s.rankedFrom = offset + 1
	return false
}

// mayBePending reports whether a record is pending, or may have a copy that is.
func (p *Partition) mayBePending(offset int64) bool {
	return p.state.Pending.Has(offset) || p.unread.originals.Has(offset) || !p.Ready()
}
