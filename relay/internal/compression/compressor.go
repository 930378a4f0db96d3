package compression

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Compressor is a [kgo.Compressor] that gives each partition's batch a codec of
// its own, so that batches with different codecs can share a request.
//
// The client passes a compressor nothing but the encoded records. So this one is
// told of each record beforehand, and knows a batch by the headers of its first or last.
// Those are unique: whatever a relay writes has delay-source or kdelay-copy.
type Compressor struct {
	setting Setting
	seed    maphash.Seed

	mu sync.Mutex
	// batches goes from the hash of a record's headers to its batch. It lacks the
	// records whose batch stays uncompressed, so those cost next to nothing.
	batches map[uint64]*Batch
	// encoded has the hashes of the last records of the batches that the client has encoded.
	encoded map[uint64]bool
	// allEncoded is called once it has all that are awaited.
	awaited    []uint64
	allEncoded func()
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
	return &Compressor{setting: setting, seed: maphash.MakeSeed(), batches: map[uint64]*Batch{}, encoded: map[uint64]bool{}}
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
		c.batches[c.hash(record)] = batch
	}
}

// Reset forgets all batches. Call it when the client holds no record.
func (c *Compressor) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.batches)
	clear(c.encoded)
	c.awaited, c.allEncoded = nil, nil
}

// WhenEncoded calls done once the client has encoded the batches that end with these
// records, and so can add no more to them. It replaces any earlier call.
func (c *Compressor) WhenEncoded(lasts []*kgo.Record, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaited, c.allEncoded = nil, done
	for _, record := range lasts {
		c.awaited = append(c.awaited, c.hash(record))
	}
	c.notify()
}

func (c *Compressor) notify() {
	c.awaited = slices.DeleteFunc(c.awaited, func(hash uint64) bool { return c.encoded[hash] })
	if len(c.awaited) == 0 && c.allEncoded != nil {
		c.allEncoded()
		c.allEncoded = nil
		clear(c.encoded) // control records can have the same headers
	}
}

// Compress implements [kgo.Compressor].
func (c *Compressor) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, Codec) {
	producers, limit := c.encoding(src)
	return c.setting.compress(dst, src, producers, limit, flags...)
}

// encoding notes a batch that the client has encoded, and returns what is known of it.
func (c *Compressor) encoding(records []byte) (producers Codec, limit int) {
	first, last := c.hashEncoded(records), c.hashEncoded(lastOf(records))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.encoded[last] = true
	c.notify()
	if batch := c.batches[first]; batch != nil {
		return batch.producers, batch.LimitBytes
	}
	return kgo.CodecNone, math.MaxInt
}

// lastOf returns the last of some encoded records, each of which starts with its length.
func lastOf(records []byte) []byte {
	for {
		length, size := binary.Varint(records)
		if length <= 0 || int64(size)+length >= int64(len(records)) {
			return records
		}
		records = records[int64(size)+length:]
	}
}

func (c *Compressor) hash(record *kgo.Record) (hash uint64) {
	for _, h := range record.Headers {
		hash = c.mix(hash, h.Value)
	}
	return hash
}

// hashEncoded is hash, for the first of some encoded records.
func (c *Compressor) hashEncoded(records []byte) (hash uint64) {
	var record kmsg.Record
	if record.UnsafeReadFrom(records) == nil {
		for _, h := range record.Headers {
			hash = c.mix(hash, h.Value)
		}
	}
	return hash
}

func (c *Compressor) mix(hash uint64, value []byte) uint64 {
	return hash*31 + maphash.Bytes(c.seed, value)
}
