package header

import (
	"fmt"
	"strings"
	"testing"
)

var allRules = []Rules{Rules1, Rules2}

func underAllRules(t *testing.T, test func(*testing.T, Rules)) {
	t.Helper()
	for _, rules := range allRules {
		t.Run(fmt.Sprint("rules ", rules), func(t *testing.T) { test(t, rules) })
	}
}

func TestRulesKeepTheirNumbers(t *testing.T) {
	if Rules1 != 1 || Rules2 != 2 || LatestRules != allRules[len(allRules)-1] {
		t.Errorf("the rules are %d and %d, and the latest is %d", Rules1, Rules2, LatestRules)
	}
}

// row makes headers from "name=value; name=<null>".
func row(text string) (list []Header) {
	for pair := range strings.SplitSeq(text, "; ") {
		name, value, _ := strings.Cut(pair, "=")
		h := textHeader(name, value)
		if value == "<null>" {
			h.Value = nil
		}
		list = append(list, h)
	}
	return list
}

// checkReading wants a Schedule, or an error with these words.
func checkReading(t *testing.T, rules Rules, list []Header, want any) {
	t.Helper()
	got, err := ReadBy(rules, list)
	if cause, bad := want.(string); bad {
		checkError(t, err, cause)
		checkSchedule(t, got, nil, Schedule{})
		return
	}
	checkSchedule(t, got, err, want.(Schedule))
}

