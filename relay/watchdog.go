package relay

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

// The engine is stalled once this many checks in a row find the same status. They
// are counted, and not timed, so that a process that was suspended is not.
const (
	watchdogInterval = time.Second
	watchdogChecks   = 10
)

// watchdog notices an engine that has stopped, as on a disk that hangs. The
// group's client would go on sending heartbeats for it.
type watchdog struct {
	status  *atomic.Pointer[Status]
	log     *slog.Logger
	stalled func()

	last   *Status
	checks int
}

func (w *watchdog) check() {
	status := w.status.Load()
	if status != w.last {
		w.last, w.checks = status, 0
		return
	}
	if w.checks++; w.checks != watchdogChecks {
		return
	}
	problem := Problem{Kind: ProblemEngine, Since: status.At, Detail: fmt.Sprintf(
		"the relay has done nothing for %s, most likely as its disk hangs, so it leaves its partitions to the others; check the volume, and restart it", watchdogChecks*watchdogInterval)}
	stalled := *status
	stalled.Stalled, stalled.Ready, stalled.Waiting = true, false, "the relay has stalled"
	stalled.Problems = append(slices.Clip(status.Problems), problem)
	if w.status.CompareAndSwap(status, &stalled) {
		w.last = &stalled
		w.stalled()
		// The log may be what hangs.
		go w.log.Error(problem.Detail, "problem", problem.Kind)
	}
}
