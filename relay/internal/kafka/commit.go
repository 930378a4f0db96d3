package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/partition"
)

// commitEarly sends a transaction's checkpoints beside its records, which saves most of
// a round trip. The function that it returns waits, and reports whether they are in the
// transaction. If not, they are committed in the usual way.
func (ps *Producers) commitEarly(p *producer, t *Transaction, deadline time.Time) (wait func() bool) {
	// The older protocol needs a request before this one, which only the client can send.
	if t.RoundTrip == 0 || !p.bumpsEpoch || !t.knowsCheckpoints() {
		return func() bool { return false }
	}
	ctx, cancel := context.WithDeadline(p.client.Context(), deadline)
	request, done := kmsg.NewPtrTxnOffsetCommitRequest(), make(chan error, 1)
	request.TransactionalID, request.Group = p.id.String(), ps.Group
	request.ProducerID, request.ProducerEpoch = p.epoch.id, p.epoch.number
	if err := ps.fillCommit(request, t.Generation.Through(ps.Generation()), t.Parts); err != nil {
		cancel()
		return func() bool { return false }
	}
	// Sent at the same moment, the two would collide in the transaction's coordinator. That is
	// done with the records sooner than their leader is.
	const leastHeadStart = 2 * time.Millisecond
	time.AfterFunc(min(max(p.firstAck-t.RoundTrip, leastHeadStart), t.RoundTrip/5), func() {
		response, err := request.RequestWith(ctx, p.client)
		if err == nil {
			for _, topic := range response.Topics {
				for _, c := range topic.Partitions {
					err = errors.Join(err, kerr.ErrorForCode(c.ErrorCode))
				}
			}
		}
		done <- err
	})
	return func() bool {
		defer cancel()
		return <-done == nil && p.currentEpoch() == p.epoch
	}
}

// knowsCheckpoints reports that they do not depend on where the appends land, and that
// there is a record, without which the client would not end the transaction.
func (t *Transaction) knowsCheckpoints() bool {
	writes := 0
	for _, part := range t.Parts {
		if writes += len(part.Writes); slices.ContainsFunc(part.Writes, func(w partition.Write) bool { return w.Kind == partition.Append && w.Reason != partition.BackUp }) {
			return false
		}
	}
	return writes > 0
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
