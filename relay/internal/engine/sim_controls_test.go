package engine_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// command is an operator's control, in one partition.
type command struct {
	partition.Command
	offset, ms int64 // -1 for one that a new partition inherits
}

func (w *world) stamp(record *kgo.Record) *kgo.Record {
	record.Timestamp = time.UnixMilli(w.now)
	return record
}

func (w *world) command(c partition.Command) {
	w.commanded = true
	for _, l := range w.kafka.logs {
		record := w.stamp(c.Record(delayTopic, topicID, l.number))
		w.append(l, entry{Record: record})
		l.commands = append(l.commands, &command{c, record.Offset, record.Timestamp.UnixMilli()})
		w.logf("p%d@%d is the command %+v", l.number, record.Offset, c)
	}
}

// inherit gives a new partition the topic's pause, unless that has an end.
func (l *log) inherit(founder *log) {
	if founder.pausedUntil(math.MaxInt64) == offsets.Indefinitely {
		l.commands = append(l.commands, &command{Command: partition.Command{Action: partition.Pause}, offset: -1})
	}
}

func (l *log) pausedUntil(through int64) (until int64) {
	for _, c := range l.commands {
		switch {
		case c.offset >= through:
		case c.Action == partition.Pause:
			until = offsets.Indefinitely
		case c.Action == partition.PauseFor:
			until = c.ms + c.Ms
		case c.Action == partition.Resume:
			until = 0
		}
	}
	return until
}

func (w *world) pauseOrSlow() {
	action := pick(w, partition.Pause, partition.PauseFor, partition.Resume, partition.Resume, partition.SetRate)
	w.command(partition.Command{Action: action, Ms: w.Int64N(10 * w.unitMs), Rate: pick(w, 0, 100, math.Inf(1))})
}

// filter cancels or moves. Where producers move records too, only the relays know the
// order of the two, so the commands then depend on no due time.
func (w *world) filter() {
	t, c := &w.traffic, partition.Command{Action: partition.CancelAll}
	conditions := []partition.Condition{
		{Field: partition.ByID, Value: "id-" + strconv.Itoa(w.IntN(t.ids))}, {Field: partition.ByIDPrefix, Value: pick(w, "id-", "id-1", "x")},
		{Field: partition.ByKey, Value: pick(w, "", "key")}, {Field: partition.ByHeader, Name: "trace", Value: "abc"},
		{Field: partition.BySource, Number: w.Int64N(w.anyLog().end() + 1)},
	}
	if t.moves == 0 {
		soon := func() int64 { return w.Int64N(t.longest*w.unitMs) - w.unitMs }
		conditions = append(conditions, partition.Condition{Field: partition.ByDueFrom, Number: w.now + soon()}, partition.Condition{Field: partition.ByDueTo, Number: w.now + soon()})
		switch c.Action = pick(w, c.Action, c.Action, partition.MoveTo, partition.MoveAfter, partition.MoveBy, partition.MoveNow); c.Action {
		case partition.MoveTo:
			c.Ms = w.now + soon()
		case partition.MoveBy:
			c.Ms = soon() * pick[int64](w, 1, -1) / 4
		default:
			c.Ms = soon()
		}
	}
	for range pick(w, 0, 1, 1, 1, 1, 2, 2) {
		c.Conditions = append(c.Conditions, pick(w, conditions...))
	}
	w.command(c)
}

func (o *order) meets(c partition.Condition, due int64) bool {
	switch c.Field {
	case partition.ByID:
		return !o.bad && o.id == c.Value
	case partition.ByIDPrefix:
		return !o.bad && o.id != "" && strings.HasPrefix(o.id, c.Value)
	case partition.ByKey:
		return o.record.Key != nil && string(o.record.Key) == c.Value
	case partition.ByHeader:
		return string(o.record.Headers[0].Value) == c.Value
	case partition.BySource:
		return o.record.Offset == c.Number
	case partition.ByDueFrom:
		return due != 0 && due >= c.Number
	default:
		return due != 0 && due <= c.Number
	}
}

