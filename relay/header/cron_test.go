package header

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Each case gives a start, then under each version the times that follow it, or
// the cause for which the line is refused.
func TestCronByVersion(t *testing.T) {
	const london, paris = "CRON_TZ=Europe/London ", "CRON_TZ=Europe/Paris "
	for _, c := range []struct{ line, start, rules1, rules2 string }{
		{"0 9 * * SAT-TUE/2", "2025-01-11T12:00Z", "2025-01-12T09:00Z 2025-01-14T09:00Z 2025-01-18T09:00Z", "2025-01-13T09:00Z 2025-01-18T09:00Z"},
		{"0 9 * * 7-1/2", "2025-01-05T12:00Z", "2025-01-06T09:00Z 2025-01-12T09:00Z", "2025-01-12T09:00Z 2025-01-19T09:00Z"},
		{"0 9 * * FRI/2", "2025-01-05T12:00Z", "2025-01-10T09:00Z 2025-01-12T09:00Z", "2025-01-10T09:00Z 2025-01-12T09:00Z"},
		{"0 9 * * FRI/3", "2025-01-05T12:00Z", "bad: step as long as its range", "2025-01-10T09:00Z 2025-01-17T09:00Z"},
		{"0 0 1 */12 *", "2025-01-03T12:00Z", "bad: step as long as its range", "2026-01-01T00:00Z 2027-01-01T00:00Z"},
		{"0-10/15 * * * *", "2025-01-03T12:00:30Z", "bad: step as long as its range", "2025-01-03T13:00Z 2025-01-03T14:00Z"},
		{"*/60 */24 * * *", "2025-01-03T12:00Z", "bad: step as long as its range", "2025-01-04T00:00Z 2025-01-05T00:00Z"},
		{"*/90 * * * *", "2025-01-03T12:00Z", "bad: use an interval", "bad: use an interval"},
		{"70/25 * * * *", "2025-01-03T12:00Z", "2025-01-03T12:10Z 2025-01-03T12:35Z 2025-01-03T13:10Z", "bad: bad minute"},
		{"0 0 31-0 * *", "2025-01-03T12:00Z", "2025-01-31T00:00Z 2025-03-31T00:00Z", "bad: bad day"},
		{"@DAILY", "2025-01-03T12:00Z", "bad: nickname", "2025-01-04T00:00Z"},
		{paris + "@Weekly", "2025-01-03T12:00Z", "bad: nickname", "2025-01-05T00:00+01:00"},
		{"@EVERY 90m", "2025-01-03T12:00Z", "bad: five fields", "2025-01-03T13:30Z"},

		{"0 18 L * *", "2024-02-03T12:00Z", "bad: bad day", "2024-02-29T18:00Z 2024-03-31T18:00Z 2024-04-30T18:00Z"},
		{"0 0 15,l 2 *", "2025-01-03T12:00Z", "bad: bad day", "2025-02-15T00:00Z 2025-02-28T00:00Z 2026-02-15T00:00Z"},
		{"0 9 * * TUE#1", "2025-01-08T12:00Z", "bad: bad weekday", "2025-02-04T09:00Z 2025-03-04T09:00Z"},
		{"0 9 * * FRI#L", "2025-01-03T12:00Z", "bad: bad weekday", "2025-01-31T09:00Z 2025-02-28T09:00Z"},
		{"0 9 L * 7#2", "2025-01-03T12:00Z", "bad: bad day", "2025-01-12T09:00Z 2025-01-31T09:00Z"},
		{"0 0 * FEB MON#5", "2072-03-01T00:00Z", "bad: bad weekday", "2112-02-29T00:00Z"},
		{"0 0 L-1 * *", "", "bad: bad day", "bad: L for the last day"},
		{"0 0 15W * *", "", "bad: bad day", "bad: bad day"},
		{"0 0 * * 5L", "", "bad: bad weekday", "bad: TUE#L"},
		{"0 0 * * MON#6", "", "bad: bad weekday", "bad: TUE#1 to TUE#5"},
		{"0 0 * * 8#1", "", "bad: bad weekday", "bad: bad weekday"},
		{"0 0 * * MON-FRI#1", "", "bad: bad weekday", "bad: bad weekday"},
		{"0 0 1#1 * *", "", "bad: bad day", "bad: bad day"},
		{"0 L * * *", "", "bad: bad hour", "bad: bad hour"},

		{"0 9 ? * 2 *", "", "bad: number weekdays from 1", "bad: number weekdays from 1"},
		{"cron(0 9 ? * 2-6 *)", "", "bad: number weekdays from 1", "bad: number weekdays from 1"},
		{paris + "0 0 9 ? * 2 2027", "", "bad: number weekdays from 1", "bad: number weekdays from 1"},

		{london + "*/15 0-6 * * *", "2025-10-26T00:45:30Z", "2025-10-26T02:00Z", "2025-10-26T01:00Z 2025-10-26T01:15Z"},
		{london + "* 1 * * *", "2025-10-26T00:58Z", "2025-10-26T00:59Z 2025-10-27T01:00Z", "2025-10-26T00:59Z 2025-10-26T01:00Z"},
		{london + "30 1 * * *", "2025-10-26T00:30:30Z", "2025-10-27T01:30Z", "2025-10-27T01:30Z"},
		{london + "0,30 1 * * *", "2025-10-26T00:15Z", "2025-10-26T00:30Z 2025-10-27T01:00Z", "2025-10-26T00:30Z 2025-10-27T01:00Z"},
		{paris + "*/30 2 * * *", "2025-03-30T00:00Z", "2025-03-30T03:00+02:00 2025-03-31T02:00+02:00", "2025-03-30T03:00+02:00 2025-03-31T02:00+02:00"},
	} {
		t.Run(c.line, func(t *testing.T) {
			underAllRules(t, func(t *testing.T, rules Rules) {
				want := map[Rules]string{Rules1: c.rules1, Rules2: c.rules2}[rules]
				if cause, bad := strings.CutPrefix(want, "bad: "); bad {
					checkReading(t, rules, []Header{ID("a"), Cron(c.line)}, cause)
					return
				}
				checkTimes(t, mustRepeat(t, rules, c.line), c.start+" "+want)
			})
		})
	}
}

