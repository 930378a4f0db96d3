package harness

import (
	"cmp"
	"errors"
	"fmt"
	"math"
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
	// Lost: acknowledged and due, but not in the target.
	Lost Fault = "lost"
	// Doubled: in the target once more.
	Doubled Fault = "doubled"
	// OutOfOrder: behind a record of its delay partition that was due later, or
	// at the same time and written later. Both were acknowledged before their time.
	OutOfOrder Fault = "out of order"
	// Changed: with another key, value, delay-due or delay-source than it should have.
	Changed Fault = "changed"
	// Passed: below the committed offset before it was delivered or copied.
	Passed Fault = "passed by the commit"
)

var faults = []Fault{Early, Lost, Doubled, OutOfOrder, Changed, Passed}

// Report is the outcome of [Ledger.Audit].
type Report struct {
	Sent, Delivered int
	Pending         int // not yet due
	Faults          map[Fault]int
	Examples        map[Fault]string // the first of each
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
	for _, fault := range faults {
		fmt.Fprintf(&text, ", %d %s", r.Faults[fault], fault)
	}
	fmt.Fprintf(&text, "; late by %v (median), %v (p99), %v (most)", r.Lateness.Median, r.Lateness.P99, r.Lateness.Max)
	return text.String()
}

// book is what a ledger has noted. An arrival can be noted before the
// acknowledgement of its record, so nothing is judged until the audit.
type book struct {
	entries   []entry // by record number
	arrivals  []arrival
	locations []location           // of records and their copies, in offset order
	commits   map[int32][]sighting // by delay partition, rising
}

type place struct {
	partition int32
	offset    int64
}

type entry struct {
	dueMs, ackedMs int64 // ackedMs is 0 until Kafka has answered
	written        place
	awaited        bool
}

type arrival struct {
	number          int   // -1 if the key is of no record that was sent
	lane            int32 // the target's partition
	intact          bool
	source          place
	stampMs, seenMs int64
}

type location struct {
	number  int
	at      place
	stampMs int64
}

// sighting says that a committed offset had been reached by a certain time.
type sighting struct{ offset, byMs int64 }

const never = math.MaxInt64

func (b *book) audit(nowMs int64) Report {
	report := Report{Faults: map[Fault]int{}, Examples: map[Fault]string{}}
	found := func(fault Fault, number int, format string, args ...any) {
		if report.Faults[fault]++; report.Faults[fault] > 1 {
			return
		}
		subject := "a record"
		if number >= 0 {
			e := b.entries[number]
			subject = fmt.Sprintf("record %d (partition %d, offset %d, due %s)", number, e.written.partition, e.written.offset, clock(e.dueMs))
		}
		report.Examples[fault] = subject + " " + fmt.Sprintf(format, args...)
	}

	settledMs := slices.Repeat([]int64{never}, len(b.entries))
	latest := map[[2]int32]entry{} // by delay partition and target partition
	var latenessMs []int64
	for _, got := range b.arrivals {
		if got.number < 0 {
			found(Changed, -1, "has a key that was never sent")
			continue
		}
		sent := b.entries[got.number]
		if !got.intact || sent.ackedMs != 0 && got.source != sent.written {
			found(Changed, got.number, "has a wrong value, delay-due or delay-source (%v)", got.source)
		}
		if leftMs := min(got.stampMs, got.seenMs); leftMs < sent.dueMs {
			found(Early, got.number, "left %d ms early", sent.dueMs-leftMs)
		}
		if settledMs[got.number] != never {
			found(Doubled, got.number, "left at %s and at %s", clock(settledMs[got.number]), clock(got.stampMs))
			continue
		}
		settledMs[got.number] = got.stampMs
		report.Delivered++
		latenessMs = append(latenessMs, max(got.seenMs-max(sent.dueMs, sent.ackedMs), 0))

		if sent.ackedMs != 0 && sent.ackedMs < sent.dueMs {
			lane := [2]int32{sent.written.partition, got.lane}
			ahead := latest[lane]
			if cmp.Or(cmp.Compare(sent.dueMs, ahead.dueMs), cmp.Compare(sent.written.offset, ahead.written.offset)) < 0 {
				found(OutOfOrder, got.number, "came after offset %d, due %s", ahead.written.offset, clock(ahead.dueMs))
			} else {
				latest[lane] = sent
			}
		}
	}

	for number, sent := range b.entries {
		if sent.ackedMs == 0 {
			continue
		}
		report.Sent++
		switch {
		case settledMs[number] != never:
		case sent.dueMs > nowMs:
			report.Pending++
		default:
			found(Lost, number, "has not arrived")
		}
	}

	// Each copy settles the location before it, and the delivery settles the last.
	for _, l := range slices.Backward(b.locations) {
		commits := b.commits[l.at.partition]
		first, _ := slices.BinarySearchFunc(commits, l.at.offset+1, func(s sighting, offset int64) int { return cmp.Compare(s.offset, offset) })
		if first < len(commits) && commits[first].byMs < settledMs[l.number] {
			found(Passed, l.number, "was pending at offset %d when %d was committed", l.at.offset, commits[first].offset)
		}
		settledMs[l.number] = l.stampMs
	}

	if slices.Sort(latenessMs); len(latenessMs) > 0 {
		at := func(percent int) time.Duration {
			return time.Duration(latenessMs[(len(latenessMs)-1)*percent/100]) * time.Millisecond
		}
		report.Lateness.Median, report.Lateness.P99, report.Lateness.Max = at(50), at(99), at(100)
	}
	return report
}

func clock(ms int64) string { return time.UnixMilli(ms).UTC().Format("15:04:05.000") }
