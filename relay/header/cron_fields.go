package header

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// The fields are parsed here, and the cron library only searches for the next
// match. Which lines are valid and what they mean is a stored format, which an
// update of the library must not change.

// cronField describes one of a line's five fields.
type cronField struct {
	low, high uint64
	// period is how many different values there are. Weekdays have one number
	// more than that, as Sunday is both 0 and 7.
	period uint64
	// names, by their first three letters, stand for the numbers from low.
	names []string
	// bad has the cause and the cure, and rules2Cure ends it from Rules2 on.
	bad, rules2Cure flaw
}

var (
	minuteField = &cronField{
		low: 0, high: 59, period: 60,
		bad: "has a bad minute; use 0 to 59, with *, lists, ranges or steps",
	}
	hourField = &cronField{
		low: 0, high: 23, period: 24,
		bad: "has a bad hour; use 0 to 23, with *, lists, ranges or steps",
	}
	dayField = &cronField{
		low: 1, high: 31, period: 31,
		bad:        "has a bad day of the month; use 1 to 31, with *, lists, ranges or steps",
		rules2Cure: ", or L for the last day",
	}
	monthField = &cronField{
		low: 1, high: 12, period: 12, names: monthNames,
		bad: "has a bad month; use 1 to 12 or JAN to DEC, with *, lists, ranges or steps",
	}
	weekdayField = &cronField{
		low: 0, high: 7, period: 7, names: weekdayNames,
		bad:        "has a bad weekday; use 0 to 7 or SUN to SAT, with *, lists, ranges or steps",
		rules2Cure: ", or TUE#1 to TUE#5 and TUE#L for one Tuesday of the month",
	}
)

// cronSet is what one field matches.
type cronSet struct {
	values uint64 // bit n for the number n
	// star means that the field is unrestricted, which a full range is not.
	star    bool
	stepped bool
	lastDay bool                 // L
	nth     []cron.DowConstraint // TUE#1, FRI#L
}

// lastOfMonth is the library's N for FRI#L.
const lastOfMonth = -1

// cronTimes is what a line matches, by the clocks of its zone.
type cronTimes struct{ minute, hour, day, month, weekday cronSet }

func parseCronFields(rules Rules, fields []string) (*cronTimes, flaw) {
	switch len(fields) {
	case 5:
	case 6, 7:
		return nil, cronDialect
	default:
		return nil, cronFields
	}
	var t cronTimes
	sets := [...]*cronSet{&t.minute, &t.hour, &t.day, &t.month, &t.weekday}
	for i, f := range [...]*cronField{minuteField, hourField, dayField, monthField, weekdayField} {
		for item := range strings.SplitSeq(lowerASCII(fields[i]), ",") {
			why := f.parseItem(rules, item, sets[i])
			if why == f.bad && rules >= Rules2 {
				why += f.rules2Cure
			}
			if why != none {
				return nil, why
			}
		}
	}
	return &t, none
}

// parseItem adds one item of a list, in lower case, to set.
func (f *cronField) parseItem(rules Rules, item string, set *cronSet) flaw {
	if rules >= Rules2 {
		if f == dayField && item == "l" {
			set.lastDay = true
			return none
		}
		if weekday, nth, ok := strings.Cut(item, "#"); f == weekdayField && ok {
			return f.parseNth(weekday, nth, set)
		}
	}
	span, stepText, stepped := strings.Cut(item, "/")
	star := span == "*" || span == "?"
	start, end, step, ok := f.low, f.high, uint64(1), true
	if !star {
		startText, endText, isRange := strings.Cut(span, "-")
		switch start, ok = f.value(startText); {
		case ok && isRange:
			end, ok = f.value(endText)
		case !stepped:
			end = start
		}
	}
	if ok && stepped {
		step, ok = cronNumber(stepText)
	}
	if !ok || start < f.low || end > f.high || step == 0 {
		return f.bad
	}
	set.star, set.stepped = set.star || star && step == 1, set.stepped || stepped
	return f.addRange(rules, start, end, step, set)
}

