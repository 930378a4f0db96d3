package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// The engine goes by the earlier of its own clock and those of the brokers that lead
// its partitions. A broker tells its time by the timestamp that it gives a backup, and
// from then on the uptime keeps it. So a delivery needs no request for that.

const (
	// clockSlack is how far a broker's clock may be behind before the engine goes by it.
	// Where a measurement is too rough to tell, the engine is at most clockTolerance ahead.
	clockSlack, clockTolerance = 500 * time.Millisecond, 950 * time.Millisecond
	// clockAlarm is the difference that is a problem.
	clockAlarm = 2 * time.Second
	// A measurement lasts for clockLasts. It is renewed clockLead before a delivery needs
	// that, and every clockRecheck while it holds records back.
	clockLasts, clockLead, clockRecheck = 10 * time.Minute, 2 * time.Second, 10 * time.Second
)

// clocks is what the engine knows of the brokers' time.
type clocks struct {
	brokers map[int32]*brokerClock
	// wallBase is the wall clock less the uptime, which changes only when the former steps.
	wallBase time.Time
	// lag is how far the engine's time is behind the wall clock, and ahead how far every
	// broker's is ahead of it.
	lag, ahead time.Duration
	believed   time.Time // the brokers' time at uptime 0, by the two
}

// brokerClock is one measurement. The broker's clock read between earliest and latest at uptime 0.
type brokerClock struct {
	earliest, latest time.Time
	told             bool          // or else its topics have the producers' timestamps
	at, askedAt      time.Duration // the latter also counts backups that told no time
	outdated         bool          // the wall clock has stepped since
}

// lagBehind returns how far a wall clock must be put back, to be safely on the broker's time.
func (b *brokerClock) lagBehind(wallBase time.Time) time.Duration {
	if wallBase.Sub(b.latest) > clockSlack {
		return wallBase.Sub(b.earliest)
	}
	return max(0, wallBase.Sub(b.earliest)-clockTolerance)
}

// probe is a backup that is on its way to a broker.
type probe struct {
	broker        int32
	sent, written time.Duration // written is 0 until its transaction has ended
}

func (e *Engine) setTime(now Time) {
	c, base := &e.clocks, now.Wall.Add(-now.Uptime)
	if base.Sub(c.wallBase).Abs() > clockSlack {
		c.wallBase = base
		for _, b := range c.brokers {
			b.outdated = true // a machine that was suspended has lost some uptime
		}
	}
	lag, ahead, told := time.Duration(0), Forever, false
	for _, b := range c.brokers {
		if b.told {
			lag, ahead, told = max(lag, b.lagBehind(base)), min(ahead, b.earliest.Sub(base)), true
		}
	}
	if !told || ahead <= clockSlack {
		ahead = 0
	}
	// Until the brokers have told otherwise, arrivals are noted by the wall clock.
	believed := base.Add(ahead - lag)
	for _, t := range e.topics {
		if by := believed.Sub(c.believed); by.Abs() > clockSlack {
			t.CorrectTimes(by.Milliseconds(), (ahead - c.ahead).Milliseconds())
		}
		t.BrokerAheadMs = ahead.Milliseconds()
	}
	c.lag, c.ahead, c.believed = lag, ahead, believed
	e.now, e.nowMs = now, now.Wall.Add(-lag).UnixMilli()
}

// uptimeAt returns the uptime at which the engine's time will reach a millisecond.
func (e *Engine) uptimeAt(ms int64) time.Duration {
	const centuryMs = 100 * 365 * 86_400_000
	if ms > e.nowMs+centuryMs {
		return Forever
	}
	return e.now.Uptime + time.UnixMilli(max(ms, e.nowMs)).Sub(e.now.Wall.Add(-e.clocks.lag))
}

// takeStamps measures by the backups that have been read back.
func (e *Engine) takeStamps() {
	for c := range e.claims() {
		if stamp := c.TakeStamp(); stamp != nil {
			e.measure(c.probe, stamp)
			e.setTime(e.now)
		}
	}
}

func (e *Engine) measure(p probe, stamp *partition.Stamp) {
	if p.written == 0 {
		p.written = e.now.Uptime
	}
	stamped := time.UnixMilli(stamp.Ms)
	next := &brokerClock{earliest: stamped.Add(-p.written), latest: stamped.Add(time.Millisecond - p.sent), told: stamp.ByBroker, at: e.now.Uptime, askedAt: e.now.Uptime}
	switch last := e.clocks.brokers[p.broker]; {
	case last == nil || !last.told || last.outdated || e.since(last.at) >= clockLasts:
	case !next.told:
		last.askedAt = e.now.Uptime // another topic has told its time
		return
	case !next.earliest.After(last.latest) && !next.latest.Before(last.earliest):
		// A slow transaction must not loosen what a quick one has shown.
		next.earliest = slices.MaxFunc([]time.Time{next.earliest, last.earliest}, time.Time.Compare)
		next.latest = slices.MinFunc([]time.Time{next.latest, last.latest}, time.Time.Compare)
	}
	e.clocks.brokers[p.broker] = next
}

