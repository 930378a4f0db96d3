package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

func nowMs() int64 { return time.Now().UnixMilli() }

// ceilMs returns the first millisecond that does not start before t.
func ceilMs(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }

// timeTo returns the time to the start of a millisecond, and at most an hour.
func timeTo(ms int64) time.Duration {
	return time.Until(time.UnixMilli(min(ms, nowMs()+time.Hour.Milliseconds())))
}

// timerSlack is how late the runtime's timers fire in a process with nothing to do.
const timerSlack = time.Millisecond

// doze blocks for a time that is too short for a timer. A signal ends it early.
func doze(d time.Duration) {
	_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(d))))
}
