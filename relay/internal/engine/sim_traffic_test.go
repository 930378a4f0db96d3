package engine_test

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// traffic is how one history's producers behave. Its shares are percentages.
type traffic struct {
	races, filters, moves, pauses                          int
	ids                                                    int
	named, cancels, repeats, odd, inTransactions           int
	longest                                                int64 // delay, in units
	stamped, skewedBrokers, idsKeepTheirPartition, reverts bool
}

func (w *world) newTraffic() traffic {
	t := traffic{
		ids: pick(w, 1, 3, 8), named: pick(w, 0, 40, 90, 90), cancels: pick(w, 10, 35), repeats: pick(w, 0, 10, 50),
		odd: pick(w, 0, 5, 15), inTransactions: pick(w, 0, 5, 30), longest: pick[int64](w, 4, 15, 80),
		stamped: !w.policy.ProducerTimestamps && !w.oneIn(5), skewedBrokers: w.oneIn(4), idsKeepTheirPartition: w.oneIn(4),
		reverts: w.oneIn(8), races: pick(w, 0, 0, 20, 80),
	}
	if !w.group.sticky {
		t.filters, t.pauses = pick(w, 0, 0, 1, 2), pick(w, 0, 0, 0, 1)
		if !t.reverts && (t.stamped || w.policy.ProducerTimestamps) {
			t.moves = pick(w, 0, 0, 0, 3)
		}
	}
	return t
}

func (w *world) percent(share int) bool { return w.IntN(100) < share }

// order is a producer's record, as its author meant it.
type order struct {
	serial int
	record *kgo.Record
	txn    *transaction

	id                string
	cancel, move, bad bool
	timing            header.Timing
	ms                int64 // the time or the delay
	everyMs           int64
	expiresAfterMs    int64
	expiresAt         int64
	target            string
	padding           int // bytes of value after the serial
	backdatedMs       int64
	unfit             []partition.Kind // the writes that Kafka refuses for it

	standing
}

func (o *order) unfitFor(kind partition.Kind) bool { return slices.Contains(o.unfit, kind) }

func (o *order) sent() int64 { return o.record.Timestamp.UnixMilli() }

func (o *order) stamped() bool { return o.record.Attrs.TimestampType() == 1 }

func (o *order) String() string {
	return fmt.Sprintf("#%d (p%d@%d)", o.serial, o.record.Partition, o.record.Offset)
}

// orderOf recognises a record by its value, wherever it has got to.
func (w *world) orderOf(record *kgo.Record) *order {
	if len(record.Value) == 0 || record.Value[0] < ' ' { // a cancel or a control record
		return nil
	}
	digits, _, _ := bytes.Cut(record.Value, []byte(" "))
	serial, err := strconv.Atoi(string(digits))
	if err != nil {
		w.failf("a record has the value %q, which no producer wrote", record.Value)
	}
	return w.orders[serial]
}

func (w *world) produce() {
	t, l, o := &w.traffic, w.anyLog(), &order{backdatedMs: w.Int64N(2 * w.unitMs), padding: pick(w, 0, 0, 0, 500)}
	if !w.policy.ProducerTimestamps && w.oneIn(8) {
		t.stamped = !t.reverts || w.oneIn(2) // a relay has set LogAppendTime, or an operator has reverted it
	}
	if w.percent(t.named) {
		id := w.IntN(t.ids)
		o.id, o.cancel = "id-"+strconv.Itoa(id), w.percent(t.cancels)
		if t.idsKeepTheirPartition {
			l = w.kafka.logs[id%len(w.kafka.logs)]
		}
	}
	if !o.cancel {
		w.schedule(o)
	}
	if w.percent(t.inTransactions) {
		at := slices.IndexFunc(w.kafka.loose, func(t *transaction) bool { return t.flight == nil })
		if at < 0 || w.oneIn(3) {
			at, w.kafka.loose = len(w.kafka.loose), append(w.kafka.loose, &transaction{open: true})
		}
		o.txn = w.kafka.loose[at]
	}
	w.send(l, o)
}

