package relay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

// store is the ledger and the disk under it. Both are nil while it cannot be opened.
type store struct {
	disk     *disk.Disk
	ledger   *partition.StateStore
	openAt   time.Time // of the next try
	usage    disk.Usage
	rebuilds int64
	// unownedSince holds the partitions that are kept in case they come back.
	unownedSince map[*partition.Partition]time.Time
}

// tendStore opens the store, and starts it afresh when it fails. It is only a cache.
func (l *loop) tendStore() {
	s := &l.store
	if s.ledger != nil && s.ledger.Err() != nil {
		l.discardStore(s.ledger.Err())
	}
	if s.ledger != nil || time.Now().Before(s.openAt) {
		return
	}
	err := l.openStore()
	if err != nil && !errors.Is(err, disk.ErrNoSpace) {
		l.discardStore(err)
		err = l.openStore()
	}
	if err != nil {
		s.openAt = time.Now().Add(time.Second)
		l.problems.raise(ProblemDisk, "", "", 2*time.Second, fmt.Sprintf("the store in %s cannot be opened (%v), so nothing is delivered; mend the volume or free some space on it", l.dir.path, err))
		return
	}
	l.reconcile()
}

func (l *loop) openStore() (err error) {
	s := &l.store
	if s.disk, err = disk.Open(l.dir.storePath()); err != nil {
		return err
	}
	s.ledger, err = partition.Open(s.disk, wheel.DefaultLimits(), l.config.Group, rand.Uint64)
	s.usage, s.unownedSince = s.disk.Usage(), map[*partition.Partition]time.Time{}
	return err
}

func (l *loop) discardStore(cause error) {
	s := &l.store
	for _, t := range l.topics {
		l.dropTopic(t)
	}
	if s.disk != nil {
		_ = s.disk.Close() // it is about to be deleted
	}
	s.disk, s.ledger = nil, nil
	if err := os.RemoveAll(l.dir.storePath()); err == nil {
		s.rebuilds++
		l.log.Warn("the store is damaged, so it is being rebuilt from Kafka", "cause", cause)
	}
}

// forgetUnowned drops the partitions that have gone to other relays for good. A
// relay that is merely cut off keeps them: it may hold all that is left of a record.
func (l *loop) forgetUnowned() {
	const keepFor = 2 * time.Minute
	s := &l.store
	assigned := map[[16]byte]map[int32]bool{}
	for name, t := range l.catalog.Topics {
		assigned[t.ID] = l.member.assigned[name]
	}
	earlier := s.unownedSince
	s.unownedSince = map[*partition.Partition]time.Time{}
	if !l.member.joined && len(l.topics) > 0 || !l.catalogIsFresh() {
		return
	}
	s.ledger.Forget(func(p *partition.Partition) bool {
		if assigned[p.TopicID][p.Number] {
			return false
		}
		since, known := earlier[p]
		if !known {
			since = time.Now()
		}
		s.unownedSince[p] = since
		return time.Since(since) > keepFor
	})
}

// closeStore saves the ledger, so that the next start is warm.
func (l *loop) closeStore() {
	s := &l.store
	if s.ledger == nil {
		return
	}
	for giveUp := time.Now().Add(5 * time.Second); s.ledger.Saving() && !s.disk.Usage().Starved && time.Now().Before(giveUp); {
		time.Sleep(5 * time.Millisecond)
	}
	s.ledger.Save(nowMs())
	if err := s.disk.Close(); err != nil {
		l.log.Warn("the store was not closed cleanly, so the next start may read more from Kafka", "cause", err)
	}
}
