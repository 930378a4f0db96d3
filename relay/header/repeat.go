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

// Last returns the latest time after previousMs and at or before nowMs, if there
// is one. Its cost grows only with the logarithm of the distance between them.
func (r Repeat) Last(previousMs, nowMs int64) (ms int64, ok bool) {
	nowMs = min(nowMs, LatestMs)
	if ms, ok = r.Next(previousMs, previousMs); !ok || ms > nowMs {
		return 0, false
	}
	if r.cron == nil {
		return nowMs - (nowMs-ms)%r.intervalMs, true
	}
	// Bisecting with Next keeps the rules for clock changes in one place. The
	// answer is always from ms to highMs. The first probe usually settles it.
	for probeMs, highMs := ms, nowMs; ms < highMs; probeMs = ms + (highMs-ms)/2 {
		if next, ok := r.Next(probeMs, probeMs); ok && next <= highMs {
			ms = next
		} else {
			highMs = probeMs
		}
	}
	return ms, true
}

// Fingerprint tells repeats apart. It is 0 only for no repeat, and the same in
// every process and under all [Rules]. It is equal for two spellings of an
// interval, and for two cron lines that name the same times in the same zone,
// even if only one of them fires again in a doubled hour. A zone goes by its
// name, except that all names for UTC are one.
func (r Repeat) Fingerprint() uint32 {
	switch {
	case r.IsZero():
		return 0
	case r.cron != nil:
		return r.cron.fingerprint
	}
	// Intervals under 49 days cannot collide. The odd factor spreads longer ones.
	return max(uint32(r.intervalMs)^uint32(r.intervalMs>>32)*0x9e3779b1, 1)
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

func readRepeat(rules Rules, value []byte) (Repeat, flaw) {
	if len(value) > maxCronBytes {
		return Repeat{}, cronTooLong
	}
	text := clean(value)
	const everyPrefix = "@every "
	interval, every := bytes.CutPrefix(text, []byte(everyPrefix))
	if rules >= Rules2 && equalFold(text[:min(len(text), len(everyPrefix))], everyPrefix) {
		interval, every = text[len(everyPrefix):], true
	}
	ms, why := parseDelay(interval)
	switch {
	case why == none && ms < 1000:
		return Repeat{}, shortInterval
	case why == none:
		return Repeat{intervalMs: ms}, none
	case !every && (bytes.ContainsAny(text, "*?@=") || bytes.Count(text, []byte{' '})+bytes.Count(text, []byte{'\t'}) >= 4):
		line, why := cronLines[min(rules, LatestRules)].get(rules, text)
		return Repeat{cron: line}, why
	case why == notDelay:
		return Repeat{}, notRepeat
	}
	return Repeat{}, why
}
