package header

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

// dice draws from a generator whose output is specified, so a seed gives the same
// cases under every version of Go.
type dice struct{ *rand.PCG }

func (d dice) below(n int) int                { return int(d.Uint64() % uint64(n)) }
func (d dice) oneOf(choices ...string) string { return choices[d.below(len(choices))] }

// slip sometimes drops, changes or adds a byte.
func (d dice) slip(text string) string {
	if text == "" || d.below(5) != 0 {
		return text
	}
	const alphabet = "0123456789-+*/?,#LWHlTZ@=.: \t\n\"\xff"
	at := d.below(len(text))
	return text[:at] + alphabet[d.below(len(alphabet)):][:d.below(2)] + text[at+d.below(2):]
}

// wildCron returns a line that is often odd and sometimes bad.
func (d dice) wildCron() string {
	line := d.oneOf("", "", "TZ=UTC ", "CRON_TZ=Europe/London ", "CRON_TZ=America/New_York ", "TZ='australia/lord_howe'\t", "CRON_TZ=America/Havana ")
	if d.below(20) == 0 {
		return d.slip(line + d.oneOf("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually", "@DAILY", "@none", "@every 90s", "@EVERY 1h"))
	}
	for i, limit := range []int{60, 24, 32, 13, 8} {
		value := func() string {
			switch n := d.below(40); {
			case n == 0:
				return d.oneOf("+1", "007", "62", "70", "33", "26", "14", "9", "9223372036854775807", "9223372036854775808", "L", "2#1", "FRI#L", "15W", "")
			case n < 12 && i == 3:
				return d.oneOf("JAN", "feb", "Mar", "OCT", "NOV", "DEC")
			case n < 16 && i == 4:
				return d.oneOf("SUN", "mon", "Tue", "WED", "THU", "FRI", "SAT")
			}
			return strconv.Itoa(d.below(limit))
		}
		items := make([]string, 1+d.below(4)/3)
		for j := range items {
			switch d.below(5) {
			case 0, 1:
				items[j] = d.oneOf("*", "*", "?")
			case 2:
				items[j] = value()
			default:
				items[j] = value() + "-" + value()
			}
			if d.below(4) == 0 {
				items[j] += "/" + d.oneOf("1", "2", "2", "3", strconv.Itoa(d.below(limit+3)), value())
			}
		}
		line += strings.Join(items, ",") + " "
	}
	return d.slip(line)
}

// wildHeaders returns a few headers of any kind, some null and some repeated.
func (d dice) wildHeaders() (list []Header) {
	times := []string{
		"2027-01-15T08:00:00.0001Z", "2027-01-15 09:00+01:00[Europe/Paris]", "Fri, 15 Jan 2027 08:00:00 GMT", "Fri Jan 15 08:00:00 UTC 2027",
		"1800000000.25", "1800000000000", "1.8E12", "\x00\x00\x01\xa3\x18\x5c\x50\x00",
	}
	delays := []string{"90s", "1 hour, 30 min", "PT-1M-30.5S", "1 day, 0:00:00", "1800.000000000", "0", "5849.8765ms"}
	ids := []string{"a", "a", `"a"`, "b", "", "true", "False", `"false"`, `""true""`, "1", "0"}
	for range 1 + d.below(4) {
		var h Header
		switch h.Key = d.oneOf("deliver-at", "DELIVER_AFTER", "delay-level", "delay-target", "delay-id", "delayId", "delay-cancel", "delay-move", "delay-expires", "delay-repeat", "kdelay-copy", "delay-due"); h.Key {
		case "deliver-at":
			h.Value = []byte(d.oneOf(times...))
		case "DELIVER_AFTER", "delay-repeat":
			h.Value = []byte(d.oneOf(delays...))
		case "delay-expires":
			h.Value = []byte(d.oneOf(d.oneOf(times...), d.oneOf(delays...)))
		case "delay-level":
			h.Value = []byte(d.oneOf("0", "3", "20", "\x00\x00\x00\x03"))
		default:
			h.Value = []byte(d.oneOf(ids...))
		}
		if h.Value = []byte(d.slip(string(h.Value))); d.below(8) == 0 {
			h.Value = nil
		}
		h.Key = d.slip(h.Key)
		list = append(list, h)
	}
	return list
}

// rules1Outcome has all that a record's fate depends on. Its times are in the
// past, where new releases of the time-zone data change nothing.
func rules1Outcome(list []Header) string {
	var out strings.Builder
	s, err := ReadBy(Rules1, list)
	deadline, expires := s.Expires.Deadline(1)
	fmt.Fprintf(&out, "%t %d %d %d %q %q %t %t %q %t %d %t %q", err == nil, s.Timing, s.AtMs, s.AfterMs, s.Target,
		s.ID, s.ID == nil, s.Cancel, s.Copy, s.Copy == nil, deadline, expires, s.Repeat)
	for _, h := range list {
		fmt.Fprint(&out, " ", Rules1.RoleOf(h.Key))
	}
	for _, start := range []string{ // each shortly before one of the zones' clocks change
		"2012-02-27T23:59:59Z", "2012-03-11T06:30:00Z", "2012-03-25T00:30:00Z", "2012-03-31T14:40:00Z", "2012-10-28T00:40:00Z", "2012-11-04T04:50:00Z", "2012-11-04T05:50:00Z",
	} {
		at, _ := time.Parse(time.RFC3339, start)
		for i, ms, ok := 0, at.UnixMilli(), true; i < 4 && ok; i++ {
			ms, ok = s.Repeat.Next(ms, ms+int64(i))
			fmt.Fprint(&out, " ", ms)
		}
	}
	return out.String()
}

// The sums come from the code of commit 1aa68b1. If one differs, a replay would
// drop or revive stored records: mend the code, and never the sum.
func TestRules1ReadsAsReleased(t *testing.T) {
	for _, c := range []struct {
		name     string
		count    int
		generate func(dice) []Header
		sum      string
	}{
		{"headers", 20_000, dice.wildHeaders, "7336abfa5d2ee4fe397b08c45bdd792c1ab75bc2595ef51baa16cd273d0afa34"},
		{"cron", 5_000, func(d dice) []Header { return []Header{ID("a"), Cron(d.wildCron())} }, "585eefb54c17a08bd3aa5ee7cfd8d60e4521228031b428040a211e5ad66b89bb"},
	} {
		d, hash := dice{rand.NewPCG(1, 1)}, sha256.New()
		for range c.count {
			hash.Write([]byte(rules1Outcome(c.generate(d)) + "\n"))
		}
		if sum := fmt.Sprintf("%x", hash.Sum(nil)); sum != c.sum {
			t.Errorf("%s: the outcomes' sum is %s", c.name, sum)
		}
	}
}
