package admin

import (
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

// phrase is a stretch of a sentence: prose, or something to type.
type phrase struct {
	Text string
	Code bool
}

// phrases splits a sentence at its pairs of backquotes.
func phrases(sentence string) []phrase {
	parts := strings.Split(sentence, "`")
	if len(parts)%2 == 0 {
		return []phrase{{Text: sentence}}
	}
	split := make([]phrase, len(parts))
	for i, part := range parts {
		split[i] = phrase{Text: part, Code: i%2 == 1}
	}
	return split
}
