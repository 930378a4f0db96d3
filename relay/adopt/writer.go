package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// writer appends to one delay topic, outside any transaction.
type writer struct {
	*kgo.Client
	topic  string
	codecs *compression.Fallback

	batch           []*kgo.Record
	bytes, maxBytes int
	lastOffsets     map[int32]int64
}

func (a *adopter) newWriter(topic string) (*writer, error) {
	// The client's own limit on a batch must not refuse what a broker would take.
	const batchBytes, largestBatchBytes = 900 << 10, 64 << 20
	w := &writer{topic: topic, codecs: compression.NewFallback(a.Config.Compression), maxBytes: batchBytes, lastOffsets: map[int32]int64{}}
	var err error
	w.Client, err = a.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(largestBatchBytes), kgo.WithCompressor(w.codecs))
	return w, err
}

func (w *writer) add(ctx context.Context, record *kgo.Record) error {
	size := partition.SizeOf(record)
	if w.bytes+size > w.maxBytes {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	w.batch, w.bytes = append(w.batch, record), w.bytes+size
	return nil
}

func (w *writer) flush(ctx context.Context) error {
	batch := w.batch
	w.batch, w.bytes = nil, 0
	if len(batch) == 1 {
		err := w.codecs.Try(func() error {
			_, err := w.produce(ctx, batch)
			return err
		})
		if kafka.ClassOf(err) == kafka.RecordError {
			return fmt.Errorf("%s does not take a record of about %d bytes (%v); raise its max.message.bytes, and run this again", w.topic, partition.SizeOf(batch[0]), err)
		}
		return err
	}
	refused, err := w.produce(ctx, batch)
	if kafka.ClassOf(err) != kafka.RecordError {
		return err
	}
	// The topic's limit is lower than the batch, and reading it would take another permission.
	w.maxBytes /= 2
	for _, record := range refused {
		if err := w.add(ctx, record); err != nil {
			return err
		}
	}
	return w.flush(ctx)
}

// produce returns the records that were not written, and the first error.
func (w *writer) produce(ctx context.Context, batch []*kgo.Record) (refused []*kgo.Record, err error) {
	// ProduceSync can ignore its context, but not the end of its client.
	ctx, cancel := context.WithTimeout(ctx, 2*cluster.LeaderTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, w.Close)()
	sent := make([]*kgo.Record, len(batch))
	originals := make(map[*kgo.Record]*kgo.Record, len(batch))
	for i, record := range batch {
		sent[i] = new(*record) // the client fills in a record, and this one may go again
		sent[i].Timestamp, originals[sent[i]] = time.Now(), record
	}
	for _, result := range w.ProduceSync(ctx, sent...) {
		if r := result.Record; result.Err == nil {
			w.lastOffsets[r.Partition] = max(w.lastOffsets[r.Partition], r.Offset)
		} else {
			refused, err = append(refused, originals[r]), cmp.Or(err, ctx.Err(), result.Err)
		}
	}
	return refused, acl.OnTopic(acl.Write, w.topic).Explain(err)
}

// writeBackups gives the partitions to a group, one after the other.
func (w *writer) writeBackups(ctx context.Context, group string, p *plan) error {
	for _, number := range p.order() {
		backup := p.backup(group, number)
		w.batch = append(w.batch, backup.Record(p.Name, number))
		if err := w.flush(ctx); err != nil {
			return fmt.Errorf("%s is not adopted yet, so run this again: %w", p.Name, p.Partitions[number].Wrap(err))
		}
	}
	return nil
}

// resetOffsets asks the relays for a replay, as any tool for offsets could. It comes before
// the backups, as a topic that is no longer refused would not be chosen again after a crash.
func (a *adopter) resetOffsets(ctx context.Context, p *plan) error {
	if !a.options.Replay {
		return nil
	}
	var starts kadm.Offsets
	for _, own := range p.Partitions {
		starts.AddOffset(p.Name, own.Number, own.Start, -1)
	}
	committed, err := a.Admin.CommitOffsets(ctx, a.Config.Group, starts)
	if err = cmp.Or(err, committed.Error()); errors.Is(err, kerr.UnknownMemberID) {
		return cmp.Or(a.requireStopped(ctx, a.Config.Group, replayNeedsStop), err)
	}
	return acl.Permission{Operation: acl.Read, Resource: acl.Group, Name: a.Config.Group}.Explain(err)
}

const replayNeedsStop = "--replay commits its offsets"
