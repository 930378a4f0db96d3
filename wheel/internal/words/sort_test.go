package words_test

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"example.com/kdelay/wheel/internal/words"
)

func TestSortAgreesWithTheLibrary(t *testing.T) {
	const lowBits = 4
	var sorter words.Sorter
	// Ties go in falling order, which sorting the words alone would not give.
	compare := func(a, b uint64) int { return cmp.Or(cmp.Compare(a>>lowBits, b>>lowBits), cmp.Compare(b, a)) }
	rapid.Check(t, func(t *rapid.T) {
		got := rapid.SliceOfN(rapid.Uint64(), rapid.IntRange(0, 200).Draw(t, "least"), -1).Draw(t, "words")
		want := slices.SortedFunc(slices.Values(got), compare)
		if sorter.Sort(got, lowBits, compare); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
