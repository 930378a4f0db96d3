package header

import (
	"errors"
	"time"
)

// The range of a due time, in Unix milliseconds. It is that of ten-digit Unix
// seconds, so that the length of a number tells its unit.
const (
	EarliestMs int64 = 1_000_000_000_000 // 2001-09-09T01:46:40Z
	LatestMs   int64 = 9_999_999_999_000 // 2286-11-20T17:46:39Z
)

// The lengths of a Unix time.
const secondDigits, milliDigits = 10, 13

const timeLayout = "2006-01-02T15:04:05.000Z"

// ParseTime reads any spelling that deliver-at takes, into Unix milliseconds.
func ParseTime(text string) (int64, error) {
	ms, why := readTime([]byte(text))
	if why != none {
		return 0, errors.New(why.about([]byte(text)))
	}
	return ms, nil
}

// AppendTime appends Unix milliseconds in the form 2027-01-15T08:00:00.000Z.
func AppendTime(dst []byte, ms int64) []byte {
	t := time.UnixMilli(ms).UTC()
	if ms < 0 || ms > LatestMs {
		return t.AppendFormat(dst, timeLayout)
	}
	// Every delivery needs two of these, and AppendFormat is several times slower.
	year, month, day := t.Date()
	second, milli := uint(ms/1000%86400), uint(ms%1000)
	dst = append(dst, timeLayout...)
	out := dst[len(dst)-len(timeLayout):]
	put := func(at int, n uint) { out[at], out[at+1] = byte('0'+n/10), byte('0'+n%10) }
	put(0, uint(year)/100)
	put(2, uint(year)%100)
	put(5, uint(month))
	put(8, uint(day))
	put(11, second/3600)
	put(14, second/60%60)
	put(17, second%60)
	put(20, milli/10)
	out[22] = byte('0' + milli%10)
	return dst
}

// readTime reads a time, and where there is none looks for the likely mistake.
func readTime(value []byte) (int64, flaw) {
	ms, why := parseTime(value)
	if why == notTime || why == notUnixTime {
		if _, asDelay := parseDelay(value); asDelay == none {
			return 0, delayForTime
		}
	}
	return ms, why
}

func parseTime(value []byte) (ms int64, why flaw) {
	if len(value) > maxTextBytes {
		return 0, tooLong
	}
	if ms, ok := plainUnixMs(value); ok {
		return ms, none
	}
	if ms, ok := binaryTime(value); ok {
		return ms, none
	}
	text := clean(value)
	s := scanner{text: text}
	if c, ok := plainRFC3339(text); ok {
		ms, why = c.unixMs()
	} else if d, ok := s.number(); ok && s.done() {
		ms, why = unixTime(d)
	} else {
		ms, why = calendarTime(text)
	}
	switch {
	case why != none && isBinary(value):
		return 0, notBinaryTime
	case why != none:
		return 0, why
	case ms < EarliestMs || ms > LatestMs:
		return 0, outOfRange
	}
	return ms, none
}

// plainUnixMs is a short cut for the commonest spelling.
func plainUnixMs(value []byte) (ms int64, ok bool) {
	if len(value) != milliDigits {
		return 0, false
	}
	for _, c := range value {
		if !isDigit(c) {
			return 0, false
		}
		ms = ms*10 + int64(c-'0')
	}
	return ms, ms >= EarliestMs && ms <= LatestMs
}

// binaryTime reads the milliseconds in a Java long, or in the six bytes that
// BigInteger makes of it. Within the range, both start with a control byte.
func binaryTime(value []byte) (ms int64, ok bool) {
	if len(value) != 8 && len(value) != 6 {
		return 0, false
	}
	ms = bigEndian(value)
	return ms, ms >= EarliestMs && ms <= LatestMs
}

func bigEndian(value []byte) (n int64) {
	for _, b := range value {
		n = n<<8 | int64(b)
	}
	return n
}

func unixTime(d decimal) (int64, flaw) {
	switch n := len(d.whole); {
	case n == secondDigits:
		return wholeNumber(d.whole)*1000 + fractionUp(d.fraction, 1000), none
	case n == milliDigits, n == milliDigits+3, n == milliDigits+6:
		ms := wholeNumber(d.whole[:milliDigits])
		if !allZeros(d.whole[milliDigits:]) || !allZeros(d.fraction) {
			ms++
		}
		return ms, none
	case d.isZero():
		return 0, outOfRange
	case n < secondDigits:
		return 0, delayForTime
	}
	return 0, notUnixTime
}
