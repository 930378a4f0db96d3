package main

import (
	"encoding/json"
	"testing"
)

func TestJSONValuesAreWholeAndDistinct(t *testing.T) {
	l := scattered(20_000, noon, 0)
	l.asJSON = true
	seen := map[string]bool{}
	for n := range l.count {
		value := l.record(n).Value
		var fields map[string]any
		if err := json.Unmarshal(value, &fields); err != nil || len(fields) != 7 || len(value) != valueBytes || seen[string(value)] {
			t.Fatalf("value %d is %s, of %d bytes (%v)", n, value, len(value), err)
		}
		seen[string(value)] = true
	}
}
