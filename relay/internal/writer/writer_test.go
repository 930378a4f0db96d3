package writer

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestABatchIsCompressedWhereThatPaysOrIsNeeded(t *testing.T) {
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	text := bytes.Repeat([]byte(`{"order":42,"state":"unpaid"}`), 5000)
	for name, c := range map[string]struct {
		batch   []byte
		squeeze bool
		want    kgo.CompressionCodecType
	}{
		"noise":              {noise, false, kgo.CodecNone},
		"text":               {text, false, kgo.CodecSnappy},
		"short text":         {text[:1000], false, kgo.CodecSnappy},
		"too large as it is": {append(noise, text...), true, kgo.CodecZstd},
	} {
		var compressor codec
		compressor.squeeze.Store(c.squeeze)
		compressed, got := compressor.Compress(new(bytes.Buffer), c.batch)
		if got != c.want {
			t.Errorf("%s got the codec %v, want %v", name, got, c.want)
		}
		if expanded, err := kgo.DefaultDecompressor().Decompress(compressed, got); compressed != nil && !bytes.Equal(expanded, c.batch) {
			t.Errorf("%s does not come back whole: %v", name, err)
		}
	}
}
