package header

import (
	"bytes"
	"time"
)

// Repeat says when a record is due again. The zero value never is.
type Repeat struct {
	intervalMs int64
	cron       *cronLine
}

// IsZero reports whether the record is delivered only once.
func (r Repeat) IsZero() bool { return r == Repeat{} }

// Next returns the first time strictly after both previousMs and nowMs, so that
// missed times collapse into one. An interval stays on the grid that starts at
// previousMs, however late nowMs is. There is no next time past [LatestMs].
func (r Repeat) Next(previousMs, nowMs int64) (ms int64, ok bool) {
	afterMs := max(previousMs, nowMs)
	switch {
	case r.IsZero() || afterMs >= LatestMs:
		return 0, false
	case r.cron != nil:
		ms = r.cron.next(time.UnixMilli(afterMs)).UnixMilli()
	default:
		ms = afterMs + r.intervalMs - (afterMs-previousMs)%r.intervalMs
	}
	if ms <= afterMs || ms > LatestMs {
		return 0, false
	}
	return ms, true
}

// String returns the interval or the cron line, and "" for no repeat.
func (r Repeat) String() string {
	switch {
	case r.IsZero():
		return ""
	case r.cron != nil:
		return r.cron.text
	}
	return (time.Duration(r.intervalMs) * time.Millisecond).String()
}

func readRepeat(value []byte) (Repeat, flaw) {
	if len(value) > maxCronBytes {
		return Repeat{}, cronTooLong
	}
	text := clean(value)
	interval, every := bytes.CutPrefix(text, []byte("@every "))
	ms, why := parseDelay(interval)
	switch {
	case why == none && ms < 1000:
		return Repeat{}, shortInterval
	case why == none:
		return Repeat{intervalMs: ms}, none
	case !every && (bytes.ContainsAny(text, "*?@=") || bytes.Count(text, []byte{' '})+bytes.Count(text, []byte{'\t'}) >= 4):
		line, why := cronLines.get(text)
		return Repeat{cron: line}, why
	case why == notDelay:
		return Repeat{}, notRepeat
	}
	return Repeat{}, why
}
