package partition

import (
	"encoding/binary"
	"hash/crc32"
)

// A control record is a note that a relay leaves in a delay partition. It is a
// copy that holds no record and replaces no offset, which every release skips. Its
// value is the format's version, a kind, signed varints, and a CRC-32 of all that.
const controlVersion = 1

// controlKind says what a control record's numbers mean.
type controlKind byte

const arrivalControl controlKind = 1

func appendControl(dst []byte, kind controlKind, numbers ...int64) []byte {
	start := len(dst)
	dst = append(dst, controlVersion, byte(kind))
	for _, number := range numbers {
		dst = binary.AppendVarint(dst, number)
	}
	return binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}

// parseControl reports whether value is a whole control record of this kind, and
// if so fills in its numbers.
func parseControl(value []byte, kind controlKind, numbers ...*int64) bool {
	end := len(value) - crc32.Size
	if end < 2 || value[0] != controlVersion || value[1] != byte(kind) || binary.BigEndian.Uint32(value[end:]) != crc32.ChecksumIEEE(value[:end]) {
		return false
	}
	return readVarints(value[2:end], numbers...)
}

// readVarints reports whether data is exactly as many signed varints as numbers.
func readVarints(data []byte, numbers ...*int64) bool {
	for _, number := range numbers {
		var size int
		if *number, size = binary.Varint(data); size <= 0 {
			return false
		}
		data = data[size:]
	}
	return len(data) == 0
}
