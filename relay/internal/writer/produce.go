package writer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/partition"
)

// ErrHung means that Kafka neither took records nor refused them.
var ErrHung = errors.New("a write was not acknowledged in time")

// batchOverhead is the size of a record batch with no records.
const batchOverhead = 61

// roundBytes bounds what is sent at once. Larger requests cost more by the byte,
// here and in the broker, as their buffers fit no cache and are seldom reused.
const roundBytes = 2 << 20

// Failure is a partition that did not take all that was written to it.
type Failure struct {
	catalog.Place
	Err error
	// Records were refused together: one bad record fails its whole batch.
	Records []*kgo.Record
}

// lane is one partition that a transaction writes to.
type lane struct {
	place       catalog.Place
	limit, used int // bytes since the last flush
	promise     func(*kgo.Record, error)
	sent        int64
	finished    atomic.Int64

	mu      sync.Mutex
	failure Failure
}

func newLane(place catalog.Place, limit int) *lane {
	l := &lane{place: place, limit: limit - batchOverhead}
	l.promise = func(record *kgo.Record, err error) {
		if err != nil {
			l.mu.Lock()
			l.failure = Failure{Place: place, Err: err, Records: append(l.failure.Records, record)}
			l.mu.Unlock()
		}
		l.finished.Add(1)
	}
	return l
}

// produce writes the parts' records in rounds. Each round gives a partition at
// most one batch that its topic would take uncompressed, or else one record.
func (w *writer) produce(parts []Part, topics *catalog.Catalog) []Failure {
	lanes := map[catalog.Place]*lane{}
	var queues [][]partition.Write
	for _, part := range parts {
		queues = append(queues, part.Writes)
	}
	for {
		if queues = slices.DeleteFunc(queues, func(q []partition.Write) bool { return len(q) == 0 }); len(queues) == 0 {
			return nil
		}
		w.codec.squeeze.Store(false)
		for i, room := 0, roundBytes; i < len(queues) && room > 0; i++ {
			queues[i] = w.fill(queues[i], &room, lanes, topics)
		}
		if failures := w.flush(lanes); len(failures) > 0 {
			return failures
		}
	}
}

// fill buffers writes until one must wait for the next round, and returns the rest.
func (w *writer) fill(writes []partition.Write, room *int, lanes map[catalog.Place]*lane, topics *catalog.Catalog) []partition.Write {
	var l *lane
	for i := range writes {
		record := writes[i].Record
		if place := (catalog.Place{Topic: record.Topic, Partition: record.Partition}); l == nil || l.place != place {
			if l = lanes[place]; l == nil {
				l = newLane(place, topics.Topics[place.Topic].MaxBatchBytes)
				lanes[place], w.written[place.Topic] = l, true
			}
		}
		size := partition.SizeOf(record)
		if *room <= 0 || l.used > 0 && l.used+size > l.limit {
			return writes[i:]
		}
		if size > l.limit {
			w.codec.squeeze.Store(true)
		}
		l.used += size
		*room -= size
		l.sent++
		w.client.Produce(context.Background(), record, l.promise)
	}
	return nil
}

// flush waits for as long as acknowledgements keep coming.
func (w *writer) flush(lanes map[catalog.Place]*lane) []Failure {
	for finished := int64(-1); ; {
		before := finished
		finished = 0
		for _, l := range lanes {
			finished += l.finished.Load()
		}
		if finished == before {
			break
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience/2)
		err := w.client.Flush(ctx)
		cancel()
		if err == nil {
			break
		}
	}

	var failures []Failure
	for _, l := range lanes {
		l.used = 0
		hung := l.finished.Load() < l.sent
		l.mu.Lock()
		if l.failure.Err != nil && !hung {
			failures = append(failures, l.failure)
		} else if hung {
			failures = append(failures, Failure{Place: l.place, Err: ErrHung})
		}
		l.mu.Unlock()
	}
	return failures
}
