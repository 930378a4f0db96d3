package partition

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Replay works out which records of a topic are pending, as its owners would,
// but keeps no payload and plans nothing. Begin and Read every partition of
// interest; then, if HearFrom says so, Hear all the topic's partitions.
type Replay struct{ topic *Topic }

// NewReplay returns a replay of a topic on a ledger that is used for no other.
func (l *StateStore) NewReplay(name string, id [16]byte, policy Policy) Replay {
	return Replay{l.NewTopic(name, id, 0, policy)}
}

// Begin takes up a partition, and returns the offset to read it from. The
// epochs' ends in found may be NoOffset.
func (r Replay) Begin(number int32, log LogState, now int64) (int64, error) {
	p := r.topic.Partition(number)
	_, err := r.topic.Resume(p, log, now)
	return p.Position, err
}

// Read takes a partition's next record, as [Partition.Ingest] does.
func (r Replay) Read(record *kgo.Record, now int64) error {
	r.topic.trackers[record.Partition].owner.admit(record, new(ParsedRecord), now)
	l := r.topic.store
	for l.Upkeep(now); l.Full() && l.Err() == nil; l.Upkeep(now) {
		time.Sleep(time.Millisecond)
	}
	return l.Err()
}

// ScanFrom returns the timestamp from which the records of other partitions can
// still supersede pending ones, if any can.
func (r Replay) ScanFrom() (ms int64, needed bool) {
	from := int64(Never)
	for _, p := range r.topic.owned {
		if p.WithID.Len() > 0 {
			from = min(from, p.scanFrom())
		}
	}
	return max(0, from-skewMs), from != Never && !r.topic.ProducerTimestamps
}

// Scan lets a record of any partition supersede those of its id in the others.
func (r Replay) Scan(record *kgo.Record) error {
	if w, ok := r.topic.eventOf(record); ok {
		r.topic.eachSuperseded(&w, func(p *Partition, h holder) { p.settle(h.offset) })
	}
	return r.topic.store.Err()
}

// Pending returns the pending offsets of a partition that was begun.
func (r Replay) Pending(number int32) *offsets.Set { return r.topic.trackers[number].owner.Pending }
