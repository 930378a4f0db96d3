package relay

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/internal/writer"
)

// The size of a transaction. Larger ones drain a peak faster, but everything
// else that comes due waits for them.
const (
	transactionWrites = 16_000
	transactionBytes  = 8 << 20
)

const (
	// beat is the least time from one transaction's start to the next, which lets a
	// trickle share them. A slow one is thus followed at once.
	beat = 4 * time.Millisecond
	// A checkpoint with no records is refused if it follows a transaction closely.
	loneCheckpointGap = 100 * time.Millisecond
	checkpointEvery   = time.Second
)

// releaser paces transactions.
type releaser struct {
	notBefore    time.Time
	lastEnded    time.Time
	lastTook     time.Duration
	waited       time.Duration // for transactions to end, in all
	checkpointAt time.Time     // when every partition next joins, if only to move its checkpoint
	failures     int           // in a row
	failingSince time.Time
	everOpened   bool

	committed, aborted, unknown int64
}

func (l *loop) openWriters() *writer.Pair {
	return writer.Open(writer.Settings{
		Connect: l.connect, Group: l.config.Group, InstanceID: l.member.instanceID, Member: l.member.client.GroupMetadata,
		Transactional: l.config.Guarantee == ExactlyOnce, TransactionTimeout: l.config.TransactionTimeout, Compression: l.config.Compression,
		Opened: func(err error) { go l.post(func() { l.writerOpened(err) }) },
	})
}

func (l *loop) writerOpened(err error) {
	r := &l.releaser
	switch {
	case err == nil:
		r.everOpened = true
		l.problems.clear(ProblemKafka, "", "writer")
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		l.fatal = fmt.Errorf("the brokers refuse a --transaction-timeout of %s; choose one under their transaction.max.timeout.ms", l.config.TransactionTimeout)
	case !r.everOpened && (errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed)):
		l.fatal = errors.New(connect.Describe(err))
	case !l.writers.Ready():
		l.problems.raise(ProblemKafka, "", "writer", 6*time.Second,
			"the relay cannot start a producer: "+connect.Describe(err)+"; brokers without transactions need --guarantee at-least-once")
	}
}

// release runs the transactions that are due, and returns when the next may be.
func (l *loop) release() (wakeAt int64) {
	r, now := &l.releaser, nowMs()
	if !l.writers.Ready() || !l.member.joined {
		return partition.Never
	}
	if wait := time.Until(r.notBefore); wait > 0 {
		return ceilMs(r.notBefore)
	}
	var due, idle []*claim
	var suspect *claim
	wakeAt = partition.Never
	for _, t := range l.topics {
		for _, c := range t.claims {
			if !c.Owned() {
				continue
			}
			switch at := max(c.WakeAt(now), c.suspicion.notBeforeMs); {
			case at > now && c.suspicion.limit == 0:
				idle = append(idle, c)
				fallthrough
			case at > now:
				wakeAt = min(wakeAt, at)
			case c.suspicion.limit > 0:
				suspect = c
			default:
				due = append(due, c)
			}
		}
	}

	if expected := l.asker.expectedBy(r.lastTook); len(due) > 0 && time.Now().Before(expected) {
		return ceilMs(expected) // what the answer clears should not miss this transaction
	}
	// Bytes can run out before every partition has had its turn.
	rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	lone := !time.Now().Before(r.checkpointAt) && (len(due) > 0 || time.Since(r.lastEnded) >= loneCheckpointGap)
	if !lone {
		idle = nil
	}
	wrote := l.transact(due, idle)
	if lone {
		r.checkpointAt = time.Now().Add(loneCheckpointGap)
		if wrote {
			r.checkpointAt = time.Now().Add(checkpointEvery)
		}
	}
	if suspect != nil && suspect.Owned() && l.writers.Ready() {
		l.transact([]*claim{suspect}, nil)
	}
	if wrote || len(due) > 0 || suspect != nil {
		return ceilMs(r.notBefore)
	}
	return wakeAt
}

// commitLastCheckpoints saves the next owners some reading, and makes `kdelay
// status` exact while no relay runs.
func (l *loop) commitLastCheckpoints() {
	var claims []*claim
	for _, t := range l.topics {
		for _, c := range t.claims {
			if c.Owned() && c.suspicion.limit == 0 {
				claims = append(claims, c)
			}
		}
	}
	if len(claims) > 0 && l.writers.Ready() && l.releaser.failures == 0 {
		time.Sleep(loneCheckpointGap - time.Since(l.releaser.lastEnded))
		l.transact(nil, claims)
	}
}

