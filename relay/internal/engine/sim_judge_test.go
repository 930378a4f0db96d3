package engine_test

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// judge holds each commit to the promises. It knows records by their values. Of
// checkpoints and copies it reads only which commands are in force, and a copy's new time.
type judge struct {
	orders                       []*order
	byID, moves                  map[string][]*order
	committedBytes, abortedBytes int64
	activity                     int   // requests for read barriers, and transactions
	latest                       int64 // the highest reading of any clock so far
	lastOut                      [maxPartitions]turn
	// replayed partitions have had their commit reset or expired, and damaged
	// ones have lost records before their time.
	// A forgotten one has lost its backup too.
	replayed, damaged, forgotten [maxPartitions]bool

	served       bool
	servingGroup int
}

// turn is a place in the order of delivery.
type turn struct{ due, offset int64 }

// standing is what the judge expects of an order.
type standing struct {
	// An order that is allowed may be delivered or dead-lettered, once. One that is
	// also owed must be, unless something supersedes it.
	allowed, owed bool
	due           int64 // of its next occurrence; 0 until a relay gives it a time
	place         int64 // the offset of its last copy, or its own
	concludedAt   int64
	deadLettered  bool
	skipped       bool // by a reset
	// concludedIn is the moment of the last transaction that delivered or dead-lettered it.
	concludedIn int

	timed, resent bool  // its last copy has a due time; it may inherit one
	filtered      int64 // that copy has been through the commands below this offset
	movedBy       *order

	sentAt           int64                // in true time
	writtenAt        int                  // moment
	clocks           [maxRelays + 1]int64 // how late each relay could have thought it was, then
	arrivedBy        int64                // likewise for any relay, when it became readable
	unordered, inert bool

	// Kafka's losses and operators' resets excuse some things. A revivable order
	// may outlive what superseded it, and a weak one may fail to supersede.
	revivable, weak bool
	// An order is adrift once Kafka has lost the links between its copies.
	adrift bool
}

func (w *world) latestClock() int64 {
	for _, r := range w.relays {
		w.latest = max(w.latest, r.clock())
	}
	if w.intruder != nil {
		w.latest = max(w.latest, w.intruder.clock())
	}
	return w.latest
}

func (w *world) enrol(o *order) {
	// One that can only be a dead letter replaces nothing, but by the first version of the rules.
	o.inert = o.bad || !o.cancel && o.timing == header.Untimed && o.everyMs == 0 && !w.policy.HasDefaultDelay && !w.group.sticky
	if o.move {
		w.moves[o.id] = append(w.moves[o.id], o)
	} else if o.id != "" {
		w.byID[o.id] = append(w.byID[o.id], o)
	}
	o.sentAt = w.now
	o.allowed, o.owed, o.place, o.writtenAt = !o.cancel && !o.move, !o.cancel && !o.move, o.record.Offset, w.next()
	for i, r := range w.relays {
		if o.clocks[i] = max(r.clock(), r.lastStep); w.brokersTellTime() {
			o.clocks[i] = min(o.clocks[i], w.now+1000)
		}
	}
	o.clocks[len(w.relays)] = w.now
	o.resent = o.everyMs > 0 && o.timing == header.Untimed && !o.bad && !w.group.sticky
	o.timed = !o.bad && (o.timing == header.Absolute || o.timing == header.Relative && o.stamped())
	if !o.resent && (o.timing == header.Absolute || o.stamped() || w.policy.ProducerTimestamps) {
		o.due = w.dueFrom(o, o.sent())
	}
}

// brokersTellTime reports whether every relay has been able to learn the brokers' time.
func (w *world) brokersTellTime() bool {
	return !w.everUnstamped && !w.group.sticky && !w.policy.ProducerTimestamps
}

func (w *world) dueFrom(o *order, from int64) int64 {
	switch {
	case o.bad:
	case o.timing == header.Absolute:
		return o.ms
	case o.timing == header.Relative:
		return from + o.ms
	case o.everyMs > 0:
		return from + o.everyMs
	case w.policy.HasDefaultDelay:
		return from + w.policy.DefaultDelayMs
	}
	return 0
}

func (o *order) expired(due, clock int64) bool {
	return o.expiresAfterMs > 0 && clock > due+o.expiresAfterMs || o.expiresAt > 0 && clock > o.expiresAt
}

// follows reports whether later is a record or cancel of o's id that surely comes after it.
func (w *world) follows(later, o *order) bool {
	switch {
	case o.id == "" || later.id != o.id || o.inert || later.inert || !later.txn.counts():
		return false
	case later.record.Partition == o.record.Partition:
		return later.serial > o.serial
	}
	return !w.policy.ProducerTimestamps && later.stamped() && o.stamped() &&
		cmp.Or(cmp.Compare(later.sent(), o.sent()), cmp.Compare(later.record.Partition, o.record.Partition)) > 0
}

// rivals reports whether two records of an id are in an order that only the relays
// know, as the broker did not stamp both.
func (w *world) rivals(a, b *order) bool {
	return a.id == b.id && !a.inert && !b.inert && a.txn.counts() && a.record.Partition != b.record.Partition &&
		!w.policy.ProducerTimestamps && (!a.stamped() || !b.stamped())
}

