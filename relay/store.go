package relay

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

// storeOpener opens the state store and the disk under it, off the engine's
// goroutine, since that can take long or hang.
type storeOpener struct {
	dir   *dataDir
	group string
	post  func(engine.Event)

	opening sync.WaitGroup
	// The rest belongs to the goroutine that is opening, if there is one.
	disk          *disk.Disk
	store         *partition.StateStore
	stopMeasuring context.CancelFunc
}

// reopen closes the store that is open, and opens one. With discard, which says
// why, it deletes the old one in between.
func (s *storeOpener) reopen(discard error) {
	s.opening.Go(func() {
		_ = s.closeDisk() // it has failed already
		if errors.Is(discard, disk.ErrNoSpace) {
			discard = nil // it is sound, and may hold all that is left of a record
		}
		err := s.open(discard != nil)
		if discard == nil && err != nil && !errors.Is(err, disk.ErrNoSpace) {
			discard, err = err, s.open(true)
		}
		s.post(&engine.StoreOpened{Store: s.store, Discarded: discard, Err: err})
	})
}

func (s *storeOpener) open(discard bool) (err error) {
	if discard {
		if err := os.RemoveAll(s.dir.storePath()); err != nil {
			return err
		}
	}
	if err := s.dir.restore(); err != nil {
		return err
	}
	if s.disk, err = disk.Open(s.dir.storePath()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.stopMeasuring = cancel
	if s.store, err = partition.Open(s.disk, wheel.DefaultLimits(), s.group, rand.Uint64); err != nil {
		_ = s.closeDisk() // the first error says more
		return err
	}
	go s.measure(ctx, s.disk)
	return nil
}

func (s *storeOpener) measure(ctx context.Context, d *disk.Disk) {
	for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
		usage := d.Usage()
		s.post(&engine.DiskMeasured{Bytes: usage.Bytes, FreeBytes: usage.FreeBytes, Starved: usage.Starved})
	}
}

func (s *storeOpener) closeDisk() error {
	if s.disk == nil {
		return nil
	}
	s.stopMeasuring()
	err := s.disk.Close()
	s.disk, s.store = nil, nil
	return err
}

// close saves the store, so that the next start is warm. The engine must have stopped.
func (s *storeOpener) close() error {
	s.opening.Wait()
	if s.store != nil {
		for giveUp := time.Now().Add(2 * time.Second); s.store.Saving() && time.Now().Before(giveUp); {
			time.Sleep(5 * time.Millisecond)
		}
		s.store.Save(time.Now().UnixMilli())
	}
	return s.closeDisk()
}
