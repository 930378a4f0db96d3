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

// requestBytes returns what is worth a request of its own, which the broker can work on while
// the next is made. Larger ones cost more by the byte: they fit no cache, and the client grows
// its buffer for them step by step. But a connection takes only five in a round trip.
func requestBytes(roundTrip time.Duration) int {
	const least, perMillisecond = 768 << 10, 150 << 10
	return max(least, perMillisecond*int(roundTrip.Milliseconds()))
}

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
	last        *kgo.Record        // of those
	promise     func(*kgo.Record, error)
	sent        atomic.Int64
	finished    atomic.Int64

	mu       sync.Mutex
	produced Produced
}

func newPartitionSender(to catalog.TopicPartition, limit int, began time.Time) *partitionSender {
	s := &partitionSender{limit: limit - batchOverhead, produced: Produced{TopicPartition: to}}
	s.promise = func(record *kgo.Record, err error) {
		// Only the first record and the last of those sent read the clock.
		if finished := s.finished.Load(); err != nil || finished == 0 || finished+1 == s.sent.Load() {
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

func (s *partitionSender) result() Produced {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.produced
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
	// requestBytes is how much it adds before it has the client send.
	requestBytes int

	partitions  map[catalog.TopicPartition]*partitionSender
	waiting     [][]partition.Write // for the next flush, each in its order
	unsentBytes int
}

// send returns when all is written, or some of it has failed.
func (s *sender) send(parts []Part) (produced []Produced, failed bool) {
	s.compressor.Reset()
	for _, part := range parts {
		s.waiting = append(s.waiting, part.Writes)
	}
	for len(s.waiting) > 0 && !failed {
		waiting := s.waiting
		s.waiting, s.unsentBytes = nil, 0
		for i, writes := range waiting {
			if s.add(writes); s.unsentBytes >= s.requestBytes {
				s.waiting = append(s.waiting, waiting[i+1:]...)
				break
			}
		}
		var lasts []*kgo.Record
		for _, to := range s.partitions {
			if to.used > 0 {
				to.used, lasts = 0, append(lasts, to.last)
			}
		}
		// In a transaction, the next batches need not wait a round trip for these.
		ctx, cancel := context.WithCancel(s.client.Context())
		if s.session != nil && len(s.waiting) > 0 {
			s.compressor.WhenEncoded(lasts, cancel)
		}
		s.flush(ctx)
		underWay := ctx.Err() != nil && s.client.Context().Err() == nil
		if cancel(); underWay && !s.refused() {
			continue
		} else if underWay {
			s.flush(s.client.Context())
		}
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
		to.used, to.last = to.used+size, record
		to.sent.Add(1)
		s.unsentBytes += size
		s.client.Produce(context.Background(), record, to.promise)
	}
}

// flush waits for as long as acknowledgements keep coming, or a quota explains why not.
func (s *sender) flush(ctx context.Context) {
	progressAt := time.Now()
	for finished := s.finished(); ; {
		if throttled := s.born.Add(time.Duration(s.throttledUntil.Load())); throttled.After(progressAt) {
			progressAt = throttled
		}
		wait := min(time.Until(progressAt.Add(s.stall)), time.Until(s.deadline))
		if wait <= 0 {
			return
		}
		try, cancel := context.WithTimeout(ctx, min(wait, s.stall/8))
		err := s.client.Flush(try)
		if cancel(); err == nil || ctx.Err() != nil {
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

func (s *sender) refused() bool {
	for _, to := range s.partitions {
		if to.result().Err != nil {
			return true
		}
	}
	return false
}

func (s *sender) results() (all []Produced, failed bool) {
	for _, to := range s.partitions {
		unfinished := to.finished.Load() < to.sent.Load()
		produced := to.result()
		if unfinished {
			produced.Err, produced.Refused = ErrNotAcknowledged, nil
		}
		all, failed = append(all, produced), failed || produced.Err != nil
	}
	return all, failed
}
