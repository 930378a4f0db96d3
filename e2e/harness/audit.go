package harness

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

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

// entry is one record that was sent: a step of a story, or a story by itself.
type entry struct {
	sentMs, ackedMs int64 // ackedMs is 0 until Kafka has answered
	delayMs         int64
	written         place
	first           int32 // the number of its story's first step
	next            int32 // the number of the step that supersedes it, or 0
	kind            Kind
	hasID, awaited  bool
	ownHeaders      bool // from Load.Headers, which may give it an id
}

// dueMs is exact for [At]. Other kinds count from the broker's timestamp, and so
// are due then at the earliest.
func (e *entry) dueMs() int64 { return e.sentMs + e.delayMs }

// arrivesOnce reports that nothing but one delivery can settle the record.
func (e *entry) arrivesOnce() bool { return e.next == 0 && e.kind != Repeat && e.kind != Cancel }

type arrival struct {
	number          int   // -1 if the key is of no record that was sent
	partition       int32 // of the target
	intact          bool  // its value and its id are right
	source          place
	sentMs, dueMs   int64 // as its headers say
	stampMs, seenMs int64
}

type location struct {
	number  int
	at      place
	stampMs int64
}

// sighting says that a committed offset had been reached by a certain time.
type sighting struct{ offset, byMs int64 }

// auditor is one audit of a book. It knows the promises, and nothing of how a
// relay keeps them.
type auditor struct {
	*book
	Report
	latest     []*arrival            // by record number, not counting doubles
	inOrder    map[[2]int32]*arrival // the last, by delay partition and target partition
	latenessMs []int64
}

func (b *book) audit(nowMs int64) Report {
	a := auditor{
		book: b, Report: Report{Faults: map[Fault]int{}, Examples: map[Fault]string{}},
		latest: make([]*arrival, len(b.entries)), inOrder: map[[2]int32]*arrival{},
	}
	for i := range b.arrivals {
		a.checkArrival(&b.arrivals[i])
	}
	for number := range b.entries {
		a.checkEntry(number, nowMs)
	}
	a.checkCommits()

	if slices.Sort(a.latenessMs); len(a.latenessMs) > 0 {
		at := func(percent int) time.Duration {
			return time.Duration(a.latenessMs[(len(a.latenessMs)-1)*percent/100]) * time.Millisecond
		}
		a.Lateness.Median, a.Lateness.P99, a.Lateness.Max = at(50), at(99), at(100)
	}
	return a.Report
}

func (a *auditor) found(fault Fault, number int, format string, args ...any) {
	if a.Faults[fault]++; a.Faults[fault] > 1 {
		return
	}
	if example := fmt.Sprintf(format, args...); number < 0 {
		a.Examples[fault] = "a record " + example
	} else {
		a.Examples[fault] = fmt.Sprintf("record %d %s:%s", number, example, a.describeStory(number))
	}
}

func (a *auditor) checkArrival(got *arrival) {
	if got.number < 0 || a.entries[got.number].kind == Cancel {
		a.found(Changed, got.number, "was never sent to be delivered")
		return
	}
	sent, before := &a.entries[got.number], a.latest[got.number]
	dueMs := max(got.dueMs, sent.dueMs())
	if leftMs := min(got.stampMs, got.seenMs); leftMs < dueMs {
		a.found(Early, got.number, "left %d ms early", dueMs-leftMs)
	}
	// The broker's timestamp is known only to lie between the sending and the acknowledgement.
	if !got.intact || got.sentMs < sent.sentMs || sent.ackedMs != 0 && (got.sentMs > sent.ackedMs || got.source != sent.written) {
		a.found(Changed, got.number, "has a wrong value, delay-source-id, delay-sent or delay-source")
	}
	switch {
	case before == nil:
		a.checkFirst(sent, got)
	case sent.kind == Repeat && got.dueMs > before.dueMs:
		a.checkOccurrence(sent, before, got)
	default:
		a.found(Doubled, got.number, "left at %s and at %s", clock(before.stampMs), clock(got.stampMs))
		return
	}

	a.latest[got.number] = got
	a.latenessMs = append(a.latenessMs, max(got.seenMs-max(dueMs, sent.ackedMs), 0))
	if a.Delivered++; sent.kind == Repeat {
		a.Occurrences++
	}
	if a.supersededBefore(sent, dueMs) {
		a.found(Undead, got.number, "left at %s", clock(got.stampMs))
	}
}

// supersededBefore reports that Kafka had surely taken a record's cancel or
// replacement before a time.
func (a *auditor) supersededBefore(sent *entry, ms int64) bool {
	return sent.next != 0 && a.entries[sent.next].ackedMs != 0 && a.entries[sent.next].ackedMs < ms
}

