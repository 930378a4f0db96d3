package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// laneID names one of two lanes of transactions. Partitions whose writes are slow or
// fail go in their own, so that they hold up no others.
type laneID uint8

const (
	fastLane laneID = iota
	slowLane
)

// perLane is how many transactions a lane has in flight as a rule. With two, one is
// planned while the other is written.
const perLane = kafka.ProducerCount / 2

// room returns how many more transactions a lane may start for partitions with a backlog,
// and for the others. Over a network a transaction mostly waits, so a peak in the fast lane
// may use every producer but one, which is for whatever else comes due.
func (e *Engine) room(id laneID) (backlogs, others int) {
	l := &e.scheduler.lanes[id]
	backlogs, others = perLane-l.inFlight, perLane-l.inFlight
	if id == fastLane && e.isRemote() {
		if backlogs = min(kafka.ProducerCount-1-l.full, e.scheduler.idleProducers); l.full > 0 {
			others = 1 - (l.inFlight - l.full)
		}
	}
	return max(backlogs, 0), max(others, 0)
}

const (
	// A checkpoint with no records is refused if it follows a transaction closely.
	checkpointOnlyGap = 100 * time.Millisecond
	checkpointEvery   = time.Second

	lastBackupsTimeout = 3 * time.Second
)

// scheduler decides when a transaction starts, and which partitions are in it.
type scheduler struct {
	lanes    [2]lane
	window   throughputWindow
	inFlight map[catalog.TopicPartition]bool

	idleProducers int
	everOpened    bool

	// No transaction starts before any of these.
	intervalEnd, backoffEnd, throttleEnd time.Duration

	lastEnded    time.Duration
	checkpointAt time.Duration // when every partition next joins, if only to move its checkpoint
	failures     int           // in a row
	failing      spell
	refused      bool // the last failure was the group's refusal of a commit

	stopping, stopped    bool
	stoppingAt           time.Duration
	lastAsked, lastTried bool // of the last backups

	committed, aborted, unknown int64
	throttledUntil, throttled   time.Duration
}

// flight is what the engine keeps of a transaction until it ends.
type flight struct {
	lane          laneID
	store         *partition.StateStore
	claims        []*claim // one for each part
	batches       []*partition.Batch
	began         time.Duration
	bytes, writes int
	full          bool // its size was the limit
}

func newScheduler(settings *Settings) scheduler {
	first := lane{limitBytes: settings.firstTransactionBytes()}
	return scheduler{lanes: [2]lane{first, first}, inFlight: map[catalog.TopicPartition]bool{}}
}

// schedule starts a transaction if one is due, and returns when the next may be.
func (e *Engine) schedule() (at time.Duration) {
	s := &e.scheduler
	if s.stopping {
		return e.commitLastCheckpoints()
	}
	if s.idleProducers == 0 || e.member.state != joined {
		return Forever
	}
	if notBefore := max(s.backoffEnd, s.throttleEnd); e.now.Uptime < notBefore {
		return max(notBefore, s.intervalEnd)
	}
	if e.now.Uptime < s.intervalEnd {
		e.backUpEarly()
		return s.intervalEnd
	}

	var due [2][]*claim
	var idle []*claim
	wakeMs := int64(partition.Never)
	checkpoints := e.now.Uptime >= s.checkpointAt
	for c := range e.claims() {
		if !c.resumed || c.inFlight || c.role == partition.Standby {
			continue
		}
		if ms := c.WakeAt(e.nowMs); ms <= e.nowMs {
			due[c.lane()] = append(due[c.lane()], c)
		} else if wakeMs = min(wakeMs, ms); checkpoints {
			idle = append(idle, c)
		}
	}
	// The slow lane goes first. It is seldom free, so it cannot starve the other.
	lane := slowLane
	if len(due[slowLane]) == 0 || s.lanes[slowLane].inFlight == perLane || s.idleProducers == 1 && len(due[fastLane]) > 0 && s.lanes[slowLane].inFlight > 0 {
		lane = fastLane
	}
	claims, hasRoom := e.admit(lane, due[lane])
	switch expected := e.barriersExpectedBy(s.lanes[fastLane].lastTook); {
	case !hasRoom:
		return e.uptimeAt(wakeMs)
	case len(claims) > 0 && e.now.Uptime < expected:
		return expected // what the answer clears should not miss this transaction
	case lane == slowLane, len(claims) == 0 && (len(s.inFlight) > s.lanes[slowLane].partitions || e.since(s.lastEnded) < checkpointOnlyGap):
		checkpoints, idle = false, nil
	}

	started := e.transact(lane, e.choose(lane, claims), idle)
	if checkpoints {
		if s.checkpointAt = e.now.Uptime + checkpointOnlyGap; started {
			s.checkpointAt = e.now.Uptime + checkpointEvery
		}
	}
	if started || len(claims) > 0 {
		return max(s.intervalEnd, e.now.Uptime)
	}
	return e.uptimeAt(wakeMs)
}

