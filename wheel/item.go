package wheel

import (
	"cmp"
	"encoding/binary"
)

// Key orders items. No field is negative.
type Key struct {
	Due  int64 // Unix milliseconds
	Rank int64 // orders items of one millisecond
	ID   int64 // unique among a wheel's live items
}

// Compare returns -1, 0 or 1 as k leaves before, with or after other.
func (k Key) Compare(other Key) int {
	switch {
	case k.Due != other.Due:
		return cmp.Compare(k.Due, other.Due)
	case k.Rank != other.Rank:
		return cmp.Compare(k.Rank, other.Rank)
	}
	return cmp.Compare(k.ID, other.ID)
}

// Item is what a wheel holds. The payload of one that a wheel hands out is only
// lent, until the next call on the store or any of its wheels.
type Item struct {
	Key
	Payload []byte
}

// maxHeadBytes bounds what precedes a payload: the key and the payload's length.
const maxHeadBytes = 4 * binary.MaxVarintLen64

func appendItem(dst []byte, item Item) []byte {
	dst = binary.AppendUvarint(dst, uint64(item.Due))
	dst = binary.AppendUvarint(dst, uint64(item.Rank))
	dst = binary.AppendVarint(dst, item.ID-item.Rank)
	dst = binary.AppendUvarint(dst, uint64(len(item.Payload)))
	return append(dst, item.Payload...)
}

// readHead returns the key of the item that data starts with, and where its
// payload starts and ends. The payload itself need not be in data.
func readHead(data []byte) (key Key, start, end int) {
	due, a := binary.Uvarint(data)
	rank, b := binary.Uvarint(data[a:])
	gap, c := binary.Varint(data[a+b:])
	size, d := binary.Uvarint(data[a+b+c:])
	start = a + b + c + d
	return Key{Due: int64(due), Rank: int64(rank), ID: int64(rank) + gap}, start, start + int(size)
}

// readItem returns the item that data starts with, and what follows it.
func readItem(data []byte) (Item, []byte) {
	key, start, end := readHead(data)
	return Item{Key: key, Payload: data[start:end:end]}, data[end:]
}