// tendClocks holds a partition's deliveries until its leader's time is known (clock-before-delivery).
func (e *Engine) tendClocks() {
	anyWork := int64(partition.Never) // a clock that lags holds back every partition
	for c := range e.claims() {
		if e.clocks.lag > 0 && c.resumed && c.role == partition.Active {
			anyWork = min(anyWork, c.NextWork())
		}
	}
	for c := range e.claims() {
		if c.AwaitsClock = false; !c.resumed || c.role != partition.Active || e.settings.ProducerTimestamps || c.Checkpoint().Epoch == 0 || c.Rescuing() {
			continue
		}
		b := e.clocks.brokers[e.catalog.Leader(c.tp)]
		c.AwaitsClock = b == nil || b.outdated || e.since(b.at) > clockLasts
		switch at := e.measuresAt(c, b, anyWork); {
		case c.AwaitsStamp() || c.inFlight:
		case at <= e.now.Uptime:
			c.BackUpSoon()
		case at != Forever:
			e.wakeBy(at)
		}
	}
}

// measuresAt returns when a partition should next tell its leader's time. That is never
// for an idle relay whose clock is right.
func (e *Engine) measuresAt(c *claim, b *brokerClock, anyWork int64) time.Duration {
	if b == nil || b.outdated {
		return 0
	}
	at := min(max(b.at+clockLasts-clockLead, b.askedAt+clockRecheck), b.at+clockLasts)
	if e.skewOf(b).Abs() > clockAlarm && e.now.Uptime >= at {
		return at // the broker's may have been put right
	}
	work := c.NextWork()
	if position, _ := c.Position(); c.AwaitsClock && position > c.Checkpoint().Read {
		work = 0 // or what it has read would count as unread until something is due
	}
	if e.holdsBack(b) {
		at, work = min(at, b.askedAt+clockRecheck), min(work, anyWork)
	}
	if e.uptimeAt(work) == Forever {
		return Forever
	}
	return max(at, e.uptimeAt(work)-e.clocks.lag-clockLead)
}

// noteProbe narrows down when a batch's backup was stamped.
func (e *Engine) noteProbe(c *claim, outcome *kafka.Outcome) {
	c.probe.written = e.now.Uptime
	if at := slices.IndexFunc(outcome.Produced, func(p kafka.Produced) bool { return p.TopicPartition == c.tp }); at >= 0 {
		c.probe.written -= max(0, outcome.Took-outcome.Produced[at].LastAck)
	}
	if c.AwaitsClock {
		e.pollSoon()
	}
}

// holdsBack reports that a measurement makes records wait, if only because it is rough.
func (e *Engine) holdsBack(b *brokerClock) bool {
	return b.told && b.lagBehind(e.now.Wall.Add(-e.now.Uptime)) > 0
}

// skewOf returns how far the wall clock is surely ahead of a broker's, or behind it.
func (e *Engine) skewOf(b *brokerClock) time.Duration {
	if base := e.now.Wall.Add(-e.now.Uptime); b.told {
		return max(base.Sub(b.latest), min(base.Sub(b.earliest), 0))
	}
	return 0
}

// forgetClocks drops those of brokers that lead no partition of this relay any more.
func (e *Engine) forgetClocks() {
	leaders := map[int32]bool{}
	for c := range e.claims() {
		leaders[e.catalog.Leader(c.tp)] = leaders[e.catalog.Leader(c.tp)] || c.role == partition.Active
	}
	maps.DeleteFunc(e.clocks.brokers, func(broker int32, b *brokerClock) bool {
		stale := e.since(b.at) > clockRecheck && (e.skewOf(b).Abs() > clockSlack || e.since(b.at) > clockLasts)
		return !leaders[broker] && (stale || e.holdsBack(b))
	})
}

func (e *Engine) noteClocks() {
	for _, broker := range slices.Sorted(maps.Keys(e.clocks.brokers)) {
		skew := e.skewOf(e.clocks.brokers[broker])
		if skew.Abs() <= clockAlarm {
			continue
		}
		way := "ahead of"
		if skew < 0 {
			way = "behind"
		}
		e.note(ProblemClock, "", fmt.Sprint(broker), fmt.Sprintf(
			"this machine's clock is %s %s that of broker %d; records leave by the earlier of the two, so they are late if that is the wrong one; set both clocks by NTP",
			skew.Abs().Round(100*time.Millisecond), way, broker))
	}
}