// fate is what the commands make of an order.
type fate struct {
	cancelled, moved, urgent bool
	due                      int64
	// unsure means that it depends on when a relay works it out.
	unsure bool
}

// fateOf applies the commands below an offset that the order's last copy has not been through.
func (w *world) fateOf(o *order, through int64) (f fate) {
	if o.timed {
		f.due = o.due
	}
	for _, c := range w.kafka.logs[o.record.Partition].commands {
		if c.offset < max(o.record.Offset, o.filtered) || c.offset >= through || !c.Action.IsFilter() {
			continue
		}
		f.unsure = f.unsure || f.urgent // its due time is by the relay's clock
		matches := !slices.ContainsFunc(c.Conditions, func(c partition.Condition) bool { return !o.meets(c, f.due) })
		if !matches || o.inert && c.Action != partition.CancelAll {
			continue
		}
		switch f.urgent = false; c.Action {
		case partition.CancelAll:
			f.cancelled = true
			return f
		case partition.MoveTo:
			f.due = c.Ms
		case partition.MoveAfter:
			f.due = c.ms + c.Ms
		case partition.MoveNow:
			f.due, f.urgent = c.ms, true
		default:
			f.due, f.unsure = f.due+c.Ms, f.unsure || f.due == 0
		}
		f.moved = true
	}
	return f
}

func (w *world) mayBeFiltered(o *order) bool {
	commands := w.kafka.logs[o.record.Partition].commands
	if len(commands) == 0 {
		return false
	}
	f := w.fateOf(o, math.MaxInt64)
	return f.cancelled || f.unsure && slices.ContainsFunc(commands, func(c *command) bool { return c.Action == partition.CancelAll })
}

// judgePlan holds a relay to every command that was written before it started.
func (w *world) judgePlan(r *relay, part kafka.Part) {
	delivers := slices.ContainsFunc(part.Writes, func(write partition.Write) bool { return write.Kind == partition.Delivery })
	if number := int(part.Partition); delivers && part.Next.Epoch > 0 && number < len(r.startedAtEnds) && !w.damaged[number] && part.Next.Controls.Through < r.startedAtEnds[number] {
		w.failf("relay %d delivers from p%d before it has looked for commands up to %d", r.number, number, r.startedAtEnds[number])
	}
}

// judgeControls checks a delivery, a dead letter or a copy against the commands that its
// own commit says are in force, which is when they return.
func (w *world) judgeControls(f *flight, p *part, o *order, write partition.Write) {
	through := p.next.Controls.Through
	if write.Kind == partition.Delivery && f.clock < p.log.pausedUntil(through) && !w.damaged[p.log.number] && !w.forgotten[p.log.number] {
		w.failf("%v left during a pause", o)
	}
	var copied partition.ParsedRecord
	if write.Kind == partition.Append {
		copied = partition.Parse(&p.next, write.Record)
		defer func() { o.filtered, o.timed = through, copied.Due != 0 }()
	}
	if o.adrift {
		return
	}
	// A moved record that cannot be copied is dead-lettered.
	switch fate := w.fateOf(o, through); {
	case fate.unsure, write.Reason == partition.Repeat: // the occurrence before it has been judged
	case fate.cancelled:
		w.failf("%v was passed on, though a command has cancelled it", o)
	case fate.moved && write.Reason != partition.Rejected && (copied.Due != fate.due && !fate.urgent || copied.Urgent() != fate.urgent):
		w.failf("%v should have been moved to %d, and is a %q for %d", o, fate.due, write.Reason, copied.Due)
	case !fate.moved && write.Reason == partition.Move:
		w.judgeMove(o, copied.Due)
	}
	switch {
	case write.Reason == partition.Move:
		o.due, o.unordered = copied.Due, true
	case write.Reason == partition.Time && o.resent:
		w.judgeResent(f, o, copied.Due)
		o.due, o.unordered = copied.Due, true
	}
}

// judgeMove looks for a move by header that explains a new time, and that has not acted before.
func (w *world) judgeMove(o *order, due int64) {
	for _, m := range w.moves[o.id] {
		if w.follows(m, o) && m.due == due && (o.movedBy == nil || w.follows(m, o.movedBy)) {
			o.movedBy = m
			w.seen["moved by header"]++
			return
		}
	}
	w.failf("%v was moved to %d, which nothing asked for that comes after %v", o, due, o.movedBy)
}

