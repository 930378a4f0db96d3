package partition

import (
	"slices"

	"example.com/kdelay/offsets"
)

// Policy is what settings say of one delay topic. None of it affects a key, so
// it may differ between relays and change at any time. Spans are milliseconds.
type Policy struct {
	Target string
	// DefaultDelayMs is for records with no time, if HasDefaultDelay.
	DefaultDelayMs  int64
	HasDefaultDelay bool
	// ProducerTimestamps means that timestamps are trusted though the broker did
	// not set them. They then cannot order records between partitions.
	ProducerTimestamps bool
	// StepAside has a record whose target is down written again for later, as
	// others may have other targets. Otherwise the partition waits for it.
	StepAside  bool
	RetryForMs int64
	// The topic's limits, or 0 where it has none.
	RetentionMs, RetentionBytes int64
	MaxBatchBytes               int
	// Transactional means that each batch with appends is followed by a marker.
	Transactional bool
	// MixedGroup means that a relay of the first release is in the group, and must be
	// able to read every checkpoint.
	MixedGroup bool
}

// Topic is the partitions of one delay topic that the caller holds, in either role,
// and what their id scan has found in the others.
type Topic struct {
	Name string
	ID   [16]byte
	Policy
	// Superseded counts pending records that a later one of their id settled.
	Superseded Superseded
	// BrokerAheadMs is how far the brokers' clocks are ahead of the time that the caller
	// gives. A delay must not count from a time that is too early.
	BrokerAheadMs int64

	store *StateStore
	held  []*Partition
	// trackers has one more than the topic has partitions. To ask for the end of
	// that one is to ask whether the topic has grown.
	trackers []tracker

	scans    [2]idScan
	neededAt int64 // when the topic last had ids
	newest   int64 // the latest timestamp that a scan has come across
	// blockedTick is the latest tick of an event that waits for read-before-scan.
	blockedTick uint64
	// scanned is the latest request to whose end offsets the main scan has come in
	// every partition, with every event applied.
	scanned EndOffsetRequest
	// cleared is the latest due time for which that scan has found all that supersedes.
	cleared int64

	now         int64 // as of the last Advance
	voidThrough uint64
	turn        int
}

// Superseded counts records by what settled them.
type Superseded struct{ Cancelled, Replaced int64 }

func (s *Superseded) count(byCancel bool) {
	if byCancel {
		s.Cancelled++
	} else {
		s.Replaced++
	}
}

// NewTopic returns a topic of which nothing is held yet.
func (s *StateStore) NewTopic(name string, id [16]byte, partitions int32, policy Policy) *Topic {
	return &Topic{Name: name, ID: id, Policy: policy, store: s, trackers: make([]tracker, partitions+1)}
}

// Partitions returns how many partitions the topic is known to have.
func (t *Topic) Partitions() int32 { return int32(len(t.trackers) - 1) }

// Grow notes how many partitions the topic has now.
func (t *Topic) Grow(partitions int32) {
	if more := partitions - t.Partitions(); more > 0 {
		t.trackers = append(t.trackers, make([]tracker, more)...)
		t.StopScan(MainScan)
	}
}

// Partition returns what the store has of a partition, which may be nothing
// yet. It is of no use until it is resumed.
func (t *Topic) Partition(number int32) *Partition {
	s := t.store
	if at := slices.IndexFunc(s.partitions, func(p *Partition) bool { return p.state.TopicID == t.ID && p.state.Number == number }); at >= 0 {
		return s.partitions[at]
	}
	p := &Partition{store: s, state: state{TopicID: t.ID, Number: number}}
	p.reset(offsets.Begin(t.ID, 0, 0, 0))
	s.partitions = append(s.partitions, p)
	return p
}

func (t *Topic) hold(p *Partition) {
	t.Grow(p.state.Number + 1)
	t.held = append(t.held, p)
	tr := &t.trackers[p.state.Number]
	tr.held, tr.requested = p, EndOffsetRequest{}
}

func (t *Topic) release(p *Partition) {
	t.held = slices.DeleteFunc(t.held, func(other *Partition) bool { return other == p })
	t.trackers[p.state.Number].held = nil
}

// Advance does a bounded step of what follows from the time, and from what was
// read, scanned and answered. It reports whether there is more to do at once.
func (t *Topic) Advance(now int64) (more bool) {
	if t.ClockSteppedBack(now) {
		t.forgetEndOffsets()
	}
	t.now = now
	// One partition a step may clear the front of its wheel, each in turn.
	t.turn++
	for i := range t.held {
		p := t.held[(t.turn+i)%len(t.held)]
		p.followWhenRead()
		more = more || p.clearFront(now) || p.pruneCancels() || p.passSome(now)
		if p.inFlight == nil {
			if p.role == Active {
				p.reviewClaim()
				p.considerBackup(now)
				p.considerCarrying(now)
			}
			p.considerReload(now)
		}
	}
	t.considerScans(now)
	more = t.applyEvents(Backfill, now) || more
	return t.applyEvents(MainScan, now) || more
}

// ClockSteppedBack reports that [Topic.Advance] must come before any other use.
func (t *Topic) ClockSteppedBack(now int64) bool { return now < t.now }

// clearFront drops some settled records from the front of the wheel, and reports
// whether that took a whole step.
func (p *Partition) clearFront(now int64) bool {
	if p.state.Sweep != swept {
		p.sweepSome(now)
		return true
	}
	return !p.wheel.Trim(trimBytes)
}
