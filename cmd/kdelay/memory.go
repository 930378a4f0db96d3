package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// keepHeadroom lets the heap reach at least 64 MiB before a collection, unless
// GOGC says otherwise. A relay or a command keeps little and passes much through, so by
// default it would collect many times a second, and each time delay some deliveries.
//
// It polls. A cleanup would tell of a collection only after the sweep. A busy
// process puts that off, while its heap grows by the percentage meant for a far smaller one.
func keepHeadroom() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 0
	for ; ; time.Sleep(50 * time.Millisecond) {
		metrics.Read(live)
		if percent := gcPercent(live[0].Value.Uint64()); percent != set {
			debug.SetGCPercent(percent) // which stops the world
			set = percent
		}
	}
}

func gcPercent(liveBytes uint64) int {
	const leastGoalBytes, smallestHeapBytes, leastPercent = 64 << 20, 4 << 20, 80
	return max(leastPercent, int(100*leastGoalBytes/max(liveBytes, smallestHeapBytes))-100)
}
