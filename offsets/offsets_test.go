package offsets_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"example.com/kdelay/offsets"
)

var example = offsets.Checkpoint{
	TopicID: [16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, Lineage: 1<<63 + 17, Sequence: 18,
	Low: 100, Read: 200, Frontier: offsets.Key{Due: 1_800_000_000_000, Origin: 120, Offset: 150},
	Wrote: 190, Scanned: 1_799_999_999_000, Pending: 30, Overdue: 4, NextDue: 1_800_000_000_001,
}

// formatOne is in users' brokers. Every later release must read it as example.
const formatOne = "kdelay:1:AQIDBAUGBwgJCgsMDQ4PEIAAAAAAAAARAAAAAAAAABIAAAAAAAAAZAAAAAAAAADIAAABoxhcUAAAAAAAAAAAeAAAAAAAAACWAAAAAAAAAL4AAAGjGFxMGAAAAAAAAAAeAAAAAAAAAAQAAAGjGFxQAflAuAQ"

func TestFormatOneIsPinned(t *testing.T) {
	if got := example.Metadata(); got != formatOne {
		t.Errorf("wrote %s", got)
	}
	if got, err := offsets.Parse(example.Low, formatOne); got != example || err != nil {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestWhatIsNotACheckpointIsToldApart(t *testing.T) {
	for metadata, want := range map[string]error{
		"":                           offsets.ErrForeign,
		"rdkafka-1234":               offsets.ErrForeign,
		"kdelay:3:anything at all":   offsets.ErrNewerFormat,
		"kdelay:":                    offsets.ErrDamaged,
		"kdelay:0:":                  offsets.ErrDamaged,
		"kdelay:1:":                  offsets.ErrDamaged,
		formatOne + "AAAA":           offsets.ErrDamaged,
		formatOne[:len(formatOne)-4]: offsets.ErrDamaged,
	} {
		if _, err := offsets.Parse(example.Low, metadata); !errors.Is(err, want) {
			t.Errorf("%q gave %v, want %v", metadata, err, want)
		}
	}
	if _, err := offsets.Parse(example.Low-1, formatOne); !errors.Is(err, offsets.ErrForeign) {
		t.Errorf("an offset that was moved under its metadata gave %v", err)
	}
}

func TestNoChangedCharacterGoesUnnoticed(t *testing.T) {
	for at := strings.LastIndex(formatOne, ":") + 1; at < len(formatOne); at++ {
		changed := []byte(formatOne)
		if changed[at] = 'A'; formatOne[at] == 'A' {
			changed[at] = 'z'
		}
		if got, err := offsets.Parse(example.Low, string(changed)); err == nil && got != example {
			t.Errorf("a change at %d was read as %+v", at, got)
		}
	}
}

func TestWhatACheckpointSettles(t *testing.T) {
	due := example.Frontier.Due
	for _, c := range []struct {
		why  string
		key  offsets.Key
		want bool
	}{
		{"below low, however far off", offsets.Key{Due: 2 * due, Origin: 99, Offset: 99}, true},
		{"at low, and due later", offsets.Key{Due: due + 1, Origin: 100, Offset: 100}, false},
		{"read, and due earlier", offsets.Key{Due: due - 1, Origin: 199, Offset: 199}, true},
		{"read, with no time", offsets.Key{Due: offsets.Timeless, Origin: 199, Offset: 199}, true},
		{"due earlier, but not read", offsets.Key{Due: due - 1, Origin: 200, Offset: 200}, false},
		{"the frontier itself", example.Frontier, true},
		{"due with it, and written before", offsets.Key{Due: due, Origin: 119, Offset: 180}, true},
		{"due with it, and written after", offsets.Key{Due: due, Origin: 121, Offset: 121}, false},
		{"a later copy of it", offsets.Key{Due: due, Origin: 120, Offset: 151}, false},
	} {
		if got := example.Settles(c.key); got != c.want {
			t.Errorf("a record that is %s: settled is %t", c.why, got)
		}
	}
	if begun := offsets.Begin(example.TopicID, 1, 100, 200); begun.Settles(offsets.Key{Origin: 100, Offset: 100}) {
		t.Error("a new lineage settles its first record")
	}
}

func TestTruncationFreesOffsetsAndBreaksTheLineage(t *testing.T) {
	cut := example
	cut.Truncate(140, example.Lineage+1)
	if cut.Settles(offsets.Key{Origin: 140, Offset: 140}) || !cut.Settles(offsets.Key{Origin: 139, Offset: 139}) {
		t.Errorf("after a cut at 140 the checkpoint is %+v", cut)
	}
	later := example
	later.Sequence++
	if cut.Follows(example) || example.Follows(later) || !later.Follows(example) {
		t.Error("a checkpoint follows only earlier ones of its own lineage")
	}
}

func TestASetAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// Around the edges of Roaring's containers, and of 32 bits.
	anyOffset := func() int64 { return []int64{50, 1 << 16, 1 << 32, 1 << 40}[random.IntN(4)] + random.Int64N(100) - 50 }
	set, model := new(offsets.Set), map[int64]bool{}
	for step := range 20_000 {
		switch offset, kind := anyOffset(), random.IntN(100); {
		case kind < 60:
			set.Add(offset)
			model[offset] = true
		case kind < 98:
			if set.Remove(offset) != model[offset] {
				t.Fatalf("step %d: removing %d did not say %t", step, offset, model[offset])
			}
			delete(model, offset)
		case kind == 98:
			set.RemoveBelow(offset)
			maps.DeleteFunc(model, func(other int64, _ bool) bool { return other < offset })
		default:
			data, err := set.MarshalBinary()
			if set = new(offsets.Set); err != nil || set.UnmarshalBinary(data) != nil {
				t.Fatalf("step %d: the set does not survive its encoding", step)
			}
		}

		sorted, probe := slices.Sorted(maps.Keys(model)), anyOffset()
		below, has := slices.BinarySearch(sorted, probe)
		others := new(offsets.Set) // all below the probe, and a few that the set may lack
		for _, offset := range append(slices.Clone(sorted[:below]), anyOffset(), anyOffset()) {
			others.Add(offset)
		}
		lacked := slices.IndexFunc(sorted, func(offset int64) bool { return !others.Has(offset) })
		if got, ok := set.FirstNotIn(others); ok != (lacked >= 0) || ok && got != sorted[lacked] {
			t.Fatalf("step %d: the first that another set lacks is not %d", step, got)
		}
		first, hasFirst := set.First()
		next, hasNext := set.Next(probe)
		switch {
		case set.Len() != int64(len(sorted)), set.Has(probe) != has, set.CountBelow(probe) != int64(below),
			hasFirst != (len(sorted) > 0), hasFirst && first != sorted[0],
			hasNext != (below < len(sorted)), hasNext && next != sorted[below]:
			t.Fatalf("step %d: the set differs from %v around %d", step, sorted, probe)
		}
	}
}

// formatTwo is in users' brokers too.
const formatTwo = "kdelay:2:AQIDBAUGBwgJCgsMDQ4PEIAAAAAAAAARAAAAAAAAABIAAAAAAAAAZAAAAAAAAADIAAABoxhcUAAAAAAAAAAAeAAAAAAAAACWAAAAAAAAAL4AAAGjGFxMGAAAAAAAAAAeAAAAAAAAAAQAAAGjGFxQAQAAAAAAAAACAQAAAAAAAAAyAAAAAAAAADwAAAAAAAAA0gAAAAAAAADNAAAAAAAAAAMAAAAAAAAA0QAAAAAAAABuf/////////8AAAAAAAAAeD/gAAAAAAAAAAAAAAAAAALT/KDV"

func TestFormatTwoIsPinned(t *testing.T) {
	later := example
	later.Epoch, later.Confirmed, later.Floor, later.Rules2From, later.BackupOffsets = 2, true, 50, 60, 2
	later.Controls = offsets.Controls{Through: 210, Applied: 205, Filters: 3, LastFilter: 209, LastPause: 110, PausedUntil: offsets.Indefinitely, LastRate: 120, Rate: 0.5}
	if got := later.Metadata(); got != formatTwo {
		t.Errorf("wrote %s", got)
	}
	if got, err := offsets.Parse(later.Low, formatTwo); got != later || err != nil {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestARewindReplaysFromItsOffsetAndKeepsWhatIsPendingBelow(t *testing.T) {
	due := example.Frontier.Due
	keys := []offsets.Key{{Due: due - 1, Offset: 99}, {Due: due - 1, Offset: 130}, {Due: due + 1, Offset: 130}, {Due: due - 1, Offset: 170}, {Due: due - 1, Offset: 250}}
	for _, to := range []int64{0, 99, 100, 150, 200, 300} {
		rewound := example
		rewound.Floor = 10
		rewound.Rewind(to)
		for _, key := range keys {
			if want := key.Offset < to && example.Settles(key); rewound.Settles(key) != want {
				t.Errorf("after a rewind to %d, %+v is settled: %t", to, key, !want)
			}
		}
		if rewound.Low < rewound.Floor {
			t.Errorf("a rewind to %d goes below the floor, to %d", to, rewound.Low)
		}
	}
}
