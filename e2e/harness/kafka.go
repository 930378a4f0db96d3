package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Kafka is a connection to a cluster, real or embedded.
type Kafka struct {
	// Client sends each record to the partition that its Partition field names.
	Client *kgo.Client
	Admin  *kadm.Client

	options []kgo.Opt
}

// Connect returns a connection to the brokers at addrs.
func Connect(addrs []string, options ...kgo.Opt) (*Kafka, error) {
	k := &Kafka{options: append([]kgo.Opt{
		kgo.SeedBrokers(addrs...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(50 * time.Millisecond), // topics come and go
		kgo.MaxBufferedRecords(100_000),
	}, options...)}
	var err error
	if k.Client, err = k.NewClient(); err != nil {
		return nil, err
	}
	k.Admin = kadm.NewClient(k.Client)
	return k, nil
}

// NewClient returns another client like k.Client, with further options.
func (k *Kafka) NewClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(k.options, options)...)
}

// Close closes k.Client.
func (k *Kafka) Close() { k.Client.Close() }

// CreateTopic creates a topic with the cluster's default number of replicas
// and with settings written as name=value, and waits until it has leaders.
func (k *Kafka) CreateTopic(ctx context.Context, topic string, partitions int, settings ...string) error {
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	if _, err := k.Admin.CreateTopic(ctx, int32(partitions), -1, configs, topic); err != nil {
		return fmt.Errorf("creating %s: %w", topic, err)
	}
	return k.WaitForPartitions(ctx, topic, partitions)
}

// WaitForPartitions waits until a topic has that many partitions, all with leaders.
func (k *Kafka) WaitForPartitions(ctx context.Context, topic string, partitions int) error {
	return Poll(ctx, func() error {
		ends, err := k.Ends(ctx, topic)
		if err == nil && len(ends) != partitions {
			return fmt.Errorf("%s has %d partitions, not %d", topic, len(ends), partitions)
		}
		return err
	})
}

// Starts returns the first offset that each partition of a topic still holds.
func (k *Kafka) Starts(ctx context.Context, topic string) ([]int64, error) {
	return byPartition(ctx, topic, k.Admin.ListStartOffsets)
}

// Ends returns the high watermark of each partition of a topic.
func (k *Kafka) Ends(ctx context.Context, topic string) ([]int64, error) {
	return byPartition(ctx, topic, k.Admin.ListEndOffsets)
}

func byPartition(ctx context.Context, topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) ([]int64, error) {
	listed, err := list(ctx, topic)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("listing the offsets of %s: %w", topic, err)
	}
	found := make([]int64, len(listed[topic]))
	for partition := range found {
		found[partition] = listed[topic][int32(partition)].Offset
	}
	return found, nil
}

// Commits returns what a group has committed for a topic, by partition. A
// transaction that has only just ended may be missing from it.
func (k *Kafka) Commits(ctx context.Context, group, topic string) (map[int32]kadm.OffsetResponse, error) {
	fetched, err := k.Admin.FetchOffsets(ctx, group)
	if err = errors.Join(err, fetched.Error()); err != nil {
		return nil, fmt.Errorf("fetching the commits of %s: %w", group, err)
	}
	return fetched[topic], nil
}

// Checkpoints returns the checkpoint in each of [Kafka.Commits].
func (k *Kafka) Checkpoints(ctx context.Context, group, topic string) (map[int32]offsets.Checkpoint, error) {
	commits, err := k.Commits(ctx, group, topic)
	if err != nil {
		return nil, err
	}
	checkpoints := map[int32]offsets.Checkpoint{}
	for partition, commit := range commits {
		if checkpoints[partition], err = offsets.Parse(commit.At, commit.Metadata); err != nil {
			return nil, fmt.Errorf("%s/%d: %w", topic, partition, err)
		}
	}
	return checkpoints, nil
}

// Lag returns a group's consumer lag on a topic, as Kafka's tools count it.
func (k *Kafka) Lag(ctx context.Context, group, topic string) (int64, error) {
	commits, err := k.Commits(ctx, group, topic)
	if err != nil {
		return 0, err
	}
	ends, err := k.Ends(ctx, topic)
	var lag int64
	for partition, end := range ends {
		lag += end - commits[int32(partition)].At
	}
	return lag, err
}

// Header returns the value of a record's last header of that name, or "".
func Header(record *kgo.Record, name string) string {
	for _, header := range slices.Backward(record.Headers) {
		if header.Key == name {
			return string(header.Value)
		}
	}
	return ""
}
