package kafka

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/partition"
)

// decompressLimitBytes is what fetches may expand to, and one batch more.
const decompressLimitBytes = 12 << 20

// ErrExpanded means that the rest of a partition is left for the next fetch.
var ErrExpanded = errors.New("the fetch has expanded to its limit")

// DecompressLimit is a decompressor that stops once it has used its share of memory.
// Kafka limits a fetch by its compressed size, which can be a thousandth of the real one.
type DecompressLimit struct {
	used atomic.Int64 // by records that have not been polled yet
	left int64        // what the last poll left of that
}

var decompressor = kgo.DefaultDecompressor()

// Decompress implements [kgo.Decompressor].
func (d *DecompressLimit) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.used.Load() >= decompressLimitBytes {
		return nil, ErrExpanded
	}
	expanded, err := decompressor.Decompress(src, codec)
	d.used.Add(int64(len(expanded)))
	return expanded, err
}

// release gives back what a poll's records took, and returns a size for fetches that
// should fit. What does not fit is fetched twice, and could starve other partitions.
//
// The client is already expanding the next fetches, so the count cannot simply start again.
func (d *DecompressLimit) release(polled kgo.Fetches, fetchBytes int32) int32 {
	const smallestFetch = 4 << 10
	used, freed := d.used.Load(), int64(0)
	if used > 0 {
		polled.EachRecord(func(record *kgo.Record) { freed += int64(partition.SizeOf(record)) })
	}
	if freed == 0 && used == d.left {
		freed = used // aborted records, which no poll will bring
	}
	d.left = d.used.Add(-min(freed, used))
	switch {
	case used >= decompressLimitBytes:
		return max(fetchBytes/2, smallestFetch)
	case used < decompressLimitBytes/3:
		return min(fetchBytes+fetchBytes/4, largestFetch)
	}
	return fetchBytes
}
