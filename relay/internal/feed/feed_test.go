package feed_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/feed"
)

func TestRecordsThatCompressAThousandfoldComeInSmallHauls(t *testing.T) {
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

	hauls := make(chan *feed.Haul, 1)
	f, err := feed.Open(connect, func(h *feed.Haul) { hauls <- h })
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var next [partitions]int64
	taken := 0
	for number := range int32(partitions) {
		f.Subscribe(&feed.Subscription{
			TopicPartition: catalog.TopicPartition{Topic: topic, Partition: number}, TopicID: cluster.TopicInfo(topic).TopicID, Epoch: -1,
			Take: func(records []*kgo.Record, _ int64) {
				for _, record := range records {
					if record.Offset != next[number] {
						t.Fatalf("partition %d gave offset %d, want %d", number, record.Offset, next[number])
					}
					next[number]++
					taken++
				}
			},
			Fail: func(err error) { t.Fatal(err) },
		})
	}
	for taken < len(records) {
		before := taken
		for haul := <-hauls; haul.Serve(); {
			continue
		}
		if bytes := (taken - before) * valueBytes; bytes > 32<<20 {
			t.Fatalf("one haul held %d bytes", bytes)
		}
	}
}