// modelField is a generated field, with a meaning that no parser had a part in.
type modelField struct {
	text       string
	matches    []func(wall time.Time) bool
	star, step bool
}

func (f *modelField) has(wall time.Time) bool {
	return slices.ContainsFunc(f.matches, func(match func(time.Time) bool) bool { return match(wall) })
}

// modelUnit is what a field counts.
type modelUnit struct {
	name        string
	first, last int
	names       string
	of          func(time.Time) int
}

var modelUnits = [...]modelUnit{
	{"minute", 0, 59, "", time.Time.Minute},
	{"hour", 0, 23, "", time.Time.Hour},
	{"day", 1, 31, "", time.Time.Day},
	{"month", 1, 12, "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC", func(t time.Time) int { return int(t.Month()) }},
	{"weekday", 0, 6, "SUN MON TUE WED THU FRI SAT", func(t time.Time) int { return int(t.Weekday()) }},
}

// field generates one whose items tend to start just before the reading near.
func (u modelUnit) field(d dice, near time.Time) (f modelField) {
	count := u.last - u.first + 1
	plus := func(n, more int) int { return u.first + (n-u.first+more+count)%count }
	spell := func(n int) string {
		if u.names != "" && d.below(2) == 0 {
			name := strings.Fields(u.names)[n-u.first]
			return d.oneOf(name, strings.ToLower(name))
		}
		return strconv.Itoa(n)
	}
	var items []string
	for range 1 + d.below(3)/2 {
		var text string
		start, length, step := plus(u.of(near), -d.below(3)), 1, 1
		if d.below(4) == 0 {
			start = u.first + d.below(count)
		}
		kind := d.below(8)
		switch {
		case kind == 0 && u.name == "day":
			items = append(items, "L")
			f.matches = append(f.matches, func(t time.Time) bool { return t.Add(day).Day() == 1 })
			continue
		case kind <= 1 && u.name == "weekday":
			nth := d.oneOf("1", "2", "3", "4", "5", "L", "L")
			items = append(items, spell(start)+"#"+nth)
			f.matches = append(f.matches, func(t time.Time) bool {
				if u.of(t) != start {
					return false
				}
				earlier := 0
				for t.AddDate(0, 0, -7*(earlier+1)).Month() == t.Month() {
					earlier++
				}
				return nth == strconv.Itoa(earlier+1) || nth == "L" && t.Add(week).Month() != t.Month()
			})
			continue
		case kind <= 2:
			text = spell(start)
		case kind <= 4:
			length = 1 + d.below(count)
			from, to := spell(start), spell(plus(start, length-1))
			if u.name == "weekday" && length > 1 && d.below(2) == 0 { // Sunday's other number
				from, to = strings.Replace(from, "0", "7", 1), strings.Replace(to, "0", "7", 1)
			}
			text = from + "-" + to
		case kind == 5:
			text, length = spell(start), u.last-start+1
			if u.name == "weekday" {
				length++ // on to Sunday
			}
		default:
			text, start, length = d.oneOf("*", "?"), u.first, count
		}
		if kind == 5 || kind > 2 && d.below(2) == 0 {
			step, f.step = 1+d.below([]int{3, count}[d.below(2)]), true
			text += "/" + strconv.Itoa(step)
		}
		f.star = f.star || kind > 5 && step == 1
		var values []int
		for i := 0; i < length; i += step {
			values = append(values, plus(start, i))
		}
		items = append(items, text)
		f.matches = append(f.matches, func(t time.Time) bool { return slices.Contains(values, u.of(t)) })
	}
	f.text = strings.Join(items, ",")
	return f
}

