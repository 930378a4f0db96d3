package adopt

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"example.com/kdelay/relay/internal/partition"
)

// markBytes is four numbers and two flags.
const markBytes = 4*8 + 2

// spool keeps a topic's marks in a temporary file, partition after partition. Its first
// error is kept for close.
type spool struct {
	file   *os.File
	writer *bufio.Writer
	size   int64
	bounds []int64 // where each partition's marks begin, and the last one's end
	err    error
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "kdelay-adopt-")
	if err != nil {
		return nil, fmt.Errorf("adopting a mirror needs a temporary file; set TMPDIR: %w", err)
	}
	// Without a name it cannot outlast a crash.
	return &spool{file: file, writer: bufio.NewWriterSize(file, 1<<16), bounds: []int64{0}, err: os.Remove(file.Name())}, nil
}

func (s *spool) add(mark partition.Mark) {
	data := s.writer.AvailableBuffer()
	for _, number := range [...]uint64{uint64(mark.Offset), uint64(mark.Ms), mark.Fingerprint, uint64(mark.Producer)} {
		data = binary.BigEndian.AppendUint64(data, number)
	}
	_, _ = s.writer.Write(append(data, byteOf(mark.Bound), byteOf(mark.Control))) // Flush returns the error too
	s.size += markBytes
}

func byteOf(flag bool) byte {
	if flag {
		return 1
	}
	return 0
}

func (s *spool) endPartition() {
	s.bounds, s.err = append(s.bounds, s.size), cmp.Or(s.err, s.writer.Flush())
}

func (s *spool) of(number int32) iter.Seq[partition.Mark] {
	return func(yield func(partition.Mark) bool) {
		size := s.bounds[number+1] - s.bounds[number]
		reader := bufio.NewReaderSize(io.NewSectionReader(s.file, s.bounds[number], size), 1<<16)
		var data [markBytes]byte
		field := func(i int) uint64 { return binary.BigEndian.Uint64(data[8*i:]) }
		for ; size > 0 && s.err == nil; size -= markBytes {
			if _, s.err = io.ReadFull(reader, data[:]); s.err != nil {
				return
			}
			if !yield(partition.Mark{Offset: int64(field(0)), Ms: int64(field(1)), Fingerprint: field(2), Producer: int64(field(3)), Bound: data[32] == 1, Control: data[33] == 1}) {
				return
			}
		}
	}
}

func (s *spool) close() error {
	if err := errors.Join(s.err, s.file.Close()); err != nil {
		return fmt.Errorf("adopting a mirror needs %d bytes of temporary space for each record; set TMPDIR: %w", markBytes, err)
	}
	return nil
}
