package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// Generation is who commits. The broker refuses one that is not the group's latest.
type Generation struct {
	MemberID string
	Number   int32
}

// Through returns the generation in which to commit what was planned in g. That can be
// the very next one: the member joined it as the partitions' owner, and gives none up
// while its batch is in flight. So a rebalance seldom aborts a transaction.
func (g Generation) Through(now Generation) Generation {
	if now.MemberID == g.MemberID && now.Number == g.Number+1 {
		return now
	}
	return g
}

// Transaction is some partitions' batches and checkpoints, to be written all or
// nothing. Nobody else may touch it until it has ended.
type Transaction struct {
	Parts      []Part
	Generation Generation
	// Catalog has every topic that is written to.
	Catalog *catalog.Catalog
	// Stall is how long it may go with no acknowledgement, unless a quota is why.
	Stall time.Duration
	// RoundTrip is how long a request takes, or 0 if too little to be worth overlapping any.
	RoundTrip time.Duration
}

// Part is one delay partition's batch.
type Part struct {
	catalog.TopicPartition
	Writes []partition.Write
	// Result is told of the appends among Writes before it is committed.
	partition.Result
	LeaderEpoch int32
}

// Result is what came of a transaction.
type Result uint8

// The results. Without transactions, records that were written before an abort stay.
const (
	Committed Result = iota
	Aborted
	Unknown
)

// Outcome is a result and, unless that is Committed, its cause.
type Outcome struct {
	Result   Result
	Err      error
	Produced []Produced
	// Took is the time to its commit, from the moment that Produced counts from.
	Took time.Duration
	// ProducerLost means that there is one producer fewer, until another is opened.
	ProducerLost bool
}

// ErrCommitRefused means that the member's generation is not the group's.
var ErrCommitRefused = errors.New("the group refused the commit, as it does during a rebalance")

func (ps *Producers) run(p *producer, t *Transaction) Outcome {
	began := time.Now()
	s := sender{
		producer: p, topics: t.Catalog, partitions: map[catalog.TopicPartition]*partitionSender{},
		began: began, deadline: began.Add(ps.TransactionTimeout), stall: t.Stall, requestBytes: math.MaxInt,
	}
	// Without a transaction each request must be acknowledged first, or records could
	// overtake those refused. Over a network there should then be as few as can be.
	if p.session != nil || t.RoundTrip == 0 {
		s.requestBytes = requestBytes(t.RoundTrip)
	}
	if p.session == nil {
		// To give up would write the records twice, and nothing else sets a limit.
		s.deadline, s.stall = began.Add(time.Hour), max(t.Stall, ps.TransactionTimeout)
	} else if err := p.session.Begin(); err != nil {
		return Outcome{Result: Aborted, Err: err, ProducerLost: true}
	}

	// Ending a transaction commits it even if a record was refused, so look first.
	awaitCommit := ps.commitEarly(p, t, s.deadline)
	produced, failed := s.send(t.Parts)
	committedEarly := awaitCommit()
	outcome := Outcome{Result: Aborted, Produced: produced}
	if failed {
		for _, to := range produced {
			if to.Err != nil {
				outcome.Err, outcome.ProducerLost = to.Err, outcome.ProducerLost || ClassOf(to.Err) != RecordError
			}
		}
		if !outcome.ProducerLost && p.session != nil {
			_, err := p.end(s.deadline, func() (bool, error) { return p.session.End(context.Background(), kgo.TryAbort) })
			outcome.ProducerLost = err != nil
		}
		return outcome
	}
	if len(produced) > 0 {
		p.firstAck = slices.MinFunc(produced, func(a, b Produced) int { return cmp.Compare(a.FirstAck, b.FirstAck) }).FirstAck
	}
	for i := range t.Parts {
		for j := range t.Parts[i].Writes {
			if write := &t.Parts[i].Writes[j]; write.Kind == partition.Append {
				t.Parts[i].Appended(write)
			}
		}
	}

	committed := true
	switch {
	case p.session == nil:
		outcome.Err = ps.commitPlainly(p, t)
	case committedEarly:
		_, outcome.Err = p.end(s.deadline, func() (bool, error) { return true, p.client.EndTransaction(context.Background(), kgo.TryCommit) })
	default:
		ctx := kgo.PreTxnCommitFnContext(context.Background(), func(request *kmsg.TxnOffsetCommitRequest) error {
			return ps.fillCommit(request, t.Generation.Through(ps.Generation()), t.Parts)
		})
		committed, outcome.Err = p.end(s.deadline, func() (bool, error) { return p.session.End(ctx, kgo.TryCommit) })
	}
	switch {
	case outcome.Err != nil:
		outcome.Result, outcome.ProducerLost = Unknown, p.session != nil
	case !committed:
		outcome.Err = ErrCommitRefused
	default:
		outcome.Result, outcome.Took = Committed, time.Since(began)
	}
	return outcome
}

// end gives up in time even where the client ignores its context. The broker aborts
// only some time after the deadline, so a commit that is a little late is still tried.
func (p *producer) end(deadline time.Time, request func() (committed bool, err error)) (bool, error) {
	const least = 3 * time.Second
	timer := time.AfterFunc(max(time.Until(deadline), least), p.cancel)
	committed, err := request()
	if !timer.Stop() {
		return false, ErrNotAcknowledged
	}
	if err == nil {
		before := p.epoch
		p.epoch = p.currentEpoch()
		p.bumpsEpoch = committed && p.epoch.id == before.id && p.epoch.number == before.number+1
	}
	return committed, err
}