func (w *world) isOwed(o *order) bool {
	return o.owed && o.txn.counts() && !slices.ContainsFunc(w.byID[o.id], func(other *order) bool { return w.follows(other, o) || w.rivals(other, o) }) &&
		!w.mayBeFiltered(o)
}

// judgeSurvivors checks that rivals have not all superseded one another.
func (w *world) judgeSurvivors() {
	if w.excused() {
		return
	}
	for id, orders := range w.byID {
		valid := func(o *order) bool { return !o.inert && o.txn.counts() }
		explains := func(o *order) bool {
			return valid(o) && (o.cancel || o.concludedAt != 0 || o.due > w.now || o.due == 0 || w.mayBeFiltered(o) || o.expiresAt > 0 && o.everyMs > 0)
		}
		misranked := w.farSkewed && slices.ContainsFunc(orders, func(o *order) bool { return !o.stamped() })
		if slices.ContainsFunc(orders, valid) && !slices.ContainsFunc(orders, explains) && !misranked {
			w.failf("promise 2: no record of %s has left, and none was cancelled", id)
		}
	}
}

// excused reports whether Kafka has lost records, or an operator has moved a commit.
func (w *world) excused() bool {
	return slices.Contains(w.damaged[:], true) || slices.Contains(w.replayed[:], true)
}

// judgeLog counts what a relay says that it did, and lets none raise a false alarm.
func (w *world) judgeLog(line string) {
	for _, event := range []string{"warm=true", "warm=false", "goes on from", "truncated", "dropped", "being rebuilt", "took over", "room for only"} {
		if strings.Contains(line, event) {
			w.seen[event]++
			if (event == "truncated" || event == "dropped") && !w.excused() || event == "being rebuilt" && !strings.Contains(line, errDisk.Error()) && !strings.Contains(line, "is full") {
				w.failf("a false alarm: %s", line)
			}
		}
	}
}

func (w *world) judgeCommit(f *flight, p *part) {
	before, _ := p.log.checkpoint(f.group)
	p.log.commits[f.group] = p.commit
	if w.judgeClaim(f, p); p.next.Epoch > 0 && !p.next.Confirmed {
		return
	}
	for _, write := range p.writes {
		w.seen[cmp.Or(string(write.Reason), "delivery")]++
		o := w.orderOf(write.Record)
		switch {
		case write.Reason == partition.BackUp:
			p.log.backupAt, p.log.backedUpTo = int(write.Record.Offset), f.moment
			continue
		case o == nil:
			w.judgeEndOfSeries(p.log.entries[max(write.Source, 0)].order, write)
			continue
		case !o.txn.counts() || o.cancel || o.move:
			w.failf("%v was passed on, though it holds no record or was never committed", o)
		}
		if w.judgeControls(f, p, o, write); write.Kind != partition.Append {
			w.judgeOutcome(f, o, write)
			continue
		}
		o.place, o.unordered = write.Record.Offset, o.unordered || write.Reason == partition.Retry
		if o.due == 0 && o.timed {
			if o.due = partition.Parse(&p.next, write.Record).Due; !o.adrift && (o.due < w.dueFrom(o, f.clock) || !w.clocksDiffer && o.due != w.dueFrom(o, f.clock)) {
				w.failf("promise 1: %v was given the time %d at %d", o, o.due, f.clock)
			}
		}
	}
	for _, o := range w.orders {
		if o.record.Partition == p.log.number && o.place < p.commit.offset && w.isOwed(o) {
			w.failf("promise 5: the committed offset, %d, has passed %v, last written at %d", p.commit.offset, o, o.place)
		}
	}
	if p.next.Frontier == offsets.NoFrontier && before.Frontier.Due > 0 {
		w.seen["frontier reset"]++
	}
	if !w.calm && w.oneIn(4) {
		w.judgeReplay(p.log, p.next)
	}
}

// judgeEndOfSeries takes a relay's cancel. That is how a repeat ends whose next time is past its expiry.
func (w *world) judgeEndOfSeries(o *order, write partition.Write) {
	if o != nil && write.Reason == partition.Cancel && write.Source == o.place && o.everyMs > 0 && o.expiresAt > 0 && o.due > o.expiresAt {
		o.owed = false
	}
}

