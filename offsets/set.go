package offsets

import "github.com/RoaringBitmap/roaring/v2/roaring64"

// Set is a set of offsets that costs about a bit each. Its zero value is empty.
type Set struct {
	bits  roaring64.Bitmap
	count int64
}

// Len returns the number of offsets in the set.
func (s *Set) Len() int64 { return s.count }

// Has reports whether offset is in the set.
func (s *Set) Has(offset int64) bool { return s.count > 0 && s.bits.Contains(uint64(offset)) }

// Add puts offset in the set.
func (s *Set) Add(offset int64) {
	if s.bits.CheckedAdd(uint64(offset)) {
		s.count++
	}
}

// Remove takes offset out, and reports whether it was there.
func (s *Set) Remove(offset int64) bool {
	if s.count == 0 || !s.bits.CheckedRemove(uint64(offset)) {
		return false
	}
	s.count--
	return true
}

// RemoveBelow takes out every offset less than end.
func (s *Set) RemoveBelow(end int64) {
	if first, ok := s.First(); ok && first < end {
		s.bits.RemoveRange(uint64(first), uint64(end))
		s.count = int64(s.bits.GetCardinality())
	}
}

// RemoveFrom takes out every offset that is at least start, and returns them.
func (s *Set) RemoveFrom(start int64) *Set {
	removed := s.Clone()
	removed.RemoveBelow(start)
	s.RemoveAll(removed)
	return removed
}

// RemoveAll takes out every offset of other.
func (s *Set) RemoveAll(other *Set) {
	if s.count > 0 && other.count > 0 {
		s.bits.AndNot(&other.bits)
		s.count = int64(s.bits.GetCardinality())
	}
}

// Clone returns a copy that shares nothing with s.
func (s *Set) Clone() *Set { return &Set{bits: *s.bits.Clone(), count: s.count} }

// FirstNotIn returns the lowest offset that other lacks, if there is one.
func (s *Set) FirstNotIn(other *Set) (int64, bool) {
	// Stepping through both is quicker than a lookup for each.
	theirs := other.bits.Iterator()
	for it := s.bits.Iterator(); it.HasNext(); {
		offset := it.Next()
		if theirs.HasNext() && theirs.PeekNext() < offset {
			theirs.AdvanceIfNeeded(offset)
		}
		if !theirs.HasNext() || theirs.Next() != offset {
			return int64(offset), true
		}
	}
	return 0, false
}

// First returns the lowest offset, if there is one.
func (s *Set) First() (int64, bool) {
	if s.count == 0 {
		return 0, false
	}
	return int64(s.bits.Minimum()), true
}

// Next returns the lowest offset that is at least from, if there is one.
func (s *Set) Next(from int64) (int64, bool) {
	it := s.bits.Iterator()
	it.AdvanceIfNeeded(uint64(from))
	if !it.HasNext() {
		return 0, false
	}
	return int64(it.Next()), true
}

// CountBelow returns the number of offsets less than end.
func (s *Set) CountBelow(end int64) int64 {
	if end <= 0 {
		return 0
	}
	return int64(s.bits.Rank(uint64(end - 1)))
}

// MarshalBinary returns the set in Roaring's portable format.
func (s *Set) MarshalBinary() ([]byte, error) { return s.bits.MarshalBinary() }

// UnmarshalBinary replaces the set with one from MarshalBinary.
func (s *Set) UnmarshalBinary(data []byte) error {
	*s = Set{}
	if err := s.bits.UnmarshalBinary(data); err != nil {
		return err
	}
	s.count = int64(s.bits.GetCardinality())
	return nil
}
