package header

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"sync"
	"time"

	cron "github.com/netresearch/go-cron"
)

const (
	maxCronBytes   = 512
	maxCachedLines = 4096
)

// cronLine is a parsed line. It never changes, so records share it.
type cronLine struct {
	text string
	// wall matches readings of the zone's clocks, held as times in UTC. The
	// library never sees the zone: it would fire a doubled time twice.
	wall *cron.SpecSchedule
	zone *time.Location
	// everyHour means that the line names no time of day.
	everyHour bool
	// keepsPace means that a time which the clocks show twice fires twice.
	keepsPace   bool
	fingerprint uint32
}

var cronNicknames = map[string]string{
	"@hourly":   "0 * * * *",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@weekly":   "0 0 * * SUN",
	"@monthly":  "0 0 1 * *",
	"@yearly":   "0 0 1 JAN *",
	"@annually": "0 0 1 JAN *",
}

func parseCron(rules Rules, text string) (*cronLine, flaw) {
	line := &cronLine{text: text, zone: time.UTC}
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == '\t' })
	if prefix, name, ok := strings.Cut(fields[0], "="); ok && (prefix == "CRON_TZ" || prefix == "TZ") {
		if line.zone = loadZone(name); line.zone == nil {
			return nil, cronZone
		}
		fields = fields[1:]
	}
	if len(fields) == 1 && fields[0][0] == '@' {
		nickname := fields[0]
		if rules >= Rules2 {
			nickname = lowerASCII(nickname)
		}
		if fields = strings.Fields(cronNicknames[nickname]); len(fields) == 0 {
			return nil, cronNickname
		}
	}
	times, why := parseCronFields(rules, fields)
	if why != none {
		return nil, why
	}
	dates, hasDate := times.appendDates(nil)
	if !hasDate || times.minute.values == 0 || times.hour.values == 0 {
		return nil, cronNever
	}
	const allHours = 1<<24 - 1
	line.wall = times.schedule()
	line.everyHour = times.hour.values == allHours
	line.keepsPace = line.everyHour || rules >= Rules2 && (times.minute.star || times.minute.stepped)

	meaning := binary.BigEndian.AppendUint64(dates, times.minute.values)
	meaning = binary.BigEndian.AppendUint64(meaning, times.hour.values)
	line.fingerprint = max(crc32.ChecksumIEEE(append(meaning, zoneKey(line.zone)...)), 1)
	return line, none
}

// next returns the line's first time after t.
//
// When the clocks change, a time that they skip fires as they jump, and one that
// they show twice fires the first time, or both times if the line keeps its pace.
// A line for every hour loses no time of day to a jump, so it does not fire then.
func (l *cronLine) next(t time.Time) time.Time {
	wall := t.UTC().Add(l.offset(t))
	for {
		if wall = l.wall.Next(wall); wall.IsZero() {
			return wall
		}
		first, skipped := l.firstShowing(wall)
		if !first.After(t) || skipped && l.everyHour {
			continue
		}
		if l.keepsPace {
			return l.secondShowingOr(t, first)
		}
		return first
	}
}

// secondShowingOr returns first, unless the clocks go back after t and show one
// of the line's times again before that.
func (l *cronLine) secondShowingOr(t, first time.Time) time.Time {
	offset := l.offset(t.Add(day))
	for {
		t = l.wall.Next(t.UTC().Add(offset)).Add(-offset)
		if !t.Before(first) {
			return first
		}
		if l.offset(t) == offset {
			return t
		}
	}
}

// firstShowing returns when the zone's clocks first show wall, or jump past it.
func (l *cronLine) firstShowing(wall time.Time) (t time.Time, skipped bool) {
	before, after := l.offset(wall.Add(-day)), l.offset(wall.Add(day))
	for _, offset := range [...]time.Duration{before, after} {
		if t = wall.Add(-offset); l.offset(t) == offset {
			return t, false
		}
	}
	jump, _ := wall.Add(-before).In(l.zone).ZoneBounds()
	return jump, true
}

func (l *cronLine) offset(t time.Time) time.Duration {
	_, seconds := t.In(l.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// cronCache keeps parsed lines, since many records share a few. It starts
// afresh when it is full.
type cronCache struct {
	mu    sync.RWMutex
	lines map[string]*cronLine
}

// cronLines has a cache for each version, as they can read one text differently.
var cronLines [LatestRules + 1]cronCache

func (c *cronCache) get(rules Rules, text []byte) (*cronLine, flaw) {
	c.mu.RLock()
	line := c.lines[string(text)]
	c.mu.RUnlock()
	if line != nil {
		return line, none
	}
	line, why := parseCron(rules, string(text))
	if why != none {
		return nil, why
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lines == nil || len(c.lines) == maxCachedLines {
		c.lines = map[string]*cronLine{}
	}
	c.lines[line.text] = line
	return line, none
}
