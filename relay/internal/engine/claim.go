package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// claim is an assigned partition, active or standby. It first waits to be resumed
// from what Kafka holds. That one path serves a new assignment, an unknown outcome,
// retention and truncation alike.
type claim struct {
	*partition.Partition
	topic *topic
	tp    catalog.TopicPartition

	role                      partition.Role // as assigned
	resumed                   bool
	inFlight                  bool
	lookUp                    *LookUp // the one under way
	resumeAt                  time.Duration
	failing                   spell // to resume
	highWatermark, lastStable int64

	// heldAt is the offset of a producer's open transaction at the last poll, or NoOffset.
	heldAt    int64
	blockedAt time.Duration // when reading last stood there
	probe     probe
	resetTo   int64 // where an operator had moved the offset, at resetAt
	resetAt   time.Duration

	takingOver bool // it has been given the last owner's last commit
	followedAt time.Duration
	// ready and caughtUp outlast being resumed again. announced means that the
	// assignor has been told of the latter.
	ready, caughtUp, announced bool
	behind                     int // reviews in a row

	ingest, reload, lookout *kafka.Subscription
	reloadSession           uint64
	reloadAt                time.Duration
	evicting                spell

	slowTopic string // the last that was slow to take its writes, if that may still be so
	slowAt    time.Duration
	servedAt  time.Duration // when it was last in a transaction
	fills     int           // 1 if it then used all of its share, and otherwise 0
	bisection bisection
	unknown   *counters // of its last batch, if the outcome of that is unknown

	forecast forecast
}

// spell is how long something has been so.
type spell struct {
	began time.Duration
	on    bool
}

// lasted notes that it is so now, and returns for how long.
func (s *spell) lasted(now Time) time.Duration {
	if !s.on {
		*s = spell{now.Uptime, true}
	}
	return now.Uptime - s.began
}

// suspend stops a claim, to be resumed after a pause if it is still assigned. With
// a batch in flight, the partition is revoked when that ends.
func (e *Engine) suspend(c *claim, pause time.Duration) {
	e.unsubscribe(&c.ingest)
	e.unsubscribe(&c.reload)
	e.unsubscribe(&c.lookout)
	if c.resumed && !c.inFlight {
		c.Revoke()
	}
	c.resumed, c.takingOver, c.lookUp, c.reloadSession, c.resumeAt = false, false, nil, 0, e.now.Uptime+pause
	e.wakeBy(c.resumeAt)
}

// lookUpClaims asks for what claims need to resume, follow or take over. Each leader has
// its own request, so one that is down holds up only its own partitions.
func (e *Engine) lookUpClaims() {
	var stable, latest byLeader[*claim]
	for c := range e.claims() {
		at := c.resumeAt
		if c.resumed {
			at = e.followsAt(c)
		}
		// An earlier transaction could still commit after the answer.
		if at == Forever || e.scheduler.inFlight[c.tp] {
			continue
		}
		switch leader := e.catalog.Leader(c.tp); {
		case c.lookUp != nil && c.lookUp.Leader == leader:
		case e.now.Uptime < at:
			if !c.resumed || c.role == partition.Active {
				e.wakeBy(at)
			}
		case leader == catalog.NoLeader:
			e.lookUpFailed(c, kerr.LeaderNotAvailable)
		// A busy owner's commit may never be stable. But the store may be ahead of one that is not.
		case c.role == partition.Standby && (c.resumed || c.failing.on && e.since(c.failing.began) > time.Second):
			latest.add(leader, c)
		default:
			stable.add(leader, c)
		}
	}
	e.sendLookUps(stable, true)
	e.sendLookUps(latest, false)
}

func (e *Engine) sendLookUps(groups byLeader[*claim], stable bool) {
	for _, group := range groups {
		request := &LookUp{Leader: group.leader, Queries: map[catalog.TopicPartition]kafka.LogQuery{}, Stable: stable}
		request.then = func(results map[catalog.TopicPartition]kafka.LogResult) { e.lookedUp(request, group.values, results) }
		for _, c := range group.values {
			position, epoch := c.Position()
			c.lookUp, request.Queries[c.tp] = request, kafka.LogQuery{TopicID: c.topic.ID, Position: position, Epoch: epoch}
		}
		e.send(request)
	}
}

