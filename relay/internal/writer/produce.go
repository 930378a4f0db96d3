package writer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/partition"
)

// ErrHung means that Kafka neither took records nor refused them.
var ErrHung = errors.New("a write was not acknowledged in time")

// batchOverhead is the size of a record batch with no records.
const batchOverhead = 61

// requestBytes is worth a request of its own, which the broker can work on while
// the next is made. Much larger ones cost more by the byte, as they fit no cache.
const requestBytes = 1 << 20

// Failure is a partition that did not take all that was written to it.
type Failure struct {
	catalog.TopicPartition
	Err error
	// Records were refused together: one bad record fails its whole batch.
	Records []*kgo.Record
}

// lane is one partition that a transaction writes to.
type lane struct {
	place       catalog.TopicPartition
	limit, used int                // bytes since the last flush
	batch       *compression.Batch // the records since then
	promise     func(*kgo.Record, error)
	sent        int64
	finished    atomic.Int64

	mu      sync.Mutex
	failure Failure
}

func newLane(place catalog.TopicPartition, limit int) *lane {
	l := &lane{place: place, limit: limit - batchOverhead}
	l.promise = func(record *kgo.Record, err error) {
		if err != nil {
			l.mu.Lock()
			l.failure = Failure{TopicPartition: place, Err: err, Records: append(l.failure.Records, record)}
			l.mu.Unlock()
		}
		l.finished.Add(1)
	}
	return l
}

// shipment is a transaction's records on their way. Between two flushes it gives a
// partition at most one batch that its topic would take uncompressed, or else one record.
type shipment struct {
	*writer
	topics      *catalog.Catalog
	lanes       map[catalog.TopicPartition]*lane
	waiting     [][]partition.Write // for the next flush, each in its order
	unsentBytes int
}

func (w *writer) newShipment(topics *catalog.Catalog) *shipment {
	w.compressor.Reset()
	return &shipment{writer: w, topics: topics, lanes: map[catalog.TopicPartition]*lane{}}
}

// add takes writes, and waits for nothing.
func (s *shipment) add(writes []partition.Write) {
	var l *lane
	for i := range writes {
		record := writes[i].Record
		if place := (catalog.TopicPartition{Topic: record.Topic, Partition: record.Partition}); l == nil || l.place != place {
			if l = s.lanes[place]; l == nil {
				l = newLane(place, s.topics.Topics[place.Topic].MaxBatchBytes)
				s.lanes[place], s.written[place.Topic] = l, true
			}
		}
		size := partition.SizeOf(record)
		if l.used > 0 && l.used+size > l.limit {
			s.waiting = append(s.waiting, writes[i:])
			break
		}
		if l.used == 0 {
			l.batch = &compression.Batch{LimitBytes: l.limit}
		}
		s.compressor.Add(l.batch, record, size)
		l.used += size
		l.sent++
		s.unsentBytes += size
		s.client.Produce(context.Background(), record, l.promise)
	}
	// Without a transaction, records taken after a refusal would overtake those refused.
	if s.unsentBytes >= requestBytes && s.session != nil {
		s.start()
	}
}

// start has the client begin to send what it holds.
func (s *shipment) start() {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.client.Flush(over) // the lanes learn the outcome
	s.unsentBytes = 0
}

// finish returns when all is written, or some of it has failed.
func (s *shipment) finish() []Failure {
	for {
		if failures := s.flush(); len(failures) > 0 || len(s.waiting) == 0 {
			return failures
		}
		waiting := s.waiting
		s.waiting, s.unsentBytes = nil, 0
		s.compressor.Reset()
		for _, writes := range waiting {
			s.add(writes)
		}
	}
}

// flush waits for as long as acknowledgements keep coming.
func (s *shipment) flush() []Failure {
	for finished := int64(-1); ; {
		before := finished
		finished = 0
		for _, l := range s.lanes {
			finished += l.finished.Load()
		}
		if finished == before {
			break
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience/2)
		err := s.client.Flush(ctx)
		cancel()
		if err == nil {
			break
		}
	}

	var failures []Failure
	for _, l := range s.lanes {
		l.used = 0
		hung := l.finished.Load() < l.sent
		l.mu.Lock()
		if l.failure.Err != nil && !hung {
			failures = append(failures, l.failure)
		} else if hung {
			failures = append(failures, Failure{TopicPartition: l.place, Err: ErrHung})
		}
		l.mu.Unlock()
	}
	return failures
}