// modelLine has the five fields in their order.
type modelLine [len(modelUnits)]modelField

func (l *modelLine) matches(wall time.Time) bool {
	if !l[0].has(wall) || !l[1].has(wall) || !l[3].has(wall) {
		return false
	}
	if l[2].star || l[4].star {
		return l[2].has(wall) && l[4].has(wall)
	}
	return l[2].has(wall) || l[4].has(wall)
}

// watch looks at a zone's clocks each minute, and returns when the line fires.
func (l *modelLine) watch(from, to time.Time) (fired []int64, skipped, doubled int) {
	everyHour := true
	for hour := range 24 {
		everyHour = everyHour && l[1].has(time.Date(2000, 1, 1, hour, 0, 0, 0, time.UTC))
	}
	furthest := wallClock(from)
	for now := from.Add(time.Minute); now.Before(to); now = now.Add(time.Minute) {
		wall := wallClock(now)
		fires := l.matches(wall)
		if fires && !wall.After(furthest) {
			fires = everyHour || l[0].star || l[0].step
			doubled++
		}
		for furthest.Before(wall) {
			if furthest = furthest.Add(time.Minute); !fires && !everyHour && furthest.Before(wall) && l.matches(furthest) {
				fires = true
				skipped++
			}
		}
		if fires {
			fired = append(fired, now.UnixMilli())
		}
	}
	return fired, skipped, doubled
}

func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

