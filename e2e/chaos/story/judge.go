package story

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/kdelay/e2e/harness"
)

// Undead is the fault of a record that was delivered although its cancel or its
// replacement had been acknowledged before its time.
const Undead harness.Fault = "delivered though superseded"

var faults = []harness.Fault{harness.Early, harness.Lost, harness.Doubled, harness.Changed, Undead}

// Verdict is the outcome of [Book.Judge].
type Verdict struct {
	Records, Cancels int // acknowledged
	// Delivered counts every occurrence of a repeat, and Occurrences only those.
	Delivered, Occurrences int
	// Superseded counts the records that had to stay away. Where a cancel or a
	// replacement was acknowledged too late for that, the record is Undecided,
	// and may arrive once or not at all. Neither counts repeats.
	Superseded, Undecided int
	MostLate              time.Duration

	Faults   map[harness.Fault]int
	Examples map[harness.Fault]string // the first of each, with its whole story
}

// Err describes the faults found, or returns nil.
func (v Verdict) Err() error {
	var errs []error
	for _, fault := range faults {
		if v.Faults[fault] > 0 {
			errs = append(errs, fmt.Errorf("%d %s, first %s", v.Faults[fault], fault, v.Examples[fault]))
		}
	}
	return errors.Join(errs...)
}

func (v Verdict) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d records and %d cancels sent, %d delivered (%d by repeats), %d superseded in time and %d later",
		v.Records, v.Cancels, v.Delivered, v.Occurrences, v.Superseded, v.Undecided)
	for _, fault := range faults {
		fmt.Fprintf(&text, ", %d %s", v.Faults[fault], fault)
	}
	fmt.Fprintf(&text, "; late by %v (most)", v.MostLate)
	return text.String()
}

func judge(delayTopic string, stories []story, strays int) Verdict {
	v := Verdict{Faults: map[harness.Fault]int{}, Examples: map[harness.Fault]string{}}
	if strays > 0 {
		v.Faults[harness.Changed], v.Examples[harness.Changed] = strays, "a record with a value that was never sent, or without its times"
	}
	for number, s := range stories {
		for index, step := range s.steps {
			t := trial{Verdict: &v, delayTopic: delayTopic, number: number, index: index, story: s, step: step}
			if step.ackedMs != 0 {
				t.judgeStep()
			}
		}
	}
	return v
}

// trial is the judging of one step.
type trial struct {
	*Verdict
	delayTopic    string
	number, index int
	story         story
	step          step
}

func (t *trial) found(fault harness.Fault) {
	if t.Faults[fault]++; t.Faults[fault] == 1 {
		t.Examples[fault] = fmt.Sprintf("step %d of %s:%s", t.index, idOf(t.number), t.story)
	}
}

func (t *trial) judgeStep() {
	s := t.step
	if s.Kind == Cancel {
		if t.Cancels++; len(s.arrivals) > 0 {
			t.found(harness.Changed)
		}
		return
	}
	t.Records++
	last := t.index == len(t.story.steps)-1
	var supersededMs int64 // 0 if that is not certain
	if !last {
		supersededMs = t.story.steps[t.index+1].ackedMs
	}

	for i, got := range s.arrivals {
		if i == 0 {
			t.judgeFirst(got)
		} else if !t.judgeFurther(s.arrivals[i-1], got) {
			continue
		}
		t.Delivered++
		t.MostLate = max(t.MostLate, time.Duration(got.seenMs-max(got.dueMs, s.ackedMs))*time.Millisecond)
		if min(got.stampMs, got.seenMs) < got.dueMs {
			t.found(harness.Early)
		}
		if supersededMs != 0 && supersededMs < got.dueMs {
			t.found(Undead)
		}
	}

	switch {
	case last && (len(s.arrivals) == 0 || s.Kind == Repeat): // Finish cancels each repeat that is alive
		t.found(harness.Lost)
	case last || s.Kind == Repeat:
	case supersededMs != 0 && supersededMs < s.sentMs+s.Delay.Milliseconds():
		t.Superseded++
	default:
		t.Undecided++
	}
}

// judgeFirst checks what the record says of itself. The broker's timestamp is
// known only to lie between the sending and the acknowledgement.
func (t *trial) judgeFirst(got arrival) {
	s := t.step
	fromMs, id := got.sentMs, ""
	if s.Kind == At {
		fromMs = s.sentMs
	}
	if t.story.named {
		id = idOf(t.number)
	}
	if s.Kind == Repeat {
		t.Occurrences++
	}
	if got.sentMs < s.sentMs || got.sentMs > s.ackedMs || got.dueMs != fromMs+s.Delay.Milliseconds() ||
		got.id != id || got.source != fmt.Sprintf("%s/%d/%d", t.delayTopic, s.Partition, s.offset) {
		t.found(harness.Changed)
	}
}

// judgeFurther reports whether an arrival is a new occurrence. That must be due
// at the repeat's first time after the one before was delivered: the times up to
// then have collapsed into that delivery.
func (t *trial) judgeFurther(before, got arrival) bool {
	if t.step.Kind != Repeat || got.dueMs <= before.dueMs {
		t.found(harness.Doubled)
		return false
	}
	t.Occurrences++
	switch everyMs := t.step.Delay.Milliseconds(); {
	case (got.dueMs-before.dueMs)%everyMs != 0 || got.dueMs < before.stampMs,
		got.sentMs != before.sentMs || got.id != before.id || got.source != before.source:
		t.found(harness.Changed)
	case got.dueMs-everyMs > max(before.stampMs, before.dueMs):
		t.found(harness.Lost)
	}
	return true
}

func (k Kind) String() string { return [...]string{"at", "after", "default", "repeat", "cancel"}[k] }

// String gives a line to each step and to its last few arrivals.
func (s story) String() string {
	const mostArrivals = 8
	clock := func(ms int64) string { return time.UnixMilli(ms).UTC().Format("15:04:05.000") }
	var text strings.Builder
	for index, step := range s.steps {
		fmt.Fprintf(&text, "\n  %d: %s %v, sent %s, acknowledged %s at %d/%d",
			index, step.Kind, step.Delay, clock(step.sentMs), clock(step.ackedMs), step.Partition, step.offset)
		for _, got := range step.arrivals[max(0, len(step.arrivals)-mostArrivals):] {
			fmt.Fprintf(&text, "\n     delivered %s, due %s, sent %s from %s", clock(got.stampMs), clock(got.dueMs), clock(got.sentMs), got.source)
		}
	}
	return text.String()
}
