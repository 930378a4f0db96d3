package relay

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"
)

func TestAnEngineThatMakesNoStatusIsTakenOutOfTheGroupOnce(t *testing.T) {
	var status atomic.Pointer[Status]
	left := 0
	dog := watchdog{status: &status, log: slog.New(slog.DiscardHandler), stalled: func() { left++ }}
	made := time.Unix(1_800_000_000, 0)
	for stall := 1; stall <= 2; stall++ {
		for range 3 * watchdogChecks {
			status.Store(&Status{At: made, Ready: true})
			dog.check()
		}
		if left != stall-1 || status.Load().Stalled {
			t.Fatalf("an engine at work left the group %d times", left)
		}
		for range 3 * watchdogChecks {
			dog.check()
		}
		got := status.Load()
		if left != stall || got.Ready || !got.Stalled || !got.At.Equal(made) || len(got.Problems) != 1 || got.Problems[0].Kind != ProblemEngine {
			t.Fatalf("after stall %d it left %d times, and reports %+v", stall, left, got)
		}
	}
}