func TestRules2CronAgreesWithWatchingTheClock(t *testing.T) {
	d := dice{rand.NewPCG(2, 2)}
	var linesSkipped, linesDoubled int
	for i := range 500 {
		zone := loadZone(d.oneOf("Europe/London", "Europe/Paris", "America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham"))
		_, change := time.Date(2020+d.below(6), time.Month(2+6*d.below(2)), 1, 0, 0, 0, 0, zone).ZoneBounds()
		var model modelLine
		line := "CRON_TZ=" + zone.String()
		for j, unit := range modelUnits {
			model[j] = unit.field(d, wallClock(change))
			line += " " + model[j].text
		}
		from, to := change.Add(-day), change.Add(2*day)
		if i%20 == 0 { // long enough to show the rules for dates
			from, to = change.Add(-5*week), change.Add(5*week)
		}
		fired, skipped, doubled := model.watch(from, to)
		linesSkipped, linesDoubled = linesSkipped+min(skipped, 1), linesDoubled+min(doubled, 1)

		s, err := ReadBy(Rules2, []Header{ID("a"), Cron(line)})
		if err != nil {
			if len(fired) > 0 || !strings.Contains(err.Error(), "never fires") {
				t.Fatalf("%s: %v", line, err)
			}
			continue
		}
		probes := []int64{from.UnixMilli()}
		for range 20 {
			probes = append(probes, change.UnixMilli()+int64(d.below(6*3_600_000))-3*3_600_000)
		}
		show := func(ms int64) time.Time { return time.UnixMilli(ms).In(zone) }
		for j, ms := range append(probes, fired...) {
			after, _ := slices.BinarySearch(fired, ms+1)
			got, ok := s.Repeat.Next(ms, ms)
			if !ok || after < len(fired) && got != fired[after] || after == len(fired) && got < to.UnixMilli() {
				t.Fatalf("%s after %v: got %v, %t; want the first of %d", line, show(ms), show(got), ok, fired[after:min(after+1, len(fired))])
			}
			if j >= len(probes) || j%4 != 0 {
				continue
			}
			if got, ok := s.Repeat.Last(from.UnixMilli(), ms); ok != (after > 0) || ok && got != fired[after-1] {
				t.Fatalf("%s by %v: the last is %v, %t; want the last of %d", line, show(ms), show(got), ok, fired[max(after-1, 0):after])
			}
		}
	}
	if linesSkipped < 10 || linesDoubled < 10 {
		t.Errorf("only %d lines met a skipped time, and %d a doubled one", linesSkipped, linesDoubled)
	}
}

func TestFingerprint(t *testing.T) {
	seen := map[uint32]string{Repeat{}.Fingerprint(): "no repeat"}
	for _, spellings := range [][]string{
		{"1h", "60m", "PT1H", "@every 1h", `"1:00:00"`},
		{"3600001ms"},
		{"4294967296ms"},
		{"4298567296ms"}, // an hour more
		{"0 * * * *", "@hourly", "0 0-23 * * ?", "*/60 * * * *"},
		{"0 0 * * *", "@DAILY", "@midnight", "TZ=Etc/UTC 0  0 1-31 JAN-DEC *", "CRON_TZ=GMT 0 0 13 * 0-6"},
		{"CRON_TZ=Europe/Paris 0 0 * * *", "TZ='europe/paris' @daily"},
		{"CRON_TZ=Europe/London 0 0 * * *"},
		{"0 1 * * *"},
		{"1 0 * * *"},
		{"*/15 0-6 * * *", "0,15,30,45 0-6 * * *"},
		{"0 0 * * 0", "0 0 ? * 7", "@weekly", "0 0 * * sun#1,SUN#2,0#3,7#4,SUN#L"},
		{"0 0 * * SAT-TUE/2", "0 0 * * MON,SAT"},
		{"0 0 1-31 1 MON", "0 0 * JAN *"},
		{"0 0 L 1 *", "0 0 31 JAN *"},
		{"0 0 L * *"},
		{"0 0 31 * *", "0 0 31 1,3,5,7,8,10,12 *"},
		{"0 0 * * FRI#4"},
		{"0 0 * * FRI#5"},
		{"0 0 * * FRI#L"},
	} {
		want := mustRepeat(t, Rules2, spellings[0]).Fingerprint()
		if other, taken := seen[want]; taken {
			t.Errorf("%s has the fingerprint of %s", spellings[0], other)
		}
		seen[want] = spellings[0]
		for _, spelling := range spellings[1:] {
			if got := mustRepeat(t, Rules2, spelling).Fingerprint(); got != want {
				t.Errorf("%s has %#x, and %s has %#x", spelling, got, spellings[0], want)
			}
		}
	}
	underAllRules(t, func(t *testing.T, rules Rules) {
		got := fmt.Sprintf("%x %x %x", Repeat{}.Fingerprint(), mustRepeat(t, rules, "60d").Fingerprint(), mustRepeat(t, rules, "TZ=Europe/London */15 0-6 * * MON-FRI").Fingerprint())
		if got != "0 aacae9b1 5c715862" {
			t.Errorf("the fingerprints changed to %s", got)
		}
	})
}
