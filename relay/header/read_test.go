package header

import (
	"flag"
	"reflect"
	"strings"
	"testing"
	"time"
)

// TestMain makes the property tests repeatable. Give -rapid.seed=0 for new cases.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// headers makes a list from names and values in turn.
func headers(pairs ...string) (list []Header) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, textHeader(pairs[i], pairs[i+1]))
	}
	return list
}

func checkSchedule(t *testing.T, got Schedule, err error, want Schedule) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v\nwant %#v", got, err, want)
	}
}

// checkError wants one short, printable sentence with a cure and the given words.
func checkError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("no error; want one with %q", words)
		return
	}
	text := err.Error()
	if len(text) > 400 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Errorf("error %q is not a short line of ASCII", text)
	}
	for _, word := range append(words, "; ") {
		if !strings.Contains(text, word) {
			t.Errorf("error %q lacks %q", text, word)
		}
	}
}

func TestGoodHeaders(t *testing.T) { underAllRules(t, testGoodHeaders) }

func testGoodHeaders(t *testing.T, rules Rules) {
	id := []byte("order-42")
	cancel := Schedule{Cancel: true, ID: id}
	longest := strings.Repeat("x", MaxIDBytes)
	for name, c := range map[string]struct {
		headers []Header
		want    Schedule
	}{
		"none":                {nil, Schedule{}},
		"only other headers":  {headers("traceparent", "x", NameDue, "y", NameSourceID, "z"), Schedule{}},
		"names spelt freely":  {headers("DELIVER_AFTER", "1s", "delayId", "order-42"), Schedule{Timing: Relative, AfterMs: 1000, ID: id}},
		"the last one counts": {headers("deliver-after", "junk", "Deliver-After", "2s"), Schedule{Timing: Relative, AfterMs: 2000}},
		"a quoted target":     {headers(NameTarget, "\"refunds\"\n"), Schedule{Target: "refunds"}},
		"a quoted id":         {headers(NameID, `"order-42"`), Schedule{ID: id}},
		"one pair of quotes":  {headers(NameID, `""a""`), Schedule{ID: []byte(`"a"`)}},
		"an id is bytes":      {headers(NameID, " \xff\n"), Schedule{ID: []byte(" \xff\n")}},
		"the longest id":      {headers(NameID, `"`+longest+`"`), Schedule{ID: []byte(longest)}},
		"a repeat alone":      {[]Header{Every(time.Second), ID("order-42")}, Schedule{ID: id, Repeat: Repeat{intervalMs: 1000}}},
		"a copy":              {headers(NameCopy, "old", "KDELAY_COPY", `"new"`), Schedule{Copy: []byte(`"new"`)}},
		"a null copy":         {[]Header{{Key: NameCopy}}, Schedule{Copy: []byte{}}},

		"a cancel":                {[]Header{Cancel("order-42")}, cancel},
		"a quoted cancel":         {headers(NameCancel, `"order-42"`), cancel},
		"a cancel of the id 1":    {headers(NameCancel, "1"), Schedule{Cancel: true, ID: []byte("1")}},
		"a cancel beside its id":  {headers(NameID, `"order-42"`, NameCancel, "order-42"), cancel},
		"True beside an id":       {headers(NameID, "order-42", NameCancel, "True"), cancel},
		"1 beside an id":          {headers(NameID, "order-42", NameCancel, "1"), cancel},
		"a cancel among mistakes": {headers(NameDeliverAt, "soon", NameLevel, "3", NameTarget, "", NameRepeat, "x", NameExpires, "y", NameCancel, "order-42"), cancel},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := ReadBy(rules, c.headers)
			checkSchedule(t, got, err, c.want)
		})
	}
}

func TestBadHeaders(t *testing.T) { underAllRules(t, testBadHeaders) }

func testBadHeaders(t *testing.T, rules Rules) {
	tooLongID := strings.Repeat("secret", 86)[:MaxIDBytes+1]
	for cause, list := range map[string][]Header{
		"deliver-at and deliver-after":  headers(NameDeliverAt, "1800000000", NameDeliverAfter, "1s"),
		"deliver-at and delay-level":    headers(NameDeliverAt, "1800000000", NameLevel, "0"),
		"deliver-after and delay-level": headers(NameLevel, "1", NameDeliverAfter, "1s"),
		"too long":                      headers(NameDeliverAt, strings.Repeat("\n", 1<<20)),
		`"\x1b[2Jsoon\u202e"`:           headers(NameDeliverAfter, "\x1b[2Jsoon\u202e"),
		"delay-target is empty":         headers(NameTarget, " "),
		"delay-id is empty":             headers(NameID, `""`),
		"delay-id has 513 bytes":        headers(NameID, tooLongID),
		"delay-cancel is empty":         headers(NameCancel, ""),
		"delay-cancel has 513 bytes":    headers(NameCancel, tooLongID),
		"name different ids":            headers(NameID, "secret-1", NameCancel, "secret-2"),
		"never be cancelled":            headers(NameRepeat, "1h"),
		"never or at once":              headers(NameExpires, "0"),
		"no unit":                       headers(NameExpires, "600", NameID, "secret"),
		"no time zone":                  headers(NameExpires, "2027-01-15T08:00:00"),
		"months or years":               headers(NameExpires, "P1M"),
		"neither a time nor a delay":    headers(NameExpires, "never"),
	} {
		t.Run(cause, func(t *testing.T) {
			got, err := ReadBy(rules, append(list, textHeader(NameCopy, "mark")))
			checkError(t, err, cause)
			checkSchedule(t, got, nil, Schedule{Copy: []byte("mark")})
			if err != nil && strings.Contains(err.Error(), "secret") {
				t.Errorf("error %q quotes an id", err)
			}
		})
	}
}