func (a *auditor) checkFirst(sent *entry, got *arrival) {
	wantMs := got.sentMs + sent.delayMs
	if sent.kind == At {
		wantMs = sent.dueMs()
	}
	if got.dueMs != wantMs {
		a.found(Changed, got.number, "has the delay-due %s, and not %s", clock(got.dueMs), clock(wantMs))
		return
	}

	// Order is promised for records that bring their own time, and that come before it.
	if sent.kind != At && sent.kind != After || sent.ackedMs == 0 || sent.ackedMs >= got.dueMs {
		return
	}
	route := [2]int32{sent.written.partition, got.partition}
	ahead := a.inOrder[route]
	if ahead != nil && cmp.Or(cmp.Compare(got.dueMs, ahead.dueMs), cmp.Compare(sent.written.offset, a.entries[ahead.number].written.offset)) < 0 {
		a.found(OutOfOrder, got.number, "came after offset %d, due %s", ahead.source.offset, clock(ahead.dueMs))
	} else {
		a.inOrder[route] = got
	}
}

// checkOccurrence expects the repeat's first time after the one before was
// delivered: the times up to then have collapsed into that delivery.
func (a *auditor) checkOccurrence(sent *entry, before, got *arrival) {
	switch everyMs := sent.delayMs; {
	case (got.dueMs-before.dueMs)%everyMs != 0 || got.dueMs < before.stampMs || got.sentMs != before.sentMs:
		a.found(Changed, got.number, "has an occurrence that is off its schedule, due %s", clock(got.dueMs))
	case got.dueMs-everyMs > max(before.stampMs, before.dueMs):
		a.found(Lost, got.number, "skipped the occurrence before %s", clock(got.dueMs))
	}
}

func (a *auditor) checkEntry(number int, nowMs int64) {
	sent := &a.entries[number]
	if sent.ackedMs == 0 {
		return
	}
	if sent.kind == Cancel {
		a.Cancels++
		return
	}
	a.Sent++
	switch {
	case sent.kind == Repeat:
		if sent.next == 0 { // Finish cancels each repeat that is alive
			a.found(Lost, number, "has stopped repeating")
		}
	case a.supersededBefore(sent, sent.dueMs()):
		a.Superseded++
	case sent.next != 0:
		a.Undecided++
	case a.latest[number] != nil:
	case sent.dueMs() > nowMs:
		a.Pending++
	default:
		a.found(Lost, number, "has not arrived")
	}
}

// checkCommits knows that each copy settles the location before it, and the
// delivery the last.
func (a *auditor) checkCommits() {
	settledMs := slices.Repeat([]int64{math.MaxInt64}, len(a.entries))
	for number, got := range a.latest {
		if got != nil {
			settledMs[number] = got.stampMs
		}
	}
	for _, l := range slices.Backward(a.locations) {
		commits := a.commits[l.at.partition]
		first, _ := slices.BinarySearchFunc(commits, l.at.offset+1, func(s sighting, offset int64) int { return cmp.Compare(s.offset, offset) })
		if a.entries[l.number].arrivesOnce() && first < len(commits) && commits[first].byMs < settledMs[l.number] {
			a.found(Passed, l.number, "was pending at offset %d when %d was committed", l.at.offset, commits[first].offset)
		}
		settledMs[l.number] = l.stampMs
	}
}

// describeStory gives a line to each step of a record's story, and to its last few arrivals.
func (b *book) describeStory(number int) string {
	const mostArrivals = 8
	var text strings.Builder
	for number = int(b.entries[number].first); ; number = int(b.entries[number].next) {
		e := b.entries[number]
		fmt.Fprintf(&text, "\n  %d: %s %v, sent %s, acknowledged %s at %d/%d", number, e.kind,
			time.Duration(e.delayMs)*time.Millisecond, clock(e.sentMs), clock(e.ackedMs), e.written.partition, e.written.offset)
		var lines []string
		for _, got := range b.arrivals {
			if got.number == number {
				lines = append(lines, fmt.Sprintf("\n     delivered %s, due %s, sent %s from %d/%d",
					clock(got.stampMs), clock(got.dueMs), clock(got.sentMs), got.source.partition, got.source.offset))
			}
		}
		text.WriteString(strings.Join(lines[max(0, len(lines)-mostArrivals):], ""))
		if e.next == 0 {
			return text.String()
		}
	}
}

func clock(ms int64) string { return time.UnixMilli(ms).UTC().Format("15:04:05.000") }
