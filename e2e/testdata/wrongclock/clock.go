// These two files are laid over cmd/kdelay, to give one process a wrong wall clock.
// libfaketime cannot, as Go asks the kernel for the time without the C library.
package main

import (
	"os"
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname
)

// clockGettime is the function that Go's runtime calls for any clock.
//
//go:linkname clockGettime runtime.vdsoClockgettimeSym
var clockGettime uintptr

var skewSeconds int64

func skewedClockGettime()
func skewedClockGettimeAddress() uintptr

// The file that WRONG_CLOCK names holds the skew. Changing it steps the clock.
func init() {
	read := func() {
		text, _ := os.ReadFile(os.Getenv("WRONG_CLOCK"))
		if skew, err := time.ParseDuration(string(text)); err == nil { // or it is being written
			atomic.StoreInt64(&skewSeconds, int64(skew/time.Second))
		}
	}
	read()
	atomic.StoreUintptr(&clockGettime, skewedClockGettimeAddress())
	go func() {
		for range time.Tick(50 * time.Millisecond) {
			read()
		}
	}()
}
