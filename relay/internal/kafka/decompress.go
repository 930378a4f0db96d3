package kafka

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// decompressLimitBytes is what fetches may expand to, and one batch more.
const decompressLimitBytes = 12 << 20

// ErrExpanded means that the rest of a partition is left for the next fetch.
var ErrExpanded = errors.New("the fetch has expanded to its limit")

// DecompressLimit is a decompressor that stops once it has used its share of memory.
// Kafka limits a fetch by its compressed size, which can be a thousandth of the real one.
type DecompressLimit struct{ used atomic.Int64 }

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

// renew starts the count again, and returns a size for fetches that should
// fit it. What does not fit is fetched twice, and could starve other partitions.
func (d *DecompressLimit) renew(fetchBytes int32) int32 {
	const smallestFetch = 4 << 10
	switch used := d.used.Swap(0); {
	case used >= decompressLimitBytes:
		return max(fetchBytes/2, smallestFetch)
	case used < decompressLimitBytes/3:
		return min(fetchBytes+fetchBytes/4, largestFetch)
	}
	return fetchBytes
}
