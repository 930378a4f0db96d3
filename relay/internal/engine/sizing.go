package engine

import (
	"fmt"
	"time"

	"example.com/kdelay/relay/internal/kafka"
)

// lane is the transactions of one kind of partition.
type lane struct {
	// Of the transactions in flight: how many, how many of those are full, and what they hold.
	inFlight, full, partitions, bytes int

	limitBytes int
	measured   bool // the limit has been lowered by how long a transaction took
	lastTook   time.Duration
}

// count takes a transaction that starts (1) or ends (-1).
func (l *lane) count(t *Transact, sign int) {
	l.inFlight, l.partitions, l.bytes = l.inFlight+sign, l.partitions+sign*len(t.claims), l.bytes+sign*t.bytes
	if t.full {
		l.full += sign
	}
}

// slowAck is the time to acknowledge from which a partition goes in the slow lane,
// beyond the round trips that the network explains.
const slowAck = 200 * time.Millisecond

// largestTransaction returns the bounds of any transaction. Over a network its requests
// cost more than its records, so it may be larger.
func (e *Engine) largestTransaction() (writes, bytes int) {
	const farAway = 20 * time.Millisecond
	writes, bytes = e.settings.MaxTransactionWrites, e.settings.MaxTransactionBytes
	switch {
	case e.roundTrip >= farAway:
		return 6 * writes, 2 * bytes
	case e.isRemote():
		return 3 * writes, bytes
	}
	return writes, bytes
}

// stallTimeout returns how long a transaction may go with no acknowledgement. The
// fast lane soon gives up, to let go of the partitions that are not to blame.
func (e *Engine) stallTimeout(id laneID) time.Duration {
	if id == fastLane {
		return min(3*time.Second, e.settings.TransactionTimeout)
	}
	return e.settings.TransactionTimeout
}

// firstTransactionBytes is a size that needs no evidence of what Kafka can take.
func (s *Settings) firstTransactionBytes() int { return max(s.MaxTransactionBytes/32, 1) }

// transactionBytes returns the size of a lane's next transaction, which is the first of
// so many that are about to start.
//
// A quota gives no warning: it allows a burst of its whole window, and then delays
// by as much as was over. So all that is in flight is also kept to a part of what the last
// window took. Under any quota that allowed as much, that part fits the timeout.
func (e *Engine) transactionBytes(l *lane, starting int) int {
	least := e.settings.firstTransactionBytes()
	unproven, share := 2*least, 1.0/2
	if e.isRemote() && e.scheduler.throttled == 0 {
		unproven, share = 16*least, 2.0/3 // each step of growing costs round trips
		if !l.measured {
			l.limitBytes = max(l.limitBytes, unproven)
		}
	}
	share *= float64(min(e.settings.TransactionTimeout, quotaWindow)) / float64(quotaWindow)
	proven := int(float64(e.scheduler.window.bytes(e.now.Uptime)) * share)
	return min(l.limitBytes, max((max(proven, unproven)-l.bytes)/starting, least))
}

// resize sets a lane's limit by how long a transaction took to commit. Only the time
// from a partition's first acknowledgement to its last grows with the size. That may
// take a quarter of what the rest leaves of the timeout.
func (e *Engine) resize(t *Transact, produced []kafka.Produced) {
	l, took, timeout := &e.scheduler.lanes[t.lane], e.since(t.began), e.settings.TransactionTimeout
	l.lastTook = min(took, slowAck)
	e.scheduler.window.add(e.now.Uptime, t.bytes)
	var streaming time.Duration
	for _, to := range produced {
		streaming = max(streaming, to.LastAck-to.FirstAck)
	}
	if t.full && took < timeout/3 {
		_, largest := e.largestTransaction()
		l.limitBytes = min(max(l.limitBytes, 2*t.bytes), largest)
	}
	if spare := (timeout - (took - streaming)) / 4; streaming > spare/4 && streaming > 0 {
		l.measured = true
		l.limitBytes = min(l.limitBytes, max(int(float64(t.bytes)*float64(spare)/float64(streaming)), t.bytes/4, 1))
	}
}

// shrink follows a transaction that did not fit its time.
func (e *Engine) shrink(t *Transact) {
	l := &e.scheduler.lanes[t.lane]
	l.limitBytes, l.measured = max(min(l.limitBytes, t.bytes/4), 1), true
}

// quotaWindow is about the span over which brokers measure a client's rate.
const quotaWindow = 10 * time.Second

// throughputWindow counts the bytes committed in each of the last seconds.
type throughputWindow [quotaWindow / time.Second]struct {
	second time.Duration
	bytes  int
}

func (w *throughputWindow) add(now time.Duration, bytes int) {
	second := now.Truncate(time.Second)
	slot := &w[int(now/time.Second)%len(w)]
	if slot.second != second {
		slot.second, slot.bytes = second, 0
	}
	slot.bytes += bytes
}

func (w *throughputWindow) bytes(now time.Duration) (total int) {
	for _, slot := range w {
		if now-slot.second < quotaWindow {
			total += slot.bytes
		}
	}
	return total
}

// throttled waits out a producer's delay between transactions, where it cannot
// make one time out.
func (e *Engine) throttled(event *Throttled) {
	const noticeable = 100 * time.Millisecond
	s, until := &e.scheduler, e.now.Uptime+event.Delay
	s.throttled += max(0, until-max(e.now.Uptime, s.throttledUntil))
	s.throttledUntil = max(s.throttledUntil, until)
	what := "reads"
	if event.Producer {
		what, s.throttleEnd = "writes", max(s.throttleEnd, until)
	}
	if event.Delay >= noticeable {
		e.raise(ProblemKafka, "", "quota on "+what, event.Delay+5*time.Second, fmt.Sprintf(
			"a quota throttles the relay's %s, last by %s, so records can be late; raise the quota of its user or its client id", what, event.Delay.Round(time.Millisecond)))
	}
}
