package engine_test

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

const (
	delayTopic      = "delay-orders"
	mainTarget      = "orders"
	otherTarget     = "refunds"
	deadLetterTopic = "dead-letters"
	// deniedTarget matches no --allow-target.
	deniedTarget = "payroll"
)

var topicID = [16]byte{0: 0xd1, 15: 0x1d}

// cluster is one delay topic and its groups' commits.
type cluster struct {
	logs []*log
	// loose holds the open transactions that no relay is waiting for: those of
	// producers, and those whose relay has crashed or given up.
	loose []*transaction
}

type log struct {
	number  int32
	skewMs  int64   // of its leader's clock
	entries []entry // by offset, deleted ones included
	start   int64
	stable  int64 // the last stable offset
	// epochEnds says where each leader epoch but the present one ends.
	epochEnds []int64

	// By group: the relays' own, and the intruder's.
	commits  [2]commit
	unstable [2]int // open transactions that hold a commit

	commands []*command
	// The last backup that is committed, and the moment up to which it covers what has left.
	backupAt, backedUpTo int
}

type commit struct {
	offset   int64
	metadata string
	epoch    int32
}

var noCommit = commit{offset: partition.NoOffset, epoch: -1}

type entry struct {
	*kgo.Record
	txn   *transaction
	order *order // nil in markers and in a relay's cancels
}

type transaction struct {
	open, committed bool
	logs            []*log
	// flight is nil in a producer's. Its commits are in once it is prepared.
	flight   *flight
	prepared bool
}

func (t *transaction) isOpen() bool { return t != nil && t.open }

func (t *transaction) counts() bool { return t == nil || t.committed }

func (l *log) end() int64 { return int64(len(l.entries)) }

func (l *log) epoch() int32 { return int32(len(l.epochEnds)) }

func (l *log) epochEnd(epoch int32) int64 {
	switch {
	case epoch < 0:
		return partition.NoOffset
	case epoch == l.epoch():
		return l.end()
	}
	return l.epochEnds[epoch]
}

// fetch returns what a reader gets from an offset on.
func (l *log) fetch(from int64, most int, uncommitted bool) (records []*kgo.Record) {
	for at := from; (at < l.stable || uncommitted && at < l.end()) && len(records) < most; at++ {
		if e := l.entries[at]; e.txn.counts() || uncommitted {
			records = append(records, e.Record)
		}
	}
	return records
}

func (l *log) offsetOf(spec kafka.OffsetSpec) int64 {
	switch spec {
	case kafka.LogStart:
		return l.start
	case kafka.HighWatermark:
		return l.end()
	case kafka.LastStable:
		return l.stable
	}
	for at := l.start; at < l.end(); at++ {
		if l.entries[at].Timestamp.UnixMilli() >= spec.Timestamp {
			return at
		}
	}
	return partition.NoOffset
}

func (l *log) state(group int, ownEpoch int32) partition.LogState {
	c := l.commits[group]
	return partition.LogState{
		Committed: c.offset, Metadata: c.metadata, Start: l.start, End: l.end(),
		CommitEpochEnd: l.epochEnd(c.epoch), OwnEpochEnd: l.epochEnd(ownEpoch),
	}
}

func (l *log) checkpoint(group int) (offsets.Checkpoint, error) {
	return offsets.Parse(l.commits[group].offset, l.commits[group].metadata)
}

// backup returns the one in force, as a command would find it.
func (l *log) backup() (inForce partition.Backup) {
	for _, record := range l.fetch(l.start, math.MaxInt, false) {
		if backup, ok, _ := partition.ParseBackup(topicID, record); ok {
			inForce.Note(backup)
		}
	}
	return inForce
}

func (w *world) anyLog() *log { return pick(w, w.kafka.logs...) }

func (w *world) addPartition() {
	l := &log{number: int32(len(w.kafka.logs)), commits: [2]commit{noCommit, noCommit}, backupAt: -1}
	if w.traffic.skewedBrokers {
		l.skewMs = -w.Int64N(min(2*w.unitMs, 20_000))
	}
	if len(w.kafka.logs) > 0 {
		l.inherit(w.kafka.logs[0])
	}
	w.kafka.logs = append(w.kafka.logs, l)
}

// append writes a record, and stamps it if the topic is set to.
func (w *world) append(l *log, e entry) {
	e.Topic, e.Partition, e.Offset, e.LeaderEpoch = delayTopic, l.number, l.end(), l.epoch()
	if !e.Attrs.IsControl() {
		// A copy's batch too can have any codec, whatever its first producer used.
		attrs := kgo.RecordAttrsOpts{Codec: pick(w, kgo.CodecNone, kgo.CodecSnappy, kgo.CodecZstd), Transactional: e.txn != nil}
		if w.traffic.stamped {
			attrs.TimestampType, e.Timestamp = 1, time.UnixMilli(w.now+l.skewMs)
		} else {
			w.everUnstamped = true
		}
		e.Attrs = kgo.NewRecordAttrs(attrs)
	}
	if e.txn != nil && !slices.Contains(e.txn.logs, l) {
		e.txn.logs = append(e.txn.logs, l)
	}
	l.entries = append(l.entries, e)
	w.stabilise(l)
}

func (w *world) stabilise(l *log) {
	for ; l.stable < l.end() && !l.entries[l.stable].txn.isOpen(); l.stable++ {
		if o := l.entries[l.stable].order; o != nil && o.arrivedBy == 0 {
			o.arrivedBy = w.latestClock()
		}
	}
}

func (w *world) end(t *transaction, committed bool) {
	t.open, t.committed = false, committed
	w.kafka.loose = slices.DeleteFunc(w.kafka.loose, func(other *transaction) bool { return other == t })
	for _, l := range t.logs {
		w.logf("p%d@%d marker, committed=%t", l.number, l.end(), committed)
		marker := &kgo.Record{Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Transactional: true, Control: true}), Timestamp: time.UnixMilli(w.now + l.skewMs)}
		w.append(l, entry{Record: marker})
	}
	if !t.prepared {
		return
	}
	for _, part := range t.flight.parts {
		if part.log.unstable[t.flight.group]--; committed {
			w.judgeCommit(t.flight, part)
		}
	}
}

// endLoose ends a transaction either way, if it got far enough to commit.
func (w *world) endLoose(t *transaction) {
	w.end(t, t.flight == nil && !w.oneIn(4) || t.prepared && w.oneIn(2))
}

func (w *world) endSomeTransaction() {
	if len(w.kafka.loose) > 0 {
		w.endLoose(pick(w, w.kafka.loose...))
	}
}

func (w *world) endLooseTransactions() {
	for len(w.kafka.loose) > 0 {
		w.endSomeTransaction()
	}
}

// enforceRetention deletes from the front of each log what is too old.
func (w *world) enforceRetention() {
	for _, l := range w.kafka.logs {
		for l.start < l.stable && l.entries[l.start].Timestamp.UnixMilli() < w.now+l.skewMs-w.policy.RetentionMs {
			if w.replayed[l.number] {
				w.excuseDeleted(l.entries[l.start]) // it was old before it was pending again
			}
			w.logf("p%d@%d passes retention", l.number, l.start)
			l.start++
		}
	}
}
