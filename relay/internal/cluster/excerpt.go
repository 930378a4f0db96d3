package cluster

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/relay/internal/partition"
)

// excerpt is the records of the offsets [from, to) that bear on one id.
type excerpt struct {
	from, to int64
	records  []*kgo.Record
}

func (e *excerpt) since(offset int64) []*kgo.Record {
	return e.records[sort.Search(len(e.records), func(i int) bool { return e.records[i].Offset >= offset }):]
}

// Narrow reads a topic once, each partition from an offset on, and keeps what bears on
// one id. Reads of the topic that it returns then come from memory, and tell the truth
// about that id alone. An id with too many records is left to be read from Kafka again.
func (r *Reader) Narrow(ctx context.Context, topic DelayTopic, id []byte, from func(*DelayPartition) int64, progress *Progress) (DelayTopic, error) {
	const maxBytes, recordBytes, readers = 32 << 20, 200, 4
	var keptBytes atomic.Int64
	tooMany := errors.New("the excerpt is too large")
	narrowed := topic
	narrowed.Partitions = slices.Clone(topic.Partitions)
	reads, readsCtx := errgroup.WithContext(ctx)
	reads.SetLimit(readers)
	for i := range topic.Partitions {
		p := &topic.Partitions[i]
		_, to := p.Span()
		e := &excerpt{from: max(p.Start, from(p)), to: to}
		narrowed.Partitions[i].excerpt = e
		progress.Expect(e.to - e.from)
	}
	for i := range topic.Partitions {
		p, e := &topic.Partitions[i], narrowed.Partitions[i].excerpt
		reads.Go(func() error {
			bears := partition.BearsOn(&p.Checkpoint, id)
			return r.ReadEach(readsCtx, p.PartitionLog, e.from, e.to, progress, func(record *kgo.Record) error {
				if !bears(record) {
					return nil
				}
				if e.records = append(e.records, Detach(record)); keptBytes.Add(int64(recordBytes+partition.SizeOf(record))) > maxBytes {
					return tooMany
				}
				return nil
			})
		})
	}
	err := reads.Wait()
	if errors.Is(err, tooMany) {
		return topic, nil
	}
	return narrowed, err
}

// Detach returns a copy of a record that does not keep its whole fetch in memory.
func Detach(record *kgo.Record) *kgo.Record {
	detached := *record
	detached.Key, detached.Value, detached.Headers = bytes.Clone(record.Key), bytes.Clone(record.Value), slices.Clone(record.Headers)
	for i, h := range detached.Headers {
		detached.Headers[i].Value = bytes.Clone(h.Value)
	}
	return &detached
}