// race slips a cancel in between the decision to copy a record and the copy, with
// a record behind it at which the committed offset can stop. Chance seldom does.
func (w *world) race(l *log, copied *order) {
	if w.calm || copied == nil || copied.id == "" || !w.percent(w.traffic.races) {
		return
	}
	switch t := &w.traffic; {
	case t.filters > 0 && w.oneIn(2):
		w.filter()
	case t.moves > 0 && w.oneIn(2):
		w.send(l, &order{id: copied.id, move: true, timing: header.Relative, ms: w.Int64N(t.longest * w.unitMs)})
	case copied.everyMs > 0 && w.oneIn(2):
		w.send(l, &order{id: copied.id, everyMs: copied.everyMs})
	default:
		w.send(l, &order{id: copied.id, cancel: true})
	}
	between := &order{}
	w.schedule(between)
	w.send(l, between)
	if w.oneIn(4) { // so that the cancel cannot be repeated at once
		w.conditions.appendsForbidden = true
		w.trouble("appends are forbidden")
	}
}

func (w *world) schedule(o *order) {
	t := &w.traffic
	o.timing, o.ms = pick(w, header.Absolute, header.Relative), w.Int64N(t.longest*w.unitMs)
	switch {
	case w.percent(t.odd):
		o.timing = header.Untimed
	case w.oneIn(30) && w.policy.RetentionMs == 0:
		o.ms = yearMs
	case o.timing == header.Absolute:
		// Some are overdue, and many share a millisecond.
		o.ms -= (w.now+o.ms)%w.unitMs + w.unitMs*pick[int64](w, 0, 0, 3, t.longest)
	}
	if o.timing == header.Absolute {
		o.ms += w.now
	}
	if o.id != "" && w.percent(t.repeats) {
		o.everyMs = max(1000, w.unitMs*pick[int64](w, 1, 4, 15))
		o.timing = pick(w, o.timing, header.Untimed)
	}
	o.bad = w.percent(t.odd)
	if w.percent(t.odd) {
		o.expiresAfterMs = 1 + w.Int64N(3*w.unitMs)
	} else if w.percent(t.odd) {
		o.expiresAt = w.now + w.Int64N(t.longest*w.unitMs)
	}
	if w.policy.StepAside && w.oneIn(3) {
		o.target = otherTarget
	} else if w.percent(t.odd) {
		o.target = deniedTarget
	}
	if w.percent(t.odd) {
		o.unfit = []partition.Kind{pick(w, partition.Delivery, partition.Append)}
	}
}

func (w *world) send(l *log, o *order) {
	o.serial = len(w.orders)
	o.record = &kgo.Record{
		Key: pick(w, nil, []byte{}, []byte("key")), Value: fmt.Appendf(nil, "%-*d", o.padding, o.serial),
		Headers: w.headersOf(o), Timestamp: time.UnixMilli(w.now - o.backdatedMs),
	}
	w.orders = append(w.orders, o)
	w.append(l, entry{Record: o.record, txn: o.txn, order: o})
	w.enrol(o)
	w.logf("%v is sent at %d, open=%t, unfit=%v: %s", o, o.sent()-epochMs, o.txn.isOpen(), o.unfit, o.record.Headers)
}

func (w *world) headersOf(o *order) []kgo.RecordHeader {
	headers := []kgo.RecordHeader{{Key: "trace", Value: pick(w, nil, []byte{}, []byte("abc"))}}
	add := func(wanted bool, h func() header.Header) {
		if wanted {
			headers = append(headers, h())
		}
	}
	add(o.cancel, func() header.Header { return header.Cancel(o.id) })
	add(o.move, func() header.Header { return header.Move(o.id) })
	add(o.id != "" && !o.cancel && !o.move, func() header.Header { return header.ID(o.id) })
	add(o.timing == header.Absolute, func() header.Header { return header.At(time.UnixMilli(o.ms)) })
	add(o.timing == header.Relative, func() header.Header { return header.After(span(o.ms)) })
	add(o.everyMs > 0, func() header.Header { return header.Every(span(o.everyMs)) })
	add(o.expiresAfterMs > 0, func() header.Header { return header.ExpiresAfter(span(o.expiresAfterMs)) })
	add(o.expiresAt > 0, func() header.Header { return header.ExpiresAt(time.UnixMilli(o.expiresAt)) })
	add(o.target != "", func() header.Header { return header.Target(o.target) })
	add(w.oneIn(10), func() header.Header { return header.Header{Key: header.NameSource, Value: []byte("an/earlier/trip")} })
	add(o.bad, func() header.Header {
		return header.Header{Key: pick(w, header.NameDeliverAt, header.NameRepeat, header.NameCopy), Value: []byte("soon")}
	})
	return headers
}
