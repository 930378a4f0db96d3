package harness

import (
	"maps"
	"testing"
)

func TestTheOperatorsAuditFindsEachFaultAndNoOther(t *testing.T) {
	// One record is due at 5,000 ms. Each control runs from 1,000 to 2,000 ms.
	confirmed, held, failed := call{written: true, confirmed: true}, call{written: true}, call{}
	by := func(c call, change Change, ms int64) effect {
		c.beganMs, c.endedMs = 1000, 2000
		return effect{call: c, change: change, ms: ms}
	}
	header := func(ms, ackedMs int64) effect {
		e := by(held, MoveAt, ms)
		e.byRecord, e.endedMs = true, ackedMs
		return e
	}
	left := func(dueMs, stampMs int64) []arrival { return []arrival{{dueMs: dueMs, stampMs: stampMs}} }
	for name, c := range map[string]struct {
		effects  []effect
		arrivals []arrival
		limits   []limit
		want     Fault
	}{
		"untouched":                  {nil, left(5000, 5000), nil, ""},
		"missing":                    {nil, nil, nil, Lost},
		"early":                      {nil, left(5000, 4999), nil, Early},
		"twice":                      {nil, append(left(5000, 5000), left(5000, 5001)...), nil, Doubled},
		"from elsewhere":             {nil, []arrival{{dueMs: 5000, stampMs: 5000, source: place{0, 1}}}, nil, Changed},
		"a move record came":         {nil, append(left(5000, 5000), arrival{number: -1}), nil, Changed},
		"cancelled":                  {[]effect{by(confirmed, CancelPicked, 0)}, nil, nil, ""},
		"came though cancelled":      {[]effect{by(confirmed, CancelPicked, 0)}, left(5000, 5000), nil, Defied},
		"came as a cancel waited":    {[]effect{by(held, CancelPicked, 0)}, left(5000, 5000), nil, ""},
		"came as the cancel ran":     {[]effect{by(confirmed, MoveAt, 1500), by(confirmed, CancelPicked, 0)}, left(1500, 2000), nil, ""},
		"revived by a move":          {[]effect{by(confirmed, CancelPicked, 0), header(9000, 3000)}, left(9000, 9000), nil, Changed},
		"shifted":                    {[]effect{by(confirmed, MoveBy, 1000)}, left(6000, 6000), nil, ""},
		"not shifted":                {[]effect{by(confirmed, MoveBy, 1000)}, left(5000, 5000), nil, Defied},
		"shifted twice":              {[]effect{by(confirmed, MoveBy, 1000)}, left(7000, 7000), nil, Changed},
		"lost in a move":             {[]effect{by(confirmed, MoveAfter, 1000)}, nil, nil, Lost},
		"a failed shift was skipped": {[]effect{by(failed, MoveBy, 1000), by(confirmed, MoveBy, 10)}, left(5010, 5010), nil, ""},
		"a held shift was skipped":   {[]effect{by(held, MoveBy, 1000), by(confirmed, MoveBy, 10)}, left(5010, 5010), nil, Changed},
		"a timely header lost":       {[]effect{header(9000, 4999)}, left(5000, 5000), nil, Defied},
		"a late header lost":         {[]effect{header(9000, 5000)}, left(5000, 6000), nil, ""},
		"in a pause":                 {nil, left(5000, 5000), []limit{{fromMs: 4999, toMs: 5001}}, Unpaused},
		"sent now, in a pause":       {[]effect{by(confirmed, MoveNow, 0)}, left(1500, 1600), []limit{{fromMs: 0, toMs: 5000}}, Unpaused},
	} {
		l := operatorLog{records: []controlled{newControlled(place{}, 5000)}, arrivals: c.arrivals, limits: c.limits}
		for i := range c.effects {
			l.records[0].take(&c.effects[i])
		}
		want := map[Fault]int{c.want: 1}
		delete(want, "")
		if report := l.audit(); !maps.Equal(report.Faults, want) || (report.Err() == nil) != (c.want == "") {
			t.Errorf("%s: found %v (%v), want %v", name, report.Faults, report.Err(), want)
		}
	}
}

func TestTheOperatorsAuditFindsARateThatWasNotKept(t *testing.T) {
	for count, want := range map[int]int{50: 0, 51: 1} {
		l := operatorLog{limits: []limit{{perSecond: 10, fromMs: 0, toMs: 2000}}}
		for number := range count {
			l.records, l.arrivals = append(l.records, newControlled(place{}, 1)), append(l.arrivals, arrival{number: number, dueMs: 1, stampMs: 1000})
		}
		if got := l.audit().Faults[OverRate]; got != want {
			t.Errorf("%d records are %d times over the rate, want %d", count, got, want)
		}
	}
}
