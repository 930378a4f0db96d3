package partition

import "testing"

// Otherwise a copy looks as deep in the log as the copies before it, and while
// timestamps stand still, a small retention.bytes has it carried without end.
func TestACopyLooksNoOlderThanItsTransaction(t *testing.T) {
	const timestamp, size = 1_800_000_000_000, 100
	var a ages
	a.note(0, NoOffset, timestamp, size)
	a.note(1, NoOffset, timestamp, size)
	// Offsets 2 and 4 are the markers of transactions.
	a.note(3, 0, timestamp, size)
	a.note(5, 1, timestamp, size)
	for offset, want := range map[int64]int64{1: 0, 3: 2 * size, 5: 3 * size} {
		if got := a.at(offset).BytesBefore; got != want {
			t.Errorf("offset %d looks %d bytes from the log's start, want %d", offset, got, want)
		}
	}
}
