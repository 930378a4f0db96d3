package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/connect"
)

const (
	// maxValueBytes keeps a record well inside the dead-letter topic's size
	// limit. The delay topic's own limit is usually far lower.
	maxValueBytes  = 30 << 20
	produceTimeout = 20 * time.Second
)

// produce writes one record to its delay topic, and fills in where it landed.
func produce(ctx context.Context, cmd *cli.Command, record *kgo.Record, id []byte, options ...kgo.Opt) error {
	config, err := reachKafka(ctx, cmd)
	if err != nil {
		return err
	}
	options = slices.Concat(config.Client, options, []kgo.Opt{
		kgo.RecordPartitioner(byKeyOrID(id)),
		kgo.ProducerBatchMaxBytes(2 * maxValueBytes), // the broker judges the size
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(100 * time.Millisecond), // a new topic soon has a leader
	})
	return explainProduce(record.Topic, config.ProduceCompressed(func(compression kgo.Opt) error {
		return produceOnce(ctx, record, append(options, compression))
	}))
}

func produceOnce(ctx context.Context, record *kgo.Record, options []kgo.Opt) error {
	record.Context = nil // the client keeps the last try's, which has ended
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	// A record in flight outlasts its context, so the wait has its own limit.
	ctx, cancel := context.WithTimeout(ctx, produceTimeout)
	defer cancel()
	done := make(chan error, 1)
	client.Produce(ctx, record, func(_ *kgo.Record, err error) { done <- err })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func explainProduce(topic string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("there is no topic %s; check the name, or create it", topic)
	case errors.Is(err, kerr.InvalidTopicException):
		return fmt.Errorf("%q is not a topic name; use up to 249 letters, digits, '.', '_' and '-'", topic)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("the Write permission on the topic %s is missing; grant it, or check the name", topic)
	case errors.Is(err, kerr.MessageTooLarge):
		return fmt.Errorf("the record is too large for %s; raise max.message.bytes there and on its target", topic)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return fmt.Errorf("the write to %s was not confirmed, and may or may not have happened; with --id, it is safe to try again", topic)
	default:
		return fmt.Errorf("cannot write to %s: %s", topic, connect.Describe(err))
	}
}

// byKeyOrID hashes a key as Java's producer does. An id stands in for a missing
// key, so that a record and its cancel share a partition.
func byKeyOrID(id []byte) kgo.Partitioner {
	return kgo.BasicConsistentPartitioner(func(topic string) func(*kgo.Record, int) int {
		java := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
		return func(record *kgo.Record, partitions int) int {
			if record.Key == nil {
				record = &kgo.Record{Key: id}
			}
			return java.Partition(record, partitions)
		}
	})
}

// recordKey is null without --key.
func recordKey(cmd *cli.Command) []byte {
	if !cmd.IsSet("key") {
		return nil
	}
	return []byte(cmd.String("key"))
}

// position has the form of the delay-source header.
func position(record *kgo.Record) string {
	return fmt.Sprintf("%s/%d/%d", record.Topic, record.Partition, record.Offset)
}
