package partition

import (
	"bytes"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/wheel"
)

// skewMs is how far brokers' clocks may differ without a cancel being missed.
const skewMs = 60_000

// mostWords bounds each queue of words.
const mostWords = 50_000

// hearing lets a record in one partition supersede those of its id in the others,
// for clients disagree on where a key goes.
type hearing struct {
	session  uint64 // 0 while not listening
	fromMs   int64
	neededAt int64 // when the topic last had ids

	words  []word
	newest int64  // timestamp
	marked uint64 // the tick of the last ask queued as a mark
	// heard is the latest ask to whose answers every partition has been heard,
	// with every word applied.
	heard Ask
}

// word is a record with an id that was heard, or else a mark in their queue.
type word struct {
	key       wheel.IndexKey
	id        []byte
	sent      int64
	partition int32
	cancel    bool
	// The record existed by this tick. It takes effect only once the owned
	// partitions have been read as of a later one (read-before-hearing).
	tick uint64

	marks *Ask // all that this ask covers is earlier in the queue
}

func (w *word) supersedes(h holder, p *Partition) bool {
	return w.partition != p.Number && (h.sent < w.sent || h.sent == w.sent && p.Number < w.partition)
}

func (t *Topic) hasIDs() bool {
	for _, p := range t.owned {
		if p.OldestNamed != Never {
			return true
		}
	}
	return false
}

// Listening returns a number that changes whenever listening must start afresh,
// and that is 0 while there is no need for it.
func (t *Topic) Listening() uint64 { return t.session }

// ToListen returns what to listen to: these partitions, each from its first
// record with a timestamp of at least fromMs.
func (t *Topic) ToListen() (numbers []int32, fromMs int64) {
	for number := range t.Partitions() {
		if t.lanes[number].listened {
			numbers = append(numbers, number)
		}
	}
	return numbers, t.fromMs
}

// HearFrom notes the offset at which listening to a partition starts.
func (t *Topic) HearFrom(number int32, offset int64) {
	l := &t.lanes[number]
	l.heardTo = offset
	l.heard.reach(offset)
}

// Hear takes a partition's next records, as for [Partition.Ingest].
func (t *Topic) Hear(number int32, records []*kgo.Record) {
	l := &t.lanes[number]
	now := t.ledger.tick()
	for _, record := range records {
		l.heardTo = record.Offset + 1
		w, ok := t.wordOf(record)
		if !ok {
			continue
		}
		w.tick = now
		for _, a := range l.heard.ahead {
			if a.end > record.Offset {
				w.tick = min(w.tick, a.arrived)
			}
		}
		t.words = append(t.words, w)
		t.newest = max(t.newest, w.sent)
	}
	l.heard.reach(l.heardTo)
}

func (t *Topic) wordOf(record *kgo.Record) (word, bool) {
	if record.Attrs.IsControl() {
		return word{}, false
	}
	r := Interpret(t.ID, record)
	if r.ID == nil || r.Copied {
		return word{}, false
	}
	return word{key: indexKey(t.ID, r.ID), id: bytes.Clone(r.ID), sent: r.Sent, partition: record.Partition, cancel: r.Cancel}, true
}

// HearingFull reports that hearing should wait for the owned partitions.
func (t *Topic) HearingFull() bool { return len(t.words) >= mostWords }

// StopListening forgets what was heard but has had no effect yet. Listening
// starts afresh if it is needed; to hear a record twice is harmless.
func (t *Topic) StopListening() {
	t.hearing = hearing{newest: t.newest}
	for number := range t.lanes {
		t.lanes[number] = lane{owner: t.lanes[number].owner}
	}
}

func (t *Topic) considerListening(now int64) {
	for _, p := range t.owned {
		if p.Named.Len() == 0 && p.Ready() {
			p.OldestNamed = Never
		}
	}
	// Starting again costs a minute of the topic, so a lull does not stop it.
	switch needed := t.hasIDs() && !t.ProducerTimestamps; {
	case needed && t.session == 0:
		t.startListening()
		fallthrough
	case needed:
		t.neededAt = now
	case t.session != 0 && (len(t.owned) == 0 || now > t.neededAt+skewMs):
		t.StopListening()
	}
}

// startListening waits until every owned partition has caught up once. That
// shows how far back to start, and leaves a rebuild the whole machine.
func (t *Topic) startListening() {
	from := int64(Never)
	for _, p := range t.owned {
		if p.seen.latestHigh.tick == 0 {
			return
		}
		from = min(from, p.listenFrom(), p.seen.latestHigh.At)
	}
	t.session, t.fromMs = t.ledger.tick(), max(0, from-skewMs)
	for number := range t.lanes {
		l := &t.lanes[number]
		// A partition's own records tell it nothing that reading it does not.
		if l.listened = l.owner == nil || len(t.owned) > 1; l.listened {
			l.asked, l.heardTo = Ask{}, NoOffset
		}
	}
	t.lanes[t.Partitions()].heardTo = 0
}

// listenFrom returns the timestamp from which other partitions' records may
// still have an effect on the pending ones.
func (p *Partition) listenFrom() int64 { return max(p.Checkpoint.Heard, p.OldestNamed) }

// applyWords gives some words their effect, and reports whether more are ready.
func (t *Topic) applyWords() bool {
	if t.session == 0 {
		return false
	}
	t.queueMark()
	readAsOf := uint64(math.MaxUint64)
	for _, p := range t.owned {
		if len(p.outdone) >= mostWords {
			return false
		}
		readAsOf = min(readAsOf, p.seen.latestHigh.tick)
	}
	const step = 500
	for range step {
		if len(t.words) == 0 || t.words[0].tick >= readAsOf && t.words[0].marks == nil {
			return false
		}
		w := t.words[0]
		t.words[0], t.words = word{}, t.words[1:]
		if w.marks != nil {
			t.heard = *w.marks
			continue
		}
		t.eachSuperseded(&w, func(p *Partition, h holder) {
			// Until the partition is ready, a record that is not pending may have a copy that is.
			if p.Pending.Has(h.offset) || !p.Ready() {
				p.outdone = append(p.outdone, w)
			}
		})
	}
	return true
}

func (t *Topic) eachSuperseded(w *word, visit func(*Partition, holder)) {
	for _, h := range t.ledger.holders(w.key) {
		if p := t.ledger.byWheel[h.wheelID]; p.topic == t && w.supersedes(h, p) {
			visit(p, h)
		}
	}
}

// queueMark notes how far all partitions have been heard, if that has moved.
func (t *Topic) queueMark() {
	oldest := Ask{tick: math.MaxUint64}
	for number := range t.lanes {
		if l := &t.lanes[number]; l.listened && l.heard.latestHigh.tick < oldest.tick {
			oldest = l.heard.latestHigh
		}
	}
	if oldest.tick > t.marked {
		t.marked = oldest.tick
		t.words = append(t.words, word{marks: new(oldest)})
	}
}
