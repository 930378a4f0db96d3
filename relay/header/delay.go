package header

import (
	"bytes"
	"errors"
	"time"
)

const (
	day  = 24 * time.Hour
	week = 7 * day

	// MaxDelay is the longest delay: 100 years of 365.25 days.
	MaxDelay = 36525 * day
)

// ParseDelay reads any spelling that deliver-after takes, rounded up to a
// millisecond. Like that header, it can be negative.
func ParseDelay(text string) (time.Duration, error) {
	ms, why := readDelay([]byte(text))
	if why != none {
		return 0, errors.New(why.about([]byte(text)))
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// readDelay reads a delay, and where there is none looks for the likely mistake.
func readDelay(value []byte) (int64, flaw) {
	ms, why := parseDelay(value)
	if why != none {
		if _, asTime := parseTime(value); asTime == none {
			return 0, timeForDelay
		}
	}
	return ms, why
}

func parseDelay(value []byte) (ms int64, why flaw) {
	if len(value) > maxTextBytes {
		return 0, tooLong
	}
	s := scanner{text: clean(value)}
	sign := s.sign()
	var total span
	switch {
	case s.take('p'):
		why = s.isoDelay(&total, sign)
	case bytes.IndexByte(s.text, ':') >= 0:
		why = s.clockDelay(&total, sign)
	default:
		why = s.unitDelay(&total, sign)
	}
	switch {
	case why != none && isBinary(value):
		return 0, binaryDelay
	case why != none:
		return 0, why
	case total.tooLong:
		return 0, delayTooLong
	}
	if total.sum > 0 {
		total.sum += time.Millisecond - 1
	}
	return total.sum.Milliseconds(), none
}

// span adds up the terms of a delay, and never rounds one down.
type span struct {
	sum     time.Duration
	tooLong bool
}

func (t *span) add(sign int64, d decimal, unit time.Duration) {
	whole := wholeNumber(d.whole)
	if t.tooLong = t.tooLong || whole > 1e17 || whole > int64(MaxDelay/unit); t.tooLong {
		return
	}
	fraction, exact := fractionOf(d.fraction, int64(unit))
	if !exact && sign > 0 {
		fraction++
	}
	t.sum += time.Duration(sign * (whole*int64(unit) + fraction))
	t.tooLong = t.sum.Abs() > MaxDelay
}

// unitDelay reads 1h30m, 1.5h and "1 hour, 30 minutes". The sign covers all of it.
func (s *scanner) unitDelay(total *span, sign int64) flaw {
	if bytes.HasSuffix(s.text, []byte{')'}) && s.take('(') { // Kotlin's -(1h 30m)
		s.text = s.text[:len(s.text)-1]
	}
	previous := time.Duration(0)
	for {
		d, ok := s.number()
		if !ok {
			return notDelay
		}
		if s.done() {
			// Jackson, and so Spring, writes a Duration as seconds with nine decimals.
			// With ten digits before them, it is an Instant in the wrong header.
			jackson := len(d.fraction) == 9 && len(d.whole) < 10
			if previous != 0 || !jackson && !d.isZero() {
				return noUnit
			}
			total.add(sign, d, time.Second)
			return none
		}
		s.skipSpaces()
		unit, why := unitOf(s.word())
		if why != none {
			return why
		}
		if previous != 0 && unit >= previous { // 1m30m is a slip, not 31m
			return notDelay
		}
		previous = unit
		if total.add(sign, d, unit); s.done() {
			return none
		}
		s.skipGap()
	}
}

func unitOf(word []byte) (time.Duration, flaw) {
	var folded [len("milliseconds")]byte
	if len(word) > len(folded) {
		return 0, notDelay
	}
	if string(word) == "M" {
		return 0, capitalM
	}
	for i, c := range word {
		folded[i] = lower(c)
	}
	switch string(folded[:len(word)]) {
	case "ns", "nanos", "nanosecond", "nanoseconds":
		return time.Nanosecond, none
	case "us", "\u00b5s", "\u03bcs", "micros", "microsecond", "microseconds":
		return time.Microsecond, none
	case "ms", "msec", "msecs", "millis", "millisecond", "milliseconds":
		return time.Millisecond, none
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, none
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute, none
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour, none
	case "d", "day", "days":
		return day, none
	case "w", "week", "weeks":
		return week, none
	case "mo", "mon", "mons", "month", "months", "y", "yr", "yrs", "year", "years":
		return 0, varyingUnit
	}
	return 0, notDelay
}

// isoDelay reads ISO 8601 after its P. As in Java, each term can have a sign.
func (s *scanner) isoDelay(total *span, sign int64) flaw {
	type term struct {
		letter byte
		unit   time.Duration // 0 where it varies
	}
	terms, inTime := []term{{'y', 0}, {'m', 0}, {'w', week}, {'d', day}}, false
	timeTerms := []term{{'h', time.Hour}, {'m', time.Minute}, {'s', time.Second}}
	for {
		if !inTime && s.take('t') {
			terms, inTime = timeTerms, true
		}
		termSign := s.sign()
		d, ok := s.number()
		if d.fraction == nil && s.take(',') {
			d.fraction = s.digits()
		}
		for len(terms) > 0 && !s.take(terms[0].letter) {
			terms = terms[1:]
		}
		switch {
		case !ok || len(terms) == 0:
			return notDelay
		case terms[0].unit != 0:
			total.add(sign*termSign, d, terms[0].unit)
		case !d.isZero():
			return varyingUnit
		}
		if terms = terms[1:]; s.done() {
			return none
		}
	}
}

// clockDelay reads 0:01:30, with days before it as .NET writes them (1.02:00:00)
// or as Python and Postgres do (1 day, 2:00:00). In the latter the sign covers
// only the days: "-1 day, 23:59:55" is five seconds ago.
func (s *scanner) clockDelay(total *span, sign int64) flaw {
	hours := s.digits()
	if len(hours) > 0 && s.peek() != ':' {
		total.add(sign, decimal{whole: hours}, day)
		if !s.take('.') {
			s.skipSpaces()
			if unit, _ := unitOf(s.word()); unit != day {
				return notDelay
			}
			s.skipGap()
			sign = s.sign()
		}
		hours = s.digits()
	}
	if len(hours) == 0 || !s.take(':') {
		return notDelay
	}
	minutes := s.digits()
	if s.done() {
		return shortClock
	}
	if !s.take(':') {
		return notDelay
	}
	seconds := decimal{whole: s.digits()}
	if s.take('.') {
		seconds.fraction = s.digits()
	}
	sexagesimal := func(digits []byte) bool { return len(digits) == 2 && digits[0] < '6' }
	if !s.done() || !sexagesimal(minutes) || !sexagesimal(seconds.whole) {
		return notDelay
	}
	total.add(sign, decimal{whole: hours}, time.Hour)
	total.add(sign, decimal{whole: minutes}, time.Minute)
	total.add(sign, seconds, time.Second)
	return none
}

// levelSeconds holds RocketMQ's default delay levels.
var levelSeconds = [...]int64{0, 1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200}

// readLevel reads a level as text, or as a Java int or long.
func readLevel(value []byte) (ms int64, why flaw) {
	var level int64
	if (len(value) == 4 || len(value) == 8) && value[0] == 0 {
		level = bigEndian(value)
	} else {
		if len(value) > maxTextBytes {
			return 0, notLevel
		}
		s := scanner{text: clean(value)}
		d, ok := s.number()
		if !ok || !s.done() || !allZeros(d.fraction) {
			return 0, notLevel
		}
		level = wholeNumber(d.whole)
	}
	return levelSeconds[min(level, int64(len(levelSeconds)-1))] * 1000, none
}
