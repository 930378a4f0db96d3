package header

import "time"

// Expiry says when a record is too late to deliver. The zero value never is.
type Expiry struct {
	timing Timing
	ms     int64
}

// Deadline returns the last Unix millisecond at which a record due at dueMs may
// be delivered, if it has one.
func (e Expiry) Deadline(dueMs int64) (ms int64, ok bool) {
	if e.timing == Relative {
		return dueMs + e.ms, true
	}
	return e.ms, e.timing == Absolute
}

// IsTime reports whether the expiry is a time, and not a delay after the due time.
func (e Expiry) IsTime() bool { return e.timing == Absolute }

// String returns the time or the delay, and "" for no expiry.
func (e Expiry) String() string {
	switch e.timing {
	case Absolute:
		return string(AppendTime(nil, e.ms))
	case Relative:
		return (time.Duration(e.ms) * time.Millisecond).String()
	default:
		return ""
	}
}

// readExpiry takes a time or a delay. No value is both.
func readExpiry(value []byte) (Expiry, flaw) {
	ms, asTime := parseTime(value)
	if asTime == none {
		return Expiry{Absolute, ms}, none
	}
	ms, asDelay := parseDelay(value)
	switch {
	case asDelay == none && asTime == outOfRange && ms == 0:
		return Expiry{}, zeroExpiry
	case asDelay == none:
		return Expiry{Relative, ms}, none
	case asTime == delayForTime, asTime == notTime && asDelay != notDelay:
		return Expiry{}, asDelay
	case asTime == notTime:
		return Expiry{}, notExpiry
	}
	return Expiry{}, asTime
}
