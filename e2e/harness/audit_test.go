package harness

import (
	"maps"
	"testing"
)

// cleanBook has three records in one partition, written at 10 ms. Two have
// arrived in order, and the third, due at 9,000 ms, was copied at 250 ms.
func cleanBook() *book {
	return &book{
		entries: []entry{
			{dueMs: 200, ackedMs: 10, written: place{0, 0}},
			{dueMs: 100, ackedMs: 10, written: place{0, 1}},
			{dueMs: 9000, ackedMs: 10, written: place{0, 2}},
		},
		arrivals: []arrival{
			{number: 1, intact: true, source: place{0, 1}, stampMs: 100, seenMs: 105},
			{number: 0, intact: true, source: place{0, 0}, stampMs: 200, seenMs: 230},
		},
		locations: []location{{0, place{0, 0}, 10}, {1, place{0, 1}, 10}, {2, place{0, 2}, 10}, {2, place{0, 3}, 250}},
		commits:   map[int32][]sighting{0: {{0, 110}, {2, 210}, {3, 260}}},
	}
}

func TestTheAuditFindsEachFaultAndNoOther(t *testing.T) {
	swapArrivals := func(b *book) { b.arrivals[0], b.arrivals[1] = b.arrivals[1], b.arrivals[0] }
	for name, c := range map[string]struct {
		spoil func(*book)
		want  Fault
	}{
		"nothing wrong":        {func(*book) {}, ""},
		"stamped 1 ms early":   {func(b *book) { b.arrivals[0].stampMs = 99 }, Early},
		"seen 1 ms early":      {func(b *book) { b.arrivals[0].seenMs = 99 }, Early},
		"due and missing":      {func(b *book) { b.entries[2].dueMs = 1000 }, Lost},
		"twice":                {func(b *book) { b.arrivals = append(b.arrivals, b.arrivals[0]) }, Doubled},
		"later time first":     {swapArrivals, OutOfOrder},
		"a tie, later first":   {func(b *book) { b.entries[0].dueMs = 100 }, OutOfOrder},
		"overdue when written": {func(b *book) { swapArrivals(b); b.entries[1].ackedMs = 100 }, ""},
		"in another partition": {func(b *book) { swapArrivals(b); b.arrivals[0].lane = 1 }, ""},
		"another value":        {func(b *book) { b.arrivals[0].intact = false }, Changed},
		"another source":       {func(b *book) { b.arrivals[0].source.offset = 7 }, Changed},
		"never sent":           {func(b *book) { b.arrivals = append(b.arrivals, arrival{number: -1}) }, Changed},
		"commit, then forward": {func(b *book) { b.commits[0][1].byMs = 199 }, Passed},
		"commit, then copy":    {func(b *book) { b.commits[0][2].byMs = 249 }, Passed},
		"commit past the copy": {func(b *book) { b.commits[0][2].offset = 4 }, Passed},
	} {
		b := cleanBook()
		c.spoil(b)
		want := map[Fault]int{}
		if c.want != "" {
			want[c.want] = 1
		}
		report := b.audit(1000)
		if !maps.Equal(report.Faults, want) || (report.Err() == nil) != (c.want == "") || report.Err(c.want) != nil {
			t.Errorf("%s: found %v (%v), want %v", name, report.Faults, report.Err(), want)
		}
	}
}

func TestTheReportReadsAsOneLine(t *testing.T) {
	const want = "3 sent, 2 delivered, 1 pending, 0 early, 0 lost, 0 doubled, 0 out of order, 0 changed, " +
		"0 passed by the commit; late by 5ms (median), 5ms (p99), 30ms (most)"
	if got := cleanBook().audit(1000).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
