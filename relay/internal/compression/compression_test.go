package compression_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/compression"
)

const (
	none, gzip, snappy, lz4, zstd = kgo.CodecNone, kgo.CodecGzip, kgo.CodecSnappy, kgo.CodecLz4, kgo.CodecZstd
	roomy                         = 1 << 20
)

var (
	text  = bytes.Repeat([]byte(`{"order":42,"state":"unpaid"}`), 2000)
	noise = random(50_000, 256)
	// digits halve under gzip, and hardly shrink under Snappy or LZ4.
	digits = random(50_000, 16)
)

func random(size, symbols int) []byte {
	source, value := rand.New(rand.NewPCG(1, 2)), make([]byte, size)
	for i := range value {
		value[i] = byte(source.IntN(symbols))
	}
	return value
}

func records(source string, value []byte, producers ...compression.Codec) (all []*kgo.Record) {
	for i, codec := range producers {
		all = append(all, &kgo.Record{
			Value: value, Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Codec: codec}),
			Headers: []kgo.RecordHeader{{Key: "delay-source", Value: fmt.Appendf(nil, "%s/%d", source, i)}},
		})
	}
	return all
}

func add(c *compression.Compressor, limit int, records []*kgo.Record) {
	batch := &compression.Batch{LimitBytes: limit}
	for _, record := range records {
		c.Add(batch, record, len(record.Value)+100)
	}
}

// send encodes records as the client does, and returns the codec that they get.
func send(t *testing.T, c kgo.Compressor, records []*kgo.Record) compression.Codec {
	t.Helper()
	var encoded []byte
	for _, r := range records {
		encoded = (&kmsg.Record{Value: r.Value, Headers: []kmsg.Header{kmsg.Header(r.Headers[0])}}).AppendTo(encoded)
	}
	compressed, codec := c.Compress(new(bytes.Buffer), encoded)
	if expanded, err := kgo.DefaultDecompressor().Decompress(compressed, codec); !bytes.Equal(expanded, encoded) {
		t.Errorf("the batch does not come back whole from codec %d: %v", codec, err)
	}
	return codec
}

func TestTheCodecOfABatch(t *testing.T) {
	for name, c := range map[string]struct {
		setting compression.Setting
		records []*kgo.Record
		limit   int
		want    compression.Codec
	}{
		"uncompressed producers":      {compression.Auto, records("a", text, none, none), roomy, none},
		"gzip producers":              {compression.Auto, records("a", text, gzip, gzip), roomy, gzip},
		"snappy producers":            {compression.Auto, records("a", text, snappy, snappy), roomy, snappy},
		"lz4 producers":               {compression.Auto, records("a", text, lz4, lz4), roomy, lz4},
		"shorter than the sample":     {compression.Auto, records("a", text[:1000], zstd), roomy, zstd},
		"two codecs":                  {compression.Auto, records("a", text, zstd, lz4, zstd), roomy, none},
		"the last uncompressed":       {compression.Auto, records("a", text, zstd, none), roomy, none},
		"the first uncompressed":      {compression.Auto, records("a", text, none, zstd, zstd), roomy, none},
		"an unknown codec":            {compression.Auto, records("a", text, 7), roomy, none},
		"does not pay":                {compression.Auto, records("a", slices.Concat(noise, text), zstd), roomy, none},
		"does not pay, but is needed": {compression.Auto, records("a", slices.Concat(noise, text), zstd), 60_000, zstd},
		"too large uncompressed":      {compression.Auto, records("a", text, none), 20_000, gzip},
		"too large in its own codec":  {compression.Auto, records("a", digits, snappy), 35_000, gzip},
		"always none":                 {compression.None, records("a", text, zstd), 20_000, none},
		"always gzip":                 {compression.Gzip, records("a", text, zstd), roomy, gzip},
		"always snappy":               {compression.Snappy, records("a", digits, none), 35_000, snappy},
		"always lz4":                  {compression.LZ4, records("a", text, none, gzip), roomy, lz4},
		"always zstd":                 {compression.Zstd, records("a", text, none), roomy, zstd},
	} {
		compressor := compression.NewCompressor(c.setting)
		add(compressor, c.limit, c.records)
		if got := send(t, compressor, c.records); got != c.want {
			t.Errorf("%s: got codec %d, want %d", name, got, c.want)
		}
	}
}

func TestBatchesInFlightTogetherKeepTheirOwnCodecs(t *testing.T) {
	compressor, codecs := compression.NewCompressor(compression.Auto), []compression.Codec{zstd, none, lz4}
	batch := func(codec compression.Codec) []*kgo.Record { return records(fmt.Sprint(codec), text, codec, codec) }
	for _, codec := range codecs {
		add(compressor, roomy, batch(codec))
	}
	for _, codec := range codecs {
		// A request that is sent early cuts a partition's records anywhere.
		if whole, tail := send(t, compressor, batch(codec)), send(t, compressor, batch(codec)[1:]); whole != codec || tail != codec {
			t.Errorf("a batch of codec %d got %d, and its tail %d", codec, whole, tail)
		}
	}
	compressor.Reset()
	if got := send(t, compressor, batch(zstd)); got != none {
		t.Errorf("a forgotten batch got codec %d", got)
	}
}

func TestAddingARecordAllocatesNothing(t *testing.T) {
	compressor, batch := compression.NewCompressor(compression.Auto), &compression.Batch{LimitBytes: roomy}
	all := records("a", nil, slices.Repeat([]compression.Codec{zstd}, 1000)...)
	if allocations := testing.AllocsPerRun(5, func() {
		compressor.Reset()
		for _, record := range all {
			compressor.Add(batch, record, 100)
		}
	}); allocations > 0 {
		t.Errorf("%v allocations for %d records", allocations, len(all))
	}
}

func TestSizeSaysWhetherARecordFits(t *testing.T) {
	const limit = 35_000
	for _, c := range []struct {
		setting compression.Setting
		value   []byte
		fits    bool
	}{
		{compression.Auto, digits, true}, {compression.Auto, noise, false},
		{compression.None, text, false}, {compression.None, text[:limit-100], true},
		{compression.Snappy, digits, false}, {compression.Snappy, text, true},
	} {
		if size := c.setting.Size(records("a", c.value, snappy)[0], limit); (size <= limit) != c.fits {
			t.Errorf("under %s, %d bytes take %d", c.setting, len(c.value), size)
		}
	}
}

func TestAFallbackMovesOnOnlyWhenARecordIsTooLarge(t *testing.T) {
	for _, c := range []struct {
		setting compression.Setting
		err     *kerr.Error
		want    []compression.Codec
	}{
		{compression.Auto, kerr.MessageTooLarge, []compression.Codec{none, gzip}},
		{compression.Auto, kerr.InvalidRecord, []compression.Codec{none}},
		{compression.LZ4, kerr.MessageTooLarge, []compression.Codec{lz4}},
	} {
		fallback := compression.NewFallback(c.setting)
		for range 2 { // the next record starts afresh
			var tried []compression.Codec
			err := fallback.Try(func() error {
				tried = append(tried, send(t, fallback, records("a", text, zstd)))
				return c.err
			})
			if err == nil || !slices.Equal(tried, c.want) {
				t.Errorf("under %s and %s: tried %v, and got %v", c.setting, c.err.Message, tried, err)
			}
		}
	}
}
