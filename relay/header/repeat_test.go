package header

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func mustRepeat(t rapid.TB, rules Rules, value string) Repeat {
	t.Helper()
	s, err := ReadBy(rules, headers(NameID, "a", NameRepeat, value))
	if err != nil {
		t.Fatal(err)
	}
	return s.Repeat
}

func TestRepeatTimes(t *testing.T) { underAllRules(t, testRepeatTimes) }

func testRepeatTimes(t *testing.T, rules Rules) {
	// Each case gives a start, then the times that follow it.
	for _, c := range []struct{ why, value, times string }{
		{"an interval", "90s", "2027-01-15T08:00:00.007Z 2027-01-15T08:01:30.007Z 2027-01-15T08:03:00.007Z"},
		{"an interval in five words", "1w 1d 1h 1m 1s", "2027-01-01T00:00Z 2027-01-09T01:01:01Z"},
		{"@every", "@every 1h", "2027-01-15T08:10Z 2027-01-15T09:10Z"},
		{"a nickname in a zone", "CRON_TZ=Asia/Kolkata @daily", "2027-01-15T08:00Z 2027-01-16T00:00+05:30"},
		{"UTC by default", "\"0  9 * * mon-fri\"\n", "2027-01-15T08:59:59.999Z 2027-01-15T09:00Z 2027-01-18T09:00Z"},
		{"a zone spelt loosely", "TZ='asia/tokyo' 0 9 * * ?", "2027-01-15T08:00Z 2027-01-16T09:00+09:00"},
		{"7 is Sunday", "0 0 * * 7", "2027-01-15T00:00Z 2027-01-17T00:00Z"},
		{"day or weekday", "0 0 13 * FRI", "2027-01-07T00:00Z 2027-01-08T00:00Z 2027-01-13T00:00Z 2027-01-15T00:00Z"},
		{"a weekday rescues a day that never comes", "0 0 30 2 MON", "2027-01-15T00:00Z 2027-02-01T00:00Z"},
		{"eight years between leap days", "0 0 29 2 *", "2096-02-29T00:00Z 2104-02-29T00:00Z"},
		{"a skipped time", "CRON_TZ=Europe/Paris 30 2 * * *", "2027-03-27T02:30+01:00 2027-03-28T03:00+02:00 2027-03-29T02:30+02:00"},
		{"skipped times collapse", "CRON_TZ=Europe/Paris 0,30 2,3 * * *", "2027-03-28T00:00Z 2027-03-28T03:00+02:00 2027-03-28T03:30+02:00"},
		{"a doubled time", "CRON_TZ=America/New_York 30 1 * * *", "2027-11-06T01:30-04:00 2027-11-07T01:30-04:00 2027-11-08T01:30-05:00"},
		{"a start between its showings", "CRON_TZ=America/New_York 30 1 * * *", "2027-11-07T01:10-05:00 2027-11-08T01:30-05:00"},
		{"a skipped midnight", "CRON_TZ=America/Santiago 0 0 * * *", "2025-09-06T00:00-04:00 2025-09-07T01:00-03:00 2025-09-08T00:00-03:00"},
		{"a skipped day", "CRON_TZ=Pacific/Apia 0 9 * * *", "2011-12-29T09:00-10:00 2011-12-31T00:00+14:00 2011-12-31T09:00+14:00"},
		{"hourly in spring", "CRON_TZ=Europe/Paris 30 * * * *", "2027-03-28T01:30+01:00 2027-03-28T03:30+02:00"},
		{"half an hour back", "CRON_TZ=Australia/Lord_Howe 1,30 * * * *", "2024-04-07T01:30+11:00 2024-04-07T01:30+10:30 2024-04-07T02:01+10:30"},
		{"hourly in autumn", "CRON_TZ=Europe/Paris 30 * * * *", "2027-10-31T02:30+02:00 2027-10-31T02:30+01:00 2027-10-31T03:30+01:00"},
	} {
		t.Run(c.why, func(t *testing.T) { checkTimes(t, mustRepeat(t, rules, c.value), c.times) })
	}
}

