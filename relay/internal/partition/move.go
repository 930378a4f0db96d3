package partition

import (
	"maps"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/wheel"
)

// A record with a delay-move header gives the pending record of its id a new time, by
// a copy. The copy keeps the move's rank, and takes only a later one. So a move acts
// once, however often it is read or scanned.

// move is the latest for one id, until the copy has been read back.
type move struct {
	Rank
	Due int64
	// It acts on the record whose origin is below OriginBelow. That is at Offset, or
	// may yet be read if that is NoOffset.
	OriginBelow, Offset int64
}

// follows is [Rank.Follows], where last may be no move at all.
func (r Rank) follows(last Rank) bool { return last == Rank{} || r.Follows(last) }

// dueOfMove returns the time that a move asks for.
func (t *Topic) dueOfMove(r *ParsedRecord, now int64) int64 {
	if r.Timing == header.Absolute {
		return r.AtMs
	}
	return t.sentAt(r, now) + r.AfterMs
}

// readMove takes a move of this partition.
func (p *Partition) readMove(r *ParsedRecord, now int64) {
	if r.Offset < p.state.Controls.Applied {
		return
	}
	m := move{Rank: Rank{Partition: p.state.Number, Origin: r.Offset, Timestamp: r.Sent}, Due: p.topic.dueOfMove(r, now), OriginBelow: r.Offset, Offset: NoOffset}
	if !r.Stamped {
		m.Timestamp = p.state.Arrivals.covering(r.Offset).timestampOf(r.Sent)
	}
	key := indexKey(p.state.TopicID, r.ID)
	holders := p.store.holders(key)
	if at := p.holderIn(holders); at >= 0 {
		p.addMove(key, m, holders[at])
	} else if !p.Ready() { // its record is below low, and a copy may lie ahead
		p.addMove(key, m, holder{offset: NoOffset})
	}
}

func (p *Partition) addMove(key wheel.IndexKey, m move, h holder) {
	s := &p.state
	if earlier := s.Moves[key]; !p.mayBePending(h.offset) || !m.follows(h.moved) || earlier != nil && !m.Follows(earlier.Rank) {
		return
	}
	if s.Moves == nil {
		s.Moves = map[wheel.IndexKey]*move{}
	}
	m.Offset = h.offset
	s.Moves[key], p.pass.wanted = &m, true
}

// followMove keeps a move with its id's new holder, or ends it.
func (p *Partition) followMove(key wheel.IndexKey, r *ParsedRecord) {
	switch m := p.state.Moves[key]; {
	case m == nil:
	case r.Cancel && r.Copied && r.Origin < m.OriginBelow: // that of an older record, repeated
	case r.Origin < m.OriginBelow && m.follows(r.Moved):
		m.Offset, p.pass.wanted = r.Offset, true
	default:
		delete(p.state.Moves, key)
	}
}

func (p *Partition) moveOf(r *ParsedRecord) *move {
	if len(p.state.Moves) == 0 || r.ID == nil {
		return nil
	}
	if m := p.state.Moves[indexKey(p.state.TopicID, r.ID)]; m != nil && r.Origin < m.OriginBelow {
		return m
	}
	return nil
}

// dropMoves forgets those whose record has gone.
func (p *Partition) dropMoves() {
	maps.DeleteFunc(p.state.Moves, func(_ wheel.IndexKey, m *move) bool { return !p.hasPending(m.Offset) })
}

// firstForeignMove returns the timestamp of the first move that the id scan has
// found and that has yet to be written down.
func (p *Partition) firstForeignMove() int64 {
	first := int64(Never)
	for _, m := range p.state.Moves {
		if m.Partition != p.state.Number {
			first = min(first, m.Timestamp)
		}
	}
	return first
}
