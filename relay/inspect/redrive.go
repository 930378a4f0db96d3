package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/compression"
)

const (
	redriveBatchRecords = 1000
	redriveBatchBytes   = 4 << 20
	// The client's own limit on a batch must not refuse what a broker would take.
	largestBatchBytes = 64 << 20
)

// ErrOvertaken means that a later run of Redrive fenced this one.
var ErrOvertaken = errors.New("another redrive has started, or a transaction timed out, so this one stops; nothing was sent twice, and running it again sends the rest")

// RedriveOptions says which dead letters go back, and how.
type RedriveOptions struct {
	Filter Filter
	// DryRun reports what would happen, and writes nothing.
	DryRun bool
	// KeepID keeps delay-id and delay-repeat. The record then replaces any
	// pending one with its id, and undoes any cancel since its death.
	KeepID bool
	// IgnoreExpiry drops delay-expires. Otherwise expired records are skipped.
	IgnoreExpiry bool
	Progress     *Progress
}

// Outcome is what Redrive did with a dead letter.
type Outcome string

// The outcomes.
const (
	Sent        Outcome = "sent"
	WouldSend   Outcome = "would-send"
	AlreadySent Outcome = "already-sent"
	Skipped     Outcome = "skipped" // it can never go, or not with these options
	Refused     Outcome = "refused" // its delay topic does not take it
)

// Redriven reports on one dead letter.
type Redriven struct {
	*DeadLetter
	Outcome Outcome
	To      Location // where it was sent
	Why     error    // it was skipped or refused
}

// Redrive sends dead letters back to their delay topics, and reports on each
// that matches.
//
// A dead letter goes back once, whatever the filters, crashes and other runs.
// Its new record commits in one transaction with a receipt. All runs share one
// transactional id, and take it before they read the receipts: that ends any
// earlier run's transaction and fences that run, so the receipts are complete.
// Under [relay.AtLeastOnce] there is no transaction, and a receipt merely
// follows its record.
func (in *Inspector) Redrive(ctx context.Context, options RedriveOptions, report func(Redriven) error) error {
	// The ends are fixed first, so a record that dies again is not chased for ever.
	logs, err := in.logsOf(ctx, in.cfg.DeadLetterTopic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("there is no dead-letter topic %s; check --dead-letter-topic", in.cfg.DeadLetterTopic)
	} else if err != nil {
		return err
	}
	r := &redriver{Inspector: in, options: options, report: report, topics: make(map[string]topicAccess), codecs: compression.NewFallback(in.cfg.Compression)}
	if !options.DryRun {
		if err := in.ensureReceiptTopic(ctx); err != nil {
			return err
		}
		if r.writer, err = r.newWriter(ctx); err != nil {
			return err
		}
		defer r.writer.Close()
	}
	redriven := make(redrivenSet)
	if err := in.readReceipts(ctx, logs[0].topicID, !options.DryRun, options.Progress, redriven.add); err != nil {
		return err
	}
	err = in.readDeadLetters(ctx, logs, redriven, options.Filter, options.Progress, func(d *DeadLetter) error { return r.consider(ctx, d) })
	if err != nil {
		return err
	}
	return r.flush(ctx)
}

// redriver is one run of Redrive.
type redriver struct {
	*Inspector
	options RedriveOptions
	report  func(Redriven) error
	writer  *kgo.Client
	topics  map[string]topicAccess // the delay topics met so far
	// A relay chose the codec of a dead letter's batch, so codecs takes no hint from it.
	codecs *compression.Fallback

	batch      []revived
	batchBytes int
}

type revived struct {
	from   *DeadLetter
	record *kgo.Record
}

func (r *redriver) transactional() bool { return r.cfg.Guarantee == relay.ExactlyOnce }

func (r *redriver) newWriter(ctx context.Context) (*kgo.Client, error) {
	opts := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(largestBatchBytes), kgo.WithCompressor(r.codecs)}
	if !r.transactional() {
		return r.newClient(opts...)
	}
	// An open transaction holds up the relays, so a crashed run's must end soon.
	writer, err := r.newClient(append(opts, kgo.TransactionalID(r.receiptTopic()), kgo.TransactionTimeout(r.cfg.TransactionTimeout))...)
	if err != nil {
		return nil, err
	}
	if _, _, err := writer.ProducerID(ctx); err != nil {
		writer.Close()
		return nil, permission{operation: opWrite, resource: onTransaction, name: r.receiptTopic()}.blame(blameRival(err))
	}
	return writer, nil
}

