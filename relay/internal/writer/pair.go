// Package writer puts batches and their checkpoints into Kafka, all or nothing.
//
// The writers are not members of the group. They commit in the member's name, so
// the broker fences a transaction whose relay has lost its place.
package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/compression"
)

// Settings says how a [Pair] writes.
type Settings struct {
	Connect []kgo.Opt
	Group   string
	// InstanceID is the member's. It also starts the transactional ids, so that a
	// relay that restarts ends its own open transaction at once.
	InstanceID string
	// Member returns the member's id and generation as of now.
	Member func() (id string, generation int32)
	// Transactional is false where brokers have no transactions. The checkpoint
	// is then committed after the acknowledgements.
	Transactional      bool
	TransactionTimeout time.Duration
	Compression        compression.Setting
	// Opened is told, from any goroutine, the outcome of each try to open a writer.
	Opened func(error)
}

// Pair is two writers that take turns. A transaction that starts before the
// markers of its id's last one are written has to wait in the broker. A writer
// that fails is replaced in the background, while the other goes on alone.
type Pair struct {
	Settings
	ctx     context.Context
	close   context.CancelFunc
	working sync.WaitGroup
	idle    chan *writer // in the order of their turns
}

// patience is how long a writer may make no progress before it is given up.
const patience = 3 * time.Second

// Open starts to open both writers.
func Open(settings Settings) *Pair {
	p := &Pair{Settings: settings, idle: make(chan *writer, 2)}
	p.ctx, p.close = context.WithCancel(context.Background())
	for _, side := range []string{"a", "b"} {
		p.working.Go(func() { p.open(identity{base: settings.InstanceID + "-" + side}) })
	}
	return p
}

// Ready reports whether a writer is open.
func (p *Pair) Ready() bool { return len(p.idle) > 0 }

// Close closes the writers.
func (p *Pair) Close() {
	p.close()
	p.working.Wait()
	for p.Ready() {
		(<-p.idle).close()
	}
}

// Renew replaces the writers that have written to a topic that changed picks. A
// client is slow to learn of new partitions, and never accepts a topic's new id.
func (p *Pair) Renew(changed func(topic string) bool) {
	for range len(p.idle) {
		if w := <-p.idle; slices.ContainsFunc(w.topics(), changed) {
			p.replace(w, nil)
		} else {
			p.idle <- w
		}
	}
}

// replace opens a new writer in place of one that failed with cause. That also
// ends whatever transaction the old one left open.
func (p *Pair) replace(w *writer, cause error) {
	p.working.Go(func() {
		w.close()
		if errors.Is(cause, kerr.ProducerFenced) || errors.Is(cause, kerr.InvalidProducerEpoch) {
			// If a relay on a copy of the data directory did this, the group is about
			// to say so, and its writers must not be fenced in turn.
			p.sleep(time.Second)
		}
		p.open(w.identity)
	})
}

// identity is a transactional id. It hangs for as long as a partition of its last
// transaction is short of replicas, so each base has successors.
type identity struct {
	base      string
	successor int
}

func (i identity) String() string { return fmt.Sprintf("%s%d", i.base, i.successor) }

func (p *Pair) open(id identity) {
	for p.ctx.Err() == nil {
		w, err := newWriter(p.ctx, &p.Settings, id)
		if p.ctx.Err() == nil {
			p.Opened(err)
		}
		switch {
		case err == nil:
			p.idle <- w
			return
		case errors.Is(err, context.DeadlineExceeded), errors.Is(err, kerr.ConcurrentTransactions):
			id.successor++
		default:
			p.sleep(500 * time.Millisecond)
		}
	}
}

func (p *Pair) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-p.ctx.Done():
	}
}
