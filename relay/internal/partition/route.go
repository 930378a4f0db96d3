package partition

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// WriteValidator knows the topics that a delay topic's records are written to.
type WriteValidator interface {
	// Validate returns nil if Kafka should take a record. That comes with the delay
	// partition's number, and unless it is a dead letter with its topic; Validate
	// sets both to where it must go.
	Validate(kind Kind, record *kgo.Record) *Rejection
}

// RejectReason is a class of [Rejection].
type RejectReason uint8

// The reasons, by what becomes of the record.
const (
	Unconfirmed RejectReason = iota // it waits in place while the catalog is refreshed
	Offline                         // it waits for as long as it takes
	Unavailable                     // it waits for Policy.RetryForMs
	Denied                          // it is dead-lettered as target-denied
	Invalid                         // it is dead-lettered as rejected
)

// Rejection is why a record cannot be written now.
type Rejection struct {
	Reason  RejectReason
	SinceMs int64
	// AgeMs is how long ago the catalog last confirmed the reason.
	AgeMs int64
	// Detail is a sentence with the cause and the cure.
	Detail string
}

// route adds the writes that settle the record at hand, and reports whether it
// could. If not it adds none.
func (b *planner) route(r *ParsedRecord) bool {
	switch {
	case r.Err != nil:
		return b.deadLetter(r, BadHeader, r.Err.Error())
	case r.KeyTime == offsets.Timeless:
		return b.giveTime(r)
	}
	deadline, expires := r.Expires.Deadline(r.Due)
	if expires && r.Due > deadline && !r.Repeat.IsZero() { // the series ended before this occurrence
		return b.cancel(nil, r.Offset, r.Offset)
	}
	if expires && b.now > deadline {
		return b.giveUp(r, Expired, fmt.Sprintf("the record was not delivered by %s, when it expired; to deliver it all the same, send it again without %s",
			header.AppendTime(nil, deadline), header.NameExpires))
	}
	if !r.Urgent() && b.overRate() {
		return false
	}

	mark := len(b.Writes)
	rejection := b.write(Write{Record: b.delivery(r), ReadyAt: max(r.Due, r.Sent), writeID: writeID{Kind: Delivery, Source: r.Offset}})
	switch {
	case rejection == nil:
		if !b.repeat(r, mark, false) {
			return false
		}
		if !r.Urgent() && b.Writes[mark].Kind == Delivery {
			b.Deliveries++
		}
		return true
	case rejection.Reason == Denied:
		return b.giveUp(r, TargetDenied, rejection.Detail)
	case rejection.Reason == Invalid:
		return b.giveUp(r, Rejected, rejection.Detail)
	case rejection.Reason == Unconfirmed:
		return false
	}
	return b.awaitTarget(r, rejection)
}

// awaitTarget deals with a record whose target is down.
func (b *planner) awaitTarget(r *ParsedRecord, rejection *Rejection) bool {
	const shortestWaitMs, longestWaitMs = 1000, 60_000
	t := b.p.topic
	since := r.Refused
	if since == 0 && t.StepAside {
		since = b.now + t.BrokerAheadMs // or a slow clock would cut the wait short for the next owner
	} else if since == 0 {
		// Those that queue behind the first have been refused with it.
		since = max(r.Due, r.Sent, rejection.SinceMs)
	}
	giveUpAt := int64(Never)
	if rejection.Reason == Unavailable {
		giveUpAt = since + t.RetryForMs
	}
	switch {
	case b.now-rejection.AgeMs >= giveUpAt: // only a refresh after that time shows that the wait was in vain
		waited := time.Duration(t.RetryForMs) * time.Millisecond
		return b.giveUp(r, TargetUnavailable, fmt.Sprintf("after %s of waiting, %s, then run kdelay redrive", waited, rejection.Detail))
	case !t.StepAside:
		return false
	}
	retry := r.Provenance
	retry.Replaces, retry.Refused = r.Offset, since
	retry.KeyTime = b.now + min(max((b.now+t.BrokerAheadMs-since)/4, shortestWaitMs), longestWaitMs, max(giveUpAt-b.now, shortestWaitMs))
	return b.copyOrReject(r, retry, Retry, len(b.Writes))
}

