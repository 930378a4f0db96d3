package harness

import (
	"maps"
	"slices"
	"testing"
)

// arrived returns a faultless arrival of a record that the broker stamped 5 ms after it was sent.
func (b *book) arrived(number int, dueMs, stampMs int64) arrival {
	e := b.entries[number]
	return arrival{number: number, intact: true, source: e.written, sentMs: e.sentMs + 5, dueMs: dueMs, stampMs: stampMs, seenMs: stampMs + 5}
}

func (b *book) arrive(number int, dueMs, stampMs int64) {
	b.arrivals = append(b.arrivals, b.arrived(number, dueMs, stampMs))
}

// cleanLoad has three records in one partition, acknowledged at 10 ms. Two have
// arrived in order, and the third, due at 9,000 ms, was copied at 250 ms.
func cleanLoad() *book {
	b := &book{
		entries: []entry{
			{first: 0, delayMs: 200, ackedMs: 10, written: place{0, 0}},
			{first: 1, delayMs: 100, ackedMs: 10, written: place{0, 1}},
			{first: 2, delayMs: 9000, ackedMs: 10, written: place{0, 2}},
		},
		locations: []location{{0, place{0, 0}, 10}, {1, place{0, 1}, 10}, {2, place{0, 2}, 10}, {2, place{0, 3}, 250}},
		commits:   map[int32][]sighting{0: {{0, 110}, {2, 210}, {3, 260}}},
	}
	b.arrive(1, 100, 100)
	b.arrive(0, 200, 200)
	b.arrivals[1].seenMs = 230
	return b
}

// The records of cleanStories.
const (
	moved = iota
	mover
	cancelled
	cancel
	repeated
	endOfRepeat
	untimed
)

// cleanStories have gone as they should. Each delay is a second, and each step is
// acknowledged 10 ms after it is sent. The commit has passed the cancelled record.
func cleanStories() *book {
	b := &book{
		entries: []entry{
			moved:       {kind: At, sentMs: 100, first: moved, next: mover},
			mover:       {kind: After, sentMs: 500, first: moved},
			cancelled:   {kind: At, sentMs: 100, first: cancelled, next: cancel},
			cancel:      {kind: Cancel, sentMs: 1089, first: cancelled},
			repeated:    {kind: Repeat, sentMs: 100, first: repeated, next: endOfRepeat},
			endOfRepeat: {kind: Cancel, sentMs: 5500, first: repeated},
			untimed:     {kind: Default, sentMs: 100, first: untimed},
		},
		locations: []location{{cancelled, place{cancelled, 7}, 105}},
		commits:   map[int32][]sighting{cancelled: {{8, 1100}}},
	}
	for number := range b.entries {
		e := &b.entries[number]
		e.delayMs, e.ackedMs, e.written = 1000, e.sentMs+10, place{int32(number), 7}
	}
	b.arrive(mover, 1505, 1505)
	b.arrive(untimed, 1105, 1200)
	b.arrive(repeated, 1105, 1110)
	b.arrive(repeated, 2105, 4500) // after an outage
	b.arrive(repeated, 5105, 5110)
	return b
}

type spoiling struct {
	spoil func(*book)
	want  Fault
}

func expectFaults(t *testing.T, clean func() *book, nowMs int64, cases map[string]spoiling) {
	t.Helper()
	for name, c := range cases {
		b := clean()
		c.spoil(b)
		want := map[Fault]int{}
		if c.want != "" {
			want[c.want] = 1
		}
		report := b.audit(nowMs)
		if !maps.Equal(report.Faults, want) || (report.Err() == nil) != (c.want == "") || report.Err(c.want) != nil {
			t.Errorf("%s: found %v (%v), want %v", name, report.Faults, report.Err(), want)
		}
	}
}

