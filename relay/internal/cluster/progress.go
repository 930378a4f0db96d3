package cluster

import "sync/atomic"

// Progress says how far a long read has come. Another goroutine may watch it.
// A nil *Progress counts nothing.
type Progress struct{ done, total atomic.Int64 }

// Offsets returns how many offsets have been read, and how many are known to
// need reading. Both only grow.
func (p *Progress) Offsets() (done, total int64) { return p.done.Load(), p.total.Load() }

// Expect adds to the offsets that need reading.
func (p *Progress) Expect(offsets int64) {
	if p != nil {
		p.total.Add(max(0, offsets))
	}
}

// Advance adds to the offsets that have been read.
func (p *Progress) Advance(offsets int64) {
	if p != nil {
		p.done.Add(offsets)
	}
}
