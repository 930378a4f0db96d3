// Package words sorts keys that are packed into machine words.
package words

import (
	"math/bits"
	"slices"
)

// Sorter is the scratch space for sorting.
type Sorter struct {
	ends  []uint32
	spare []uint64
}

// Sort sorts words that have the start of a key above lowBits, which is
// several times faster than comparing keys. Only ties are left to compare.
func (s *Sorter) Sort(words []uint64, lowBits int, compare func(a, b uint64) int) {
	if !slices.IsSorted(words) {
		s.sortByBuckets(words)
	}
	for len(words) > 0 {
		ties := 1
		for ties < len(words) && words[ties]>>lowBits == words[0]>>lowBits {
			ties++
		}
		if ties > 1 {
			slices.SortFunc(words[:ties], compare)
		}
		words = words[ties:]
	}
}

// sortByBuckets deals the words into about as many buckets of equal width. Hashes and
// times are mostly spread evenly, and that leaves them nearly in order.
func (s *Sorter) sortByBuckets(words []uint64) {
	const crowded = 16
	least := slices.Min(words)
	width := slices.Max(words) - least
	shift := bits.Len64(width/uint64(len(words))) & 63
	buckets := int(width>>shift) + 1
	ends := slices.Grow(s.ends[:0], buckets)[:buckets]
	s.ends, s.spare = ends, append(s.spare[:0], words...)

	clear(ends)
	for _, word := range words {
		ends[(word-least)>>shift]++
	}
	var start, largest uint32
	for i, count := range ends {
		ends[i], start, largest = start, start+count, max(largest, count)
	}
	for _, word := range s.spare {
		end := &ends[(word-least)>>shift]
		words[*end] = word
		*end++
	}
	if largest > crowded {
		start = 0
		for _, end := range ends {
			if end-start > crowded {
				slices.Sort(words[start:end])
			}
			start = end
		}
	}
	for i, word := range words {
		for ; i > 0 && words[i-1] > word; i-- {
			words[i] = words[i-1]
		}
		words[i] = word
	}
}
