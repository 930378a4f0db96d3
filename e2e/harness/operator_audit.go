package harness

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// The faults that only an [Operator] finds.
const (
	// Defied: delivered as it was before a cancel or a move, after that had returned.
	Defied Fault = "delivered despite a control"
	// Unpaused: delivered after a pause had returned, and before its end.
	Unpaused Fault = "delivered during a pause"
	// OverRate: a span in which more was delivered than `kdelay rate` allowed.
	OverRate Fault = "over the rate"
)

var operatorFaults = []Fault{Early, Lost, Doubled, Changed, Defied, Unpaused, OverRate}

// operatorLog is what an operator has noted. Like a book, it is judged by the promises alone.
type operatorLog struct {
	records  []controlled // by number
	arrivals []arrival
	calls    []call
	limits   []limit
}

// call is one run of a command, or one write of delay-move records.
type call struct {
	name             string
	beganMs, endedMs int64
	// written means that the control surely holds; otherwise it may, in any partitions.
	// confirmed means that it was in force when the command ended.
	written, confirmed bool
	failure            string
}

// effect is a call that cancels or moves.
type effect struct {
	call
	change   Change
	ms       int64
	byRecord bool // it wins only if it was written before the due time
}

// limit is a span in which a pause, or else a rate, was surely in force.
type limit struct {
	perSecond    int
	fromMs, toMs int64
}

const forever = math.MaxInt64

// fate is one way in which a record may leave, or stay away.
type fate struct {
	cancelled, urgent    bool
	earliestMs, latestMs int64 // of its delay-due
	fromMs, untilMs      int64 // of its delivery
	// superseded means that a later control surely applies, unless the record left first.
	superseded bool
}

// controlled is one record, with all that the controls so far allow.
type controlled struct {
	written place
	fates   []fate
	effects []*effect
}

func newControlled(written place, dueMs int64) controlled {
	return controlled{written: written, fates: []fate{{earliestMs: dueMs, latestMs: dueMs, untilMs: forever}}}
}

func (r *controlled) take(e *effect) {
	r.effects = append(r.effects, e)
	for i := range len(r.fates) {
		old := &r.fates[i]
		if old.cancelled || old.superseded {
			continue
		}
		next := e.follow(*old)
		switch old.superseded = e.written; {
		case e.confirmed, e.byRecord && e.endedMs < old.earliestMs:
			old.untilMs = e.endedMs
		case e.byRecord:
			old.superseded = false // it may have lost, and so be there for a later control
		}
		r.fates = append(r.fates, next)
	}
}

func (e *effect) follow(old fate) fate {
	next := fate{fromMs: e.beganMs, untilMs: forever}
	switch e.change {
	case CancelPicked:
		next.cancelled = true
	case MoveAt:
		next.earliestMs, next.latestMs = e.ms, e.ms
	case MoveAfter:
		next.earliestMs, next.latestMs = e.beganMs+e.ms, e.endedMs+e.ms
	case MoveBy:
		next.earliestMs, next.latestMs = old.earliestMs+e.ms, old.latestMs+e.ms
	default:
		// A relay goes by the earlier of two clocks, and knows the broker's to within a second.
		next.earliestMs, next.latestMs, next.urgent = e.beganMs-1000, e.endedMs, true
	}
	return next
}

// OperatorReport is the outcome of [Operator.Audit].
type OperatorReport struct {
	Sent, Delivered, Moved, Cancelled int
	// Calls counts those that were confirmed, by command. Unconfirmed has what the others said.
	Calls       map[string]int
	Unconfirmed []string
	Faults      map[Fault]int
	Examples    map[Fault]string // the first of each
}

func (r *OperatorReport) found(fault Fault, format string, args ...any) {
	if r.Faults[fault]++; r.Faults[fault] == 1 {
		r.Examples[fault] = fmt.Sprintf(format, args...)
	}
}

