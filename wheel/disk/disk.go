// Package disk is the [wheel.Backend] on Badger, with all that works around Badger.
//
// A Disk fails for good, within about a second, when its volume turns read-only,
// runs out of inodes or is filled by another program, or its directory is emptied.
// The way on is to close it and open another. A Disk that has failed is closed
// without a write, so its files are as after a crash.
package disk

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kdelay/wheel"
)

const (
	probeInterval = 500 * time.Millisecond
	closeTimeout  = 5 * time.Second
)

// Disk is a [wheel.Backend]. One goroutine applies the writes, and between them
// gives dead space back, so that a store's owner never waits for a write.
type Disk struct {
	volume *volume
	blobs  *blobs

	mu    sync.Mutex
	queue []*wheel.Write

	applied atomic.Uint64
	room    atomic.Int64
	starved atomic.Bool

	// For the writing goroutine alone.
	freeBytes  int64 // of the volume
	fileBytes  int64 // of the store
	shareBytes int64 // the most that those two came to, since the last pause
	measuredAt int64 // blobs.writtenBytes, when fileBytes was measured
	collecting bool  // some log file may be worth collecting

	wake, closing chan struct{}
	closed        chan error
}

// Usage is how a store stands on its volume.
type Usage struct {
	Bytes, FreeBytes int64
	// Starved means that writes are waiting for space.
	Starved bool
}

// Open opens or creates the directory of a store. After any error but
// [ErrNoSpace], the way on is to delete it. On a volume that does not work, it
// fails before it starts Badger, and so can be tried any number of times.
func Open(dir string) (*Disk, error) {
	vol, err := openVolume(dir)
	if err != nil {
		return nil, err
	}
	d := &Disk{volume: vol, wake: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan error, 1)}
	if d.blobs, err = openBlobs(vol); err != nil {
		return nil, vol.fail(err)
	}
	d.measureFiles()
	// An earlier process may have left garbage that Badger does not know of.
	d.blobs.deletedBytes = max(0, d.fileBytes-d.blobs.liveBytes)
	if err := d.probe(); err != nil {
		return nil, d.shutDown()
	}
	go func() {
		if err := d.run(); err != nil {
			_ = vol.fail(err) // Applied reports it
		}
		<-d.closing
		d.closed <- d.shutDown()
	}()
	return d, nil
}

// Close applies the writes that are queued, and closes the store. It returns the
// store's failure, if it has one. After five seconds it gives up waiting, and the
// files are let go whenever the volume answers. No other call but [Disk.Usage] may
// be under way.
func (d *Disk) Close() error {
	close(d.closing)
	select {
	case err := <-d.closed:
		return err
	case <-time.After(closeTimeout):
		return d.volume.record(fmt.Errorf("the store in %s did not close within %v, as its volume is slow or hangs", d.volume.dir, closeTimeout))
	}
}

func (d *Disk) shutDown() error {
	_, _ = d.volume.probe() // a failure is recorded, and keeps Badger from writing
	if err := d.blobs.close(); err != nil {
		return d.volume.fail(err)
	}
	if err := d.volume.err(); err != nil {
		return err
	}
	return os.Remove(d.volume.marker)
}

// Usage measures the store's files. It is safe for any goroutine.
func (d *Disk) Usage() Usage {
	stats, _ := statVolume(d.volume.dir) // Applied reports a volume that has gone
	return Usage{Bytes: allocated(d.volume.dir), FreeBytes: stats.freeBytes, Starved: d.starved.Load()}
}

// Submit implements [wheel.Backend].
func (d *Disk) Submit(write *wheel.Write) {
	d.mu.Lock()
	d.queue = append(d.queue, write)
	d.mu.Unlock()
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// Applied implements [wheel.Backend].
func (d *Disk) Applied() (uint64, error) { return d.applied.Load(), d.volume.err() }

// Room implements [wheel.Backend]. A deleted blob counts as room at once, since a
// write that needs its space reclaims it first.
//
// An owner may go 4 MiB below zero, for as long as it likes, on a volume of 64 MiB
// or more; and 32 MiB below from 1 GiB on. Much further down, a write waits for
// space, and so does the save behind it that would free some.
func (d *Disk) Room() int64 { return d.room.Load() }

// View implements [wheel.Backend].
func (d *Disk) View(id uint64, read func([]byte) error) error {
	// Collection can have moved a value since it was found, which Badger reports as
	// an empty value. Damage stays when it is found and read again.
	var err error
	for range 3 {
		if failure := d.volume.err(); failure != nil {
			return failure
		}
		if err = d.blobs.view(id, d.blobs.knownFirstPiece, read); err == nil {
			return nil
		}
		if errors.Is(err, errPanic) {
			break // it may have left one of Badger's locks held
		}
		d.blobs.locations.forget(id)
	}
	return d.volume.fail(err)
}

// Blobs implements [wheel.Backend].
func (d *Disk) Blobs() ([]uint64, error) { return d.blobs.list() }

func (d *Disk) run() (err error) {
	defer catchPanics(&err)()
	const idleTicks = int(3 * time.Second / probeInterval)
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for ticks := 0; ; {
		select {
		case <-d.wake:
			ticks = 0
		case <-ticker.C:
			ticks++
		case <-d.closing:
		}
		for busy := true; busy; {
			closing := d.isClosing() // read first, so that the queue has all that came before
			if err := d.applyQueue(); err != nil || closing {
				return err
			}
			if busy, err = d.reclaim(ticks >= idleTicks); err != nil {
				return err
			}
		}
	}
}

func (d *Disk) isClosing() bool {
	select {
	case <-d.closing:
		return true
	default:
		return false
	}
}

func (d *Disk) applyQueue() error {
	d.mu.Lock()
	queue := d.queue
	d.queue = nil
	d.mu.Unlock()
	for i, write := range queue {
		if err := d.apply(write); err != nil {
			return err
		}
		queue[i] = nil
		d.updateRoom()
		d.applied.Add(1)
	}
	return nil
}

func (d *Disk) apply(write *wheel.Write) error {
	write.Compress()
	for rest := write.Put; len(rest) > 0; {
		count, bytes := d.blobs.nextBatch(rest)
		if err := d.awaitSpace(bytes); err != nil {
			return err
		}
		if err := d.blobs.put(rest[:count]); err != nil {
			return err
		}
		d.freeBytes, d.fileBytes, rest = d.freeBytes-bytes, d.fileBytes+bytes, rest[count:]
	}
	if err := d.blobs.remove(write.Delete); err != nil {
		return err
	}
	for _, id := range write.Prefetch {
		if err := d.blobs.prefetch(id); err != nil {
			return err
		}
	}
	return nil
}
