package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack is how late the runtime's timers fire in a process with nothing to do.
const timerSlack = time.Millisecond

// sleepPrecisely blocks for a time that is too short for a timer. A signal ends it early.
func sleepPrecisely(d time.Duration) {
	_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(d))))
}
