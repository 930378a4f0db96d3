package disk

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"example.com/kdelay/wheel"
)

// guard keeps a failing volume from ending the process or hanging it. It is Badger's
// logger, as that is the only way to run code on Badger's own goroutines.
//
// Badger writes to sparse mapped files, where a volume that is full or failing gives
// no error but a SIGBUS, which its goroutines do not survive. So the guard touches
// the pages first. It cannot do that for the first write to a file that Badger has
// just created. There, only the reserve and the probe just before stand guard: a volume
// that fails or fills up in the few milliseconds between still ends the process.
type guard struct {
	volume    *volume
	internals internals
	// logBytes is the most that the next write adds to the value log.
	logBytes int
}

// Debugf is called just before each write, on the goroutine that does it.
func (g *guard) Debugf(format string, _ ...any) {
	if !strings.HasPrefix(format, "writeRequests called") {
		return
	}
	if err := g.prepareWrite(); err != nil {
		_ = g.volume.fail(err) // whoever waits for the write reports it
		g.internals.refuseWrites()
	}
}

func (g *guard) prepareWrite() (err error) {
	defer catchPanics(&err)()
	if _, err := g.volume.probe(); err != nil {
		return err
	}
	log, length := g.internals.newestLog()
	touch(log.Data[length:], g.logBytes)
	// Badger keeps a transaction's keys under 15% of a memtable.
	wal, length := g.internals.wal()
	touch(wal.Data[length:], memtableBytes/4)
	return nil
}

// touch has the kernel make the start of an unused mapped range writable.
func touch(unused []byte, bytes int) {
	unused = unused[:min(len(unused), bytes)]
	for at, page := 0, os.Getpagesize(); at < len(unused); at += page {
		unused[at] = 0
	}
	if len(unused) > 0 {
		unused[len(unused)-1] = 0
	}
}

// Errorf ends the goroutine that flushes memtables when it fails. It would try
// again for ever, and Badger's Close would wait for it.
func (g *guard) Errorf(format string, args ...any) {
	if strings.HasPrefix(format, "error flushing memtable") {
		_ = g.volume.fail(fmt.Errorf("writing a table: %v", args[0])) // Applied reports it
		runtime.Goexit()
	}
}

func (*guard) Warningf(string, ...any) {}
func (*guard) Infof(string, ...any)    {}

var errPanic = errors.New("a file is torn, or the volume cannot read or write it")

// catchPanics returns a function to defer. That turns a fault on a mapped file, and
// the panics with which Badger meets torn ones, into an error.
func catchPanics(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if cause := recover(); cause != nil {
			*err = fmt.Errorf("%w: %w (%v)", wheel.ErrDamaged, errPanic, cause)
		}
	}
}
