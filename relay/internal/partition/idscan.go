package partition

import (
	"bytes"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/wheel"
)

// skewMs is how far brokers' clocks may differ without a cancel being missed.
const skewMs = 60_000

// maxIDEvents bounds each queue of words.
const maxIDEvents = 50_000

// idScan lets a record in one partition supersede those of its id in the others,
// for clients disagree on where a key goes.
type idScan struct {
	session  uint64 // 0 while not listening
	fromMs   int64
	neededAt int64 // when the topic last had ids

	events []idEvent
	newest int64  // timestamp
	marked uint64 // the tick of the last ask queued as a mark
	// scanned is the latest ask to whose answers every partition has been heard,
	// with every word applied.
	scanned EndOffsetRequest
}

// idEvent is a record with an id that was heard, or else a mark in their queue.
type idEvent struct {
	key       wheel.IndexKey
	id        []byte
	sent      int64
	partition int32
	cancel    bool
	// The record existed by this tick. It takes effect only once the owned
	// partitions have been read as of a later one (read-before-hearing).
	tick uint64

	marks *EndOffsetRequest // all that this ask covers is earlier in the queue
}

func (w *idEvent) supersedes(h holder, p *Partition) bool {
	return w.partition != p.Number && Rank{Partition: w.partition, Timestamp: w.sent}.Follows(Rank{Partition: p.Number, Timestamp: h.sent})
}

func (t *Topic) hasIDs() bool {
	for _, p := range t.owned {
		if p.OldestWithID != Never {
			return true
		}
	}
	return false
}

// ScanSession returns a number that changes whenever listening must start afresh,
// and that is 0 while there is no need for it.
func (t *Topic) ScanSession() uint64 { return t.session }

// ToScan returns what to listen to: these partitions, each from its first
// record with a timestamp of at least fromMs.
func (t *Topic) ToScan() (numbers []int32, fromMs int64) {
	for number := range t.Partitions() {
		if t.trackers[number].scanning {
			numbers = append(numbers, number)
		}
	}
	return numbers, t.fromMs
}

// ScanFrom notes the offset at which listening to a partition starts.
func (t *Topic) ScanFrom(number int32, offset int64) {
	l := &t.trackers[number]
	l.scannedTo = offset
	l.scanned.reach(offset)
}

// Scan takes a partition's next records, as for [Partition.Ingest].
func (t *Topic) Scan(number int32, records []*kgo.Record) {
	l := &t.trackers[number]
	now := t.store.tick()
	for _, record := range records {
		l.scannedTo = record.Offset + 1
		w, ok := t.eventOf(record)
		if !ok {
			continue
		}
		w.tick = now
		for _, a := range l.scanned.ahead {
			if a.end > record.Offset {
				w.tick = min(w.tick, a.arrived)
			}
		}
		t.events = append(t.events, w)
		t.newest = max(t.newest, w.sent)
	}
	l.scanned.reach(l.scannedTo)
}

func (t *Topic) eventOf(record *kgo.Record) (idEvent, bool) {
	if record.Attrs.IsControl() {
		return idEvent{}, false
	}
	r := Parse(t.ID, record)
	if r.ID == nil || r.Copied {
		return idEvent{}, false
	}
	return idEvent{key: indexKey(t.ID, r.ID), id: bytes.Clone(r.ID), sent: r.Sent, partition: record.Partition, cancel: r.Cancel}, true
}

// ScanFull reports that hearing should wait for the owned partitions.
func (t *Topic) ScanFull() bool { return len(t.events) >= maxIDEvents }

// StopScan forgets what was heard but has had no effect yet. Listening
// starts afresh if it is needed; to hear a record twice is harmless.
func (t *Topic) StopScan() {
	t.idScan = idScan{newest: t.newest}
	for number := range t.trackers {
		t.trackers[number] = tracker{owner: t.trackers[number].owner}
	}
}

func (t *Topic) considerScan(now int64) {
	for _, p := range t.owned {
		if p.WithID.Len() == 0 && p.Ready() {
			p.OldestWithID = Never
		}
	}
	// Starting again costs a minute of the topic, so a lull does not stop it.
	switch needed := t.hasIDs() && !t.ProducerTimestamps; {
	case needed && t.session == 0:
		t.startScan()
		fallthrough
	case needed:
		t.neededAt = now
	case t.session != 0 && (len(t.owned) == 0 || now > t.neededAt+skewMs):
		t.StopScan()
	}
}

// startScan waits until every owned partition has caught up once. That
// shows how far back to start, and leaves a rebuild the whole machine.
func (t *Topic) startScan() {
	from := int64(Never)
	for _, p := range t.owned {
		if p.barrier.latestHigh.tick == 0 {
			return
		}
		from = min(from, p.scanFrom(), p.barrier.latestHigh.At)
	}
	t.session, t.fromMs = t.store.tick(), max(0, from-skewMs)
	for number := range t.trackers {
		l := &t.trackers[number]
		// A partition's own records tell it nothing that reading it does not.
		if l.scanning = l.owner == nil || len(t.owned) > 1; l.scanning {
			l.requested, l.scannedTo = EndOffsetRequest{}, NoOffset
		}
	}
	t.trackers[t.Partitions()].scannedTo = 0
}

// scanFrom returns the timestamp from which other partitions' records may
// still have an effect on the pending ones.
func (p *Partition) scanFrom() int64 { return max(p.Checkpoint.Scanned, p.OldestWithID) }

// applyEvents gives some words their effect, and reports whether more are ready.
func (t *Topic) applyEvents() bool {
	if t.session == 0 {
		return false
	}
	t.queueMark()
	readAsOf := uint64(math.MaxUint64)
	for _, p := range t.owned {
		if len(p.pendingCancels) >= maxIDEvents {
			return false
		}
		readAsOf = min(readAsOf, p.barrier.latestHigh.tick)
	}
	const step = 500
	for range step {
		if len(t.events) == 0 || t.events[0].tick >= readAsOf && t.events[0].marks == nil {
			return false
		}
		w := t.events[0]
		t.events[0], t.events = idEvent{}, t.events[1:]
		if w.marks != nil {
			t.scanned = *w.marks
			continue
		}
		t.eachSuperseded(&w, func(p *Partition, h holder) {
			// Until the partition is ready, a record that is not pending may have a copy that is.
			if p.Pending.Has(h.offset) || !p.Ready() {
				p.pendingCancels = append(p.pendingCancels, w)
			}
		})
	}
	return true
}

func (t *Topic) eachSuperseded(w *idEvent, visit func(*Partition, holder)) {
	for _, h := range t.store.holders(w.key) {
		if p := t.store.byWheel[h.wheelID]; p.topic == t && w.supersedes(h, p) {
			visit(p, h)
		}
	}
}

// queueMark notes how far all partitions have been heard, if that has moved.
func (t *Topic) queueMark() {
	oldest := EndOffsetRequest{tick: math.MaxUint64}
	for number := range t.trackers {
		if l := &t.trackers[number]; l.scanning && l.scanned.latestHigh.tick < oldest.tick {
			oldest = l.scanned.latestHigh
		}
	}
	if oldest.tick > t.marked {
		t.marked = oldest.tick
		t.events = append(t.events, idEvent{marks: new(oldest)})
	}
}
