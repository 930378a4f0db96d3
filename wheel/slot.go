package wheel

const (
	tickBits  = 10 // a slot of level 0 is 1<<tickBits ms wide
	levelBits = 6
	fanOut    = 1 << levelBits
	topLevel  = 5
)

// span is the stretch of time that a slot covers.
type span struct {
	level int64
	start int64
}

func spanAt(level, due int64) span {
	bits := tickBits + levelBits*level
	return span{level: level, start: due >> bits << bits}
}

// spanFor returns where an item belongs: the widest span that is not near now.
// The past has wide slots too, so that a backlog also makes large chunks.
func spanFor(due, now int64) span {
	level := int64(0)
	for level < topLevel && !spanAt(level+1, due).near(now) {
		level++
	}
	return spanAt(level, due)
}

func (s span) width() int64 { return 1 << (tickBits + levelBits*s.level) }

// cascadeAt is when the span becomes near, and so is due to cascade.
func (s span) cascadeAt() int64 { return s.start - s.width()/4 }

func (s span) near(now int64) bool {
	return s.cascadeAt() <= now && now < s.start+s.width()+s.width()/4
}

// id packs the span into one word, the fastest kind of map key.
func (s span) id() int64 { return s.start | s.level }

// slot is an occupied span.
type slot struct {
	span
	wheel      *Wheel
	chunks     []*chunk
	open       *chunk // the one that takes new items, if any
	at         int    // in Wheel.slots
	prefetched int    // about how many of its last chunks are prefetched for a cascade
	// counts says how the items spread over the span, for forecasts. It has
	// one part at level 0, and fanOut above.
	counts []int32
	// encoded is its part of the manifest, and is emptied by any change to it or its chunks.
	encoded []byte
}

func newSlot(s span) *slot {
	parts := fanOut
	if s.level == 0 {
		parts = 1
	}
	return &slot{span: s, counts: make([]int32, parts)}
}

// count notes that n more items are due at due.
func (s *slot) count(due int64, n int) {
	part := int64(0)
	if s.level > 0 {
		part = (due - s.start) >> (tickBits + levelBits*(s.level-1))
	}
	s.counts[part] += int32(n)
	s.encoded = s.encoded[:0]
}

// removeAt takes an element out of an unordered list whose elements know their
// own places.
func removeAt[T any](list []T, at int, place func(T) *int) []T {
	last := len(list) - 1
	*place(list[last]) = at
	list[at] = list[last]
	clear(list[last:])
	return list[:last]
}