func TestDeadline(t *testing.T) { underAllRules(t, testDeadline) }

func testDeadline(t *testing.T, rules Rules) {
	const due = 1_800_000_000_000
	for _, c := range []struct {
		header Header
		ms     int64
		text   string
	}{
		{ID("no expiry"), 0, ""},
		{ExpiresAfter(10 * time.Minute), due + 600_000, "10m0s"},
		{ExpiresAfter(0), due, "0s"},
		{ExpiresAt(time.UnixMilli(due - 5)), due - 5, "2027-01-15T07:59:59.995Z"},
	} {
		s, err := ReadBy(rules, []Header{c.header})
		ms, ok := s.Expires.Deadline(due)
		if err != nil || ms != c.ms || ok != (c.ms != 0) || s.Expires.String() != c.text || s.Expires.IsTime() != strings.HasSuffix(c.text, "Z") {
			t.Errorf("%s: got %d, %t, %q, %v; want %d, %q", c.header.Value, ms, ok, s.Expires, err, c.ms, c.text)
		}
	}
}

func TestRoleOf(t *testing.T) { underAllRules(t, testRoleOf) }

func testRoleOf(t *testing.T, rules Rules) {
	for role, names := range map[Role][]string{
		Own:        {"", "-", "delay", "deliver", "delay-ids", "x-delay-id", "delay.id", "delay-error-details", "\u212adelay-copy"},
		Scheduling: {NameDeliverAt, NameDeliverAfter, NameLevel, NameTarget, NameID, NameCancel, NameExpires, NameRepeat},
		Trip:       {NameSource, NameSourceID, NameDue, NameSent, NameError, NameErrorDetail},
		Private:    {NameCopy},
	} {
		for _, name := range names {
			for _, spelt := range []string{name, strings.ToUpper(name), strings.ReplaceAll(name, "-", ""), "__" + strings.ReplaceAll(name, "-", "_")} {
				if got := rules.RoleOf(spelt); got != role {
					t.Errorf("RoleOf(%q) = %d, want %d", spelt, got, role)
				}
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, row := range loadSpellings(f) {
		f.Add(row.name, []byte(row.value))
	}
	for _, line := range []string{"90s", "@daily", "*/5 9-17 1,15 JAN-JUN MON", "0 9 L * FRI#L,TUE#1", "CRON_TZ=Europe/Paris 30 2 * * *"} {
		f.Add(NameRepeat, []byte(line))
	}
	f.Add(NameExpires, []byte("10m"))
	f.Add(NameCancel, []byte("true"))
	f.Add(NameMove, []byte("a"))
	f.Fuzz(func(t *testing.T, name string, value []byte) {
		before := string(value)
		list := []Header{ID("a"), {Key: name, Value: value}}
		s, err := ReadBy(LatestRules, list)
		if string(value) != before {
			t.Fatal("Read changed a value")
		}
		if err != nil {
			checkError(t, err)
			return
		}
		again, err := ReadBy(LatestRules, list)
		checkSchedule(t, again, err, s)
		if s.Timing == Absolute && (s.AtMs < EarliestMs || s.AtMs > LatestMs) || max(s.AfterMs, -s.AfterMs) > MaxDelay.Milliseconds() {
			t.Errorf("out of range: %+v", s)
		}
		if next, ok := s.Repeat.Next(EarliestMs, EarliestMs); ok == s.Repeat.IsZero() || ok && next <= EarliestMs {
			t.Errorf("repeat %q is next at %d, %t", s.Repeat, next, ok)
		}
		if c, ok := plainRFC3339(value); ok {
			shortMs, shortWhy := c.unixMs()
			if ms, why := calendarTime(value); ms != shortMs || why != shortWhy {
				t.Errorf("the short cut reads %q as %d, not %d", value, shortMs, ms)
			}
		}
		_, asTime := parseTime(value)
		if _, asDelay := parseDelay(value); asTime == none && asDelay == none && !isSpace(value[0]) {
			t.Errorf("%q is both a time and a delay", value)
		}
	})
}