func TestTheAuditFindsEachFaultOfALoadAndNoOther(t *testing.T) {
	swapArrivals := func(b *book) { b.arrivals[0], b.arrivals[1] = b.arrivals[1], b.arrivals[0] }
	expectFaults(t, cleanLoad, 1000, map[string]spoiling{
		"nothing wrong":        {func(*book) {}, ""},
		"stamped 1 ms early":   {func(b *book) { b.arrivals[0].stampMs = 99 }, Early},
		"seen 1 ms early":      {func(b *book) { b.arrivals[0].seenMs = 99 }, Early},
		"due and missing":      {func(b *book) { b.entries[2].delayMs = 1000 }, Lost},
		"twice":                {func(b *book) { b.arrive(1, 100, 300) }, Doubled},
		"later time first":     {swapArrivals, OutOfOrder},
		"a tie, later first":   {func(b *book) { b.entries[0].delayMs, b.arrivals[1].dueMs = 100, 100 }, OutOfOrder},
		"overdue when written": {func(b *book) { swapArrivals(b); b.entries[1].ackedMs = 100 }, ""},
		"in another partition": {func(b *book) { swapArrivals(b); b.arrivals[0].partition = 1 }, ""},
		"another value":        {func(b *book) { b.arrivals[0].intact = false }, Changed},
		"another source":       {func(b *book) { b.arrivals[0].source.offset = 7 }, Changed},
		"another due time":     {func(b *book) { b.arrivals[0].dueMs-- }, Changed},
		"never sent":           {func(b *book) { b.arrivals = append(b.arrivals, arrival{number: -1}) }, Changed},
		"commit, then forward": {func(b *book) { b.commits[0][1].byMs = 199 }, Passed},
		"commit, then copy":    {func(b *book) { b.commits[0][2].byMs = 249 }, Passed},
		"commit past the copy": {func(b *book) { b.commits[0][2].offset = 4 }, Passed},
	})
}

func TestTheAuditFindsEachFaultOfAStoryAndNoOther(t *testing.T) {
	expectFaults(t, cleanStories, 10_000, map[string]spoiling{
		"nothing wrong":          {func(*book) {}, ""},
		"stamped 1 ms early":     {func(b *book) { b.arrivals[0].stampMs-- }, Early},
		"seen 1 ms early":        {func(b *book) { b.arrivals[0].seenMs = 1504 }, Early},
		"the last is missing":    {func(b *book) { b.arrivals = b.arrivals[1:] }, Lost},
		"the replaced one came":  {func(b *book) { b.arrive(moved, 1100, 1100) }, Undead},
		"a shorter delay":        {func(b *book) { b.arrivals[0].dueMs-- }, Changed},
		"the cancelled one came": {func(b *book) { b.arrive(cancelled, 1100, 1100) }, Undead},
		"a late cancel won":      {func(b *book) { b.entries[cancel].ackedMs = 1100 }, ""},
		"a late cancel lost":     {func(b *book) { b.entries[cancel].ackedMs = 1100; b.arrive(cancelled, 1100, 1100) }, ""},
		"the cancel came":        {func(b *book) { b.arrive(cancel, 2094, 2094) }, Changed},
		"twice, at a later time": {func(b *book) { b.arrive(untimed, 2105, 2105) }, Doubled},
		"counted from a copy":    {func(b *book) { b.arrivals[1].sentMs, b.arrivals[1].dueMs = 111, 1111 }, Changed},
		"counted from before":    {func(b *book) { b.arrivals[1].sentMs, b.arrivals[1].dueMs = 99, 1099 }, Changed},
		"one time twice":         {func(b *book) { b.arrive(repeated, 5105, 5200) }, Doubled},
		"after its cancel":       {func(b *book) { b.arrive(repeated, 6105, 6105) }, Undead},
		"a time skipped":         {func(b *book) { b.arrivals = slices.Delete(b.arrivals, 3, 4) }, Lost},
		"a repeat that died":     {func(b *book) { b.entries[repeated].next = 0 }, Lost},
		"drift":                  {func(b *book) { b.arrivals[4].dueMs++ }, Changed},
		"a missed time made up":  {func(b *book) { b.arrivals[4].dueMs = 3105 }, Changed},
		"an occurrence early":    {func(b *book) { b.arrivals[4].stampMs = 5104 }, Early},
	})
}

func TestTheReportReadsAsOneLine(t *testing.T) {
	const noFaults = ", 0 early, 0 lost, 0 doubled, 0 out of order, 0 changed, 0 passed by the commit, 0 delivered though superseded; "
	for want, b := range map[string]*book{
		"3 sent, 2 delivered, 1 pending" + noFaults + "late by 5ms (median), 5ms (p99), 30ms (most)": cleanLoad(),
		"5 sent, 5 delivered, 0 pending (2 cancels, 3 deliveries by repeats, 2 superseded in time and 0 later)" +
			noFaults + "late by 10ms (median), 100ms (p99), 2.4s (most)": cleanStories(),
	} {
		if got := b.audit(6000).String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
