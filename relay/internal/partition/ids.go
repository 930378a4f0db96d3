package partition

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/wheel"
)

// holder is a partition's record with the highest origin for one id. The index
// lists an id's holders in all of a topic's partitions under one key, so a record
// scanned in another partition costs one lookup.
type holder struct {
	indexID        uint64
	offset, origin int64
	sent, size     int64
	stamped        bool

	// For a repeat: its fingerprint, its due time, and whether that is yet to be inherited.
	repeat uint32
	due    int64
	resent bool

	moved Rank // the last move that it took
}

// The flags of a stored holder, in the low bits of its size.
const (
	holderStamped = 1 << iota
	holderResent
	holderRepeats
	holderMoved
	holderFlagBits = iota
)

func indexKey(topicID [16]byte, id []byte) wheel.IndexKey {
	var buffer [128]byte
	sum := sha256.Sum256(append(append(buffer[:0], topicID[:]...), id...))
	return wheel.IndexKey{High: binary.BigEndian.Uint64(sum[:]), Low: binary.BigEndian.Uint64(sum[8:])}
}

// idLookahead is the ids of the next few records to be ingested, and their index keys.
// Most of a lookup is waiting for memory, which is quicker for many keys at once.
type idLookahead struct {
	offsets [lookaheadRecords]int64
	ids     [lookaheadRecords][]byte
	keys    [lookaheadRecords]wheel.IndexKey
	// Those from next to count are yet to be taken.
	next, count int
}

const lookaheadRecords = 64

// prefetchIDs prepares the index for the first lookaheadRecords of records.
func (p *Partition) prefetchIDs(records []*kgo.Record) {
	l := &p.store.lookahead
	clear(l.ids[:l.count])
	l.next, l.count = 0, 0
	for _, record := range records[:min(len(records), lookaheadRecords)] {
		if at := slices.IndexFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == header.NameID }); at >= 0 {
			id := record.Headers[at].Value
			l.offsets[l.count], l.ids[l.count], l.keys[l.count] = record.Offset, id, indexKey(p.state.TopicID, id)
			l.count++
		}
	}
	p.store.wheels.PrefetchIndex(l.keys[:l.count])
}

// indexKeyOf does not hash a record's id again if that is the one that was prefetched.
func (p *Partition) indexKeyOf(r *ParsedRecord) wheel.IndexKey {
	l := &p.store.lookahead
	for l.next < l.count && l.offsets[l.next] < r.Offset {
		l.next++
	}
	if l.next < l.count && bytes.Equal(l.ids[l.next], r.ID) {
		return l.keys[l.next]
	}
	return indexKey(p.state.TopicID, r.ID)
}

func (h holder) appendTo(dst []byte) []byte {
	repeats, moved := h.repeat != 0, h.moved != Rank{}
	flags := intOf(h.stamped)*holderStamped | intOf(h.resent)*holderResent | intOf(repeats)*holderRepeats | intOf(moved)*holderMoved
	w := fieldWriter(dst).ints(int64(h.indexID), h.offset, h.offset-h.origin, h.sent, h.size<<holderFlagBits|flags)
	if repeats {
		w = w.ints(int64(h.repeat), h.due)
	}
	if moved {
		w = w.ints(int64(h.moved.Partition), h.moved.Origin, h.moved.Timestamp)
	}
	return w
}

func readHolders(dst []holder, value []byte) []holder {
	for r := (fieldReader{rest: value}); r.more(); {
		h := holder{indexID: uint64(r.int()), offset: r.int(), origin: r.int(), sent: r.int(), size: r.int()}
		flags := h.size
		h.origin, h.size, h.stamped, h.resent = h.offset-h.origin, h.size>>holderFlagBits, flags&holderStamped != 0, flags&holderResent != 0
		if flags&holderRepeats != 0 {
			h.repeat, h.due = uint32(r.int()), r.int()
		}
		if flags&holderMoved != 0 {
			h.moved = Rank{Partition: int32(r.int()), Origin: r.int(), Timestamp: r.int()}
		}
		dst = append(dst, h)
	}
	return dst
}

// indexLow returns the offset below which holders do not count, since a replay
// would not see them. Until its copy is read, a record must stand for that.
func (p *Partition) indexLow() int64 {
	if p.Held() && p.unread.any() {
		return p.unread.batches[0].low
	}
	return p.state.Checkpoint.Low
}

// holders returns an id's holders until the next call.
func (s *StateStore) holders(key wheel.IndexKey) []holder {
	value, _ := s.wheels.Get(key)
	return s.holdersIn(value)
}

func (s *StateStore) holdersIn(value []byte) []holder {
	s.found = slices.DeleteFunc(readHolders(s.found[:0], value), func(h holder) bool {
		p := s.byIndexID[h.indexID]
		return p == nil || h.offset < p.indexLow()
	})
	return s.found
}

func (p *Partition) holderIn(holders []holder) int {
	return slices.IndexFunc(holders, func(h holder) bool { return h.indexID == p.state.IndexID })
}

// takeID lets a record supersede the earlier one of its id, and reports whether
// it now holds the id. The higher origin wins; on a tie, a record beats a cancel.
func (p *Partition) takeID(r *ParsedRecord, size, now int64) bool {
	s := p.store
	key := p.indexKeyOf(r)
	holders := s.holders(key)
	next := holder{
		indexID: p.state.IndexID, offset: r.Offset, origin: r.Origin, sent: r.Sent, size: size, stamped: r.Stamped,
		repeat: r.Repeat.Fingerprint(), due: r.Due, resent: r.isResent(), moved: r.Moved,
	}
	if at := p.holderIn(holders); at >= 0 {
		last := holders[at]
		switch {
		case last.origin > r.Origin && !r.Cancel: // repeat-cancel
			p.state.RequiredCancels = append(p.state.RequiredCancels, requiredCancel{ID: bytes.Clone(r.ID), Offset: r.Offset, WinnerOrigin: last.origin})
			p.inheritLate(r, last)
			return false
		case last.origin > r.Origin, last.origin == r.Origin && r.Cancel && p.hasPending(last.offset):
			return false
		}
		if !r.Copied {
			next.sent = p.inherit(r, last, now)
		}
		if p.discard(last.offset, last.size) && p.role == Active && !r.Copied && r.Offset >= p.state.Checkpoint.Read {
			p.topic.Superseded.count(r.Cancel)
		}
		holders = slices.Delete(holders, at, at+1)
	}

	if len(p.state.Moves) > 0 {
		p.followMove(key, r)
	}
	p.noteContest(r.Origin, holders)
	s.scratch = next.appendTo(s.scratch[:0])
	for _, other := range holders {
		s.scratch = other.appendTo(s.scratch)
	}
	s.wheels.Set(key, s.scratch)
	p.state.LastIndexed = r.Offset
	return true
}

// cancelWritten notes that the cancel required for a copy has been written.
func (p *Partition) cancelWritten(offset int64) {
	p.state.RequiredCancels = slices.DeleteFunc(p.state.RequiredCancels, func(o requiredCancel) bool { return o.Offset == offset })
}

// tidyIndex has the store forget ids once most of its keys must be of no use.
func (s *StateStore) tidyIndex() {
	var mayCount int
	for _, p := range s.partitions {
		mayCount += int(max(0, p.state.LastIndexed+1-p.indexLow()))
	}
	switch keys := s.wheels.IndexLen(); {
	case mayCount == 0 && keys > 0:
		s.wheels.ClearIndex()
	case keys > 2*mayCount:
		s.wheels.SweepIndex(func(value []byte) bool { return len(s.holdersIn(value)) == 0 })
	}
}
