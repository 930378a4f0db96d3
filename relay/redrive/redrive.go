// Package redrive sends dead letters back to their delay topics, each once.
package redrive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/deadletter"
	"example.com/kdelay/relay/internal/kafka"
)

const (
	batchRecords = 5000
	batchBytes   = 4 << 20
	// The client's own limit on a batch must not refuse what a broker would take.
	largestBatchBytes = 64 << 20
)

// ErrFenced means that a later run fenced this one.
var ErrFenced = errors.New("another redrive has started, or a transaction timed out, so this one stops; nothing was sent twice, and running it again sends the rest")

// Options says which dead letters go back, and how.
type Options struct {
	Filter inspect.Filter
	// DryRun reports what would happen, and writes nothing.
	DryRun bool
	// KeepID keeps delay-id and delay-repeat. The record then replaces any
	// pending one with its id, and undoes any cancel since it was dead-lettered.
	KeepID bool
	// IgnoreExpiry drops delay-expires. Otherwise expired records are skipped.
	IgnoreExpiry bool
	Progress     *inspect.Progress
}

// Outcome is what [Run] did with a dead letter.
type Outcome string

// The outcomes.
const (
	Sent        Outcome = "sent"
	WouldSend   Outcome = "would-send"
	AlreadySent Outcome = "already-sent"
	Skipped     Outcome = "skipped" // it can never go, or not with these options
	Refused     Outcome = "refused" // its delay topic does not take it
)

// Result reports on one dead letter.
type Result struct {
	*inspect.DeadLetter
	Outcome Outcome
	To      inspect.Location // where it was sent
	Why     error            // it was skipped or refused
}

// Run sends dead letters back to their delay topics, and reports on each
// that matches.
//
// A dead letter goes back once, whatever the filters, crashes and other runs.
// Its new record commits in one transaction with a receipt. All runs on a
// dead-letter topic share one transactional id, and take it before they read the
// receipts: that ends any earlier run's transaction and fences that run, so the
// receipts are complete.
// Under [relay.AtLeastOnce] there is no transaction, and a receipt merely
// follows its record.
func Run(ctx context.Context, config relay.Config, options Options, report func(Result) error) error {
	reader, err := cluster.Open(config)
	if err != nil {
		return err
	}
	defer reader.Close()
	topics, err := deadletter.Topics(ctx, reader, options.Filter.Topics, options.Filter.At)
	if err != nil {
		return err
	}
	found := false
	for _, topic := range topics {
		// List the end offsets first, so that a record that is dead-lettered again is not sent again.
		logs, err := reader.Logs(ctx, topic)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		} else if err != nil {
			return err
		}
		found = true
		r := &redriver{Reader: reader, topic: topic, options: options, report: report, topics: make(map[string]kafka.TopicAccess), codecs: compression.NewFallback(config.Compression)}
		if err := r.run(ctx, logs); err != nil {
			return err
		}
	}
	if !found {
		return fmt.Errorf("there is no dead-letter topic %s; check --dead-letter-topic", cmp.Or(strings.Join(topics, " or "), "like "+config.DeadLetterTopic+" that you can see"))
	}
	return nil
}

// hasLetters reports whether any record that the filter picks has a source.
func (r *redriver) hasLetters(ctx context.Context, logs []cluster.PartitionLog) (found bool, err error) {
	err = deadletter.Read(ctx, r.Reader, logs, nil, r.options.Filter.From, nil, func(d *inspect.DeadLetter) error {
		if found = found || d.Source != (inspect.Location{}) && r.options.Filter.MatchesDeadLetter(d); found {
			return cluster.ErrStop
		}
		return nil
	})
	return found, err
}

func (r *redriver) run(ctx context.Context, logs []cluster.PartitionLog) (err error) {
	reader, options := r.Reader, r.options
	// A pattern can match many topics, and some application's own. Only those
	// with something to send get a topic of receipts.
	if !r.Rules().DeadLetters.Fixed() {
		if found, err := r.hasLetters(ctx, logs); !found || err != nil {
			return err
		}
	}
	if !options.DryRun {
		if err := r.ensureReceiptTopic(ctx); err != nil {
			return err
		}
		if r.producer, err = r.newProducer(ctx); err != nil {
			return err
		}
		defer r.producer.Close()
	}
	redriven := make(deadletter.Redriven)
	if err := deadletter.ReadReceipts(ctx, reader, r.topic, logs[0].TopicID, !options.DryRun, options.Progress, redriven.Add); err != nil {
		return err
	}
	err = deadletter.Read(ctx, reader, logs, redriven, options.Filter.From, options.Progress, func(d *inspect.DeadLetter) error {
		if !options.Filter.MatchesDeadLetter(d) {
			return nil
		}
		return r.consider(ctx, d)
	})
	if err != nil {
		return err
	}
	return r.flush(ctx)
}

// redriver is the work of Run on one dead-letter topic.
type redriver struct {
	*cluster.Reader
	topic    string
	options  Options
	report   func(Result) error
	producer *kgo.Client
	topics   map[string]kafka.TopicAccess // the delay topics met so far
	// A relay chose the codec of a dead letter's batch, so codecs takes no hint from it.
	codecs *compression.Fallback

	batch []revived
	bytes int
}

type revived struct {
	from   *inspect.DeadLetter
	record *kgo.Record
}

func (r *redriver) transactional() bool { return r.Config.Guarantee == relay.ExactlyOnce }

