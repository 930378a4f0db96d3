package header

import (
	"bytes"
	"slices"
)

// maxTextBytes bounds the work on a time or a delay. The longest real ones, from
// JavaScript with a translated zone name, are under half of it.
const maxTextBytes = 256

// unquote drops the one pair of quotes that a JSON header mapper adds.
func unquote(value []byte) []byte {
	if n := len(value); n >= 2 && value[0] == '"' && value[n-1] == '"' {
		return value[1 : n-1]
	}
	return value
}

// clean drops quotes, and white space on either side of them.
func clean(value []byte) []byte { return trim(unquote(trim(value))) }

// trim knows only ASCII, as Unicode's tables change with Go's version.
func trim(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func isSpace(c byte) bool  { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
func isDigit(c byte) bool  { return c-'0' <= 9 }
func isLetter(c byte) bool { return lower(c)-'a' < 26 }

func isBinary(value []byte) bool {
	return slices.ContainsFunc(value, func(c byte) bool { return c < ' ' && !isSpace(c) })
}

func lower(c byte) byte {
	if c-'A' < 26 {
		return c + 'a' - 'A'
	}
	return c
}

func lowerASCII(text string) string {
	folded := []byte(text)
	for i, c := range folded {
		folded[i] = lower(c)
	}
	return string(folded)
}

// equalFold reports whether text is the lower-case word, in any case.
func equalFold(text []byte, word string) bool {
	if len(text) != len(word) {
		return false
	}
	for i, c := range text {
		if lower(c) != word[i] {
			return false
		}
	}
	return true
}

// scanner is a cursor over a value.
type scanner struct {
	text []byte
	at   int
}

func (s *scanner) done() bool   { return s.at == len(s.text) }
func (s *scanner) rest() []byte { return s.text[s.at:] }

// peek returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	if s.at < len(s.text) {
		return s.text[s.at]
	}
	return 0
}

// take moves past c if that is next. A lower-case letter matches either case.
func (s *scanner) take(c byte) bool {
	if lower(s.peek()) != c {
		return false
	}
	s.at++
	return true
}

// takeWord moves past the next word if it is the given one.
func (s *scanner) takeWord(word string) bool {
	start := s.at
	if equalFold(s.word(), word) {
		return true
	}
	s.at = start
	return false
}

func (s *scanner) skipSpaces() {
	for s.peek() == ' ' {
		s.at++
	}
}

// skipGap moves past what parts two words: a comma, spaces or both.
func (s *scanner) skipGap() {
	s.take(',')
	s.skipSpaces()
}

// word takes letters, of which µ is one.
func (s *scanner) word() []byte {
	start := s.at
	for c := s.peek(); isLetter(c) || c >= 0x80; c = s.peek() {
		s.at++
	}
	return s.text[start:s.at]
}

func (s *scanner) digits() []byte {
	rest, n := s.rest(), 0
	for n < len(rest) && isDigit(rest[n]) {
		n++
	}
	s.at += n
	return rest[:n]
}

// fixed takes exactly width digits into n.
func (s *scanner) fixed(width int, n *int) bool {
	rest, value := s.rest(), 0
	if len(rest) < width {
		return false
	}
	for _, c := range rest[:width] {
		if !isDigit(c) {
			return false
		}
		value = value*10 + int(c-'0')
	}
	s.at += width
	*n = value
	return true
}

// sign takes a sign if there is one, and returns 1 or -1.
func (s *scanner) sign() int64 {
	if s.take('-') {
		return -1
	}
	s.take('+')
	return 1
}

// decimal is an unsigned number kept as its digits, since a float could round
// a time down.
type decimal struct{ whole, fraction []byte }

// number takes a decimal like 5, 1.25 or .5, or like 1.8E12 as languages print
// their floats.
func (s *scanner) number() (d decimal, ok bool) {
	d.whole = s.digits()
	if s.take('.') {
		d.fraction = s.digits()
	}
	if len(d.whole)+len(d.fraction) == 0 {
		return d, false
	}
	if !s.take('e') {
		return d, true
	}
	sign, exponent := s.sign(), 0
	if !s.fixed(2, &exponent) && !s.fixed(1, &exponent) {
		return d, false
	}
	zeros := bytes.Repeat([]byte{'0'}, exponent)
	digits := slices.Concat(zeros, d.whole, d.fraction, zeros)
	point := exponent + len(d.whole) + int(sign)*exponent
	return decimal{bytes.TrimLeft(digits[:point], "0"), bytes.TrimRight(digits[point:], "0")}, !isDigit(s.peek())
}

func (d decimal) isZero() bool { return allZeros(d.whole) && allZeros(d.fraction) }

func allZeros(digits []byte) bool {
	for _, c := range digits {
		if c != '0' {
			return false
		}
	}
	return true
}

// wholeNumber returns the value of digits, or something over 10^17 if it is that large.
func wholeNumber(digits []byte) (n int64) {
	for _, c := range digits {
		if n = n*10 + int64(c-'0'); n > 1e17 {
			break
		}
	}
	return n
}

// fractionOf returns 0.digits of unit, rounded down, and whether that is exact.
func fractionOf(digits []byte, unit int64) (n int64, exact bool) {
	exact = true
	for i := len(digits) - 1; i >= 0; i-- {
		n += int64(digits[i]-'0') * unit
		exact = exact && n%10 == 0
		n /= 10
	}
	return n, exact
}

// fractionUp returns 0.digits of unit, rounded up.
func fractionUp(digits []byte, unit int64) int64 {
	n, exact := fractionOf(digits, unit)
	if !exact {
		n++
	}
	return n
}
