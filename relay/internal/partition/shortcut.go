package partition

import "slices"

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

// noteID takes any record that names an id.
func (p *Partition) noteID(offset int64) {
	if p.state.IDRecords.Last < p.indexLow() {
		p.state.IDRecords = OffsetRange{}
	}
	p.state.IDRecords.Add(offset)
}

// skipFor returns what a scan can leave out of a partition. To leave out any id, those that
// it serves must have been read as of a later moment than that was written (read-before-scan).
func (t *Topic) skipFor(kind ScanKind, tr *tracker) skip {
	read := tr.held
	if read == nil || read.Rescuing() || !read.decided() {
		return skip{}
	}
	readSince := !slices.ContainsFunc(t.held, func(p *Partition) bool { return p.servedBy(kind) && p.barrier.latestHigh.tick < read.resumed.tick })
	if readSince {
		t.noteScanned(read.state.Ages.Newest)
	}
	return read.skippable(t.scans[kind].fromMs, readSince)
}

// skippable returns the offsets that have been read, up to the first with an id or, with
// pastIDs, up to the first whose id another partition has too. It returns none if they may
// hold an arrival of earlier records that a scan from this time on needs.
func (p *Partition) skippable(fromMs int64, pastIDs bool) skip {
	s, low := &p.state, p.indexLow()
	if slices.ContainsFunc(s.Arrivals, func(a arrival) bool { return a.First < low && a.Ms >= fromMs }) {
		return skip{}
	}
	to := s.Position
	if s.IDRecords.Any && s.IDRecords.Last >= low {
		to = s.IDRecords.First
	}
	if pastIDs {
		to = max(to, min(s.FirstContested, p.resumed.offset, s.Position))
	}
	return skip{low, to}
}

// skipAhead reports whether the scan has come to what it leaves out, and is now past it.
func (s *partitionScan) skipAhead() bool {
	from := s.position
	s.position = s.skip.next(from)
	return s.position > from
}
