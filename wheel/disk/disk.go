// Package disk is the [wheel.Backend] on Badger, with all that works around Badger.
package disk

import (
	"cmp"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"example.com/kdelay/wheel"
)

// Disk is the [wheel.Backend] on Badger. One goroutine applies the writes, and between
// them gives dead space back, so that a store's owner never waits for a write.
type Disk struct {
	dir, marker string
	values      *values

	mu    sync.Mutex
	queue []*wheel.Write

	applied atomic.Uint64
	failure atomic.Pointer[error]
	starved atomic.Bool
	room    atomic.Int64

	wake, closing, closed chan struct{}
}

// Open opens or creates the directory of a store. After any error but
// [ErrNoSpace], the way on is to delete it.
func Open(dir string) (*Disk, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	free, reserve, err := space(dir)
	if err != nil {
		return nil, err
	}
	if free < reserve/2 {
		return nil, ErrNoSpace
	}
	marker, err := markOpen(dir)
	if err != nil {
		return nil, err
	}
	d := &Disk{dir: dir, marker: marker, wake: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	d.room.Store(roomOf(free, reserve))
	if d.values, err = openValues(dir); err != nil {
		return nil, err
	}
	go func() {
		defer close(d.closed)
		if err := d.run(); err != nil {
			d.failure.Store(&err)
		}
	}()
	return d, nil
}

// Close applies the writes that are queued, and closes the store. On a full
// volume it leaves the files as a crash would, and holds them until the process ends.
func (d *Disk) Close() error {
	close(d.closing)
	<-d.closed
	if free, reserve, err := space(d.dir); err == nil && free < reserve/2 {
		return ErrNoSpace
	}
	if err := d.values.db.Close(); err != nil {
		return err
	}
	return os.Remove(d.marker)
}

// Usage measures the store's files. It is safe for any goroutine.
func (d *Disk) Usage() Usage {
	free, _, _ := space(d.dir) // the writer reports a volume that has gone
	return Usage{Bytes: allocated(d.dir), FreeBytes: free, Starved: d.starved.Load()}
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
func (d *Disk) Applied() (uint64, error) {
	if err := d.failure.Load(); err != nil {
		return d.applied.Load(), *err
	}
	return d.applied.Load(), nil
}

// Room implements [wheel.Backend].
func (d *Disk) Room() int64 { return d.room.Load() }

// roomOf leaves the reserve, and as much again for saves and for collection.
func roomOf(free, reserve int64) int64 { return free - 2*reserve }

// measure is [space], and keeps Room current.
func (d *Disk) measure() (free, reserve int64, err error) {
	if free, reserve, err = space(d.dir); err == nil {
		d.room.Store(roomOf(free, reserve))
	}
	return free, reserve, err
}

// View implements [wheel.Backend].
func (d *Disk) View(id uint64, read func([]byte) error) error { return d.values.view(id, read) }

// Blobs implements [wheel.Backend]. It must come before any write.
func (d *Disk) Blobs() ([]uint64, error) { return d.values.list() }

func (d *Disk) run() (err error) {
	defer asDamage(&err)
	// Learning of garbage costs a compaction of the whole tree, so it waits for
	// garbage in proportion to the store. A lull lowers the bar, so that less of the
	// work is left for a busy time.
	const lull = 3 * time.Second
	worth := func(lulled bool) bool {
		garbage, kept := int64(d.values.garbageBytes), d.values.keptBytes
		return garbage >= max(64<<20, kept/8) || lulled && garbage >= max(1<<20, kept/32)
	}
	var quiet <-chan time.Time
	tick := time.NewTicker(500 * time.Millisecond)
	defer tick.Stop()
	for {
		lulled, closing := false, false
		select {
		case <-d.wake:
		case <-tick.C:
			if _, _, err := d.measure(); err != nil {
				return err
			}
			continue
		case <-quiet:
			lulled = true
		case <-d.closing:
			closing = true
		}
		for busy := true; busy; {
			if err := d.applyQueue(); err != nil || closing {
				return err
			}
			if busy, err = d.reclaim(worth(lulled), false); err != nil {
				return err
			}
			select {
			case <-d.closing:
				closing, busy = true, true
			default:
			}
		}
		if quiet = nil; worth(true) {
			quiet = time.After(lull)
		}
	}
}

func (d *Disk) applyQueue() error {
	d.mu.Lock()
	queue := d.queue
	d.queue = nil
	d.mu.Unlock()
	for i, write := range queue {
		if err := d.awaitSpace(write); err != nil {
			return err
		}
		if err := d.apply(write); err != nil {
			return err
		}
		if _, _, err := d.measure(); err != nil {
			return err
		}
		queue[i] = nil
		d.applied.Add(1)
	}
	return nil
}

func (d *Disk) apply(write *wheel.Write) error {
	err := d.values.put(write.Put)
	if err == nil && len(write.Delete) > 0 {
		err = d.values.remove(write.Delete)
	}
	d.values.garbageBytes += write.DeleteBytes
	for _, id := range write.Warm {
		d.values.warm(id)
	}
	d.values.keptBytes = cmp.Or(write.KeptBytes, d.values.keptBytes)
	return err
}

// awaitSpace returns when the volume has room for write.
func (d *Disk) awaitSpace(write *wheel.Write) error {
	var need int64
	for _, blob := range write.Put {
		need += int64(len(blob.Value))
	}
	defer d.starved.Store(false)
	for {
		free, reserve, err := d.measure()
		if err != nil || free >= need+reserve {
			return err
		}
		busy, err := d.reclaim(d.values.garbageBytes > 0, true)
		if err != nil {
			return err
		}
		if !busy {
			d.starved.Store(true)
			select {
			case <-time.After(250 * time.Millisecond):
			case <-d.closing:
				return ErrNoSpace
			}
		}
	}
}

// reclaim takes one step to give space back, and reports whether it did. That
// needs some space itself.
func (d *Disk) reclaim(noteGarbage, pressed bool) (bool, error) {
	var step func() error
	switch {
	case d.values.collecting:
		step = func() error { return d.values.collect(pressed) }
	case noteGarbage || d.values.crowded():
		step = d.values.noteGarbage
	default:
		return false, nil
	}
	if free, reserve, err := d.measure(); err != nil || free < min(reserve, logFileBytes)+reserve/4 {
		return false, err
	}
	return true, step()
}
