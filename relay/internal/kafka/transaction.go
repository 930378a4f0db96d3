package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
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
		began: began, deadline: began.Add(ps.TransactionTimeout), stall: t.Stall,
	}
	if p.session == nil {
		// To give up would write the records twice, and nothing else sets a limit.
		s.deadline, s.stall = began.Add(time.Hour), max(t.Stall, ps.TransactionTimeout)
	} else if err := p.session.Begin(); err != nil {
		return Outcome{Result: Aborted, Err: err, ProducerLost: true}
	}

	// Ending a transaction commits it even if a record was refused, so look first.
	produced, failed := s.send(t.Parts)
	outcome := Outcome{Result: Aborted, Produced: produced}
	if failed {
		for _, to := range produced {
			if to.Err != nil {
				outcome.Err, outcome.ProducerLost = to.Err, outcome.ProducerLost || ClassOf(to.Err) != RecordError
			}
		}
		if !outcome.ProducerLost && p.session != nil {
			_, err := p.end(context.Background(), kgo.TryAbort, s.deadline)
			outcome.ProducerLost = err != nil
		}
		return outcome
	}
	for i := range t.Parts {
		for j := range t.Parts[i].Writes {
			if write := &t.Parts[i].Writes[j]; write.Kind == partition.Append {
				t.Parts[i].Appended(write, p.session != nil)
			}
		}
	}

	committed := true
	if p.session == nil {
		outcome.Err = ps.commitPlainly(p, t)
	} else {
		committed, outcome.Err = p.end(kgo.PreTxnCommitFnContext(context.Background(), func(request *kmsg.TxnOffsetCommitRequest) error {
			return ps.fillCommit(request, t.Generation.Through(ps.Generation()), t.Parts)
		}), kgo.TryCommit, s.deadline)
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
func (p *producer) end(ctx context.Context, how kgo.TransactionEndTry, deadline time.Time) (bool, error) {
	const least = 3 * time.Second
	timer := time.AfterFunc(max(time.Until(deadline), least), p.cancel)
	committed, err := p.session.End(ctx, how)
	if !timer.Stop() {
		return false, ErrNotAcknowledged
	}
	return committed, err
}

func (ps *Producers) fillCommit(request *kmsg.TxnOffsetCommitRequest, generation Generation, parts []Part) error {
	if generation.MemberID == "" || generation.Number < 0 {
		return kerr.UnknownMemberID // the broker would check nothing
	}
	request.InstanceID, request.MemberID, request.Generation = &ps.InstanceID, generation.MemberID, generation.Number
	for _, part := range parts {
		at := slices.IndexFunc(request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) bool { return t.Topic == part.Topic })
		if at < 0 {
			at = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: part.Topic, TopicID: part.Next.TopicID})
		}
		request.Topics[at].Partitions = append(request.Topics[at].Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: part.Partition, Offset: part.Next.Low, LeaderEpoch: part.LeaderEpoch, Metadata: new(part.Next.Metadata()),
		})
	}
	return nil
}

// commitPlainly commits without a transaction. The records are out by now, so it
// follows the member through a rebalance rather than have them written again. That
// is safe, since no partition is given up while its batch is in flight.
func (ps *Producers) commitPlainly(p *producer, t *Transaction) error {
	ctx, cancel := context.WithTimeout(p.client.Context(), ps.TransactionTimeout)
	defer cancel()
	for generation := t.Generation; ; generation = ps.Generation() {
		if generation.MemberID != t.Generation.MemberID {
			return kerr.UnknownMemberID
		}
		err := ps.commitOnce(ctx, p, generation, t.Parts)
		if ctx.Err() != nil || !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.IllegalGeneration) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (ps *Producers) commitOnce(ctx context.Context, p *producer, generation Generation, parts []Part) error {
	var same kmsg.TxnOffsetCommitRequest
	if err := ps.fillCommit(&same, generation, parts); err != nil {
		return err
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation, request.InstanceID = ps.Group, same.MemberID, same.Generation, same.InstanceID
	for _, from := range same.Topics {
		topic := kmsg.OffsetCommitRequestTopic{Topic: from.Topic, TopicID: from.TopicID}
		for _, c := range from.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: c.Partition, Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: c.Metadata,
			})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(ctx, p.client)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, c := range topic.Partitions {
			if err := kerr.ErrorForCode(c.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}
