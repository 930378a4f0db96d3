package writer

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

// Part is one delay partition's batch.
type Part struct {
	Topic string
	*partition.Batch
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
	Failures []Failure
}

var errRefused = errors.New("the group refused the commit, as it does during a rebalance")

// Transaction takes parts one by one, and sends them while the caller plans more.
// Nothing else may use its pair until it ends.
type Transaction struct {
	pair     *Pair
	topics   *catalog.Catalog
	shipment *shipment // nil until there is a part
	err      error     // of beginning
	parts    []Part
}

// Begin returns a transaction that has had no effect yet. The pair must be ready,
// and topics must hold every topic that is written to.
func (p *Pair) Begin(topics *catalog.Catalog) *Transaction {
	return &Transaction{pair: p, topics: topics}
}

// Add takes a part, which is the transaction's until it ends.
func (t *Transaction) Add(part Part) {
	if t.shipment == nil {
		w := <-t.pair.idle
		if t.shipment = w.newShipment(t.topics); w.session != nil {
			t.err = w.session.Begin()
		}
	}
	if t.parts = append(t.parts, part); t.err == nil {
		t.shipment.add(part.Writes)
	}
}

// End writes what is left, and commits the parts' checkpoints. There must be a part.
func (t *Transaction) End() Outcome {
	outcome, sound := t.end()
	if sound {
		t.pair.idle <- t.shipment.writer
	} else {
		t.pair.replace(t.shipment.writer, outcome.Err)
	}
	return outcome
}

// end also reports whether the writer can be used again.
func (t *Transaction) end() (_ Outcome, sound bool) {
	p, w, parts := t.pair, t.shipment.writer, t.parts
	if t.err != nil {
		return Outcome{Result: Aborted, Err: t.err}, false
	}
	// Ending a transaction commits it even if a record was refused, so look first.
	if failures := t.shipment.finish(); len(failures) > 0 {
		sound = !slices.ContainsFunc(failures, func(f Failure) bool { return !BlamesRecord(f.Err) })
		if sound && w.session != nil {
			_, err := w.end(context.Background(), kgo.TryAbort)
			sound = err == nil
		}
		return Outcome{Result: Aborted, Err: failures[0].Err, Failures: failures}, sound
	}
	for _, part := range parts {
		for _, write := range part.Writes {
			if write.Kind == partition.Append {
				part.Appended(write.Record.Offset)
			}
		}
	}

	if w.session == nil {
		if err := p.commitPlainly(w, parts); err != nil {
			return Outcome{Result: Unknown, Err: err}, true
		}
		return Outcome{Result: Committed}, true
	}
	ctx := kgo.PreTxnCommitFnContext(context.Background(), func(request *kmsg.TxnOffsetCommitRequest) error {
		return p.fillCommit(request, parts)
	})
	switch committed, err := w.end(ctx, kgo.TryCommit); {
	case err != nil:
		return Outcome{Result: Unknown, Err: err}, false
	case !committed:
		return Outcome{Result: Aborted, Err: errRefused}, true
	}
	return Outcome{Result: Committed}, true
}

// end gives up in time even where the client ignores its context.
func (w *writer) end(ctx context.Context, how kgo.TransactionEndTry) (bool, error) {
	timer := time.AfterFunc(patience, w.cancel)
	committed, err := w.session.End(ctx, how)
	if !timer.Stop() {
		return false, ErrHung
	}
	return committed, err
}

// member returns who commits. With no member id, the broker would check nothing.
func (p *Pair) member() (string, int32, error) {
	id, generation := p.Member()
	if id == "" || generation < 0 {
		return "", 0, kerr.UnknownMemberID
	}
	return id, generation, nil
}

func (p *Pair) fillCommit(request *kmsg.TxnOffsetCommitRequest, parts []Part) (err error) {
	request.InstanceID = &p.InstanceID
	request.MemberID, request.Generation, err = p.member()
	for _, part := range parts {
		at := slices.IndexFunc(request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) bool { return t.Topic == part.Topic })
		if at < 0 {
			at = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: part.Topic, TopicID: part.Next.TopicID})
		}
		request.Topics[at].Partitions = append(request.Topics[at].Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: part.Partition.Number, Offset: part.Next.Low, LeaderEpoch: part.Partition.Epoch, Metadata: new(part.Next.Metadata()),
		})
	}
	return err
}

// commitPlainly commits without a transaction. The records are out by now, so it
// sits out a rebalance rather than have them written again.
func (p *Pair) commitPlainly(w *writer, parts []Part) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		err := p.commitOnce(ctx, w, parts)
		if ctx.Err() != nil || !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.IllegalGeneration) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (p *Pair) commitOnce(ctx context.Context, w *writer, parts []Part) error {
	var same kmsg.TxnOffsetCommitRequest
	if err := p.fillCommit(&same, parts); err != nil {
		return err
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation, request.InstanceID = p.Group, same.MemberID, same.Generation, same.InstanceID
	for _, from := range same.Topics {
		topic := kmsg.OffsetCommitRequestTopic{Topic: from.Topic, TopicID: from.TopicID}
		for _, c := range from.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: c.Partition, Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: c.Metadata,
			})
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(ctx, w.client)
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

// BlamesRecord reports whether an error means that Kafka will never take one of
// the records that failed with it.
func BlamesRecord(err error) bool {
	return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage, kerr.PolicyViolation)
}

// BlamesPartition reports whether an error means that the partition takes no
// records for now. One that blames neither this nor a record is the writer's own.
func BlamesPartition(err error) bool {
	return isAny(err, ErrHung, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.TopicAuthorizationFailed,
		kerr.InvalidTopicException, kerr.InvalidTimestamp, kerr.UnsupportedCompressionType, kerr.NotEnoughReplicas, kerr.UnknownServerError)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
