package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// store is the relay's state store, which is only a cache: one that fails is
// deleted and built again from Kafka.
type store struct {
	open *partition.StateStore // nil while there is none

	opening  bool
	openAt   time.Duration // when the last try began, or the next one will
	discard  error         // why the next try must delete what is there
	broken   error         // why there is no store, unless a rebuild is likely to mend it
	failedAt time.Duration
	backoff  time.Duration // 0 until a store has failed

	usage    DiskMeasured
	starved  spell
	rebuilds int64
	upkeepAt time.Duration
	// unownedSince holds the partitions that are kept in case they come back.
	unownedSince map[*partition.Partition]time.Duration
}

// slowOpen is how long a store may take to open before that counts as a fault. An
// empty one takes milliseconds, and a large one gets several times as long.
const slowOpen = 5 * time.Second

// maxStarved is how long writes may wait for space. Only a write can give space
// back, so after that the store starts again, and holds only what fits.
const maxStarved = 10 * time.Second

var errStarved = errors.New("the volume is full")

func (e *Engine) tendStore() {
	s := &e.store
	switch {
	case s.open == nil || !s.usage.Starved && s.open.Err() == nil:
		s.starved = spell{}
	case s.open.Err() != nil:
		e.storeFailed(s.open.Err())
	case s.starved.lasted(e.now) > maxStarved:
		e.storeFailed(errStarved)
	}
	switch {
	case s.open != nil || s.opening:
	case e.now.Uptime < s.openAt:
		e.wakeBy(s.openAt)
	default:
		s.opening, s.openAt = true, e.now.Uptime
		e.send(&OpenStore{Discard: s.discard})
	}
}

// storeFailed rebuilds at once. If that has just been tried, the disk is at fault.
func (e *Engine) storeFailed(err error) {
	const recently, maxBackoff = 30 * time.Second, time.Minute
	s := &e.store
	s.open, s.discard = nil, err
	e.reconcile()
	if s.backoff > 0 && e.since(s.failedAt) < recently+s.backoff {
		s.backoff = min(2*s.backoff, maxBackoff)
		s.broken, s.openAt = err, e.now.Uptime+s.backoff
	} else {
		s.backoff = time.Second / 2
	}
	s.failedAt = e.now.Uptime
}

func (e *Engine) storeOpened(event *StoreOpened) {
	s := &e.store
	s.opening, s.open, s.broken = false, event.Store, event.Err
	if event.Err != nil {
		s.openAt = e.now.Uptime + time.Second
		return
	}
	if event.Discarded != nil {
		s.rebuilds++
		e.log.Warn("the store is damaged, so it is being rebuilt from Kafka", "cause", event.Discarded)
	}
	s.discard, s.usage.Starved, s.unownedSince, e.member.standing.reportAt = nil, false, nil, 0
	e.reconcile()
}

func (e *Engine) storeIsBroken() bool {
	s, timeout := &e.store, slowOpen
	if s.discard == nil {
		timeout *= 6
	}
	return s.broken != nil || s.opening && e.since(s.openAt) > timeout
}

func (e *Engine) noteStoreProblems() {
	s, dir := &e.store, e.settings.DataDir
	const consequence = "so this relay delivers nothing and leaves its partitions to the others"
	switch {
	case s.broken != nil:
		e.note(ProblemDisk, "", "", fmt.Sprintf("the store in %s cannot be opened or written (%v), %s; mend the volume or free some space on it", dir, s.broken, consequence))
	case e.storeIsBroken():
		e.note(ProblemDisk, "", "", fmt.Sprintf("the store in %s has not opened after %s, %s; check the volume", dir, e.since(s.openAt).Round(time.Second), consequence))
	case s.open != nil && s.usage.Starved:
		e.note(ProblemDisk, "", "", fmt.Sprintf("the volume of %s is full, with %d MiB free, so reading will pause and deliveries with it; free some space or enlarge it", dir, s.usage.FreeBytes>>20))
	}
}

// pollDisk has work that waits for the disk tried again soon.
func (e *Engine) pollDisk() {
	if !e.store.usage.Starved {
		e.wakeBy(e.now.Uptime + 2*time.Millisecond)
	}
}

// upkeep does a step of the store's own work, of about a millisecond. Flat out, a
// cascade would make every delivery beside it late. So unless the work is behind, or
// the relay is busy anyway, it pauses between steps and avoids the next delivery.
func (e *Engine) upkeep(busy bool, deliveryAt time.Duration) {
	const stepTakes, pause, maxDelay = time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond
	s := &e.store
	if busy {
		e.wakeBy(0)
	} else if len(e.requests) > 0 {
		e.wakeBy(0) // those go first
		return
	}
	notBefore := s.upkeepAt
	if deliveryAt-e.now.Uptime < stepTakes || e.now.Uptime < e.barriersExpectedBy(0) {
		notBefore += maxDelay
	}
	pressed := s.open.Pressed()
	switch {
	case !busy && !pressed && e.now.Uptime < notBefore:
		e.wakeBy(notBefore)
	case !s.open.Upkeep(e.nowMs):
		if s.upkeepAt = e.now.Uptime; s.open.AwaitsDisk() {
			e.pollDisk()
		}
	case pressed:
		e.wakeBy(0)
	default:
		s.upkeepAt = e.now.Uptime + pause
		e.wakeBy(s.upkeepAt)
	}
}

// forgetUnowned drops the partitions that are deleted, or have gone to other relays
// for good. A relay that is merely cut off keeps them: it may hold all that is left
// of a record.
func (e *Engine) forgetUnowned() {
	const keepFor, keepDeletedFor, keepWithoutRoomFor, catalogLasts = 2 * time.Minute, 5 * time.Second, time.Second, 10 * time.Second
	s := &e.store
	earlier := s.unownedSince
	s.unownedSince = map[*partition.Partition]time.Duration{}
	if e.catalog.At == 0 || e.since(e.catalogAt) > catalogLasts {
		return
	}
	roles := e.roles()
	s.open.Forget(func(p *partition.Partition) bool {
		name, exists := e.topicNames[p.TopicID()]
		claimed := slices.ContainsFunc(e.topics, func(t *topic) bool { return t.ID == p.TopicID() && t.claim(p.Number()) != nil })
		if _, assigned := roles[catalog.TopicPartition{Topic: name, Partition: p.Number()}]; claimed || exists && (e.member.state != joined || assigned) {
			return false
		}
		since, known := earlier[p]
		if !known {
			since = e.now.Uptime
		}
		s.unownedSince[p] = since
		unowned := e.since(since)
		return unowned > keepFor || !exists && unowned > keepDeletedFor || unowned >= keepWithoutRoomFor && s.open.ShortOfRoom()
	})
}
