package partition

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Replay works out which records of a topic are pending, as its owners would,
// but keeps no payload and plans nothing. Know every partition, and Begin and Read
// those of interest; then, if ScanFrom says so, Scan all the topic's partitions, and EndScan.
type Replay struct {
	topic    *Topic
	unranked []idEvent // that wait for their arrivals
}

// NewReplay returns a replay of a topic on a store that is used for no other.
func (s *StateStore) NewReplay(name string, id [16]byte, policy Policy) *Replay {
	return &Replay{topic: s.NewTopic(name, id, 0, policy)}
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

// Read takes a partition's next record, as [Partition.Ingest] does.
func (r *Replay) Read(record *kgo.Record, now int64) error {
	r.topic.now = now
	r.topic.trackers[record.Partition].held.admit(record, new(ParsedRecord), now)
	s := r.topic.store
	for s.Upkeep(now); s.Full() && s.Err() == nil; s.Upkeep(now) {
		time.Sleep(time.Millisecond)
	}
	return s.Err()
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
