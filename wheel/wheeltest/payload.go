package wheeltest

import (
	"encoding/binary"
	"math/rand/v2"
)

// Noise returns bytes that depend on the seed alone and do not compress, so that they
// take their full size in a backend.
func Noise(seed int64, size int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], uint64(seed))
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(noise) // it never fails
	return noise
}
