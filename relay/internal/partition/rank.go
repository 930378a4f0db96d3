package partition

import "cmp"

// Rank is a record's place among the records of its id. The last one supersedes
// the others.
type Rank struct {
	Partition int32
	Origin    int64 // the offset that its producer wrote it at
	Timestamp int64
}

// Follows reports whether r was written after other: by offset within a partition,
// and between partitions by timestamp, then by partition number.
func (r Rank) Follows(other Rank) bool {
	if r.Partition == other.Partition {
		return r.Origin > other.Origin
	}
	return cmp.Or(cmp.Compare(r.Timestamp, other.Timestamp), cmp.Compare(r.Partition, other.Partition)) > 0
}
