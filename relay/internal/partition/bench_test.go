package partition_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel/disk"
)

// BenchmarkPlanAPeak turns 200-byte records that are all due at once, and on
// disk, into deliveries. Run it with -benchtime 2000000x.
func BenchmarkPlanAPeak(b *testing.B) {
	const due = epochMs + 1000
	backend, err := disk.Open(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	store, topic, _ := resumeUncommitted(b, backend, 1)
	p := topic.Partition(2)
	record := &kgo.Record{
		Partition: 2, Timestamp: time.UnixMilli(epochMs), Key: make([]byte, 16), Value: make([]byte, 200),
		Headers: []kgo.RecordHeader{{Key: header.NameDeliverAt, Value: strconv.AppendInt(nil, due, 10)}},
	}
	for range b.N {
		record.Offset, _ = p.Position()
		p.Ingest([]*kgo.Record{record}, epochMs)
	}
	for store.Save(epochMs); store.Saving(); {
		time.Sleep(time.Millisecond)
	}
	topic.EndOffset(topic.NewEndOffsetRequest(due), 2, record.Offset+1)

	b.ReportAllocs()
	b.ResetTimer()
	for delivered := 0; delivered < b.N; {
		batch := p.Plan(due, partition.Limit{Writes: 2000, Bytes: 1 << 20, Deliveries: 2000}, acceptAll{})
		if batch == nil {
			b.Fatalf("the plans ended after %d records: %v", delivered, store.Err())
		}
		delivered += batch.Deliveries
		batch.Commit()
	}
	b.StopTimer()
	if err := backend.Close(); err != nil {
		b.Fatal(err)
	}
}