func (l *operatorLog) audit() OperatorReport {
	report := OperatorReport{Sent: len(l.records), Calls: map[string]int{}, Faults: map[Fault]int{}, Examples: map[Fault]string{}}
	for _, c := range l.calls {
		if command, _, _ := strings.Cut(c.name, " "); c.failure == "" {
			report.Calls[command]++
		} else {
			report.Unconfirmed = append(report.Unconfirmed, fmt.Sprintf("%s at %s: %s", c.name, clock(c.beganMs), c.failure))
		}
	}
	arrived, paced := make([]bool, len(l.records)), make([]int, len(l.limits))
	for _, got := range l.arrivals {
		if got.number < 0 || got.number >= len(l.records) {
			report.found(Changed, "a record that was never sent to be delivered left at %s", clock(got.stampMs))
			continue
		}
		r := &l.records[got.number]
		fault, urgent := r.judge(got)
		if arrived[got.number] {
			fault = Doubled
		}
		for i, limit := range l.limits {
			switch inside := limit.fromMs < got.stampMs && got.stampMs < limit.toMs; {
			case inside && limit.perSecond == 0:
				report.found(Unpaused, "record %d left at %s, in the pause from %s to %s", got.number, clock(got.stampMs), clock(limit.fromMs), clock(limit.toMs))
			case inside && !urgent:
				paced[i]++
			}
		}
		if fault != "" {
			report.found(fault, "record %d left at %s, due %s:%v", got.number, clock(got.stampMs), clock(got.dueMs), r)
		}
		if arrived[got.number], report.Delivered = true, report.Delivered+1; got.dueMs != r.fates[0].earliestMs {
			report.Moved++
		}
	}
	for number := range l.records {
		switch r := &l.records[number]; {
		case arrived[number]:
		case slices.ContainsFunc(r.fates, func(f fate) bool { return f.cancelled }):
			report.Cancelled++
		default:
			report.found(Lost, "record %d has not arrived:%v", number, r)
		}
	}
	for i, limit := range l.limits {
		// Each relay may send a few at once, and shares overlap for a moment in a rebalance.
		const bursts = 20
		if most := bursts + 3*int64(limit.perSecond)*(limit.toMs-limit.fromMs)/2000; int64(paced[i]) > most {
			report.found(OverRate, "%d left from %s to %s, at a rate of %d", paced[i], clock(limit.fromMs), clock(limit.toMs), limit.perSecond)
		}
	}
	return report
}

// judge returns no fault if the arrival is one of the record's fates.
func (r *controlled) judge(got arrival) (fault Fault, urgent bool) {
	if got.source != r.written {
		return Changed, false
	} else if got.stampMs < got.dueMs {
		return Early, false
	}
	fault = Changed
	for _, f := range r.fates {
		switch {
		case f.cancelled || got.dueMs < f.earliestMs || got.dueMs > f.latestMs || got.stampMs < f.fromMs:
		case got.stampMs <= f.untilMs:
			fault, urgent = "", urgent || f.urgent
		case fault != "":
			fault = Defied
		}
	}
	return fault, urgent
}

func (r *controlled) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n  written at %d/%d, due %s", r.written.partition, r.written.offset, clock(r.fates[0].earliestMs))
	for _, e := range r.effects {
		fmt.Fprintf(&text, "\n  %s to %s: %s %s", clock(e.beganMs), clock(e.endedMs), e.name, e.failure)
	}
	return text.String()
}

// Err describes the faults found, or returns nil.
func (r OperatorReport) Err() error {
	var errs []error
	for _, fault := range operatorFaults {
		if r.Faults[fault] > 0 {
			errs = append(errs, fmt.Errorf("%d %s, first %s", r.Faults[fault], fault, r.Examples[fault]))
		}
	}
	return errors.Join(errs...)
}

func (r OperatorReport) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d sent, %d delivered (%d moved), %d cancelled", r.Sent, r.Delivered, r.Moved, r.Cancelled)
	for _, fault := range operatorFaults {
		fmt.Fprintf(&text, ", %d %s", r.Faults[fault], fault)
	}
	text.WriteString("; by")
	for _, command := range slices.Sorted(maps.Keys(r.Calls)) {
		fmt.Fprintf(&text, " %d %s,", r.Calls[command], command)
	}
	fmt.Fprintf(&text, " and %d unconfirmed", len(r.Unconfirmed))
	return text.String()
}