func (r *redriver) consider(ctx context.Context, d *DeadLetter) error {
	if d.Redriven {
		return r.report(Redriven{DeadLetter: d, Outcome: AlreadySent})
	}
	// Whoever can write a dead letter chooses its source, which must not open other topics.
	if !r.isDelayTopic(d.Source.Topic) {
		return r.report(Redriven{DeadLetter: d, Outcome: Skipped, Why: fmt.Errorf("its delay-source names no topic that starts with %s", r.cfg.Prefix)})
	}
	record, err := revive(d, r.options)
	if err != nil {
		return r.report(Redriven{DeadLetter: d, Outcome: Skipped, Why: err})
	}

	topic, known := r.topics[record.Topic]
	if !known {
		access, err := r.access(ctx, record.Topic)
		if err != nil {
			return err
		}
		topic = access[record.Topic]
		r.topics[record.Topic] = topic
	}
	switch {
	case topic.lacks(opWrite):
		return r.report(Redriven{DeadLetter: d, Outcome: Refused, Why: missingError{topicPermission(opWrite, record.Topic)}})
	case len(topic.Partitions) == 0:
		return r.report(Redriven{DeadLetter: d, Outcome: Refused, Why: fmt.Errorf("its delay topic %s no longer exists; create it", record.Topic)})
	case r.options.DryRun:
		return r.report(Redriven{DeadLetter: d, Outcome: WouldSend})
	}
	record.Partition %= int32(len(topic.Partitions)) // it may have been recreated with fewer

	r.batch = append(r.batch, revived{d, record})
	r.batchBytes += len(record.Key) + len(record.Value)
	if len(r.batch) >= redriveBatchRecords || r.batchBytes >= redriveBatchBytes {
		return r.flush(ctx)
	}
	return nil
}

func (r *redriver) flush(ctx context.Context) error {
	batch := r.batch
	r.batch, r.batchBytes = nil, 0
	if r.transactional() {
		return r.send(ctx, batch)
	}
	// With no abort, only a batch of one fails as a whole.
	for i := range batch {
		if err := r.send(ctx, batch[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

// send halves a refused batch, as one bad record fails its neighbours too.
func (r *redriver) send(ctx context.Context, batch []revived) error {
	if len(batch) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	var sent []Location
	var err error
	if len(batch) > 1 {
		sent, err = r.commit(ctx, batch)
	} else {
		err = r.codecs.Try(func() error {
			sent, err = r.commit(ctx, batch)
			return err
		})
	}
	refused := errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord)
	switch {
	case refused && len(batch) == 1:
		return r.report(Redriven{DeadLetter: batch[0].from, Outcome: Refused, Why: fmt.Errorf("%s does not take it: %w", batch[0].record.Topic, err)})
	case refused:
		if err := r.send(ctx, batch[:len(batch)/2]); err != nil {
			return err
		}
		return r.send(ctx, batch[len(batch)/2:])
	case err != nil:
		return blameRival(err)
	}
	for i, to := range sent {
		if err := r.report(Redriven{DeadLetter: batch[i].from, Outcome: Sent, To: to}); err != nil {
			return err
		}
	}
	return nil
}

// blameRival knows the ways in which a broker says that another run has taken
// the transactional id. Which one comes depends on the moment and the release.
func blameRival(err error) error {
	for _, fence := range []error{
		kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.ConcurrentTransactions,
	} {
		if errors.Is(err, fence) {
			return ErrOvertaken
		}
	}
	return err
}

// commit writes a batch and its receipts, and returns where the records went.
func (r *redriver) commit(ctx context.Context, batch []revived) ([]Location, error) {
	// An interrupt lets the batch finish, so that no transaction is left open.
	// A produce can ignore its context, but not its client's end.
	ctx = context.WithoutCancel(ctx)
	defer time.AfterFunc(r.cfg.TransactionTimeout+leaderPatience, r.writer.Close).Stop()
	if !r.transactional() {
		return r.write(ctx, batch)
	}

	if err := r.writer.BeginTransaction(); err != nil {
		return nil, err
	}
	sent, err := r.write(ctx, batch)
	if err != nil {
		return nil, cmp.Or(r.writer.EndTransaction(ctx, kgo.TryAbort), err)
	}
	return sent, r.writer.EndTransaction(ctx, kgo.TryCommit)
}

func (r *redriver) write(ctx context.Context, batch []revived) ([]Location, error) {
	records := make([]*kgo.Record, len(batch))
	for i, item := range batch {
		records[i] = new(*item.record) // the client fills in a record, and this one may go again
	}
	if err := r.writer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return nil, err
	}
	sent := make([]Location, len(batch))
	for i, item := range batch {
		sent[i] = locate(records[i])
		var err error
		if records[i], err = newReceipt(item.from, sent[i]).record(r.receiptTopic()); err != nil {
			return nil, err
		}
	}
	return sent, r.writer.ProduceSync(ctx, records...).FirstErr()
}
