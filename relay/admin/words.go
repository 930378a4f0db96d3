package admin

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// duration writes d in its largest unit, cut to one decimal below ten of them
// and to none above. A no-break space keeps the unit with its number.
func duration(d time.Duration) string {
	const day = 24 * time.Hour
	size, name := time.Millisecond, "ms"
	switch {
	case d >= 365*day:
		size, name = 365*day, "y"
	case d >= 2*day:
		size, name = day, "d"
	case d >= time.Hour:
		size, name = time.Hour, "h"
	case d >= time.Minute:
		size, name = time.Minute, "min"
	case d >= time.Second:
		size, name = time.Second, "s"
	}
	tenths := d / (size / 10)
	if tenths >= 100 {
		tenths -= tenths % 10
	}
	return strconv.FormatFloat(float64(tenths)/10, 'f', -1, 64) + "\u00a0" + name
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// longName is the length beyond which a name is cut short, rather than wrapped.
const longName = 40

// cutName is a name in two parts. The page may hide the end of Head, which is
// empty for a short name. Names often differ only in their Tail.
type cutName struct{ Head, Tail string }

func cut(name string) cutName {
	const tail = 12
	runes := []rune(name)
	if len(runes) <= longName {
		return cutName{Tail: name}
	}
	return cutName{string(runes[:len(runes)-tail]), string(runes[len(runes)-tail:])}
}

// phrase is a stretch of a sentence: prose, or something to type. Each long name in
// it is a part of its own.
type phrase struct {
	Code  bool
	Parts []cutName
}

var longWord = regexp.MustCompile(`[\w.-]{` + strconv.Itoa(longName+1) + `,}`)

// phrases splits a sentence at its pairs of backquotes.
func phrases(sentence string) []phrase {
	stretches := strings.Split(sentence, "`")
	if len(stretches)%2 == 0 {
		stretches = []string{sentence}
	}
	split := make([]phrase, len(stretches))
	for i, text := range stretches {
		p, done := phrase{Code: i%2 == 1}, 0
		for _, word := range longWord.FindAllStringIndex(text, -1) {
			p.Parts, done = append(p.Parts, cutName{Tail: text[done:word[0]]}, cut(text[word[0]:word[1]])), word[1]
		}
		p.Parts = append(p.Parts, cutName{Tail: text[done:]})
		split[i] = p
	}
	return split
}
