package offsets

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// FormatVersion is the latest checkpoint format.
const FormatVersion = 2

// formatOneBytes is the part of a checkpoint that format 1 has.
const formatOneBytes = 16 + 12*8

const metadataPrefix = "kdelay:"

var (
	// ErrForeign means that a commit was not made by a relay: an operator
	// reset the offset, and everything from there on is pending.
	ErrForeign = errors.New("the commit holds no checkpoint")
	// ErrNewerFormat means that a later release wrote the checkpoint. It must
	// be neither guessed at nor overwritten.
	ErrNewerFormat = errors.New("the checkpoint is in a newer format")
	// ErrDamaged means that the metadata is a relay's, but cannot be read.
	ErrDamaged = errors.New("the checkpoint is damaged")
)

// Metadata returns the text to commit beside c.Low: "kdelay:", the format
// version, ":", and in base64 the fields of c, big-endian and in the order of
// their declaration, followed by their CRC-32.
func (c *Checkpoint) Metadata() string {
	body, err := binary.Append(nil, binary.BigEndian, c)
	if err != nil {
		panic(err) // every field has a fixed size
	}
	version := FormatVersion
	if c.Epoch == 0 {
		version, body = 1, body[:formatOneBytes]
	}
	body = binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
	return metadataPrefix + strconv.Itoa(version) + ":" + base64.RawStdEncoding.EncodeToString(body)
}

// Parse reads the checkpoint of a commit.
func Parse(committed int64, metadata string) (Checkpoint, error) {
	rest, ours := strings.CutPrefix(metadata, metadataPrefix)
	if !ours {
		return Checkpoint{}, ErrForeign
	}
	versionText, encoded, _ := strings.Cut(rest, ":")
	version, err := strconv.Atoi(versionText)
	if err != nil || version < 1 {
		return Checkpoint{}, ErrDamaged
	}
	if version > FormatVersion {
		return Checkpoint{}, fmt.Errorf("%w (%d; this release reads up to %d)", ErrNewerFormat, version, FormatVersion)
	}

	var c Checkpoint
	body, err := base64.RawStdEncoding.DecodeString(encoded)
	size := binary.Size(&c)
	fields := make([]byte, size)
	if version == 1 {
		size = formatOneBytes
	}
	if err != nil || len(body) != size+crc32.Size || binary.BigEndian.Uint32(body[size:]) != crc32.ChecksumIEEE(body[:size]) {
		return Checkpoint{}, ErrDamaged
	}
	copy(fields, body[:size])
	if _, err := binary.Decode(fields, binary.BigEndian, &c); err != nil {
		return Checkpoint{}, ErrDamaged
	}
	if c.Low != committed {
		// Some tools keep the metadata when they move an offset.
		return Checkpoint{}, ErrForeign
	}
	return c, nil
}
