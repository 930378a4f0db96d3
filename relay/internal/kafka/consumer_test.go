package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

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
