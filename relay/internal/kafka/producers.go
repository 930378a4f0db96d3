package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/compression"
)

// ProducerCount is how many transactions a relay can have in flight.
const ProducerCount = 4

// ProducerConfig says how [Producers] write.
type ProducerConfig struct {
	Connect []kgo.Opt
	Group   string
	// InstanceID is the member's. It also starts the transactional ids, so that a
	// relay that restarts ends its own open transactions at once.
	InstanceID string
	// Transactional is false where brokers have no transactions. The checkpoints
	// are then committed after the acknowledgements.
	Transactional      bool
	Generation         func() Generation // the member's, as of now
	TransactionTimeout time.Duration
	Compression        compression.Setting

	// These are called from any goroutine. Opened gets the outcome of each try to
	// open a producer, and Throttled each delay that a quota imposes on one.
	Opened    func(error)
	Throttled func(time.Duration)
}

// Producers runs transactions. Its producers take turns, because a transaction that
// starts before the markers of its id's last one are written has to wait in the
// broker. One that fails is replaced in the background.
//
// They are not members of the group. They commit in the member's name, so the
// broker fences a transaction whose relay has lost its place.
type Producers struct {
	ProducerConfig
	ctx     context.Context
	close   context.CancelFunc
	working sync.WaitGroup
	idle    chan *producer // in the order of their turns
}

// OpenProducers starts to open [ProducerCount] producers.
func OpenProducers(config ProducerConfig) *Producers {
	ps := &Producers{ProducerConfig: config, idle: make(chan *producer, ProducerCount)}
	ps.ctx, ps.close = context.WithCancel(context.Background())
	for letter := range rune(ProducerCount) {
		ps.working.Go(func() { ps.open(transactionalID{base: fmt.Sprintf("%s-%c", config.InstanceID, 'a'+letter)}) })
	}
	return ps
}

// Close gives up the transactions in flight, and closes the producers.
func (ps *Producers) Close() {
	ps.close()
	ps.working.Wait()
	for len(ps.idle) > 0 {
		(<-ps.idle).close()
	}
}

// Start runs a transaction, and passes its outcome to ended from another goroutine.
// A producer must be idle: opened, and since then neither in use nor lost.
func (ps *Producers) Start(t *Transaction, ended func(Outcome)) {
	p := <-ps.idle
	ps.working.Go(func() {
		id := p.id
		var outcome Outcome
		if p.outdatedBy(t.Catalog) {
			p.close()
			ctx, cancel := context.WithTimeout(ps.ctx, openTimeout)
			p, outcome.Err = newProducer(ctx, &ps.ProducerConfig, id)
			cancel()
		}
		if p == nil {
			outcome.Result, outcome.ProducerLost = Aborted, true
		} else {
			stop := context.AfterFunc(ps.ctx, p.cancel)
			outcome = ps.run(p, t)
			stop()
		}
		if !outcome.ProducerLost {
			ps.idle <- p
			ended(outcome)
			return
		}

		if p != nil {
			p.close() // so that nothing of this transaction is sent after its outcome
		}
		ended(outcome)
		if errors.Is(outcome.Err, kerr.ProducerFenced) || errors.Is(outcome.Err, kerr.InvalidProducerEpoch) {
			// If a relay on a copy of the data directory did this, the group is about
			// to say so, and its producers must not be fenced in turn.
			ps.sleep(time.Second)
		}
		ps.open(id) // which also ends whatever transaction the old one left open
	})
}

// transactionalID hangs for as long as a partition of its last transaction is
// short of replicas, so each base has successors.
type transactionalID struct {
	base      string
	successor int
}

func (id transactionalID) String() string { return fmt.Sprintf("%s%d", id.base, id.successor) }

// openTimeout is for the first try. It grows, in case the brokers are merely slow.
const openTimeout = 3 * time.Second

func (ps *Producers) open(id transactionalID) {
	for timeout := openTimeout; ps.ctx.Err() == nil; {
		ctx, cancel := context.WithTimeout(ps.ctx, timeout)
		p, err := newProducer(ctx, &ps.ProducerConfig, id)
		if cancel(); err == nil {
			ps.idle <- p
		}
		if ps.ctx.Err() == nil {
			ps.Opened(err)
		}
		switch {
		case err == nil:
			return
		case errors.Is(err, context.DeadlineExceeded), errors.Is(err, kerr.ConcurrentTransactions):
			id.successor++
			timeout = min(2*timeout, 8*openTimeout)
		default:
			ps.sleep(500 * time.Millisecond)
		}
	}
}

func (ps *Producers) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-ps.ctx.Done():
	}
}
