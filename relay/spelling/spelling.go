// Package spelling finds the name that someone meant by a mistyped one.
package spelling

import "strings"

// Nearest returns the first of names that is the fewest edits from written, or
// "" if there are no names. It compares their [Letters].
func Nearest(written string, names []string) (nearest string, edits int) {
	for i, name := range names {
		if distance := editDistance(Letters(written), Letters(name)); i == 0 || distance < edits {
			nearest, edits = name, distance
		}
	}
	return nearest, edits
}

// Letters returns a name in lower case and without separators.
func Letters(name string) string {
	return strings.NewReplacer("-", "", "_", "", ".", "", " ", "").Replace(strings.ToLower(name))
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	var beforeLast, last []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = last[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(last[j], row[j-1], beforeLast[j-2])
			default:
				row[j] = 1 + min(last[j], row[j-1], last[j-1])
			}
		}
		beforeLast, last = last, row
	}
	return last[len(b)]
}