func TestNullsFlagsAndMoves(t *testing.T) {
	later := Schedule{Timing: Relative, AfterMs: 2000}
	laterAs := func(id string) Schedule { return Schedule{Timing: Relative, AfterMs: 2000, ID: []byte(id)} }
	cancel := func(id string) Schedule { return Schedule{Cancel: true, ID: []byte(id)} }
	move := func(id string) Schedule { return Schedule{Move: true, Timing: Relative, AfterMs: 2000, ID: []byte(id)} }
	a := []byte("a")
	for _, c := range []struct {
		row            string
		rules1, rules2 any
	}{
		{"deliver-after=2s; delay-id=a; delay-cancel=<null>", cancel("a"), laterAs("a")},
		{"deliver-after=2s; delay-id=<null>; delay-expires=<null>", "delay-id is empty", later},
		{"deliver-after=2s; deliver-at=<null>", "each give a time", later},
		{"deliver-after=2s; delay-level=<null>; delay-target=<null>; DELAY_REPEAT=<null>; delay-move=<null>", "each give a time", later},
		{"deliver-after=2s; deliver-after=<null>", "is not a delay", later},
		{"deliver-at=<null>", `deliver-at "" is not a time`, Schedule{}},
		{"delay-id=a; delay-cancel=<null>", cancel("a"), Schedule{ID: a}},
		{"delay-id=<null>; delay-cancel=a", "delay-id is empty", cancel("a")},
		{"delay-id=<null>; delay-repeat=1h", "delay-id is empty", "never be cancelled"},
		{"delay-cancel=<null>", "delay-cancel is empty", Schedule{}},
		{"delay-cancel=", "delay-cancel is empty", "delay-cancel is empty"},
		{"deliver-after=2s; delay-expires=", "neither a time nor a delay", "neither a time nor a delay"},

		{"deliver-after=2s; delay-id=a; delay-cancel=false", "to schedule, leave it out", laterAs("a")},
		{"deliver-after=2s; delay-id=a; delay-cancel=0", "name different ids", laterAs("a")},
		{"deliver-after=2s; delay-id=false; delay-cancel=false", cancel("false"), laterAs("false")},
		{"deliver-after=2s; delay-id=a; delay-cancel=true; delay-cancel=false", "name different ids", laterAs("a")},
		{"deliver-after=2s; delay-cancel=false", cancel("false"), later},
		{"deliver-after=2s; delay-cancel=\"False\"\n", cancel("\"False\"\n"), later},
		{"deliver-after=soon; delay-cancel=false", cancel("false"), "is not a delay"},
		{"deliver-after=2s; delay-cancel=0", cancel("0"), "could be a flag or an id"},
		{"delay-cancel=true", cancel("true"), "names no id"},
		{`delay-id=<null>; delay-cancel="TRUE"`, "delay-id is empty", "names no id"},
		{"delay-id=a; delay-cancel=", cancel("a"), cancel("a")},
		{"delay-id=0; delay-cancel=0", cancel("0"), cancel("0")},
		{"delay-cancel=0", cancel("0"), cancel("0")},
		{"delay-id=false; delay-cancel=true", cancel("false"), cancel("false")},

		{"deliver-after=2s; delay-move=a", later, move("a")},
		{`deliver-after=2s; DelayMove="a"`, later, move("a")},
		{"deliver-after=2s; delay-move=0", later, move("0")},
		{"deliver-at=1800000000; delay-move=a", Schedule{Timing: Absolute, AtMs: 18e11}, Schedule{Move: true, ID: a, Timing: Absolute, AtMs: 18e11}},
		{"delay-level=1; delay-move=a", Schedule{Timing: Relative, AfterMs: 1000}, Schedule{Move: true, ID: a, Timing: Relative, AfterMs: 1000}},
		{"deliver-after=2s; delay-move=a; delay-id=a", laterAs("a"), move("a")},
		{"deliver-after=2s; delay-move=True; delay-id=a", laterAs("a"), move("a")},
		{"deliver-after=2s; delay-move=1; delay-id=a", laterAs("a"), move("a")},
		{"deliver-after=2s; delay-move=; delay-id=a", laterAs("a"), move("a")},
		{"deliver-after=2s; delay-move=false; delay-id=a", laterAs("a"), laterAs("a")},
		{"deliver-after=2s; delay-move=0; delay-id=a", laterAs("a"), laterAs("a")},
		{"deliver-after=2s; delay-move=<null>; delay-id=a", laterAs("a"), laterAs("a")},
		{"deliver-after=2s; delay-move=false", later, later},
		{"deliver-after=2s; delay-move=a; delay-cancel=false", cancel("false"), move("a")},
		{"deliver-after=2s; delay-move=false; delay-cancel=a", cancel("a"), cancel("a")},
		{"deliver-after=2s; delay-move=a; delay-target=b; delay-expires=1h; delay-repeat=x", "neither an interval", move("a")},
		{"deliver-after=2s; delay-move=true", later, "delay-move is true, but the record names no id"},
		{"deliver-after=2s; delay-move=", later, "delay-move is empty"},
		{"deliver-after=2s; delay-move=" + strings.Repeat("x", MaxIDBytes+1), later, "delay-move has 513 bytes"},
		{"deliver-after=2s; delay-move=b; delay-id=a", laterAs("a"), "delay-move and delay-id name different ids; to move"},
		{"deliver-after=2s; delay-move=a; delay-cancel=a", cancel("a"), "contradict each other"},
		{"deliver-after=2s; delay-level=1; delay-move=a", "each give a time", "each give a time"},
		{"deliver-after=2; delay-move=a", "no unit", "no unit"},
		{"deliver-at=<null>; delay-move=a", "is not a time", "no time to move to"},
		{"delay-move=a", Schedule{}, "no time to move to"},
	} {
		t.Run(c.row, func(t *testing.T) {
			underAllRules(t, func(t *testing.T, rules Rules) {
				checkReading(t, rules, row(c.row), map[Rules]any{Rules1: c.rules1, Rules2: c.rules2}[rules])
			})
		})
	}
}

// The relay writes its own cancels like this.
func TestQuotedIDWithEmptyCancel(t *testing.T) {
	underAllRules(t, func(t *testing.T, rules Rules) {
		for _, id := range []string{"a", "false", "true", "0", "1", "null", `"`, `""`, `"false"`, " ", "\x00", strings.Repeat("x", MaxIDBytes)} {
			list := []Header{ID(`"` + id + `"`), {Key: NameCancel, Value: []byte{}}, textHeader(NameCopy, "mark")}
			checkReading(t, rules, list, Schedule{Cancel: true, ID: []byte(id), Copy: []byte("mark")})
		}
	})
}

func TestRoleOfMove(t *testing.T) {
	for _, name := range []string{Move("a").Key, "DELAY_MOVE", "delayMove"} {
		if old, now := Rules1.RoleOf(name), Rules2.RoleOf(name); old != Own || now != Scheduling {
			t.Errorf("%s has the roles %d and %d", name, old, now)
		}
	}
}
