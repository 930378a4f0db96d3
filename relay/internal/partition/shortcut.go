package partition

// An id scan need not read again what the store has read itself. Records of one id in
// two held partitions meet in the id index, whichever is read first. So up to the first
// that has met another, a partition's records supersede nothing elsewhere in this store.

// skip is the offsets that a scan leaves out.
type skip struct{ from, to int64 }

// next returns the first offset from one on that is not left out.
func (s skip) next(offset int64) int64 {
	if s.from <= offset && offset < s.to {
		return s.to
	}
	return offset
}

// noteContest takes a record with an id, and that id's holders in other partitions.
func (p *Partition) noteContest(origin int64, others []holder) {
	for _, h := range others {
		other := &p.store.byIndexID[h.indexID].state
		p.state.FirstContested, other.FirstContested = min(p.state.FirstContested, origin), min(other.FirstContested, h.origin)
	}
}

// skipFor returns what a scan can leave out of a partition. Those that it serves must
// have been read as of a later moment than that was written (read-before-scan).
func (t *Topic) skipFor(kind ScanKind, tr *tracker) skip {
	read := tr.held
	if read == nil || read.Rescuing() || !read.decided() {
		return skip{}
	}
	for _, p := range t.held {
		if p.servedBy(kind) && p.barrier.latestHigh.tick < read.resumed.tick {
			return skip{}
		}
	}
	t.newest = max(t.newest, read.state.Ages.Newest)
	return read.uncontested()
}

// uncontested returns the offsets that have been read, up to the first whose id another partition has too.
func (p *Partition) uncontested() skip {
	return skip{p.indexLow(), min(p.state.FirstContested, p.resumed.offset, p.state.Position)}
}

// skipAhead reports whether the scan has come to what it leaves out, and is now past it.
func (s *partitionScan) skipAhead() bool {
	from := s.position
	s.position = s.skip.next(from)
	return s.position > from
}
