package relay

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/compression"
)

// Compression says which codec a record batch is written with.
type Compression = compression.Setting

// The values of [Config.Compression].
const (
	CompressionAuto   = compression.Auto
	CompressionNone   = compression.None
	CompressionGzip   = compression.Gzip
	CompressionSnappy = compression.Snappy
	CompressionLZ4    = compression.LZ4
	CompressionZstd   = compression.Zstd
)

// ProduceCompressed applies [Config.Compression] to a new record. produce writes
// that record, by a client that has the option. It is called again if the broker
// finds the record too large and another codec is allowed.
func (c *Config) ProduceCompressed(produce func(kgo.Opt) error) error {
	codecs := compression.NewFallback(c.Compression)
	return codecs.Try(func() error { return produce(kgo.WithCompressor(codecs)) })
}