func (w *world) judgeMissedMoves(f *flight, o *order) {
	for _, m := range w.moves[o.id] {
		if w.follows(m, o) && w.inTime(f, m, o) && !m.weak && m.due != o.due && (o.movedBy == nil || w.follows(m, o.movedBy)) && !w.traffic.skewedBrokers {
			w.failf("%v left, though %v moved it before its time", o, m)
		}
	}
}

// judgeResent checks the first time of a repeat that may have been sent again.
func (w *world) judgeResent(f *flight, o *order, due int64) {
	var last *order
	explained := due == w.dueFrom(o, o.sent()) || !o.stamped() && due >= w.dueFrom(o, f.clock)
	for _, other := range w.byID[o.id] {
		if other.serial < o.serial && !other.inert && other.txn.counts() && other.record.Partition == o.record.Partition {
			last, explained = other, explained || other.everyMs == o.everyMs && (other.due == due || other.resent && w.dueFrom(other, other.sent()) == due || w.excused())
		}
	}
	elsewhere := slices.ContainsFunc(w.byID[o.id], func(other *order) bool { return other.record.Partition != o.record.Partition })
	if last != nil && last.everyMs == o.everyMs && last.timed && last.allowed && (last.expiresAt == 0 || last.due <= last.expiresAt) && !elsewhere && !w.excused() && !w.mayBeFiltered(last) {
		explained = due == last.due
		w.seen["kept its time"]++
	}
	if !explained {
		w.failf("%v was given the time %d, after %v", o, due, last)
	}
}

// move has a producer give an id a new time.
func (w *world) move() {
	if t := &w.traffic; t.stamped || w.policy.ProducerTimestamps {
		o := &order{id: fmt.Sprint("id-", w.IntN(t.ids)), move: true, timing: pick(w, header.Absolute, header.Relative), ms: w.Int64N(t.longest * w.unitMs)}
		if o.timing == header.Absolute {
			o.ms += w.now - w.unitMs
		}
		w.send(w.anyLog(), o)
	}
}

// excuseControls: once Kafka has lost a command, or it is replayed, its orders are on their own.
func (w *world) excuseControls(o *order) {
	if w.commanded && w.traffic.filters > 0 || w.traffic.moves > 0 {
		o.adrift, o.owed = true, false
	}
}

// withACampaign stops a backlog behind a producer's open transaction, and sends one record ahead.
func (w *world) withACampaign() {
	if w.group.sticky || !w.retains() || w.traffic.skewedBrokers {
		return
	}
	w.command(partition.Command{Action: partition.SetRate, Rate: 10})
	due := w.now + pick[int64](w, 1000, -3_600_000)
	orders := w.burst(60, func(i int) order { return order{timing: header.Absolute, ms: due, id: fmt.Sprint("campaign-", i)} })
	w.runFor(1500, tickMs)
	last := orders[len(orders)-1]
	w.command(partition.Command{Action: partition.MoveNow, Conditions: []partition.Condition{{Field: partition.ByID, Value: last.id}}})
	if w.runFor(500, tickMs); last.concludedAt == 0 || !slices.ContainsFunc(orders, w.isOwed) {
		w.failf("%v was moved to now, and is not ahead of the backlog", last)
	}

	open := &transaction{open: true}
	w.kafka.loose = append(w.kafka.loose, open)
	w.burst(len(w.kafka.logs), func(int) order { return order{txn: open, timing: header.Absolute, ms: due} })
	w.command(partition.Command{Action: pick(w, partition.Pause, partition.CancelAll)})
	w.runFor(1000+2*tickMs, tickMs)
	for _, l := range w.kafka.logs {
		if c, err := l.checkpoint(0); err != nil || c.Controls.Through <= l.commands[len(l.commands)-1].offset {
			w.failf("p%d has not taken up a command behind an open transaction", l.number)
		}
	}
}
