package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// keepHeadroom lets the heap grow by at least 64 MiB between collections, unless
// GOGC says otherwise. A relay or a command keeps little and passes much through, so by
// default it would collect many times a second, and each time delay some deliveries.
func keepHeadroom() {
	const headroomBytes, smallestHeapBytes = 64 << 20, 4 << 20
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(100, 100*headroomBytes/max(live[0].Value.Uint64(), smallestHeapBytes))))
	// The next collection finds this unreachable, and so calls back.
	runtime.AddCleanup(new(*int), func(struct{}) { keepHeadroom() }, struct{}{})
}
