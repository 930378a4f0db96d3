package partition

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// sweep is how much of the wheel is yet to be checked against a checkpoint that
// another owner committed. That can be any amount, so it is done in steps.
type sweep uint8

const (
	swept           sweep = iota
	sweepToRead           // only read has moved
	sweepToFrontier       // the frontier has too
)

// follow moves the partition on to a later checkpoint of its lineage.
func (p *Partition) follow(checkpoint offsets.Checkpoint) {
	s := &p.state
	if checkpoint.Low > s.Position {
		p.skipTo(checkpoint.Low)
	}
	before := s.Pending.Len()
	for _, set := range []*offsets.Set{s.Pending, s.WithID, s.Evicted.Offsets} {
		set.RemoveBelow(checkpoint.Low)
	}
	if before > 0 {
		p.wheel.Discard(p.wheel.Bytes() / before * (before - s.Pending.Len()))
	}
	s.RequiredCancels = slices.DeleteFunc(s.RequiredCancels, func(c requiredCancel) bool { return c.Offset < checkpoint.Low })
	s.Controls.Merge(checkpoint.Controls)
	p.dropFilters(func(f *filter) bool {
		return f.Origin < checkpoint.Low || f.Origin < checkpoint.Controls.Applied && f.Action != CancelAll
	})
	maps.DeleteFunc(s.Moves, func(_ wheel.IndexKey, m *move) bool {
		return m.Partition == s.Number && m.Origin < checkpoint.Controls.Applied
	})
	maps.DeleteFunc(s.Heirs, func(offset int64, _ heir) bool { return !s.Pending.Has(offset) })
	s.Arrivals.forgetUnwritten(checkpoint.Read)
	if checkpoint.Low >= s.MissedBelow {
		s.Missed = 0
	}

	needed := swept
	if checkpoint.Frontier != s.Checkpoint.Frontier {
		needed = sweepToFrontier
	} else if checkpoint.Read != s.Checkpoint.Read {
		needed = sweepToRead
	}
	if needed != swept {
		s.Evicted.From, s.Evicted.Order.Mixed = wheel.Key{}, true // only a reload can tell which of those are settled
	}
	s.Checkpoint, s.Sweep = checkpoint, max(s.Sweep, needed)
}

// sweepSome settles a bounded number of records at the front of the wheel. Those
// that had not been read when the frontier passed are still pending, and are queued
// again as behind it.
func (p *Partition) sweepSome(now int64) {
	const maxRecords, maxBytes = 2000, 1 << 20
	s := &p.state
	var behind []wheel.Item
	var record kgo.Record
	for records, bytes := 0, 0; records < maxRecords && bytes < maxBytes; records++ {
		before := p.wheel.Len()
		if !p.wheel.Trim(trimBytes) {
			break
		}
		records += int(before - p.wheel.Len())
		queued, ok := p.wheel.Head()
		if !ok || !s.Checkpoint.Behind(keyOf(queued)) || queued.ID >= s.Checkpoint.Read && s.Sweep == sweepToRead && !isUrgent(queued) {
			s.Sweep = swept
			break
		}
		item, ok := p.wheel.Pop()
		if !ok {
			break
		}
		key := keyOf(queued)
		if bytes += len(item.Payload); queued.Due == offsets.Timeless {
			r := p.unpack(item, &record)
			key = r.Key()
		}
		if s.Checkpoint.Settles(key) {
			p.settle(key.Offset)
		} else {
			behind = append(behind, wheel.Item{Key: p.wheelKey(key), Payload: slices.Clone(item.Payload)})
		}
	}
	for _, item := range behind {
		// Back at the front, it would be in the next step's way. Kafka has it.
		if s.Sweep != swept && item.Due == offsets.Timeless {
			p.evict(item.Key, int64(len(item.Payload)))
		} else {
			p.wheel.Add(item, now)
		}
	}
	p.store.wheels.Changed()
}
