package inspect

import (
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
)

const deadLetterTopic = "kdelay-dead-letters"

// cluster is an in-memory Kafka with no relay. Tests write what one would have.
type cluster struct {
	*testing.T
	*Inspector
	fake     *kfake.Cluster
	stop     func()
	producer *kgo.Client
}

func newCluster(t *testing.T, opts ...kfake.Opt) *cluster {
	t.Helper()
	t.Parallel()
	c := &cluster{T: t}
	var err error
	c.fake, err = kfake.NewCluster(opts...)
	c.must(err)
	c.stop = sync.OnceFunc(c.fake.Close)
	t.Cleanup(c.stop)
	c.Inspector = c.inspector(func(*relay.Config) {})
	c.producer = c.newProducer()
	return c
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) inspector(change func(*relay.Config)) *Inspector {
	c.Helper()
	cfg := relay.DefaultConfig()
	cfg.Client = []kgo.Opt{kgo.SeedBrokers(c.fake.ListenAddrs()...)}
	change(&cfg)
	in, err := New(cfg)
	c.must(err)
	c.Cleanup(in.Close)
	return in
}

func (c *cluster) newProducer(opts ...kgo.Opt) *kgo.Client {
	c.Helper()
	producer, err := c.newClient(append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	c.must(err)
	c.Cleanup(producer.Close)
	return producer
}

// create takes settings written as name=value.
func (c *cluster) create(topic string, partitions int32, settings ...string) {
	c.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := c.admin.CreateTopic(c.Context(), partitions, -1, configs, topic)
	c.must(err)
}

// newRecord takes headers written as name=value.
func newRecord(topic string, partition int32, value string, headers ...string) *kgo.Record {
	record := &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return record
}

func (c *cluster) produce(records ...*kgo.Record) {
	c.Helper()
	c.must(c.producer.ProduceSync(c.Context(), records...).FirstErr())
}

// begin leaves records in an open transaction.
func (c *cluster) begin(id string, records ...*kgo.Record) *kgo.Client {
	c.Helper()
	producer := c.newProducer(kgo.TransactionalID(id))
	c.must(producer.BeginTransaction())
	c.must(producer.ProduceSync(c.Context(), records...).FirstErr())
	return producer
}

func (c *cluster) commit(topic string, partition int32, offset int64, metadata string) {
	c.Helper()
	var commits kadm.Offsets
	commits.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: metadata})
	c.must(c.admin.CommitAllOffsets(c.Context(), c.cfg.Group, commits))
}

func (c *cluster) checkpoint(topic string, partition int32, checkpoint offsets.Checkpoint) {
	c.Helper()
	checkpoint.TopicID = c.topicID(topic)
	c.commit(topic, partition, checkpoint.Low, checkpoint.Metadata())
}

func (c *cluster) topicID(topic string) [16]byte {
	c.Helper()
	detail, err := c.describeTopic(c.Context(), topic)
	c.must(err)
	return detail.ID
}

// committed returns what a read_committed consumer gets from a topic now.
func (c *cluster) committed(topic string) (records []*kgo.Record) {
	c.Helper()
	logs, err := c.logsOf(c.Context(), topic)
	c.must(err)
	for _, log := range logs {
		c.must(c.readEach(c.Context(), log, 0, log.stable, nil, func(record *kgo.Record) error {
			records = append(records, record)
			return nil
		}))
	}
	return records
}

func valuesOf(records []*kgo.Record) string {
	var values []string
	for _, record := range records {
		values = append(values, string(record.Value))
	}
	return strings.Join(values, " ")
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func expectError(t testing.TB, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want one with %q", err, phrase)
	}
}
