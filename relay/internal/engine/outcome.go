package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// bisection is the search for a record that Kafka refuses. It fails its whole
// batch, so its partition gets transactions of its own, each half as large as the
// last that failed, until the record is alone in one.
type bisection struct {
	limit int // of writes in a batch; 0 when there is no search
	left  int // writes that may still hide a bad one
}

func (b *bisection) cleared(writes int) {
	if b.left -= writes; b.left <= 0 {
		*b = bisection{}
	}
}

func (e *Engine) producerOpened(err error) {
	s := &e.scheduler
	if err == nil {
		s.idleProducers, s.everOpened = s.idleProducers+1, true
		e.resolve(ProblemKafka, "", "producer")
	} else if s.idleProducers == 0 && len(s.inFlight) == 0 {
		e.raise(ProblemKafka, "", "producer", 30*time.Second,
			"the relay cannot start a producer: "+connect.Describe(err)+"; brokers without transactions need --guarantee at-least-once")
	}
}

// transactionEnded gives a transaction's outcome to its partitions, and learns from it.
func (e *Engine) transactionEnded(t *Transact, outcome *kafka.Outcome) {
	s := &e.scheduler
	s.lanes[t.lane].count(t, -1)
	if s.lastEnded = e.now.Uptime; !outcome.ProducerLost {
		s.idleProducers++
	}
	e.assignLanes(t, outcome)
	switch outcome.Result {
	case kafka.Committed:
		s.committed, s.failures, s.failing = s.committed+1, 0, spell{}
		e.resolve(ProblemKafka, "", "transactions")
		e.resize(t, outcome.Produced)
		e.targets.acknowledged(outcome.Produced)
	case kafka.Aborted:
		if s.aborted++; !e.classifyFailures(t, outcome.Produced) {
			e.backOff(outcome)
		}
	case kafka.Unknown:
		if s.unknown++; e.since(t.began) > e.settings.TransactionTimeout/2 {
			e.shrink(t)
		}
		e.refreshCatalog()
		e.backOff(outcome)
	}
	for i := range t.claims {
		e.endBatch(t, i, outcome)
	}
}

func (e *Engine) endBatch(t *Transact, i int, outcome *kafka.Outcome) {
	c, batch, result := t.claims[i], t.batches[i], outcome.Result
	c.inFlight, batch.Result = false, t.Parts[i].Result
	delete(e.scheduler.inFlight, c.tp)
	switch result {
	case kafka.Committed:
		c.topic.counters.count(batch.Writes, e.nowMs)
		if batch.Backups > 0 {
			e.noteProbe(c, outcome)
		}
		c.bisection.cleared(len(batch.Writes))
	case kafka.Unknown:
		c.unknown = newCounters()
		c.unknown.count(batch.Writes, e.nowMs)
	}
	if t.store != e.store.open {
		return // it has failed since
	}
	revoked := false
	switch result {
	case kafka.Committed:
		revoked = batch.Commit()
	case kafka.Aborted:
		batch.Abort()
	case kafka.Unknown:
		batch.CommitUnknown()
		revoked = true
	}
	if !c.resumed {
		c.Revoke()
	} else if revoked {
		e.suspend(c, 0)
	}
}

// assignLanes puts each partition in the lane that suits its slowest destination.
// It stays in the slow lane until that topic is quick again, or long unused.
func (e *Engine) assignLanes(t *Transact, outcome *kafka.Outcome) {
	const forgetAfter = time.Minute
	var slow map[catalog.TopicPartition]bool
	for _, to := range outcome.Produced {
		if to.LastAck >= slowAck+3*e.roundTrip || to.Err != nil && kafka.ClassOf(to.Err) == kafka.PartitionError {
			if slow == nil {
				slow = map[catalog.TopicPartition]bool{}
			}
			slow[to.TopicPartition] = true
		}
	}
	for i, c := range t.claims {
		writes := t.Parts[i].Writes
		at := -1
		if slow != nil {
			at = slices.IndexFunc(writes, func(w partition.Write) bool { return slow[w.To()] })
		}
		if at >= 0 {
			c.slowTopic, c.slowAt = writes[at].Record.Topic, e.now.Uptime
		} else if c.slowTopic != "" && outcome.Result == kafka.Committed {
			if e.since(c.slowAt) > forgetAfter || slices.ContainsFunc(writes, func(w partition.Write) bool { return w.Record.Topic == c.slowTopic }) {
				c.slowTopic = ""
			}
		}
	}
}