// addRange adds every step'th value from start to end, wrapping round if it must.
func (f *cronField) addRange(rules Rules, start, end, step uint64, set *cronSet) flaw {
	period := f.period
	if rules < Rules2 {
		period = f.high - f.low + 1 // a range that wraps counts Sunday twice
	} else if start > f.high || end < f.low {
		return f.bad
	}
	if start > end {
		end += period
	}
	// Rules1 lets start be too high, and the range's length then overflows.
	switch length := end - start + 1; {
	case step > f.period && (rules >= Rules2 || step >= length):
		return cronLongStep
	case rules < Rules2 && step > 1 && step >= length:
		return cronRules1Step
	}
	for n := start; n <= end; n += step {
		set.values |= 1 << ((n-f.low)%period%f.period + f.low)
	}
	return none
}

// parseNth adds a weekday's first to fifth, or last, day in a month.
func (f *cronField) parseNth(weekdayText, nth string, set *cronSet) flaw {
	weekday, ok := f.value(weekdayText)
	if !ok || weekday > f.high || len(nth) != 1 || !strings.Contains("12345l", nth) {
		return f.bad
	}
	n := lastOfMonth
	if nth != "l" {
		n = int(nth[0] - '0')
	}
	set.nth = append(set.nth, cron.DowConstraint{Weekday: int(weekday % f.period), N: n})
	return none
}

func (f *cronField) value(text string) (n uint64, ok bool) {
	if i := slices.IndexFunc(f.names, func(name string) bool { return name[:3] == text }); i >= 0 {
		return f.low + uint64(i), true
	}
	return cronNumber(text)
}

// cronNumber takes digits, perhaps after a plus sign.
func cronNumber(text string) (n uint64, ok bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 63)
	return n, err == nil
}

// eitherDay reports whether a date needs to match only one of day and weekday.
func (t *cronTimes) eitherDay() bool { return !t.day.star && !t.weekday.star }

// schedule returns the times for the library to search.
func (t *cronTimes) schedule() *cron.SpecSchedule {
	s := &cron.SpecSchedule{
		Second: 1, Minute: t.minute.values, Hour: t.hour.values, Dom: t.day.values, Month: t.month.values, Dow: t.weekday.values,
		DowConstraints: t.weekday.nth, DowOrDom: t.eitherDay(), Location: time.UTC,
		MaxSearchYears: 41, // a fifth Monday in February can be 40 years away
	}
	if t.day.lastDay {
		s.DomConstraints = []cron.DomConstraint{{Type: cron.DomLast}}
	}
	return s
}

// appendDates appends the days that match in each month, for each length and
// first weekday that it can have. That is the same for all spellings of those
// dates. It also reports whether there is any.
func (t *cronTimes) appendDates(dst []byte) (dates []byte, hasDate bool) {
	months := [...]struct{ number, length int }{
		{1, 31}, {2, 28}, {2, 29}, {3, 31}, {4, 30}, {5, 31}, {6, 30}, {7, 31}, {8, 31}, {9, 30}, {10, 31}, {11, 30}, {12, 31},
	}
	dst = slices.Grow(dst, len(months)*7*4)
	for _, month := range months {
		for firstWeekday := range 7 {
			var days uint32
			if t.month.values>>month.number&1 != 0 {
				days = t.daysIn(month.length, firstWeekday)
			}
			dst, hasDate = binary.BigEndian.AppendUint32(dst, days), hasDate || days != 0
		}
	}
	return dst, hasDate
}

// daysIn sets bit n if day n of such a month matches.
func (t *cronTimes) daysIn(length, firstWeekday int) uint32 {
	byDay := t.day.values
	if t.day.lastDay {
		byDay |= 1 << length
	}
	const sixWeeks = 1 | 1<<7 | 1<<14 | 1<<21 | 1<<28 | 1<<35
	byWeekday := t.weekday.values * sixWeeks >> firstWeekday << 1
	for _, nth := range t.weekday.nth {
		first, weeks := 1+(nth.Weekday-firstWeekday+7)%7, nth.N-1
		if nth.N == lastOfMonth {
			weeks = (length - first) / 7
		}
		byWeekday |= 1 << (first + 7*weeks)
	}
	days := byDay & byWeekday
	if t.eitherDay() {
		days = byDay | byWeekday
	}
	return uint32(days & (1<<(length+1) - 1))
}