// checkTimes takes a start, then the times that must follow it.
func checkTimes(t *testing.T, repeat Repeat, times string) {
	t.Helper()
	var previous int64
	for i, text := range strings.Fields(times) {
		want, err := ParseTime(text)
		if err != nil {
			t.Fatal(err)
		}
		if got, ok := repeat.Next(previous, previous); i > 0 && (!ok || got != want) {
			t.Fatalf("got %s, %t; want %s", AppendTime(nil, got), ok, text)
		}
		previous = want
	}
}

func TestLast(t *testing.T) {
	const start, minute, century = 1_800_000_000_000, 60_000, 36525 * 24 * 3_600_000
	for _, value := range []string{"1m", "* * * * *", "CRON_TZ=Europe/Paris * * * * *"} {
		for _, c := range []struct{ previous, now, want int64 }{
			{start, start - minute, 0},
			{start, start, 0},
			{start, start + minute - 1, 0},
			{start, start + minute, start + minute},
			{start, start + 3*minute - 1, start + 2*minute},
			{start, start + century + 7, start + century},
			{start, 1<<63 - 1, LatestMs - 39_000},
			{LatestMs - 39_000, 1<<63 - 1, 0},
		} {
			if got, ok := mustRepeat(t, LatestRules, value).Last(c.previous, c.now); got != c.want || ok != (c.want != 0) {
				t.Errorf("%q: Last(%d, %d) = %d, %t; want %d", value, c.previous, c.now, got, ok, c.want)
			}
		}
	}
	if got, _ := mustRepeat(t, LatestRules, "10s").Last(start+7, start+21_000); got != start+20_007 {
		t.Errorf("an interval left its grid, at %d", got)
	}
	if got, ok := (Repeat{}).Last(start, start+century); ok {
		t.Errorf("no repeat has an occurrence at %d", got)
	}
}

func TestNextAfterBothTimes(t *testing.T) { underAllRules(t, testNextAfterBothTimes) }

func testNextAfterBothTimes(t *testing.T, rules Rules) {
	const start, minute = 1_800_000_000_000, 60_000
	for _, value := range []string{"1m", "* * * * *"} {
		for _, c := range []struct{ previous, now, want int64 }{
			{start, start + 7, start + minute},
			{start, start + minute, start + 2*minute},
			{start, start + 1000*minute + 7, start + 1001*minute},
			{start, start - 5*minute, start + minute},
			{LatestMs - 39_000 - minute, 0, LatestMs - 39_000},
			{LatestMs - 39_000, 0, 0},
			{start, 1<<63 - 1, 0},
		} {
			if got, ok := mustRepeat(t, rules, value).Next(c.previous, c.now); got != c.want || ok != (c.want != 0) {
				t.Errorf("%q: Next(%d, %d) = %d, %t; want %d", value, c.previous, c.now, got, ok, c.want)
			}
		}
	}
}

// The model watches the zone's clocks minute by minute through a change.
func TestCronAgreesWithWatchingTheClock(t *testing.T) {
	underAllRules(t, testCronAgreesWithWatchingTheClock)
}

