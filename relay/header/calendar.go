package header

import (
	"bytes"
	"time"
)

// civil is a date and a time of day as they were written.
type civil struct {
	year, month, day     int
	hour, minute, second int
	milli                int64 // rounded up, so as much as 1000
	offsetSeconds        int
}

var (
	monthNames = []string{
		"january", "february", "march", "april", "may", "june",
		"july", "august", "september", "october", "november", "december",
	}
	weekdayNames = []string{"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"}
)

// plainRFC3339 is a short cut for the commonest calendar times, which agrees with
// calendarTime: 2027-01-15T08:00:00, perhaps a fraction, then Z or +01:00.
func plainRFC3339(t []byte) (c civil, ok bool) {
	const secondsEnd = len("2027-01-15T08:00:00")
	if len(t) <= secondsEnd || t[4] != '-' || t[7] != '-' || t[10] != 'T' || t[13] != ':' || t[16] != ':' {
		return c, false
	}
	ok = true
	pair := func(at int) int {
		ok = ok && isDigit(t[at]) && isDigit(t[at+1])
		return int(t[at]-'0')*10 + int(t[at+1]-'0')
	}
	c.year, c.month, c.day = pair(0)*100+pair(2), pair(5), pair(8)
	c.hour, c.minute, c.second = pair(11), pair(14), pair(17)
	s := scanner{text: t, at: secondsEnd}
	if s.take('.') {
		fraction := s.digits()
		c.milli, ok = fractionUp(fraction, 1000), ok && len(fraction) > 0
	}
	zone := s.rest()
	if len(zone) != len("+01:00") || zone[0] != '+' && zone[0] != '-' || zone[3] != ':' {
		return c, ok && string(zone) == "Z"
	}
	hours, minutes := pair(s.at+1), pair(s.at+4)
	c.offsetSeconds = int(s.sign()) * (hours*3600 + minutes*60)
	return c, ok && hours <= 23 && minutes <= 59
}

// calendarTime reads a date, a time of day and an offset from UTC. It does not
// use time.Parse, which reads zone names by the host's data and rounds down.
func calendarTime(text []byte) (int64, flaw) {
	s := scanner{text: text}
	lead := len(s.digits())
	next := s.peek()
	s.at = 0
	switch {
	case lead == 4 || lead == 8:
		return s.yearFirst()
	case lead > 0 && lead <= 2 && (next == '/' || next == '.' || next == '-') && bytes.Count(text, []byte{next}) >= 2:
		return 0, dayOrMonth
	case next == '[' && bytes.Count(text, []byte{','}) >= 2: // Jackson's LocalDateTime
		return 0, noZone
	}
	return s.inWords()
}

// yearFirst reads RFC 3339, and its looser relatives.
func (s *scanner) yearFirst() (int64, flaw) {
	var c civil
	s.fixed(4, &c.year)
	mark := s.peek()
	compact := isDigit(mark)
	part := func(n *int) bool { return (compact || s.take(mark)) && s.fixed(2, n) }
	if !compact && mark != '-' && mark != '/' || !part(&c.month) || !part(&c.day) {
		return 0, notTime
	}
	if s.done() {
		return 0, noClock
	}
	if !s.take('t') && !s.take(' ') || !s.clock(&c, compact) {
		return 0, notTime
	}
	if why := s.zone(&c); why != none {
		return 0, why
	}
	if !s.onlyRemarksLeft() {
		return 0, notTime
	}
	return c.unixMs()
}

// inWords reads the forms that name their month:
//
//	Fri, 15 Jan 2027 08:00:00 GMT
//	Fri Jan 15 2027 09:00:00 GMT+0100 (Central European Standard Time)
//	Fri Jan 15 08:00:00 UTC 2027
//	Fri Jan 15 09:00:00 2027 +0100
func (s *scanner) inWords() (int64, flaw) {
	var c civil
	var weekday int
	s.name(weekdayNames, &weekday)
	month := func() bool { return s.name(monthNames, &c.month) }
	day := func() bool {
		defer s.skipGap()
		return (s.fixed(2, &c.day) || s.fixed(1, &c.day)) && !isDigit(s.peek())
	}
	year := func() bool {
		s.skipGap()
		ahead := *s
		return len(ahead.digits()) == 4 && s.fixed(4, &c.year)
	}
	if monthFirst := month(); !day() || !monthFirst && !month() {
		return 0, notTime
	}
	hasYear := year()
	if s.skipGap(); s.done() {
		return 0, noClock
	}
	if !s.clock(&c, false) {
		return 0, notTime
	}
	hasYear = hasYear || year()
	if why := s.zone(&c); why != none {
		return 0, why
	}
	if !hasYear && !year() || !s.onlyRemarksLeft() {
		return 0, notTime
	}
	ms, why := c.unixMs()
	if why == none && weekday != 0 && c.midnight().Weekday() != time.Weekday(weekday-1) {
		return 0, wrongWeekday
	}
	return ms, why
}