// transact runs one transaction, if the claims have anything for one. Those that
// are due share it evenly. Those that are idle join only to move their checkpoints.
func (l *loop) transact(due, idle []*claim) (wrote bool) {
	began := time.Now()
	transaction := l.writers.Begin(l.catalog)
	var parts []writer.Part
	var claims []*claim
	writes, bytes := transactionWrites, transactionBytes
	waiting := map[*topic]int{}
	for _, c := range due {
		waiting[c.topic]++
	}
	for i, c := range slices.Concat(due, idle) {
		limit := partition.Limit{CheckpointOnly: i >= len(due) || idle != nil}
		if sharers := len(due) - i; sharers > 0 && bytes > 0 {
			limit.Writes, limit.Bytes, limit.Deliveries = max(writes/sharers, 1), max(bytes/sharers, 1), c.topic.allowance(waiting[c.topic], began)
			waiting[c.topic]--
		}
		if c.suspicion.limit > 0 {
			limit.Writes = c.suspicion.limit
		}
		now := nowMs()
		batch := c.Plan(now, limit, &outlet{loop: l, topic: c.topic, now: now, spin: l.releaser.committed})
		if l.store.ledger.Err() != nil {
			break // a failed store can make a partition look empty
		}
		if batch == nil {
			continue
		}
		if c.topic.rate != nil {
			c.topic.rate.AllowN(began, batch.Deliveries)
		}
		writes, bytes = writes-len(batch.Writes), bytes-batch.Bytes
		parts, claims = append(parts, writer.Part{Topic: c.place.Topic, Batch: batch}), append(claims, c)
		transaction.Add(parts[len(parts)-1])
	}
	if len(parts) == 0 {
		return false
	}

	r, planned := &l.releaser, time.Now()
	outcome := transaction.End()
	r.waited += time.Since(planned)
	l.conclude(outcome, parts, claims)
	r.lastEnded, r.lastTook = time.Now(), time.Since(began)
	// Records come due as a millisecond starts, so the beat falls there too.
	r.notBefore = began.Add(beat - time.Duration(began.Nanosecond())%time.Millisecond)
	if r.failures > 0 {
		r.notBefore = r.lastEnded.Add(time.Duration(min(r.failures*r.failures, 50)) * 10 * time.Millisecond)
	}
	return true
}

// allowance returns one of sharers' part of what the topic's rate allows.
func (t *topic) allowance(sharers int, now time.Time) int {
	if t.rate == nil {
		return math.MaxInt
	}
	return (int(t.rate.TokensAt(now)) + sharers - 1) / sharers
}

// conclude gives a transaction's outcome to its partitions.
func (l *loop) conclude(outcome writer.Outcome, parts []writer.Part, claims []*claim) {
	r, now := &l.releaser, nowMs()
	switch outcome.Result {
	case writer.Committed:
		r.committed++
		for i, part := range parts {
			c := claims[i]
			c.topic.tally.count(part.Batch, now)
			c.suspicion.cleared(len(part.Writes))
			if part.Commit() {
				l.resumeAfter(c, 0)
			}
		}
		r.failures = 0
		l.problems.clear(ProblemKafka, "", "transactions")
		return
	case writer.Aborted:
		r.aborted++
		for _, part := range parts {
			part.Abort()
		}
		if l.blame(outcome.Failures, parts, claims) {
			return
		}
	case writer.Unknown:
		r.unknown++
		for i, part := range parts {
			part.CommitUnknown()
			l.resumeAfter(claims[i], 0)
		}
		l.watcher.Refresh()
	}

	l.log.Info("a transaction did not commit, and its records are tried again", "outcome_known", outcome.Result == writer.Aborted, "cause", connect.Describe(outcome.Err))
	if r.failures++; r.failures == 1 {
		r.failingSince = time.Now()
	}
	if time.Since(r.failingSince) > 5*time.Second {
		l.problems.raise(ProblemKafka, "", "transactions", 10*time.Second, "transactions keep failing: "+connect.Describe(outcome.Err))
	}
}
