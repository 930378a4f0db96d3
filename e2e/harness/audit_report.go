package harness

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Fault is a way to break a promise.
type Fault string

// The faults that a [Ledger] finds.
const (
	// Early: stamped by the relay, or seen by the consumer, before it was due.
	Early Fault = "early"
	// Lost: acknowledged and due, but not in the target; or a repeat that skipped a time or stopped.
	Lost Fault = "lost"
	// Doubled: in the target once more.
	Doubled Fault = "doubled"
	// OutOfOrder: behind a record of its delay partition that was due later, or
	// at the same time and written later. Both were acknowledged before their time.
	OutOfOrder Fault = "out of order"
	// Changed: with another key, value or header of the relay's than it should have.
	Changed Fault = "changed"
	// Passed: below the committed offset before it was delivered or copied.
	Passed Fault = "passed by the commit"
	// Undead: delivered, though its cancel or its replacement was acknowledged before its time.
	Undead Fault = "delivered though superseded"
)

var faults = []Fault{Early, Lost, Doubled, OutOfOrder, Changed, Passed, Undead}

// Report is the outcome of [Ledger.Audit].
type Report struct {
	Sent, Cancels int // acknowledged; Sent leaves out the cancels
	// Delivered counts every occurrence of a repeat, and Occurrences only those.
	Delivered, Occurrences int
	Pending                int // not yet due
	// Superseded counts the records that had to stay away. Where a cancel or a
	// replacement was acknowledged too late for that, the record is Undecided,
	// and may arrive once or not at all. Neither counts repeats.
	Superseded, Undecided int

	Faults   map[Fault]int
	Examples map[Fault]string // the first of each, with its whole story
	// Lateness runs from when a record was both due and acknowledged to when the
	// consumer saw it. Under steady load, its maximum is the longest pause.
	Lateness struct{ Median, P99, Max time.Duration }
}

// Err describes the faults found, other than those tolerated, or returns nil.
func (r Report) Err(tolerated ...Fault) error {
	var errs []error
	for _, fault := range faults {
		if r.Faults[fault] > 0 && !slices.Contains(tolerated, fault) {
			errs = append(errs, fmt.Errorf("%d %s, first %s", r.Faults[fault], fault, r.Examples[fault]))
		}
	}
	return errors.Join(errs...)
}

func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d sent, %d delivered, %d pending", r.Sent, r.Delivered, r.Pending)
	if r.Cancels+r.Occurrences+r.Superseded+r.Undecided > 0 {
		fmt.Fprintf(&text, " (%d cancels, %d deliveries by repeats, %d superseded in time and %d later)", r.Cancels, r.Occurrences, r.Superseded, r.Undecided)
	}
	for _, fault := range faults {
		fmt.Fprintf(&text, ", %d %s", r.Faults[fault], fault)
	}
	fmt.Fprintf(&text, "; late by %v (median), %v (p99), %v (most)", r.Lateness.Median, r.Lateness.P99, r.Lateness.Max)
	return text.String()
}
