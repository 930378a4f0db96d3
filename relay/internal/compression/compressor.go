package compression

import (
	"bytes"
	"hash/maphash"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Compressor is a [kgo.Compressor] that gives each partition's batch a codec of
// its own, so that batches with different codecs can share a request.
//
// The client passes a compressor nothing but the encoded records. So this one is
// told of each record beforehand, and knows a batch by the headers of its first.
// Those are unique: whatever a relay writes has delay-source or kdelay-copy.
type Compressor struct {
	setting Setting
	seed    maphash.Seed

	mu sync.Mutex
	// batches goes from the hash of a record's headers to its batch. It lacks the
	// records whose batch stays uncompressed, so those cost next to nothing.
	batches map[uint64]*Batch
}

// Batch stands for the records that one partition gets between two flushes.
type Batch struct {
	// LimitBytes is the room that the topic has for a batch's records.
	LimitBytes int

	begun     bool
	producers Codec // that all its records' producers used, or none
}

// NewCompressor returns a compressor for one client.
func NewCompressor(setting Setting) *Compressor {
	return &Compressor{setting: setting, seed: maphash.MakeSeed(), batches: map[uint64]*Batch{}}
}

// Add notes that a record, of at most size bytes, is about to be produced as part
// of a batch. One goroutine makes all calls of Add and Reset.
func (c *Compressor) Add(batch *Batch, record *kgo.Record, size int) {
	if c.setting != Auto {
		return
	}
	codec := CodecOf(record)
	if batch.begun && codec != batch.producers {
		codec = kgo.CodecNone
	}
	batch.begun = true
	mayCompress := codec != kgo.CodecNone || size > batch.LimitBytes
	if !mayCompress && codec == batch.producers {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	batch.producers = codec
	if mayCompress {
		var hash uint64
		for _, h := range record.Headers {
			hash = c.mix(hash, h.Value)
		}
		c.batches[hash] = batch
	}
}

// Reset forgets all batches. Call it when the client holds no record.
func (c *Compressor) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.batches)
}

// Compress implements [kgo.Compressor].
func (c *Compressor) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, Codec) {
	producers, limit := c.lookUp(src)
	return c.setting.compress(dst, src, producers, limit, flags...)
}

func (c *Compressor) lookUp(records []byte) (producers Codec, limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var first kmsg.Record
	if len(c.batches) > 0 && first.UnsafeReadFrom(records) == nil {
		var hash uint64
		for _, h := range first.Headers {
			hash = c.mix(hash, h.Value)
		}
		if batch := c.batches[hash]; batch != nil {
			return batch.producers, batch.LimitBytes
		}
	}
	return kgo.CodecNone, math.MaxInt
}

func (c *Compressor) mix(hash uint64, value []byte) uint64 {
	return hash*31 + maphash.Bytes(c.seed, value)
}