// name takes one of names, whole or as three letters, and counts it from 1 into n.
func (s *scanner) name(names []string, n *int) bool {
	for i, name := range names {
		if s.takeWord(name[:3]) || s.takeWord(name) {
			*n = i + 1
			s.skipGap()
			return true
		}
	}
	return false
}

// clock takes a time of day, whose seconds are optional. A compact one has no colons.
func (s *scanner) clock(c *civil, compact bool) bool {
	colon := func() bool { return s.take(':') || compact && isDigit(s.peek()) }
	if !s.fixed(2, &c.hour) && !s.fixed(1, &c.hour) || !colon() || !s.fixed(2, &c.minute) {
		return false
	}
	if colon() {
		if !s.fixed(2, &c.second) {
			return false
		}
		if s.take('.') || s.take(',') {
			fraction := s.digits()
			if len(fraction) == 0 {
				return false
			}
			c.milli = fractionUp(fraction, 1000)
		}
	}
	s.skipSpaces()
	if half := lower(s.peek()); half == 'a' && s.takeWord("am") || half == 'p' && s.takeWord("pm") {
		if c.hour < 1 || c.hour > 12 {
			return false
		}
		if c.hour %= 12; half == 'p' {
			c.hour += 12
		}
	}
	return true
}

// zone takes Z, UTC or GMT, an offset, or a form like GMT+0100.
func (s *scanner) zone(c *civil) flaw {
	s.skipSpaces()
	word := s.word()
	utc := equalFold(word, "z") || equalFold(word, "utc") || equalFold(word, "gmt") || equalFold(word, "ut")
	switch next := s.peek(); {
	case !utc && (len(word) > 0 || next == '['):
		return namedZone
	case next == '+' || next == '-':
	case utc:
		return none
	case s.done():
		return noZone
	default:
		return notTime
	}
	var hours, minutes int
	sign := int(s.sign())
	if !s.fixed(2, &hours) || (s.take(':') || isDigit(s.peek())) && !s.fixed(2, &minutes) || hours > 23 || minutes > 59 {
		return notTime
	}
	c.offsetSeconds = sign * (hours*3600 + minutes*60)
	return none
}

// onlyRemarksLeft reports whether all that follows the offset leaves the instant
// as it is: Java's [Europe/Paris], JavaScript's (Central European Time), or the
// zone's name and the monotonic clock in Go's "+0100 CET m=+0.5".
func (s *scanner) onlyRemarksLeft() bool {
	if s.done() {
		return true
	}
	last, afterNumber := s.text[len(s.text)-1], isDigit(s.text[s.at-1])
	offset := s.text[max(0, s.at-len("+0100")):s.at]
	spaced := s.take(' ')
	if s.take('[') || s.take('(') {
		return last == ']' || last == ')'
	}
	name, monotonic, hasMonotonic := bytes.Cut(s.rest(), []byte(" m="))
	if !spaced || !afterNumber || len(name) == 0 {
		return false
	}
	if hasMonotonic {
		m := scanner{text: monotonic}
		m.sign()
		if _, ok := m.number(); !ok || !m.done() {
			return false
		}
	}
	// A zone with no name goes by its offset again, as in "+0400 +04".
	n := scanner{text: name}
	word := n.word()
	return n.done() && !equalFold(word, "am") && !equalFold(word, "pm") || bytes.HasPrefix(offset, name)
}

func (c *civil) midnight() time.Time {
	return time.Date(c.year, time.Month(c.month), c.day, 0, 0, 0, 0, time.UTC)
}

func (c *civil) unixMs() (int64, flaw) {
	midnight := c.midnight()
	// Second 60 is a leap second, which Unix time counts as the next one.
	if c.month < 1 || c.month > 12 || c.day < 1 || c.day > 28 && midnight.Day() != c.day || c.hour > 23 || c.minute > 59 || c.second > 60 {
		return 0, noSuchTime
	}
	seconds := midnight.Unix() + int64(c.hour*3600+c.minute*60+c.second-c.offsetSeconds)
	return seconds*1000 + c.milli, none
}