// timeFor works out the due time of a record that has none of its own, if it can.
func (p *Partition) timeFor(r *ParsedRecord, now int64) (due int64, ok bool) {
	if r.KeyTime != offsets.Timeless {
		return 0, false
	}
	if due := p.state.Heirs[r.Offset].Due; due != 0 {
		return due, true
	}
	t, from := p.topic, p.topic.sentAt(r, now)
	switch first, repeats := r.Repeat.Next(from, from); {
	case r.Timing == header.Relative:
		return from + r.AfterMs, true
	case repeats:
		return first, true
	}
	return from + t.DefaultDelayMs, t.HasDefaultDelay
}

// sentAt returns the time that a record's delay counts from.
func (t *Topic) sentAt(r *ParsedRecord, now int64) int64 {
	if r.Stamped || t.ProducerTimestamps {
		return r.Sent
	}
	return now + t.BrokerAheadMs // its producer may have inherited its timestamp
}

// giveTime writes a record that has no time of its own again with one.
func (b *planner) giveTime(r *ParsedRecord) bool {
	due, ok := b.p.timeFor(r, b.now)
	if !ok {
		return b.deadLetter(r, NoTime, fmt.Sprintf("the record does not say when it is due; give it a %s, %s or %s header, or run the relay with --default-delay %s=DELAY",
			header.NameDeliverAt, header.NameDeliverAfter, header.NameLevel, b.p.topic.Name))
	}
	timed := r.Provenance
	timed.Replaces = r.Offset
	timed.setDue(due)
	return b.copyOrReject(r, timed, Time, len(b.Writes))
}

// giveUp dead-letters one occurrence of a record.
func (b *planner) giveUp(r *ParsedRecord, reason Reason, detail string) bool {
	mark := len(b.Writes)
	return b.deadLetter(r, reason, detail) && b.repeat(r, mark, reason == Expired)
}

// repeat schedules the next occurrence, if there is one. The writes from mark on are
// this one's, and stand or fall with that. Missed occurrences collapse into this one,
// unless it has expired: the latest of them is then next, if it is still valid.
func (b *planner) repeat(r *ParsedRecord, mark int, expired bool) bool {
	if r.Repeat.IsZero() {
		return true
	}
	validAt := func(due, at int64) bool {
		deadline, expires := r.Expires.Deadline(due)
		return !expires || at <= deadline
	}
	due, repeats := int64(0), false
	if expired {
		due, repeats = r.Repeat.Last(r.Due, b.now)
	}
	if !repeats || !validAt(due, b.now) {
		due, repeats = r.Repeat.Next(r.Due, b.now)
	}
	if !repeats || !validAt(due, max(due, b.now)) {
		return true
	}
	next := r.Provenance
	next.Replaces = r.Offset
	next.setDue(due)
	return b.copyOrReject(r, next, Repeat, mark)
}

// copyOrReject writes a copy that the record cannot do without. If that fails,
// so do the writes from mark on.
func (b *planner) copyOrReject(r *ParsedRecord, provenance Provenance, need Reason, mark int) bool {
	rejection := b.copy(r, provenance, need)
	if rejection == nil {
		return true
	}
	b.Writes = b.Writes[:mark]
	if rejection.Reason == Invalid && b.deadLetter(r, Rejected, rejection.Detail) && (!b.p.replacesWhilePending(r) || b.cancelRecord(r, r.Offset)) {
		return true
	}
	b.Writes = b.Writes[:mark]
	return false
}

// write adds a write unless it is refused.
func (b *planner) write(w Write) *Rejection {
	p := b.p
	if refused, ok := p.refusals[w.writeID]; ok {
		// A dead letter or a cancel has no alternative, so it is tried again now and then.
		if w.Kind != DeadLetter && !w.void || refused.backoff.covers(b.now) {
			return &Rejection{Reason: Invalid, Detail: refused.detail}
		}
		delete(p.refusals, w.writeID)
	}
	if rejection := b.validator.Validate(w.Kind, w.Record); rejection != nil {
		return rejection
	}
	b.Writes = append(b.Writes, w)
	b.Bytes += SizeOf(w.Record)
	return nil
}
