package main

import (
	"encoding/json"
	"slices"
	"testing"
	"time"
)

func TestAListIsCheckedAgainstItsLoad(t *testing.T) {
	l := scattered(1000, noon, 1000*time.Hour)
	l.withIDs = true
	var all []listed
	for n := range l.count {
		all = append(all, l.listed(n))
	}
	slices.SortFunc(all, func(a, b listed) int { return a.Due.Compare(b.Due) })
	for name, c := range map[string]struct {
		rows []listed
		want string
	}{
		"right":           {all[:3], ""},
		"short":           {all[:2], "the list is"},
		"not the soonest": {all[1:4], "the list is"},
		"out of order":    {[]listed{all[1], all[0], all[2]}, "the list is"},
		"twice":           {[]listed{all[0], all[0], all[2]}, "there twice"},
		"another's time":  {[]listed{all[0], all[1], {all[3].ID, all[2].Due}}, "not pending"},
		"no id":           {[]listed{{}}, "not pending"},
	} {
		t.Run(name, func(t *testing.T) {
			var stdout []byte
			for _, row := range c.rows {
				line, err := json.Marshal(row)
				expectError(t, err, "")
				stdout = append(append(stdout, line...), '\n')
			}
			expectError(t, l.checkRows(stdout, l.soonest(3)), c.want)
		})
	}
}