func (e *Engine) lookedUp(request *LookUp, claims []*claim, results map[catalog.TopicPartition]kafka.LogResult) {
	for _, c := range claims {
		switch result := results[c.tp]; {
		case c.lookUp != request:
		case result.Err != nil:
			e.lookUpFailed(c, result.Err)
		case c.resumed:
			e.follow(c, request.Queries[c.tp], result.LogState)
		default:
			e.resume(c, result.LogState)
		}
	}
}

func (e *Engine) lookUpFailed(c *claim, err error) {
	failing := c.failing.lasted(e.now)
	// Where a dead relay's open transaction cannot be aborted, it must time out first.
	if failing > e.settings.TransactionTimeout+5*time.Second {
		e.raise(ProblemKafka, c.tp.Topic, "resume", 6*time.Second, fmt.Sprintf("partition %d of %s cannot be taken up: %s", c.tp.Partition, c.tp.Topic, connect.Describe(err)))
	}
	if !errors.Is(err, kerr.UnstableOffsetCommit) {
		e.refreshCatalog()
	} else if c.role == partition.Active {
		e.abortAbandoned()
	}
	c.lookUp, c.resumeAt = nil, e.now.Uptime+min(failing/2+10*time.Millisecond, 250*time.Millisecond)
	e.wakeBy(c.resumeAt)
}

func (e *Engine) resume(c *claim, log partition.LogState) {
	how, err := c.topic.Resume(c.Partition, log, c.role, e.nowMs)
	if c.failing, c.lookUp = (spell{}), nil; err != nil {
		e.noteUnreadable(c, err, 6*time.Second)
		e.suspend(c, 2*time.Second)
		return
	}
	e.noteResumption(c, how)
	e.pollSoon()
	c.heldAt = partition.NoOffset
	c.resumed, c.highWatermark, c.lastStable, c.unknown, c.followedAt = true, log.End, log.End, nil, e.now.Uptime
	if !how.Warm {
		c.ready, c.caughtUp = false, false
	}
	if !c.Rescuing() {
		e.startIngest(c)
	}
}

func (e *Engine) noteResumption(c *claim, how partition.Resumption) {
	log := e.log.With("topic", c.tp.Topic, "partition", c.tp.Partition)
	from, _ := c.Position()
	log.Debug("resumed", "standby", c.role == partition.Standby, "warm", how.Warm, "from", from, "committed", c.Checkpoint().Low)
	if how.Committed && c.unknown != nil {
		c.topic.counters.add(c.unknown)
	}
	if c.role == partition.Standby {
		return // the rest is for the owner to say
	}
	if how.ResetTo != partition.NoOffset {
		c.resetTo, c.resetAt = how.ResetTo, e.now.Uptime
		log.Info("the group's offset was reset, so every record from there on is pending", "offset", how.ResetTo)
	} else if how.Restored {
		log.Warn("the group's commit is gone or the topic was adopted, so the partition goes on from the last checkpoint in its log or in the store")
	}
	if how.TruncatedAt != partition.NoOffset {
		log.Warn("Kafka has truncated the partition; pending records that the store holds are written again", "offset", how.TruncatedAt)
	}
	e.noteLost(c, how.Lost)
}

func (e *Engine) noteLost(c *claim, lost int64) {
	if lost > 0 {
		c.topic.counters.lostOffsets += lost
		e.raise(ProblemRetention, c.tp.Topic, "lost", 10*time.Minute, fmt.Sprintf(
			"Kafka dropped %d offsets of partition %d of %s before the relay could read them, and any pending records among them are lost; raise the topic's retention, and keep unclean leader election off",
			lost, c.tp.Partition, c.tp.Topic))
	}
}
