package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// keepHeadroom lets the heap reach at least 64 MiB before a collection, unless
// GOGC says otherwise. A relay or a command keeps little and passes much through, so by
// default it would collect many times a second, and each time delay some deliveries.
func keepHeadroom() {
	const leastGoalBytes, smallestHeapBytes, leastPercent = 64 << 20, 4 << 20, 80
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(leastPercent, 100*leastGoalBytes/int64(max(live[0].Value.Uint64(), smallestHeapBytes))-100)))
	// The next collection finds this unreachable, and so calls back.
	runtime.AddCleanup(new(*int), func(struct{}) { keepHeadroom() }, struct{}{})
}