// admit returns the due claims that a lane has room for, and whether it has any room for them.
// The others may always join those with a backlog.
func (e *Engine) admit(lane laneID, due []*claim) (admitted []*claim, hasRoom bool) {
	backlogs, others := e.room(lane)
	if backlogs == 0 {
		due = slices.DeleteFunc(due, (*claim).hasBacklog)
	}
	return due, others > 0 || slices.ContainsFunc(due, (*claim).hasBacklog)
}

func (c *claim) hasBacklog() bool { return c.fills > 0 }

// inPeak reports that some partition has filled its part of a transaction, and may have more that is due.
func (e *Engine) inPeak() bool {
	for c := range e.claims() {
		if c.hasBacklog() && c.resumed && c.lane() == fastLane && (c.inFlight || c.WakeAt(e.nowMs) <= e.nowMs) {
			return true
		}
	}
	return false
}

// backUpEarly keeps a long commit interval from delaying backups, and so commands.
func (e *Engine) backUpEarly() {
	s := &e.scheduler
	if _, room := e.room(fastLane); s.intervalEnd-e.now.Uptime < Tick || room == 0 {
		return
	}
	var owing []*claim
	for c := range e.claims() {
		if c.resumed && !c.inFlight && c.role == partition.Active && c.BackupAt(e.nowMs) <= e.nowMs {
			owing = append(owing, c)
		}
	}
	intervalEnd := s.intervalEnd
	e.transact(fastLane, nil, owing)
	s.intervalEnd = intervalEnd
}

// choose returns the claims for a lane's next transaction, those first that have
// waited longest.
func (e *Engine) choose(lane laneID, due []*claim) []*claim {
	slices.SortStableFunc(due, func(a, b *claim) int { return cmp.Compare(a.servedAt, b.servedAt) })
	if lane == fastLane {
		// Those with a backlog go last, and so get what the others leave of their shares.
		slices.SortStableFunc(due, func(a, b *claim) int { return cmp.Compare(a.fills, b.fills) })
		return due
	}
	if due[0].bisection.limit > 0 {
		return due[:1]
	}
	// A request that is slow for one topic is slow for all that share it. Taking half
	// of the topics at a time finds out those that are not to blame.
	due = slices.DeleteFunc(due, func(c *claim) bool { return c.bisection.limit > 0 })
	var topics []*topic
	for _, c := range due {
		if !slices.Contains(topics, c.topic) {
			topics = append(topics, c.topic)
		}
	}
	topics = topics[:(len(topics)+1)/2]
	return slices.DeleteFunc(due, func(c *claim) bool { return !slices.Contains(topics, c.topic) })
}

