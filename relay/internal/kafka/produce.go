package kafka

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/partition"
)

// batchOverhead is the size of a record batch with no records.
const batchOverhead = 61

// requestBytes is worth a request of its own, which the broker can work on while
// the next is made. Much larger ones cost more by the byte, as they fit no cache.
const requestBytes = 1 << 20

// Produced is how one partition took a transaction's records.
type Produced struct {
	catalog.TopicPartition
	// FirstAck and LastAck count from the transaction's start, and are 0 without any.
	FirstAck, LastAck time.Duration
	// Err is why it did not take them all. Refused holds those that Kafka refused
	// together: one bad record fails its whole batch.
	Err     error
	Refused []*kgo.Record
}

// partitionSender is one partition that a transaction writes to.
type partitionSender struct {
	limit, used int                // bytes since the last flush
	batch       *compression.Batch // the records since then
	promise     func(*kgo.Record, error)
	sent        atomic.Int64
	finished    atomic.Int64

	mu       sync.Mutex
	produced Produced
}

func newPartitionSender(to catalog.TopicPartition, limit int, began time.Time) *partitionSender {
	s := &partitionSender{limit: limit - batchOverhead, produced: Produced{TopicPartition: to}}
	s.promise = func(record *kgo.Record, err error) {
		// Only the last record of a batch reads the clock.
		if last := s.finished.Load()+1 == s.sent.Load(); err != nil || last {
			s.note(record, err, time.Since(began))
		}
		s.finished.Add(1)
	}
	return s
}

func (s *partitionSender) note(record *kgo.Record, err error, at time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := &s.produced; err != nil {
		p.Err, p.Refused = err, append(p.Refused, record)
	} else if p.LastAck = at; p.FirstAck == 0 {
		p.FirstAck = at
	}
}

// sender is a transaction's records on their way. Between two flushes it gives a
// partition at most one batch that its topic would take uncompressed, or else one record.
type sender struct {
	*producer
	topics *catalog.Catalog
	began  time.Time
	// It gives up at the deadline, or after stall with no acknowledgement or quota.
	deadline time.Time
	stall    time.Duration

	partitions  map[catalog.TopicPartition]*partitionSender
	waiting     [][]partition.Write // for the next flush, each in its order
	unsentBytes int
}

// send returns when all is written, or some of it has failed.
func (s *sender) send(parts []Part) (produced []Produced, failed bool) {
	for _, part := range parts {
		s.waiting = append(s.waiting, part.Writes)
	}
	for len(s.waiting) > 0 && !failed {
		waiting := s.waiting
		s.waiting, s.unsentBytes = nil, 0
		s.compressor.Reset()
		for _, writes := range waiting {
			s.add(writes)
		}
		s.flush()
		produced, failed = s.results()
	}
	return produced, failed
}

// add takes writes, and waits for nothing.
func (s *sender) add(writes []partition.Write) {
	var to *partitionSender
	var last catalog.TopicPartition
	for i := range writes {
		record := writes[i].Record
		if tp := (catalog.TopicPartition{Topic: record.Topic, Partition: record.Partition}); to == nil || tp != last {
			if to, last = s.partitions[tp], tp; to == nil {
				topic := s.topics.Topics[tp.Topic]
				to = newPartitionSender(tp, topic.MaxBatchBytes, s.began)
				s.partitions[tp], s.written[tp.Topic] = to, topic
			}
		}
		size := partition.SizeOf(record)
		if to.used > 0 && to.used+size > to.limit {
			s.waiting = append(s.waiting, writes[i:])
			break
		}
		if to.used == 0 {
			to.batch = &compression.Batch{LimitBytes: to.limit}
		}
		s.compressor.Add(to.batch, record, size)
		to.used += size
		to.sent.Add(1)
		s.unsentBytes += size
		s.client.Produce(context.Background(), record, to.promise)
	}
	// Without a transaction, records taken after a refusal would overtake those refused.
	if s.unsentBytes >= requestBytes && s.session != nil {
		over, cancel := context.WithCancel(context.Background())
		cancel()
		_ = s.client.Flush(over) // this only starts the sending; the promises learn the outcome
		s.unsentBytes = 0
	}
}

// flush waits for as long as acknowledgements keep coming, or a quota explains why not.
func (s *sender) flush() {
	progressAt := time.Now()
	for finished := s.finished(); ; {
		if throttled := s.born.Add(time.Duration(s.throttledUntil.Load())); throttled.After(progressAt) {
			progressAt = throttled
		}
		wait := min(time.Until(progressAt.Add(s.stall)), time.Until(s.deadline))
		if wait <= 0 {
			return
		}
		ctx, cancel := context.WithTimeout(s.client.Context(), min(wait, s.stall/8))
		err := s.client.Flush(ctx)
		if cancel(); err == nil || s.client.Context().Err() != nil {
			return
		}
		if now := s.finished(); now > finished {
			finished, progressAt = now, time.Now()
		}
	}
}

func (s *sender) finished() (count int64) {
	for _, to := range s.partitions {
		count += to.finished.Load()
	}
	return count
}

func (s *sender) results() (all []Produced, failed bool) {
	for _, to := range s.partitions {
		to.used = 0
		unfinished := to.finished.Load() < to.sent.Load()
		to.mu.Lock()
		produced := to.produced
		to.mu.Unlock()
		if unfinished {
			produced.Err, produced.Refused = ErrNotAcknowledged, nil
		}
		all, failed = append(all, produced), failed || produced.Err != nil
	}
	return all, failed
}