func (w *world) judgeOutcome(f *flight, o *order, write partition.Write) {
	delivered := write.Kind == partition.Delivery
	if o.adrift {
		if first := w.dueFrom(o, o.sent()); delivered && f.clock < first && (o.timing == header.Absolute || o.stamped()) && !o.resent && w.traffic.filters+w.traffic.moves == 0 {
			w.failf("promise 1: %v left %d ms early", o, first-f.clock)
		}
		return
	}
	if !o.allowed {
		w.failf("promise 3: %v left twice", o)
	}
	// Some dead letters need not wait for the record's time.
	outOfTurn := write.Reason == partition.BadHeader || write.Reason == partition.NoTime ||
		write.Reason == partition.Rejected && o.unfitFor(partition.Append)
	if !outOfTurn {
		if o.due == 0 || f.clock < o.due {
			w.failf("promise 1: %v left at %d, and is due at %d", o, f.clock, o.due)
		}
		if leaders := f.at + w.kafka.logs[o.record.Partition].skewMs; w.brokersTellTime() && leaders+1000 < o.due {
			w.failf("promise 1: %v left at %d by its leader's clock, and is due at %d", o, leaders, o.due)
		}
		w.judgeCancels(f, o)
		w.judgeMissedMoves(f, o)
	}
	if !w.justified(f, o, write.Reason) {
		w.failf("promise 2: %v should not have ended as %q", o, cmp.Or(write.Reason, "delivered"))
	}
	w.judgeContent(f, o, write)
	if last := &w.lastOut[o.record.Partition]; delivered && !o.unordered && o.arrivedBy < o.due {
		if cmp.Or(cmp.Compare(o.due, last.due), cmp.Compare(o.record.Offset, last.offset)) < 0 {
			w.failf("promise 4: %v, due at %d, left after offset %d, due at %d", o, o.due, last.offset, last.due)
		}
		*last = turn{o.due, o.record.Offset}
	}

	o.concludedAt, o.concludedIn, o.deadLettered = f.clock, f.moment, o.deadLettered || !delivered
	if o.everyMs > 0 && !outOfTurn {
		next := o.due + ((f.clock-o.due)/o.everyMs+1)*o.everyMs
		if missed := next - o.everyMs; write.Reason == partition.Expired && missed > o.due && !o.expired(missed, f.clock) {
			next = missed
		}
		if !o.expired(next, max(next, f.clock)) {
			o.due, o.arrivedBy = next, w.latestClock()
			return
		}
	}
	o.allowed, o.owed = false, false
}

func (w *world) judgeCancels(f *flight, o *order) {
	for _, later := range w.byID[o.id] {
		// One in an open transaction may yet commit, so it too must be waited for.
		candidate := *later
		if candidate.txn.isOpen() {
			candidate.txn = nil
		}
		if w.follows(&candidate, o) && w.inTime(f, later, o) && !later.weak && !o.revivable {
			w.failf("promise 6: %v left, though %v was written before its time", o, later)
		}
	}
}

func (w *world) inTime(f *flight, later, o *order) bool {
	return later.serial > o.serial && later.writtenAt < f.moment && later.clocks[f.relay] < o.due
}

func (w *world) justified(f *flight, o *order, reason partition.Reason) bool {
	switch reason {
	case partition.BadHeader:
		return o.bad
	case partition.NoTime:
		return !o.bad && w.dueFrom(o, f.clock) == 0
	case partition.Expired:
		return o.expired(o.due, f.clock)
	case partition.Rejected:
		return len(o.unfit) > 0
	case partition.TargetDenied:
		return o.target == deniedTarget
	case partition.TargetUnavailable:
		return f.Catalog.Topics[cmp.Or(o.target, mainTarget)] == nil && f.clock >= o.due+w.policy.RetryForMs
	}
	return !o.bad && !o.expired(o.due, f.clock) && o.target != deniedTarget
}

func (w *world) judgeContent(f *flight, o *order, write partition.Write) {
	text := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	got := write.Record
	want := &kgo.Record{Key: o.record.Key, Value: o.record.Value, Topic: deadLetterTopic, Partition: got.Partition, Timestamp: got.Timestamp}
	want.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Codec: kgo.CompressionCodecType(o.record.Attrs.CompressionType())})
	source := text(header.NameSource, fmt.Sprintf("%s/%d/%d", delayTopic, o.record.Partition, o.record.Offset))
	if write.Kind == partition.Delivery {
		want.Topic, want.Headers = cmp.Or(o.target, mainTarget), []kgo.RecordHeader{o.record.Headers[0], source}
		if o.id != "" {
			want.Headers = append(want.Headers, text(header.NameSourceID, o.id))
		}
		want.Headers = append(want.Headers, text(header.NameDue, string(header.AppendTime(nil, o.due))), text(header.NameSent, string(header.AppendTime(nil, o.sent()))))
		if last := len(want.Headers) - 1; o.id != "" && w.everUnstamped && len(got.Headers) > last {
			want.Headers[last].Value = got.Headers[last].Value // it may be the time of its arrival
		}
	} else {
		want.Headers = slices.DeleteFunc(slices.Clone(o.record.Headers), func(h kgo.RecordHeader) bool { return h.Key == header.NameSource || h.Key == header.NameCopy })
		detail := got.Headers[len(got.Headers)-1].Value
		want.Headers = append(want.Headers, source, text(header.NameError, string(write.Reason)), text(header.NameErrorDetail, cmp.Or(string(detail), "a sentence")))
	}
	if !reflect.DeepEqual(got, want) || got.Timestamp.UnixMilli() != f.clock {
		w.failf("%v left at %d for %s with %s, and not at %d for %s with %s; or its key or value changed", o, got.Timestamp.UnixMilli(), got.Topic, got.Headers, f.clock, want.Topic, want.Headers)
	}
}