// transact starts one transaction, if the claims have anything for one. Those that
// are due share it. Those that are idle join only to move their checkpoints.
func (e *Engine) transact(lane laneID, due, idle []*claim) (started bool) {
	if len(due)+len(idle) == 0 {
		return false
	}
	s, l := &e.scheduler, &e.scheduler.lanes[lane]
	t := &Transact{
		Transaction: kafka.Transaction{Generation: e.member.generation, Catalog: e.catalog, Stall: e.stallTimeout(lane)},
		flight:      flight{lane: lane, store: e.store.open, began: e.now.Uptime},
	}
	if e.isRemote() {
		t.RoundTrip = e.roundTrip
	}
	// In a peak, some of the partitions fill this transaction and leave the rest to the next.
	backlogs := 0
	for _, c := range due {
		backlogs += c.fills
	}
	room, roomForOthers := e.room(lane)
	if backlogs == 0 {
		backlogs, room = len(due), roomForOthers // a peak may be about to begin
	}
	starting := max(min(room, backlogs), 1)
	sharers := len(due) - backlogs*(starting-1)/starting
	writes, _ := e.largestTransaction()
	bytes := e.transactionBytes(l, starting)
	rateSharers := map[*topic]int{}
	for _, c := range due {
		if c.topic.rate != nil {
			rateSharers[c.topic]++
		}
	}
	for i, c := range due {
		if t.writes >= writes || t.bytes >= bytes {
			break
		}
		shares := max(sharers-i, 1)
		limit := partition.Limit{
			Writes: max((writes-t.writes)/shares, 1), Bytes: max((bytes-t.bytes)/shares, 1), Deliveries: math.MaxInt, CheckpointOnly: idle != nil,
		}
		if c.bisection.limit > 0 {
			limit.Writes = min(limit.Writes, c.bisection.limit)
		}
		if n := rateSharers[c.topic]; n > 0 {
			limit.Deliveries, rateSharers[c.topic] = (int(c.topic.rate.TokensAt(e.rateClock()))+n-1)/n, n-1
		}
		e.addPart(t, c, limit)
	}
	for _, c := range idle {
		e.addPart(t, c, partition.Limit{CheckpointOnly: true, Last: s.stopping})
	}
	// A store that has failed can make a partition look empty.
	if len(t.Parts) == 0 || e.store.open.Err() != nil {
		return false
	}

	for _, c := range t.claims {
		c.inFlight, s.inFlight[c.tp] = true, true
	}
	s.idleProducers--
	l.count(t, 1)
	if lane == fastLane && !e.inPeak() {
		// Records come due as a millisecond starts, so the interval ends there too.
		s.intervalEnd = e.now.Uptime + e.settings.CommitInterval - time.Duration(e.now.Wall.Nanosecond())%time.Millisecond
	}
	e.send(t)
	return true
}

func (e *Engine) addPart(t *Transact, c *claim, limit partition.Limit) {
	batch := c.Plan(e.nowMs, limit, &validator{Engine: e, topic: c.topic})
	if batch == nil {
		return
	}
	if c.topic.rate != nil {
		c.topic.rate.AllowN(e.rateClock(), batch.Deliveries)
	}
	if len(batch.Writes) > 0 {
		c.servedAt = e.now.Uptime
		if c.fills = 0; len(batch.Writes) >= limit.Writes || batch.Bytes >= limit.Bytes {
			c.fills, t.full = 1, true
		}
	}
	if batch.Backups > 0 {
		c.probe = probe{broker: e.catalog.Leader(c.tp), sent: e.now.Uptime}
	}
	_, epoch := c.Position()
	t.Parts = append(t.Parts, kafka.Part{TopicPartition: c.tp, Writes: batch.Writes, Result: batch.Result, LeaderEpoch: epoch})
	t.claims, t.batches = append(t.claims, c), append(t.batches, batch)
	t.writes, t.bytes = t.writes+len(batch.Writes), t.bytes+batch.Bytes
}

// commitLastCheckpoints leaves backups that settle all that was delivered. It also saves
// the next owners some reading, and makes `kdelay status` exact while no relay runs.
//
// It tries again for a while, since relays that stop together cause rebalances, which
// refuse commits and bring partitions whose last owner left no backup.
func (e *Engine) commitLastCheckpoints() (at time.Duration) {
	s := &e.scheduler
	if len(s.inFlight) > 0 || s.stopped {
		return Forever
	}
	var claims []*claim
	owed := 0
	for c := range e.claims() {
		if c.resumed {
			if claims = append(claims, c); !s.lastAsked {
				c.BackUpSoon()
			}
		}
		if c.role == partition.Active && (!c.resumed || c.OwesBackup()) {
			owed++
		}
	}
	s.lastAsked = true
	giveUpAt := s.stoppingAt + lastBackupsTimeout
	switch notBefore := s.lastEnded + checkpointOnlyGap; {
	case s.lastTried && owed == 0:
		s.stopped = true
	case s.lastTried && e.now.Uptime >= giveUpAt:
		s.stopped = true
		e.log.Warn("stopping without a last backup of some partitions; if the group's commits are lost before a relay runs again, their last seconds are repeated", "partitions", owed)
	case e.now.Uptime < notBefore:
		return notBefore
	default:
		s.lastTried = true
		if s.idleProducers == 0 || e.member.state != joined || !e.transact(fastLane, nil, claims) {
			if s.stopped = owed == 0; !s.stopped {
				return giveUpAt
			}
		}
	}
	return Forever
}

// Stopped reports, after a [Stop], that nothing is in flight and nothing more will be.
func (e *Engine) Stopped() bool {
	s := &e.scheduler
	return s.stopping && (s.stopped || e.store.open == nil) && len(s.inFlight) == 0
}
