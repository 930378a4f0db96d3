// Package compression holds the rules of --compression. It does no I/O.
//
// Many consumers read only some codecs, and crash on the others. So under [Auto]
// a batch gets no codec but the one that all its records' producers used, or else
// gzip, which every client reads. A record that the relay is about to write names
// its producer's codec in its Attrs; see [CodecOf].
package compression

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Codec is a value of a record batch's compression attribute.
type Codec = kgo.CompressionCodecType

// CodecOf returns the codec in a record's Attrs.
func CodecOf(record *kgo.Record) Codec { return Codec(record.Attrs.CompressionType()) }

// Setting is a value of --compression.
type Setting string

// The settings. All but Auto give every batch that codec, and no other.
const (
	Auto   Setting = "auto"
	None   Setting = "none"
	Gzip   Setting = "gzip"
	Snappy Setting = "snappy"
	LZ4    Setting = "lz4"
	Zstd   Setting = "zstd"
)

var fixedCodecs = map[Setting]Codec{None: kgo.CodecNone, Gzip: kgo.CodecGzip, Snappy: kgo.CodecSnappy, LZ4: kgo.CodecLz4, Zstd: kgo.CodecZstd}

// Codecs returns the codecs that a batch may have, in the order to try them until
// it fits its topic. producers is the codec that all its records' producers used.
func (s Setting) Codecs(producers Codec) []Codec {
	switch {
	case s != Auto:
		return []Codec{fixedCodecs[s]}
	case producers == kgo.CodecGzip:
		return []Codec{kgo.CodecGzip}
	}
	return []Codec{producers, kgo.CodecGzip}
}

// Size estimates the bytes that a record takes alone in a batch, compressed as
// for a topic whose max.message.bytes is limit. The estimate leaves out Kafka's
// framing, so a record whose Size is over the limit does not fit.
func (s Setting) Size(record *kgo.Record, limit int) int {
	parts := [][]byte{record.Key, record.Value}
	for _, h := range record.Headers {
		parts = append(parts, []byte(h.Key), h.Value)
	}
	whole := slices.Concat(parts...)
	compressed, _ := s.compress(new(bytes.Buffer), whole, CodecOf(record), limit)
	return min(len(compressed), len(whole))
}

// compress returns a batch's records as they are to be sent, within limit bytes
// if the setting allows that.
func (s Setting) compress(dst *bytes.Buffer, src []byte, producers Codec, limit int, flags ...kgo.CompressFlag) (out []byte, used Codec) {
	if s == Auto && len(src) <= limit {
		return compressIfItPays(dst, src, producers, flags...)
	}
	for _, codec := range s.Codecs(producers) {
		if out, used = Compress(dst, src, codec, flags...); len(out) <= limit {
			break
		}
	}
	return out, used
}

// compressIfItPays leaves alone values that are compressed or encrypted already,
// which a sample finds out. The broker has to expand every batch to check it.
func compressIfItPays(dst *bytes.Buffer, src []byte, codec Codec, flags ...kgo.CompressFlag) ([]byte, Codec) {
	const sampleBytes = 16 << 10
	sample := src[:min(len(src), sampleBytes)]
	compressed, used := Compress(dst, sample, codec, flags...)
	switch {
	case len(compressed) > len(sample)*2/3:
		return src, kgo.CodecNone
	case len(sample) == len(src):
		return compressed, used
	}
	return Compress(dst, src, codec, flags...)
}

var compressors = map[Codec]kgo.Compressor{
	kgo.CodecGzip:   mustCompressor(kgo.GzipCompression()),
	kgo.CodecSnappy: mustCompressor(kgo.SnappyCompression()),
	kgo.CodecLz4:    mustCompressor(kgo.Lz4Compression()),
	kgo.CodecZstd:   mustCompressor(kgo.ZstdCompression()),
}

func mustCompressor(codec kgo.CompressionCodec) kgo.Compressor {
	compressor, err := kgo.DefaultCompressor(codec)
	if err != nil {
		panic(err) // the codecs are the client's own
	}
	return compressor
}

// Compress is [kgo.Compressor.Compress] with a given codec. It returns src itself
// for no codec, or for one that it does not know.
func Compress(dst *bytes.Buffer, src []byte, codec Codec, flags ...kgo.CompressFlag) ([]byte, Codec) {
	compressor := compressors[codec]
	if compressor == nil {
		return src, kgo.CodecNone
	}
	dst.Reset()
	return compressor.Compress(dst, src, flags...)
}