func (r *redriver) newProducer(ctx context.Context) (*kgo.Client, error) {
	opts := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(largestBatchBytes), kgo.WithCompressor(r.codecs)}
	if !r.transactional() {
		return r.NewClient(opts...)
	}
	// An open transaction holds up the relays, so a crashed run's must end soon.
	producer, err := r.NewClient(append(opts, kgo.TransactionalID(r.receiptTopic()), kgo.TransactionTimeout(r.Config.TransactionTimeout))...)
	if err != nil {
		return nil, err
	}
	if _, _, err := producer.ProducerID(ctx); err != nil {
		producer.Close()
		return nil, acl.Permission{Operation: acl.Write, Resource: acl.TransactionalID, Name: r.receiptTopic()}.Explain(explainFencing(err))
	}
	return producer, nil
}

func (r *redriver) consider(ctx context.Context, d *inspect.DeadLetter) error {
	if d.Redriven {
		return r.report(Result{DeadLetter: d, Outcome: AlreadySent})
	}
	// Whoever can write a dead letter chooses its source, which must not open other topics.
	switch rules := r.Rules(); {
	case !rules.Matches(d.Source.Topic):
		return r.report(Result{DeadLetter: d, Outcome: Skipped, Why: fmt.Errorf("its delay-source names no topic that %s", rules.Naming())})
	case rules.DeadLetterTopic(d.Source.Topic) != r.topic:
		return r.report(Result{DeadLetter: d, Outcome: Skipped, Why: fmt.Errorf("its delay-source names a topic whose dead letters go to %s, so no relay with these settings wrote it", rules.DeadLetterTopic(d.Source.Topic))})
	}
	record, err := revive(d, r.options)
	if err != nil {
		return r.report(Result{DeadLetter: d, Outcome: Skipped, Why: err})
	}

	topic, known := r.topics[record.Topic]
	if !known {
		access, err := kafka.DescribeAccess(ctx, r.Client, record.Topic)
		if err != nil {
			return err
		}
		topic = access[record.Topic]
		r.topics[record.Topic] = topic
	}
	switch {
	case topic.Lacks(acl.Write):
		return r.report(Result{DeadLetter: d, Outcome: Refused, Why: acl.OnTopic(acl.Write, record.Topic).Missing()})
	case len(topic.Partitions) == 0:
		return r.report(Result{DeadLetter: d, Outcome: Refused, Why: fmt.Errorf("its delay topic %s no longer exists; create it", record.Topic)})
	case r.options.DryRun:
		return r.report(Result{DeadLetter: d, Outcome: WouldSend})
	}
	record.Partition %= int32(len(topic.Partitions)) // it may have been recreated with fewer

	r.batch = append(r.batch, revived{d, record})
	r.bytes += len(record.Key) + len(record.Value)
	if len(r.batch) >= batchRecords || r.bytes >= batchBytes {
		return r.flush(ctx)
	}
	return nil
}

func (r *redriver) flush(ctx context.Context) error {
	batch := r.batch
	r.batch, r.bytes = nil, 0
	if r.transactional() {
		return r.send(ctx, batch)
	}
	// Without a transaction a batch could be half written, so send one record at a time.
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
	var sent []inspect.Location
	var err error
	if len(batch) > 1 {
		sent, err = r.commit(ctx, batch)
	} else {
		err = r.codecs.Try(func() error {
			sent, err = r.commit(ctx, batch)
			return err
		})
	}
	refused := kafka.ClassOf(err) == kafka.RecordError
	switch {
	case refused && len(batch) == 1:
		return r.report(Result{DeadLetter: batch[0].from, Outcome: Refused, Why: fmt.Errorf("%s does not take it: %w", batch[0].record.Topic, err)})
	case refused:
		if err := r.send(ctx, batch[:len(batch)/2]); err != nil {
			return err
		}
		return r.send(ctx, batch[len(batch)/2:])
	case err != nil:
		return explainFencing(err)
	}
	for i, to := range sent {
		if err := r.report(Result{DeadLetter: batch[i].from, Outcome: Sent, To: to}); err != nil {
			return err
		}
	}
	return nil
}

// explainFencing knows the ways in which a broker says that another run has taken
// the transactional id. Which one comes depends on the moment and the release.
func explainFencing(err error) error {
	if kafka.ClassOf(err) == kafka.FencedError {
		return ErrFenced
	}
	return err
}

// commit writes a batch and its receipts, and returns where the records went.
func (r *redriver) commit(ctx context.Context, batch []revived) ([]inspect.Location, error) {
	// An interrupt lets the batch finish, so that no transaction is left open.
	// ProduceSync can ignore its context, so a timer closes the client if it hangs.
	ctx = context.WithoutCancel(ctx)
	defer time.AfterFunc(r.Config.TransactionTimeout+cluster.LeaderTimeout, r.producer.Close).Stop()
	if !r.transactional() {
		return r.write(ctx, batch)
	}

	if err := r.producer.BeginTransaction(); err != nil {
		return nil, err
	}
	sent, err := r.write(ctx, batch)
	if err != nil {
		return nil, cmp.Or(r.producer.EndTransaction(ctx, kgo.TryAbort), err)
	}
	return sent, r.producer.EndTransaction(ctx, kgo.TryCommit)
}

func (r *redriver) write(ctx context.Context, batch []revived) ([]inspect.Location, error) {
	records := make([]*kgo.Record, len(batch))
	for i, item := range batch {
		records[i] = new(*item.record) // the client fills in a record, and this one may go again
	}
	if err := r.producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return nil, err
	}
	sent := make([]inspect.Location, len(batch))
	for i, item := range batch {
		sent[i] = cluster.Locate(records[i])
		var err error
		if records[i], err = deadletter.NewReceipt(item.from, sent[i]).Record(r.receiptTopic()); err != nil {
			return nil, err
		}
	}
	return sent, r.producer.ProduceSync(ctx, records...).FirstErr()
}
