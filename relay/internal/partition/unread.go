package partition

import (
	"math"
	"slices"

	"example.com/kdelay/offsets"
)

// unreadCopies tracks the copies that this owner has committed and not yet read
// back. A producer's open transaction can hide them for as long as it lasts, so
// the partition goes on meanwhile, and holds back only what they could affect.
type unreadCopies struct {
	batches   []unreadBatch // oldest first
	originals offsets.Set   // the offsets that the copies replace
}

type unreadBatch struct {
	end int64 // the offset after its last append
	// position and low are the partition's when the batch was planned.
	position, low int64
	firstKeyTime  int64  // the earliest among its copies
	tick          uint64 // when it was planned
}

func (u *unreadCopies) add(batch unreadBatch) {
	const maxBatches = 64
	if len(u.batches) < maxBatches {
		u.batches = append(u.batches, batch)
		return
	}
	last := &u.batches[maxBatches-1]
	last.end, last.firstKeyTime = batch.end, min(last.firstKeyTime, batch.firstKeyTime)
}

// reach forgets the batches that have been read.
func (u *unreadCopies) reach(position int64) {
	if !u.any() {
		return
	}
	u.batches = slices.DeleteFunc(u.batches, func(b unreadBatch) bool { return b.end <= position })
	if !u.any() {
		u.originals = offsets.Set{}
	}
}

func (u *unreadCopies) any() bool { return len(u.batches) > 0 }

// firstKeyTime returns the time from which no record may leave, since an unread
// copy may belong before it.
func (u *unreadCopies) firstKeyTime() int64 {
	first := int64(Never)
	for _, b := range u.batches {
		first = min(first, b.firstKeyTime)
	}
	return first
}

// lowLimit returns how far low may go (hold-low). Beyond it may lie a cancel that
// raced an unread copy, and a replay must see both.
func (u *unreadCopies) lowLimit() int64 {
	if u.any() {
		return u.batches[0].position
	}
	return Never
}

// firstTick returns when the oldest of the batches was planned.
func (u *unreadCopies) firstTick() uint64 {
	if u.any() {
		return u.batches[0].tick
	}
	return math.MaxUint64
}
