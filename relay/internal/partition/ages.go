package partition

import (
	"slices"
	"sort"
)

// ages is a sketch, of bounded size, of how old each part of the log is. It errs
// towards older. Retention deletes from the front, so a record is as safe as the
// newest timestamp at or before it.
type ages struct {
	Marks  []mark
	Newest int64 // timestamp
	Bytes  int64 // read so far
	// Trailing is the size of the control records after the last other one. They count only
	// once another follows, or carrying and backing up could cause each other without end.
	Trailing int64
	Next     int64 // the offset after the last that was noted
}

type mark struct {
	Offset, Timestamp int64
	BytesBefore       int64
}

// note takes the next record. A copy never shares a mark with the offset that it
// replaces, or with an earlier transaction, or it would look no further from the
// log's start for being carried.
func (a *ages) note(offset, replaces, timestamp, size int64) {
	const finestMs, mostMarks = 100, 64
	a.Bytes, a.Trailing = a.Bytes+a.Trailing, 0
	a.Newest = max(a.Newest, timestamp)
	startsCopies := replaces != NoOffset && offset > a.Next
	a.Next = offset + 1
	if last := len(a.Marks) - 1; last < 0 || startsCopies || a.Newest >= a.Marks[last].Timestamp+finestMs || replaces >= a.Marks[last].Offset {
		a.Marks = append(a.Marks, mark{offset, a.Newest, a.Bytes})
	}
	a.Bytes += size
	if len(a.Marks) <= mostMarks {
		return
	}
	// Drop the mark whose loss makes the fewest milliseconds of log look older.
	gap := func(i int) int64 { return a.Marks[i+1].Timestamp - a.Marks[i-1].Timestamp }
	least := 1
	for i := 2; i < len(a.Marks)-1; i++ {
		if gap(i) < gap(least) {
			least = i
		}
	}
	a.Marks = slices.Delete(a.Marks, least, least+1)
}

func (a *ages) indexOf(offset int64) int {
	return max(0, sort.Search(len(a.Marks), func(i int) bool { return a.Marks[i].Offset > offset })-1)
}

// at returns the mark that covers an offset that was noted.
func (a *ages) at(offset int64) mark { return a.Marks[a.indexOf(offset)] }

// firstAfter returns the offset from which all is newer than timestamp, or end.
func (a *ages) firstAfter(timestamp, end int64) int64 {
	if i := slices.IndexFunc(a.Marks, func(m mark) bool { return m.Timestamp > timestamp }); i >= 0 {
		return a.Marks[i].Offset
	}
	return end
}

func (a *ages) forgetBelow(offset int64) { a.Marks = slices.Delete(a.Marks, 0, a.indexOf(offset)) }
