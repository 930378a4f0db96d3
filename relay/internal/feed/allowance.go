package feed

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// allowanceBytes is what fetches may expand to, and one batch more.
const allowanceBytes = 12 << 20

// ErrExpanded means that the rest of a partition is left for the next fetch.
var ErrExpanded = errors.New("the fetch has expanded to its limit")

// Allowance is a decompressor that stops once it has used its share of memory.
// Kafka limits a fetch by its compressed size, which can be a thousandth of the real one.
type Allowance struct{ used atomic.Int64 }

var decompressor = kgo.DefaultDecompressor()

// Decompress implements [kgo.Decompressor].
func (a *Allowance) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if a.used.Load() >= allowanceBytes {
		return nil, ErrExpanded
	}
	expanded, err := decompressor.Decompress(src, codec)
	a.used.Add(int64(len(expanded)))
	return expanded, err
}

// renew starts the allowance again, and returns a size for fetches that should
// fit it. What does not fit is fetched twice, and could starve other partitions.
func (a *Allowance) renew(fetchBytes int32) int32 {
	const smallestFetch = 4 << 10
	switch used := a.used.Swap(0); {
	case used >= allowanceBytes:
		return max(fetchBytes/2, smallestFetch)
	case used < allowanceBytes/3:
		return min(fetchBytes+fetchBytes/4, largestFetch)
	}
	return fetchBytes
}
