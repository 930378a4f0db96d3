package header

import (
	"slices"
	"strings"
	"sync"
	"time"

	cron "github.com/netresearch/go-cron"
)

const (
	maxCronBytes   = 512
	maxCachedLines = 4096
)

// The longest wait for a line that ever fires is for 29 February 2104.
var cronParser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.DowOrDom | cron.Descriptor).
	WithMaxSearchYears(9)

// cronLine is a parsed line. It never changes, so records share it.
type cronLine struct {
	text string
	// wall matches readings of the zone's clocks, held as times in UTC. The
	// library never sees the zone: it would fire a doubled time twice.
	wall *cron.SpecSchedule
	zone *time.Location
}

func parseCron(text string) (*cronLine, flaw) {
	line := &cronLine{text: text, zone: time.UTC}
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == '\t' })
	if prefix, name, ok := strings.Cut(fields[0], "="); ok && (prefix == "CRON_TZ" || prefix == "TZ") {
		if line.zone = loadZone(name); line.zone == nil {
			return nil, cronZone
		}
		fields = fields[1:]
	}
	nickname := len(fields) == 1 && fields[0][0] == '@'
	if !nickname && len(fields) != len(cronFieldFlaws) {
		return nil, cronFields
	}
	switch line.wall = parseFields(fields); {
	case line.wall == nil && nickname:
		return nil, cronNickname
	case line.wall == nil:
		return nil, blameField(fields)
	case line.wall.Next(time.UnixMilli(EarliestMs).UTC()).IsZero():
		return nil, cronNever
	}
	return line, none
}

// parseFields returns nil for a bad line. It refuses what the library would
// skip over, such as the empty item in "1,,2" or the end of "*-5".
func parseFields(fields []string) *cron.SpecSchedule {
	for _, field := range fields {
		if strings.ContainsFunc(field, func(r rune) bool { return r <= ' ' || r > 'z' || r == '=' }) ||
			strings.Contains(field, "*-") || strings.Contains(field, "?-") || slices.Contains(strings.Split(field, ","), "") {
			return nil
		}
	}
	schedule, err := cronParser.Parse(strings.Join(fields, " "))
	wall, ok := schedule.(*cron.SpecSchedule)
	if err != nil || !ok {
		return nil
	}
	wall.Location = time.UTC
	return wall
}

var cronFieldFlaws = [...]flaw{
	"has a bad minute; use 0 to 59, with *, lists, ranges or steps under 60",
	"has a bad hour; use 0 to 23, with *, lists, ranges or steps under 24",
	"has a bad day of the month; use 1 to 31, with *, lists, ranges or steps",
	"has a bad month; use 1 to 12 or JAN to DEC, with *, lists, ranges or steps",
	"has a bad weekday; use 0 to 7 or SUN to SAT, with *, lists, ranges or steps",
}

// blameField tries each field of a bad line alone.
func blameField(fields []string) flaw {
	for i, field := range fields {
		alone := []string{"*", "*", "*", "*", "*"}
		if alone[i] = field; parseFields(alone) == nil {
			return cronFieldFlaws[i]
		}
	}
	return notRepeat
}

// next returns the line's first time after t.
//
// When the clocks change, a time that they skip fires as they jump, and one that
// they show twice fires the first time. A line for every hour names no time of
// day, and just keeps its pace.
func (l *cronLine) next(t time.Time) time.Time {
	const allHours = 1<<24 - 1
	everyHour := l.wall.Hour&allHours == allHours
	wall := t.UTC().Add(l.offset(t))
	for {
		if wall = l.wall.Next(wall); wall.IsZero() {
			return wall
		}
		first, skipped := l.firstShowing(wall)
		if !first.After(t) || skipped && everyHour {
			continue
		}
		if everyHour {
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

var cronLines = cronCache{lines: map[string]*cronLine{}}

func (c *cronCache) get(text []byte) (*cronLine, flaw) {
	c.mu.RLock()
	line := c.lines[string(text)]
	c.mu.RUnlock()
	if line != nil {
		return line, none
	}
	line, why := parseCron(string(text))
	if why != none {
		return nil, why
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.lines) == maxCachedLines {
		clear(c.lines)
	}
	c.lines[line.text] = line
	return line, none
}
