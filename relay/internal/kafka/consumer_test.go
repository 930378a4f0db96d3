package kafka_test

import (
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

func TestRecordsThatCompressAThousandfoldComeInSmallFetches(t *testing.T) {
	const topic, partitions, perPartition, valueBytes = "zeros", 4, 50, 900_000
	cluster := kfake.MustCluster(kfake.NumBrokers(2), kfake.SeedTopics(partitions, topic))
	defer cluster.Close()
	connect := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.MetadataMinAge(100 * time.Millisecond)}
	producer, err := kgo.NewClient(append(connect, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	value := make([]byte, valueBytes)
	var records []*kgo.Record
	for n := range int32(partitions * perPartition) {
		records = append(records, &kgo.Record{Topic: topic, Partition: n % partitions, Value: value})
	}
	if err := producer.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}

	fetches := make(chan []kafka.Fetched, 1)
	consumer, err := kafka.NewConsumer(connect, kgo.ReadCommitted(), func(_ *kafka.Consumer, fetched []kafka.Fetched) { fetches <- fetched })
	if err != nil {
		t.Fatal(err)
	}
	defer consumer.Close()
	for number := range int32(partitions) {
		consumer.Subscribe(&kafka.Subscription{
			TopicPartition: catalog.TopicPartition{Topic: topic, Partition: number}, TopicID: cluster.TopicInfo(topic).TopicID, Epoch: -1,
		})
	}
	var next [partitions]int64
	for taken := 0; taken < len(records); consumer.Resume() {
		before := taken
		for _, fetched := range <-fetches {
			if fetched.Err != nil {
				t.Fatal(fetched.Err)
			}
			for _, record := range fetched.Records {
				if record.Offset != next[fetched.Partition] {
					t.Fatalf("partition %d gave offset %d, want %d", fetched.Partition, record.Offset, next[fetched.Partition])
				}
				next[fetched.Partition]++
				taken++
			}
		}
		if bytes := (taken - before) * valueBytes; bytes > 32<<20 {
			t.Fatalf("one fetch held %d bytes", bytes)
		}
	}
}

func TestANewSubscriptionDoesNotWaitForAnIdleFetchToEnd(t *testing.T) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "idle", "new"))
	defer cluster.Close()
	connect := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.MetadataMinAge(10 * time.Millisecond)}
	// The first fetch is never answered, so only a restart can bring another.
	fetches, first := make(chan struct{}, 1), true
	cluster.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		select {
		case fetches <- struct{}{}:
		default:
		}
		unanswered := first
		first = false
		return nil, nil, unanswered
	})
	var timeouts timeoutCounter
	consumer, err := kafka.NewConsumer(append(connect, kgo.WithHooks(&timeouts)), kgo.ReadCommitted(), func(c *kafka.Consumer, _ []kafka.Fetched) { c.Resume() })
	if err != nil {
		t.Fatal(err)
	}
	defer consumer.Close()
	for _, topic := range []string{"idle", "new"} {
		consumer.Subscribe(&kafka.Subscription{TopicPartition: catalog.TopicPartition{Topic: topic}, TopicID: cluster.TopicInfo(topic).TopicID, Epoch: -1})
		<-fetches
	}
	if timeouts.Load() > 0 {
		t.Error("the next fetch came only when the first had timed out")
	}
}

// timeoutCounter counts the requests that a client waited for in vain.
type timeoutCounter struct{ atomic.Int32 }

func (c *timeoutCounter) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, _ int, _, _ time.Duration, err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.Add(1)
	}
}
