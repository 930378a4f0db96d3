// Package words sorts keys that are packed into machine words.
package words

import "slices"

// Sort sorts words that have the start of a key above lowBits, which is
// several times faster than comparing keys. Only ties are left to compare.
func Sort(words []uint64, lowBits int, compare func(a, b uint64) int) {
	slices.Sort(words)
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
