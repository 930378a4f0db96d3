package partition

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"example.com/kdelay/wheel"
)

// holder is a partition's record with the highest origin for one id. The index
// lists an id's holders in all of a topic's partitions under one key, so a record
// heard from another partition costs one lookup.
type holder struct {
	wheelID        uint64
	offset, origin int64
	sent, size     int64
}

func indexKey(topicID [16]byte, id []byte) wheel.IndexKey {
	var buffer [128]byte
	sum := sha256.Sum256(append(append(buffer[:0], topicID[:]...), id...))
	return wheel.IndexKey{High: binary.BigEndian.Uint64(sum[:]), Low: binary.BigEndian.Uint64(sum[8:])}
}

func (h holder) appendTo(dst []byte) []byte {
	for _, field := range [...]int64{int64(h.wheelID), h.offset, h.offset - h.origin, h.sent, h.size} {
		dst = binary.AppendVarint(dst, field)
	}
	return dst
}

func readHolders(dst []holder, value []byte) []holder {
	for len(value) > 0 {
		var fields [5]int64
		for i := range fields {
			field, size := binary.Varint(value)
			fields[i], value = field, value[max(size, min(1, len(value))):]
		}
		dst = append(dst, holder{uint64(fields[0]), fields[1], fields[1] - fields[2], fields[3], fields[4]})
	}
	return dst
}

// indexLow returns the offset below which holders do not count, since a replay
// would not see them. Until its copy is read, a record must stand for that.
func (p *Partition) indexLow() int64 {
	if p.Owned() && !p.Ready() {
		return p.lastLow
	}
	return p.Checkpoint.Low
}

// holders returns an id's holders until the next call.
func (l *StateStore) holders(key wheel.IndexKey) []holder {
	value, _ := l.wheels.Get(key)
	return l.holdersIn(value)
}

func (l *StateStore) holdersIn(value []byte) []holder {
	l.found = slices.DeleteFunc(readHolders(l.found[:0], value), func(h holder) bool {
		p := l.byWheel[h.wheelID]
		return p == nil || h.offset < p.indexLow()
	})
	return l.found
}

func (p *Partition) holderIn(holders []holder) int {
	return slices.IndexFunc(holders, func(h holder) bool { return h.wheelID == p.WheelID })
}

// takeID lets a record supersede the earlier one of its id, and reports whether
// it now holds the id. The higher origin wins; on a tie, a record beats a cancel.
func (p *Partition) takeID(r *ParsedRecord, size int64) bool {
	l := p.store
	key := indexKey(p.TopicID, r.ID)
	holders := l.holders(key)
	if at := p.holderIn(holders); at >= 0 {
		last := holders[at]
		switch {
		case last.origin > r.Origin && !r.Cancel: // repeat-cancel
			p.RequiredCancels = append(p.RequiredCancels, requiredCancel{ID: bytes.Clone(r.ID), Offset: r.Offset, WinnerOrigin: last.origin})
			return false
		case last.origin > r.Origin, last.origin == r.Origin && r.Cancel && p.Pending.Has(last.offset):
			return false
		}
		if p.discard(last.offset, last.size) && !r.Copied && r.Offset >= p.Checkpoint.Read {
			p.topic.Superseded.count(r.Cancel)
		}
		holders = slices.Delete(holders, at, at+1)
	}

	l.scratch = holder{p.WheelID, r.Offset, r.Origin, r.Sent, size}.appendTo(l.scratch[:0])
	for _, other := range holders {
		l.scratch = other.appendTo(l.scratch)
	}
	l.wheels.Set(key, l.scratch)
	p.LastIndexed = r.Offset
	return true
}

// cancelWritten notes that the cancel owed for a copy has been written.
func (p *Partition) cancelWritten(offset int64) {
	p.RequiredCancels = slices.DeleteFunc(p.RequiredCancels, func(o requiredCancel) bool { return o.Offset == offset })
}

// tidyIndex has the store forget ids once most of its keys must be of no use.
func (l *StateStore) tidyIndex() {
	var mayCount int
	for _, p := range l.partitions {
		mayCount += int(max(0, p.LastIndexed+1-p.indexLow()))
	}
	switch keys := l.wheels.IndexLen(); {
	case mayCount == 0 && keys > 0:
		l.wheels.ClearIndex()
	case keys > 2*mayCount:
		l.wheels.SweepIndex(func(value []byte) bool { return len(l.holdersIn(value)) == 0 })
	}
}
