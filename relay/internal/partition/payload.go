package partition

import (
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// pack appends a record in the form that the wheel holds. Its headers are read
// again when it leaves, which is cheaper than storing what they mean.
func pack(dst []byte, record *kgo.Record) []byte {
	dst = append(dst, byte(record.Attrs.TimestampType()), record.Attrs.CompressionType())
	dst = binary.AppendVarint(dst, record.Timestamp.UnixMilli())
	dst = packBytes(packBytes(dst, record.Key), record.Value)
	for _, h := range record.Headers {
		dst = append(binary.AppendUvarint(dst, uint64(len(h.Key))+1), h.Key...)
		dst = packBytes(dst, h.Value)
	}
	return dst
}

// packBytes keeps null apart from empty.
func packBytes(dst, value []byte) []byte {
	if value == nil {
		return append(dst, 0)
	}
	return append(binary.AppendUvarint(dst, uint64(len(value))+1), value...)
}

// unpack fills in record, which then aliases payload. It reuses record.Headers.
func unpack(record *kgo.Record, payload []byte) {
	record.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{TimestampType: int8(payload[0]), Codec: kgo.CompressionCodecType(payload[1])})
	timestamp, size := binary.Varint(payload[2:])
	record.Timestamp = time.UnixMilli(timestamp)
	rest := payload[2+size:]
	record.Key, rest = unpackBytes(rest)
	record.Value, rest = unpackBytes(rest)
	record.Headers = record.Headers[:0]
	for len(rest) > 0 {
		var name, value []byte
		name, rest = unpackBytes(rest)
		value, rest = unpackBytes(rest)
		// A payload outlasts the use of its record, so a name needs no copy of its own.
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: unsafe.String(unsafe.SliceData(name), len(name)), Value: value})
	}
}

func unpackBytes(data []byte) (value, rest []byte) {
	length, start := binary.Uvarint(data)
	if length == 0 {
		return nil, data[start:]
	}
	end := start + int(length) - 1
	return data[start:end:end], data[end:]
}
