package writer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/compression"
)

// writer is one producer.
type writer struct {
	identity   identity
	client     *kgo.Client
	session    *kgo.GroupTransactSession // nil without transactions
	cancel     context.CancelFunc
	written    map[string]bool // topics
	compressor *compression.Compressor
}

func newWriter(ctx context.Context, settings *Settings, id identity) (*writer, error) {
	const largestBatch = 1 << 29
	w := &writer{identity: id, written: map[string]bool{}, compressor: compression.NewCompressor(settings.Compression)}
	clientCtx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	opts := slices.Concat(settings.Connect, []kgo.Opt{
		kgo.WithContext(clientCtx), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.WithCompressor(w.compressor),
		// The client's limit is on bytes before compression, and a topic's on bytes
		// after. So it has none to speak of, and produce keeps batches in bounds.
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(1 << 24), kgo.ProducerBatchMaxBytes(largestBatch), kgo.BrokerMaxWriteBytes(2 * largestBatch),
		kgo.BrokerMaxReadBytes(2 * largestBatch), kgo.UnknownTopicRetries(2),
	})

	var err error
	if settings.Transactional {
		// A session with no topics never joins its group.
		w.session, err = kgo.NewGroupTransactSession(append(opts,
			kgo.ConsumerGroup(settings.Group), kgo.TransactionalID(id.String()),
			kgo.TransactionTimeout(settings.TransactionTimeout), kgo.ConcurrentTransactionsBackoff(2*time.Millisecond))...)
		if err == nil {
			w.client = w.session.Client()
		}
	} else {
		w.client, err = kgo.NewClient(opts...)
	}
	if err != nil {
		cancel()
		return nil, err
	}

	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	if _, _, err := w.client.ProducerID(ctx); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *writer) topics() []string { return slices.Collect(maps.Keys(w.written)) }

func (w *writer) close() {
	w.cancel()
	w.client.Close()
}
