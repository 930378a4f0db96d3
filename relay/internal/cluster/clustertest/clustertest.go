// Package clustertest gives the tests of the commands an in-memory Kafka.
package clustertest

import (
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/cluster"
)

// DeadLetterTopic is the default one.
const DeadLetterTopic = "kdelay-dead-letters"

// Cluster has no relay, so tests write what one would have. Its methods end the
// test if they fail.
type Cluster struct {
	*testing.T
	*cluster.Reader
	Fake     *kfake.Cluster
	Stop     func()
	Producer *kgo.Client
}

// New starts a cluster, and lets the test run beside others.
func New(t *testing.T) *Cluster {
	t.Helper()
	t.Parallel()
	fake, err := kfake.NewCluster()
	c := &Cluster{T: t, Fake: fake}
	c.Must(err)
	c.Stop = sync.OnceFunc(fake.Close)
	t.Cleanup(c.Stop)
	config := relay.DefaultConfig()
	config.Client = []kgo.Opt{kgo.SeedBrokers(fake.ListenAddrs()...)}
	c.Reader, err = cluster.Open(config)
	c.Must(err)
	t.Cleanup(c.Close)
	c.Producer = c.NewProducer()
	return c
}

// Must ends the test on an error.
func (c *Cluster) Must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// NewProducer returns a client that writes to the partition that a record names.
func (c *Cluster) NewProducer(opts ...kgo.Opt) *kgo.Client {
	c.Helper()
	producer, err := c.NewClient(append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	c.Must(err)
	c.Cleanup(producer.Close)
	return producer
}

// Create makes a topic. It takes settings written as name=value.
func (c *Cluster) Create(topic string, partitions int32, settings ...string) {
	c.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := c.Admin.CreateTopic(c.Context(), partitions, -1, configs, topic)
	c.Must(err)
}

// NewRecord takes headers written as name=value.
func NewRecord(topic string, partition int32, value string, headers ...string) *kgo.Record {
	record := &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return record
}

// Produce writes records, and waits for them.
func (c *Cluster) Produce(records ...*kgo.Record) {
	c.Helper()
	c.Must(c.Producer.ProduceSync(c.Context(), records...).FirstErr())
}

// Begin leaves records in an open transaction.
func (c *Cluster) Begin(id string, records ...*kgo.Record) *kgo.Client {
	c.Helper()
	producer := c.NewProducer(kgo.TransactionalID(id))
	c.Must(producer.BeginTransaction())
	c.Must(producer.ProduceSync(c.Context(), records...).FirstErr())
	return producer
}

// Commit sets the group's offset.
func (c *Cluster) Commit(topic string, partition int32, offset int64, metadata string) {
	c.Helper()
	var commits kadm.Offsets
	commits.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: metadata})
	c.Must(c.Admin.CommitAllOffsets(c.Context(), c.Config.Group, commits))
}

// Checkpoint commits as a relay would.
func (c *Cluster) Checkpoint(topic string, partition int32, checkpoint offsets.Checkpoint) {
	c.Helper()
	checkpoint.TopicID = c.TopicID(topic)
	c.Commit(topic, partition, checkpoint.Low, checkpoint.Metadata())
}

// TopicID returns a topic's id.
func (c *Cluster) TopicID(topic string) [16]byte {
	c.Helper()
	detail, err := c.DescribeTopic(c.Context(), topic)
	c.Must(err)
	return detail.ID
}

// Committed returns what a read_committed consumer gets from a topic now.
func (c *Cluster) Committed(topic string) (records []*kgo.Record) {
	c.Helper()
	logs, err := c.Logs(c.Context(), topic)
	c.Must(err)
	for _, log := range logs {
		c.Must(c.ReadEach(c.Context(), log, 0, log.Stable, nil, func(record *kgo.Record) error {
			records = append(records, record)
			return nil
		}))
	}
	return records
}

// ValuesOf joins the records' values with spaces.
func ValuesOf(records []*kgo.Record) string {
	var values []string
	for _, record := range records {
		values = append(values, string(record.Value))
	}
	return strings.Join(values, " ")
}

// Expect fails the test unless got is want.
func Expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// ExpectError fails the test unless err has the phrase.
func ExpectError(t testing.TB, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want one with %q", err, phrase)
	}
}

// DeadLetter returns one as a relay writes it, with a key and an id made of its value.
func DeadLetter(value, source, reason string) *kgo.Record {
	record := NewRecord(DeadLetterTopic, 0, value, "deliver-after=1s", "delay-id=id-"+value, "delay-source="+source, "delay-error="+reason)
	record.Key = []byte("key-" + value)
	return record
}
