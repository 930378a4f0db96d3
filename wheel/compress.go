package wheel

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"example.com/kdelay/wheel/internal/blob"
)

// A compressed chunk is a row of frames, so that a window can be read without the rest.
// Each is the size of its items, its own size, and those items in zstd. After them it
// repeats the next item's head, so that a window can end where a frame does.
const (
	// frameBytes bounds a frame of several items. Larger ones compress better, and
	// waste more when so many chunks are merged that a window is only part of one.
	frameBytes     = 16 << 10
	frameHeadBytes = 8

	// minCompressBytes is the least that is worth trying.
	minCompressBytes = 4 << 10
)

// The options are constant and valid, so there can be no error. Blobs have a checksum already.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderCRC(false), zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	})
)

// compressor decides which of a wheel's chunks to compress. Only the goroutine that
// applies the backend's writes uses it.
type compressor struct {
	// After each failure in a row, it leaves twice as many chunks untried.
	backoff, toSkip int
}

// compressorFor returns what compresses a chunk, or nil. The space of one that is
// about to leave is worth the time only if there is little room.
func compressorFor(c *chunk, room int64) blob.Compressor {
	const ampleRoom = 1 << 30
	if c.Size < minCompressBytes || c.leavesSoon && room > ampleRoom {
		return nil
	}
	return c.slot.wheel.compressor
}

// Compress implements [blob.Compressor]. It gives up as soon as the frames so far have not paid.
func (c *compressor) Compress(data []byte) (out []byte) {
	const maxBackoff = 32
	if c.toSkip > 0 {
		c.toSkip--
		return nil
	}
	for done, items := 0, 0; done < len(data); {
		size, count := nextFrame(data[done:])
		out = appendFrame(out, data[done:], size)
		first := done == 0
		if done, items = done+size, items+count; !pays(done, len(out), items) {
			c.backoff = min(2*c.backoff+1, maxBackoff)
			c.toSkip = c.backoff - 1
			return nil
		}
		if first {
			out = slices.Grow(out, len(out)*(len(data)-done)/done*17/16+blob.ChecksumBytes)
		}
	}
	c.backoff = 0
	return out
}

// pays reports whether a saving is worth its time, which goes by both bytes and items.
// Keys and headers alone shrink by some 35 bytes an item, however random the values.
func pays(before, after, items int) bool {
	const minBytesPerItem = 48
	return before-after >= max(before/4, items*minBytesPerItem)
}

// nextFrame returns how much of data goes in one frame: at least one item.
func nextFrame(data []byte) (size, items int) {
	for ; size < len(data); items++ {
		_, _, end := readHead(data[size:])
		if items > 0 && size+end > frameBytes {
			break
		}
		size += end
	}
	return size, items
}

func appendFrame(out, data []byte, size int) []byte {
	start := len(out)
	out = binary.BigEndian.AppendUint64(out, uint64(size)<<32)
	out = encoder().EncodeAll(data[:min(len(data), size+maxHeadBytes)], out)
	binary.BigEndian.PutUint32(out[start+4:], uint32(len(out)-start-frameHeadBytes))
	return out
}

// decompress returns a chunk's items from the one at from on, until the next call: the
// rest of that frame, and the frames after it that fit in maxBytes.
func (s *Store) decompress(frames []byte, from, maxBytes int) ([]byte, error) {
	out, used := s.decompressed[:0], 0
	for len(frames) > 0 {
		size, end := int(binary.BigEndian.Uint32(frames)), frameHeadBytes+int(binary.BigEndian.Uint32(frames[4:]))
		if used == 0 && from >= size {
			from, frames = from-size, frames[end:]
			continue
		}
		if used > 0 && used+size-from > maxBytes {
			break
		}
		var err error
		if out, err = decoder().DecodeAll(frames[frameHeadBytes:end], out[:used]); err != nil {
			return nil, fmt.Errorf("%w: a chunk cannot be decompressed: %w", ErrDamaged, err)
		}
		used, frames = used+size, frames[end:]
	}
	if s.copiedBytes += used; cap(out) <= 2*s.limits.fullChunkBytes() {
		s.decompressed = out
	}
	return out[from:], nil
}

// mayRewrite reports whether there is room to add again so many bytes of a chunk that has
// been read. They may not compress again, and a write that waits for space would keep
// out the save that frees some.
func (s *Store) mayRewrite(c *chunk, bytes int) bool { return bytes <= c.StoredBytes() || s.room() > 0 }
