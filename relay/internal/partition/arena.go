package partition

import (
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// arena holds all the parts of a batch's records, and is used again by the next.
type arena struct {
	records slab[kgo.Record]
	headers slab[kgo.RecordHeader]
	bytes   slab[byte]
}

func (a *arena) rewound() arena {
	return arena{a.records.rewound(), a.headers.rewound(), a.bytes.rewound()}
}

// newRecord returns an empty record with room for this many headers.
func (a *arena) newRecord(headers int) *kgo.Record {
	record := &a.records.carve(1)[0]
	*record = kgo.Record{Headers: a.headers.carve(headers)[:0]}
	return record
}

// keep returns a copy of a value.
func (a *arena) keep(value []byte) []byte { return append(a.bytes.carve(len(value))[:0], value...) }

// slab hands out slices from blocks. Those start small, for most batches are.
type slab[T any] struct {
	blocks [][]T
	next   int // of blocks
	free   []T
}

func (s *slab[T]) rewound() slab[T] { return slab[T]{blocks: s.blocks} }

// carve returns n elements, which may hold anything.
func (s *slab[T]) carve(n int) []T {
	const firstBlockBytes, doublings = 1 << 10, 6
	for len(s.free) < n {
		first := firstBlockBytes / int(unsafe.Sizeof(*new(T)))
		if n > first<<doublings/4 {
			return make([]T, n)
		}
		if s.next == len(s.blocks) {
			s.blocks = append(s.blocks, make([]T, first<<min(s.next, doublings)))
		}
		s.free, s.next = s.blocks[s.next], s.next+1
	}
	carved := s.free[:n:n]
	s.free = s.free[n:]
	return carved
}
