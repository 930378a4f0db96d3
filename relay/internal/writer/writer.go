package writer

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// writer is one producer.
type writer struct {
	identity identity
	client   *kgo.Client
	session  *kgo.GroupTransactSession // nil without transactions
	cancel   context.CancelFunc
	written  map[string]bool // topics
	codec    codec
}

func newWriter(ctx context.Context, settings *Settings, id identity) (*writer, error) {
	const largestBatch = 1 << 29
	w := &writer{identity: id, written: map[string]bool{}}
	clientCtx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	opts := slices.Concat(settings.Connect, []kgo.Opt{
		kgo.WithContext(clientCtx), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.WithCompressor(&w.codec),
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

// codec compresses quickly where that pays, or well when a record would not fit otherwise.
type codec struct{ squeeze atomic.Bool }

var quick, thorough = mustCompressor(kgo.SnappyCompression()), mustCompressor(kgo.ZstdCompression())

func mustCompressor(codec kgo.CompressionCodec) kgo.Compressor {
	compressor, err := kgo.DefaultCompressor(codec)
	if err != nil {
		panic(err) // both codecs are the client's own
	}
	return compressor
}

func (c *codec) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	if c.squeeze.Load() {
		return thorough.Compress(dst, src, flags...)
	}
	// The broker has to expand every batch to check it. Values that are compressed
	// or encrypted already do not repay that, and a sample finds them out.
	const sampleBytes = 16 << 10
	sample := src[:min(len(src), sampleBytes)]
	compressed, codec := quick.Compress(dst, sample, flags...)
	switch {
	case len(compressed) > len(sample)*2/3:
		return nil, kgo.CodecNone
	case len(sample) == len(src):
		return compressed, codec
	}
	dst.Reset()
	return quick.Compress(dst, src, flags...)
}

// Squeezed returns about how small a record can be written.
func Squeezed(record *kgo.Record) int {
	parts := [][]byte{record.Key, record.Value}
	for _, h := range record.Headers {
		parts = append(parts, []byte(h.Key), h.Value)
	}
	whole := slices.Concat(parts...)
	squeezed, _ := thorough.Compress(new(bytes.Buffer), whole)
	return min(len(squeezed), len(whole))
}
