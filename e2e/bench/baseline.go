package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/relay/header"
)

// The copy, the floor and the read run as processes of their own, as the relay does, so
// that they share no scheduler or collector with the load, and so that their CPU
// can be counted. This variable makes the benchmark's binary one of them.
const baselineVariable = "BENCH_BASELINE"

const baselineReady = "the baseline is ready"

// startBaseline runs "copy" or "floor" on a route until the trial ends. Its
// consumer group is named after the target.
func (t *trial) startBaseline(kind string, r *route) (process *child.Process, logPath string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	dir, err := t.newDir()
	if err != nil {
		return nil, "", err
	}
	cmd := exec.Command(self, t.moverBrokers(), r.delay, r.target)
	cmd.Env = append(os.Environ(), baselineVariable+"="+kind)
	logPath = filepath.Join(dir, kind+".log")
	process, err = t.startChild(cmd, logPath)
	return process, logPath, err
}

// runBaseline is the other side of startBaseline. Only the plain read ends by itself.
func runBaseline(ctx context.Context, kind string, args []string) error {
	if kind == "read" && len(args) == 2 {
		return readTopic(ctx, strings.Split(args[0], ","), args[1])
	}
	run := map[string]func(*forwarder, context.Context) error{"copy": (*forwarder).copy, "floor": (*forwarder).floor}[kind]
	if run == nil || len(args) != 3 {
		return fmt.Errorf("%s is for the benchmark's own use; unset it", baselineVariable)
	}
	f, err := newForwarder(ctx, strings.Split(args[0], ","), args[1], args[2])
	if err != nil {
		return err
	}
	log.Print(baselineReady)
	return run(f, ctx)
}

// forwarder does the least that moves records exactly once: each transaction
// holds the records and the offsets that they came from.
type forwarder struct {
	reader *kgo.Client
	// Two writers take turns, for a transaction that starts before the markers
	// of its writer's last one are written waits 20 ms in the broker.
	writers  [2]*kgo.GroupTransactSession
	turn     int
	from, to string
	fromID   [16]byte
}

func newForwarder(ctx context.Context, brokers []string, from, to string) (*forwarder, error) {
	f := &forwarder{from: from, to: to}
	var err error
	f.reader, err = kgo.NewClient(kgo.SeedBrokers(brokers...),
		kgo.ConsumeTopics(from), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxPartitionBytes(2<<20))
	if err != nil {
		return nil, err
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &from}}
	metadata, err := request.RequestWith(ctx, f.reader)
	if err != nil {
		return nil, err
	}
	f.fromID = metadata.Topics[0].TopicID
	for i := range f.writers {
		f.writers[i], err = kgo.NewGroupTransactSession(kgo.SeedBrokers(brokers...),
			kgo.ConsumerGroup(to), kgo.TransactionalID(fmt.Sprint(to, "-", i)),
			kgo.ConcurrentTransactionsBackoff(time.Millisecond), kgo.MetadataMinAge(50*time.Millisecond),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(copyBatch),
			kgo.ProducerBatchCompression(kgo.NoCompression()), // the values are random
		)
		if err != nil {
			return nil, err
		}
		if _, _, err := f.writers[i].Client().ProducerID(ctx); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// transact writes records to the target in one transaction.
func (f *forwarder) transact(ctx context.Context, records []*kgo.Record) error {
	f.turn++
	writer := f.writers[f.turn%len(f.writers)]
	if err := writer.Begin(); err != nil {
		return err
	}
	var written acks
	note, next := written.note, map[int32]int64{}
	for _, record := range records {
		next[record.Partition] = max(next[record.Partition], record.Offset+1)
		record.Topic, record.Timestamp = f.to, time.Time{}
		writer.Produce(ctx, record, note)
	}
	if err := written.await(ctx, writer.Client()); err != nil {
		return err
	}
	topic := kmsg.NewTxnOffsetCommitRequestTopic()
	topic.Topic, topic.TopicID = f.from, f.fromID
	for partition, offset := range next {
		commit := kmsg.NewTxnOffsetCommitRequestTopicPartition()
		commit.Partition, commit.Offset = partition, offset
		topic.Partitions = append(topic.Partitions, commit)
	}
	committed, err := writer.End(kgo.PreTxnCommitFnContext(ctx, func(request *kmsg.TxnOffsetCommitRequest) error {
		request.Topics = []kmsg.TxnOffsetCommitRequestTopic{topic}
		return nil
	}), kgo.TryCommit)
	if err == nil && !committed {
		err = errors.New("a transaction was aborted")
	}
	return err
}

const copyBatch = 50_000

// copy forwards records as fast as it can, and ignores their times.
func (f *forwarder) copy(ctx context.Context) error {
	batches := make(chan []*kgo.Record)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		defer close(batches)
		for {
			fetches := f.reader.PollRecords(ctx, copyBatch)
			if err := fetches.Err(); err != nil {
				return err
			}
			select {
			case batches <- fetches.Records():
			case <-ctx.Done():
			}
		}
	})
	tasks.Go(func() error {
		for batch := range batches {
			if err := f.transact(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	})
	return tasks.Wait()
}

// floor forwards each record at its time, from a sorted list in memory. It has
// no store, and could not recover from a crash: its offsets only cost what a
// checkpoint would. What lateness is left is Kafka's.
func (f *forwarder) floor(ctx context.Context) error {
	const pause = 2 * time.Millisecond
	type waiting struct {
		dueMs  int64
		record *kgo.Record
	}
	var list []waiting
	place := func(dueMs int64) int {
		at, _ := slices.BinarySearchFunc(list, dueMs, func(w waiting, ms int64) int { return cmp.Compare(w.dueMs, ms) })
		return at
	}
	for {
		fetches := f.reader.PollFetches(nil) //nolint:staticcheck // nil is how to poll without waiting
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			dueMs, err := header.ParseTime(harness.Header(record, header.NameDeliverAt))
			if err != nil {
				return err
			}
			list = slices.Insert(list, place(dueMs+1), waiting{dueMs, record})
		}
		var due []*kgo.Record
		for _, w := range list[:place(time.Now().UnixMilli()+1)] {
			due = append(due, w.record)
		}
		list = list[len(due):]

		wake := time.Now().Add(pause)
		if len(due) > 0 {
			if err := f.transact(ctx, due); err != nil {
				return err
			}
			wake = time.Now().Add(pause)
		} else if len(list) > 0 && list[0].dueMs <= wake.UnixMilli() {
			wake = time.UnixMilli(list[0].dueMs)
		}
		if err := sleepUntil(ctx, wake); err != nil {
			return err
		}
	}
}