func testCronAgreesWithWatchingTheClock(t *testing.T, rules Rules) {
	zones := []string{"Europe/Paris", "America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham"}
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom(zones).Draw(t, "zone")
		minutes := rapid.SliceOfN(rapid.IntRange(0, 59), 1, 3).Draw(t, "minutes")
		hours := rapid.SliceOfN(rapid.SampledFrom([]int{23, 0, 1, 2, 3, 4}), 0, 3).Draw(t, "hours")
		list := func(numbers []int) string {
			if len(numbers) == 0 {
				return "*"
			}
			return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",")
		}
		repeat := mustRepeat(t, rules, fmt.Sprintf("CRON_TZ=%s %s %s * * *", name, list(minutes), list(hours)))
		matches := func(wall time.Time) bool {
			return slices.Contains(minutes, wall.Minute()) && (len(hours) == 0 || slices.Contains(hours, wall.Hour()))
		}
		zone := loadZone(name)
		month := rapid.SampledFrom([]time.Month{time.February, time.August}).Draw(t, "month")
		_, change := time.Date(rapid.IntRange(2024, 2285).Draw(t, "year"), month, 1, 0, 0, 0, 0, zone).ZoneBounds()

		var furthest time.Time
		var waiting []int64 // moments whose next time has not come yet
		for now := change.Add(-day); now.Before(change.Add(2 * day)); now = now.Add(time.Minute) {
			_, offset := now.Zone()
			wall := now.UTC().Add(time.Duration(offset) * time.Second)
			fires := len(hours) == 0 && matches(wall)
			if furthest.IsZero() {
				furthest = wall
			}
			for len(hours) > 0 && furthest.Before(wall) {
				furthest = furthest.Add(time.Minute)
				fires = fires || matches(furthest)
			}
			if fires {
				for _, ms := range waiting {
					if got, _ := repeat.Next(ms, ms); got != now.UnixMilli() {
						t.Fatalf("%s after %v: got %v, want %v", repeat, time.UnixMilli(ms).In(zone), time.UnixMilli(got).In(zone), now)
					}
				}
				waiting = nil
			}
			if fires || now.Minute()%7 == 0 {
				waiting = append(waiting, now.UnixMilli())
			}
		}
	})
}

func TestBadRepeats(t *testing.T) { underAllRules(t, testBadRepeats) }

func testBadRepeats(t *testing.T, rules Rules) {
	for value, cause := range map[string]string{
		"":                                      "neither an interval nor a cron line",
		"daily":                                 "neither an interval nor a cron line",
		"60":                                    "no unit",
		"999ms":                                 "under a second",
		"-1h":                                   "under a second",
		"@every 10ms":                           "under a second",
		"1 month":                               "months or years",
		"* * * *":                               "five fields",
		"0 0 9 * * ?":                           "five fields",
		"CRON_TZ=UTC":                           "five fields",
		"@reboot":                               "nickname",
		"@manual":                               "nickname",
		"60 * * * *":                            "bad minute",
		"*/0 * * * *":                           "bad minute",
		"1,,2 * * * *":                          "bad minute",
		"*-5 * * * *":                           "bad minute",
		"H * * * *":                             "bad minute",
		"CRON_TZ=UTC TZ=Local * * * *":          "bad minute",
		"0 24 * * *":                            "bad hour",
		"0 0 1 13 *":                            "bad month",
		"0 0 30 2 *":                            "never fires",
		"0 0 31 4,6 *":                          "never fires",
		"CRON_TZ=Local 0 9 * * *":               "unknown time zone",
		"CRON_TZ=posix/Europe/Paris 0 9 * * *":  "unknown time zone",
		"CRON_TZ= 0 9 * * *":                    "unknown time zone",
		strings.Repeat("1,", 300) + "1 * * * *": "over 512 bytes",
	} {
		_, err := ReadBy(rules, headers(NameID, "a", NameRepeat, value))
		checkError(t, err, NameRepeat, cause)
	}
}

func TestZoneListIsFrozenAndLoads(t *testing.T) {
	names := strings.Fields(zoneNames)
	const frozen = "0973d68fe9e43ba0f0e65210d52bd683d95956ace7eb7458d3a129a629750b71"
	if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(names, " ")))); sum != frozen {
		t.Errorf("the zone list's sum is %s; a changed list needs a new version of the rules", sum)
	}
	for _, name := range names {
		if zone := loadZone(name); zone == nil || zone.String() != name {
			t.Errorf("%s loads as %v", name, zone)
		}
	}
}

func TestCronCacheIsBounded(t *testing.T) {
	var cache cronCache
	var group sync.WaitGroup
	for weekday := range 4 {
		group.Go(func() {
			for minute := range 24 * 60 {
				text := fmt.Sprintf("%d %d * * %d", minute%60, minute/60, weekday)
				if line, why := cache.get(LatestRules, []byte(text)); why != none || line.text != text {
					t.Errorf("%q gave %v, %q", text, line, why)
				}
			}
		})
	}
	group.Wait()
	if n := len(cache.lines); n == 0 || n > maxCachedLines {
		t.Errorf("the cache holds %d lines", n)
	}
}
