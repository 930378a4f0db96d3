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
	const leastGoalBytes, smallestHeapBytes, leastPercent = 64 << 20, 4 << 20, 70
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for set := 0; ; {
		metrics.Read(live)
		percent := max(leastPercent, int(100*leastGoalBytes/max(live[0].Value.Uint64(), smallestHeapBytes))-100)
		if percent != set {
			debug.SetGCPercent(percent) // which stops the world
			set = percent
		}
		// The higher the percentage, the more harm it does once it is out of date.
		time.Sleep(500 * time.Millisecond * leastPercent / time.Duration(percent))
	}
}
