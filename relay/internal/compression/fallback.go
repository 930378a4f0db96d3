package compression

import (
	"bytes"
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Fallback is a [kgo.Compressor] for a command, which knows neither a producer's
// codec nor a topic's limit. It lets the broker say whether a record fits.
type Fallback struct {
	codecs  []Codec
	current atomic.Int32 // an index of codecs
}

// NewFallback returns a compressor for one client.
func NewFallback(setting Setting) *Fallback { return &Fallback{codecs: setting.Codecs(kgo.CodecNone)} }

// Try calls produce, which writes one record, and calls it again with the
// setting's next codec for as long as the broker finds the record too large.
func (f *Fallback) Try(produce func() error) error {
	defer f.current.Store(0)
	for {
		err := produce()
		tooLarge := errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
		if !tooLarge || int(f.current.Load()) == len(f.codecs)-1 {
			return err
		}
		f.current.Add(1)
	}
}

// Compress implements [kgo.Compressor].
func (f *Fallback) Compress(dst *bytes.Buffer, src []byte, flags ...kgo.CompressFlag) ([]byte, Codec) {
	return Compress(dst, src, f.codecs[f.current.Load()], flags...)
}
