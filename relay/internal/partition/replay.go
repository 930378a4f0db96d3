package partition

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Replay works out which records of a topic are pending, as its owners would,
// but keeps no payload and plans nothing. Know every partition, and Begin and Read
// those of interest; then, if ScanFrom says so, Scan all the topic's partitions, and EndScan.
type Replay struct {
	topic     *Topic
	unranked  []idEvent // that wait for their arrivals
	stretches map[int32][]Stretch
}

// NewReplay returns a replay of a topic on a store that is used for no other.
func (s *StateStore) NewReplay(name string, id [16]byte, policy Policy) *Replay {
	return &Replay{topic: s.NewTopic(name, id, 0, policy), stretches: map[int32][]Stretch{}}
}

// Know takes a partition's checkpoint, as [Restore] gives it. Every partition that is
// scanned needs that.
func (r *Replay) Know(number int32, checkpoint offsets.Checkpoint) {
	r.topic.Grow(number + 1)
	r.topic.trackers[number].rules = &checkpoint
}

// Begin takes up a partition that is known, and returns the offset to read it from.
func (r *Replay) Begin(number int32, start, end, now int64) int64 {
	t := r.topic
	p := t.Partition(number)
	p.reset(*t.trackers[number].rules)
	p.skipTo(max(p.state.Position, start))
	// All that it reads counts as still being caught up with, so it misses no copy.
	p.topic, p.readyAt, p.resumed = t, Never, logEnd{offset: end, atMs: now}
	t.hold(p)
	return p.state.Position
}

// Read takes a partition's next records, as [Partition.Ingest] does.
func (r *Replay) Read(now int64, records ...*kgo.Record) error {
	r.topic.now = now
	s := r.topic.store
	for some := range slices.Chunk(records, lookaheadRecords) {
		p := r.topic.trackers[some[0].Partition].held
		p.prefetchIDs(some)
		for _, record := range some {
			var parsed ParsedRecord
			if p.admit(record, &parsed, now) {
				r.noteDue(p.state.Number, &parsed)
			}
		}
		for more := s.Upkeep(now); (more || s.Full()) && s.Err() == nil; more = s.Upkeep(now) {
			if !more {
				time.Sleep(time.Millisecond)
			}
		}
	}
	return s.Err()
}

// Stretch is the offsets [From, To) of a partition. None of its pending records is due before Due.
type Stretch struct{ From, To, Due int64 }

func (r *Replay) noteDue(number int32, parsed *ParsedRecord) {
	const stretchOffsets = 4096 // about one fetch
	all := r.stretches[number]
	if len(all) == 0 || parsed.Offset >= all[len(all)-1].From+stretchOffsets {
		all = append(all, Stretch{From: parsed.Offset, Due: Never})
		r.stretches[number] = all
	}
	last := &all[len(all)-1]
	last.To, last.Due = parsed.Offset+1, min(last.Due, parsed.Due)
}

// Stretches returns some that hold all of a partition's pending records. It returns
// false if [Replay.Apply] may cancel any of those, or change its time.
func (r *Replay) Stretches(number int32) ([]Stretch, bool) {
	p := r.topic.trackers[number].held
	return r.stretches[number], !p.hasFilters() && len(p.state.Heirs) == 0
}

// Look takes a record from behind an open transaction, as [Partition.Look] does.
func (r *Replay) Look(record *kgo.Record, now int64) {
	r.topic.trackers[record.Partition].held.Look([]*kgo.Record{record}, now)
}

// ScanFrom returns the timestamp from which the records of other partitions can
// still supersede pending ones, if any can.
func (r *Replay) ScanFrom() (ms int64, needed bool) {
	from := int64(Never)
	for _, p := range r.topic.held {
		if p.state.Pending.Len() > 0 {
			from = min(from, p.scanFrom())
		}
	}
	return max(0, from-skewMs), from != Never && !r.topic.ProducerTimestamps
}

// ToScan returns a function from an offset to the next that [Replay.Scan] needs of a
// partition. It takes the id scan's shortcut.
func (r *Replay) ToScan(number int32) func(from int64) (int64, bool) {
	var read skip
	if p := r.topic.trackers[number].held; p != nil {
		read = p.skippable(0, true)
	}
	return func(from int64) (int64, bool) { return read.next(from), true }
}

