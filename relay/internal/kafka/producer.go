package kafka

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/compression"
)

// producer is one client with one transactional id.
type producer struct {
	id         transactionalID
	client     *kgo.Client
	session    *kgo.GroupTransactSession // nil without transactions
	cancel     context.CancelFunc
	compressor *compression.Compressor
	// written holds the topics that it has written to, as they were then.
	written map[string]*catalog.Topic
	// throttledUntil is when a quota lets it send again, as a time since born.
	throttledUntil atomic.Int64
	born           time.Time

	epoch producerEpoch // as of its last transaction's end
	// bumpsEpoch means that the end raised it, which shows the newer protocol of KIP-890.
	bumpsEpoch bool
	// firstAck is how long its last records took to be acknowledged.
	firstAck time.Duration
}

type producerEpoch struct {
	id     int64
	number int16
}

// currentEpoch matches no other if the client has lost its id.
func (p *producer) currentEpoch() (epoch producerEpoch) {
	ctx, cancel := context.WithTimeout(p.client.Context(), time.Second)
	defer cancel()
	epoch.id, epoch.number, _ = p.client.ProducerID(ctx)
	return epoch
}

// ThrottleHook is told each delay that a broker imposes for a quota.
type ThrottleHook func(time.Duration)

// OnBrokerThrottle implements [kgo.HookBrokerThrottle].
func (h ThrottleHook) OnBrokerThrottle(_ kgo.BrokerMetadata, delay time.Duration, _ bool) { h(delay) }

func newProducer(ctx context.Context, config *ProducerConfig, id transactionalID) (*producer, error) {
	const largestBatch = 1 << 29
	p := &producer{id: id, written: map[string]*catalog.Topic{}, compressor: compression.NewCompressor(config.Compression), born: time.Now()}
	clientCtx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	opts := slices.Concat(config.Connect, []kgo.Opt{
		kgo.WithContext(clientCtx), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.WithCompressor(p.compressor),
		// The client's limit is on bytes before compression, and a topic's on bytes
		// after. So it has none to speak of, and sender keeps batches in bounds.
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(1 << 24), kgo.ProducerBatchMaxBytes(largestBatch), kgo.BrokerMaxWriteBytes(2 * largestBatch),
		kgo.BrokerMaxReadBytes(2 * largestBatch),
		// An error that the client retries for ever would never be named.
		kgo.UnknownTopicRetries(2), kgo.RecordRetries(6), kgo.RetryBackoffFn(retryBackoff),
		kgo.ProduceRequestTimeout(max(config.TransactionTimeout, 10*time.Second)),
		kgo.WithHooks(ThrottleHook(func(delay time.Duration) {
			p.throttledUntil.Store(max(p.throttledUntil.Load(), int64(time.Since(p.born)+delay)))
			config.Throttled(delay)
		})),
	})

	var err error
	if config.Transactional {
		// A session with no topics never joins its group.
		p.session, err = kgo.NewGroupTransactSession(append(opts,
			kgo.ConsumerGroup(config.Group), kgo.TransactionalID(id.String()),
			kgo.TransactionTimeout(config.TransactionTimeout), kgo.ConcurrentTransactionsBackoff(2*time.Millisecond))...)
		if err == nil {
			p.client = p.session.Client()
		}
	} else {
		p.client, err = kgo.NewClient(opts...)
	}
	if err != nil {
		cancel()
		return nil, err
	}

	// The client can ignore a context, but not its own end.
	stop := context.AfterFunc(ctx, cancel)
	if p.epoch.id, p.epoch.number, err = p.client.ProducerID(ctx); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// retryBackoff is short at first. A checkpoint that is sent beside its records is
// refused while the coordinator adds their partitions, which takes milliseconds.
func retryBackoff(fails int) time.Duration {
	const quickTries = 2
	if fails <= quickTries {
		return time.Duration(fails) * 2 * time.Millisecond
	}
	return min(250*time.Millisecond<<min(fails-quickTries-1, 5), 5*time.Second)
}

// outdatedBy reports whether a topic that the producer knows has changed. A client
// is slow to learn of new partitions, and never accepts a topic's new id.
func (p *producer) outdatedBy(c *catalog.Catalog) bool {
	for name, t := range p.written {
		if !t.SameShape(c.Topics[name]) {
			return true
		}
	}
	return false
}

func (p *producer) close() {
	p.cancel()
	p.client.Close()
}