func (c *claim) lane() laneID {
	if c.slowTopic != "" || c.bisection.limit > 0 {
		return slowLane
	}
	return fastLane
}

// classifyFailures keeps what failed out of the next transactions, and reports
// whether every failure was a record's or a partition's.
func (e *Engine) classifyFailures(t *Transact, produced []kafka.Produced) (explained bool) {
	unexplained, timedOut := false, false
	for _, to := range produced {
		if to.Err == nil {
			continue
		}
		e.examine(to.Topic)
		e.refreshCatalog()
		switch class := kafka.ClassOf(to.Err); {
		case class == kafka.RecordError:
			e.bisect(t, to)
		case class != kafka.PartitionError:
			unexplained = true
		case !errors.Is(to.Err, kafka.ErrNotAcknowledged):
			e.targets.failed(to.TopicPartition, to.Err, e.now.Uptime)
		default:
			// It may be slow and not down. The slow lane, and then smaller transactions, will tell.
			if timedOut = true; t.lane == slowLane && to.LastAck == 0 && t.bytes <= e.settings.firstTransactionBytes()*2 {
				e.targets.failed(to.TopicPartition, to.Err, e.now.Uptime)
			}
			e.noteTimeout(t, to)
		}
		explained = true
	}
	if timedOut && (t.lane == slowLane || e.since(t.began) >= e.settings.TransactionTimeout) || unexplained && e.since(t.began) > e.settings.TransactionTimeout/2 {
		e.shrink(t)
	}
	return explained && !unexplained
}

func (e *Engine) noteTimeout(t *Transact, to kafka.Produced) {
	for i, c := range t.claims {
		if slices.ContainsFunc(t.Parts[i].Writes, func(w partition.Write) bool { return w.To() == to.TopicPartition }) {
			e.raise(ProblemTarget, c.tp.Topic, to.Topic, e.settings.TransactionTimeout+2*time.Second, fmt.Sprintf(
				"records of %s are waiting: partition %d of %s did not acknowledge them within %s; check its brokers, and raise --transaction-timeout if they are merely slow",
				c.tp.Topic, to.Partition, to.Topic, e.since(t.began).Round(100*time.Millisecond)))
		}
	}
}

func (e *Engine) bisect(t *Transact, to kafka.Produced) {
	refused := make(map[*kgo.Record]bool, len(to.Refused))
	for _, record := range to.Refused {
		refused[record] = true
	}
	for i, c := range t.claims {
		writes := t.Parts[i].Writes
		at := slices.IndexFunc(writes, func(w partition.Write) bool { return refused[w.Record] })
		if at < 0 {
			continue
		}
		c.bisection.left = max(c.bisection.left, len(writes))
		// A record can need two writes, so a batch with a limit of one may hold two.
		if len(refused) > 1 && c.bisection.limit != 1 {
			c.bisection.limit = max(len(writes)/2, 1)
			continue
		}
		detail := fmt.Sprintf("%s refused the record (%v); change the record, or that topic's settings such as max.message.bytes", to.Topic, to.Err)
		c.Refuse(writes[at], detail, e.nowMs)
		if c.bisection.limit = c.bisection.left; writes[at].Kind == partition.DeadLetter {
			e.stopOnDeadLetter(c.topic, detail, 6*time.Second)
		}
	}
}

func (e *Engine) stopOnDeadLetter(t *topic, detail string, lasts time.Duration) {
	e.raise(ProblemDeadLetters, t.Name, "", lasts, fmt.Sprintf("a partition of %s has stopped at a dead letter that cannot be written: %s", t.Name, detail))
}

// backOff follows a failure that no record or partition explains.
func (e *Engine) backOff(outcome *kafka.Outcome) {
	s := &e.scheduler
	e.log.Info("a transaction did not commit, and its records are tried again", "outcome_known", outcome.Result == kafka.Aborted, "cause", connect.Describe(outcome.Err))
	s.failures, s.refused = s.failures+1, errors.Is(outcome.Err, kafka.ErrCommitRefused)
	s.backoffEnd = e.now.Uptime + time.Duration(min(s.failures*s.failures, 50))*10*time.Millisecond
	if s.failing.lasted(e.now) > 5*time.Second {
		e.raise(ProblemKafka, "", "transactions", 2*e.settings.TransactionTimeout, "transactions keep failing: "+connect.Describe(outcome.Err))
	}
}