// Scan lets a record of any partition supersede those of its id in the others.
func (r *Replay) Scan(record *kgo.Record) error {
	if record.Offset < r.topic.trackers[record.Partition].rules.Floor {
		return nil
	}
	parsed := Parse(r.topic.trackers[record.Partition].rules, record)
	if a, ok := parseArrival(record, &parsed); ok {
		r.unranked = slices.DeleteFunc(r.unranked, func(event idEvent) bool {
			covered := event.partition == record.Partition && a.First <= event.offset && event.offset <= a.Last
			if covered {
				event.arrival = &a
				r.apply(event)
			}
			return covered
		})
	} else if event, ok := r.topic.eventOf(record, &parsed); ok {
		if event.stamped || len(r.unranked) >= maxIDEvents {
			r.apply(event)
		} else if r.hasRival(event) {
			r.unranked = append(r.unranked, event)
		}
	}
	return r.topic.store.Err()
}

// EndScan lets the records that have no arrival rank by their own timestamps.
func (r *Replay) EndScan() error {
	for _, event := range r.unranked {
		r.apply(event)
	}
	r.unranked = nil
	return r.topic.store.Err()
}

// hasRival reports whether a record of the event's id is pending in another partition.
func (r *Replay) hasRival(event idEvent) bool {
	return slices.ContainsFunc(r.topic.store.holders(event.key), func(h holder) bool {
		p := r.topic.store.byIndexID[h.indexID]
		return p.state.Number != event.partition && p.state.Pending.Has(h.offset)
	})
}

func (r *Replay) apply(event idEvent) {
	for _, h := range r.topic.store.holders(event.key) {
		switch p := r.topic.store.byIndexID[h.indexID]; {
		case !event.supersedes(h, p):
		case event.moveTo != 0:
			p.addMove(event.key, event.moveOf(h), h)
		default:
			p.settle(h.offset)
		}
	}
}

// Apply reads a record that [Replay.Pending] has, and gives it the time that filters and
// moves will. by is the last of those that acts on it.
func (r *Replay) Apply(record *kgo.Record, now int64) (parsed ParsedRecord, verdict Verdict, by Rank) {
	return r.applyFrom(0, record, now)
}

// applyFrom leaves out the filters below an offset.
func (r *Replay) applyFrom(offset int64, record *kgo.Record, now int64) (parsed ParsedRecord, verdict Verdict, by Rank) {
	p := r.topic.trackers[record.Partition].held
	parsed = Parse(&p.state.Checkpoint, record)
	parsed.Filtered = max(parsed.Filtered, offset)
	if due := p.state.Heirs[record.Offset].Due; due != 0 {
		parsed.setDue(due)
	}
	verdict, by = p.applyFilters(record, &parsed, now)
	return parsed, min(verdict, Cancelled), by
}

// Controls returns the commands that are in force in a partition that was begun.
func (r *Replay) Controls(number int32) offsets.Controls {
	p := r.topic.trackers[number].held
	controls := p.Controls()
	controls.Filters = int64(p.Filters())
	return controls
}

// Pending returns the offsets of a partition that was begun which are pending, unless
// [Replay.Apply] finds them cancelled.
func (r *Replay) Pending(number int32) *offsets.Set {
	return r.topic.trackers[number].held.state.Pending
}

// BearsOn returns a test, for a partition's records in turn, of whether a replay needs one
// to know the fate of an id's records.
func BearsOn(checkpoint *offsets.Checkpoint, id []byte) func(*kgo.Record) bool {
	var kept offsets.Set
	return func(record *kgo.Record) bool {
		r := Parse(checkpoint, record)
		if r.IsControl() {
			kind, _, _ := openControl(record)
			return kind != backupControl
		}
		if !bytes.Equal(r.ID, id) && (r.Replaces == NoOffset || !kept.Has(r.Replaces)) {
			return false
		}
		kept.Add(r.Offset)
		return true
	}
}
