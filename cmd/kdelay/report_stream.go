package main

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"example.com/kdelay/relay/inspect"
)

const (
	blockRows   = 1000
	blockBytes  = 1 << 20
	redrawEvery = 250 * time.Millisecond
)

// A row is a line of a table, and by its fields an object of JSON.
type row interface{ cells(now time.Time) []string }

// table aligns rows a block at a time. Columns only ever widen, so that the
// blocks of a long listing line up.
type table struct {
	widths []int
	rows   [][]string
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell))
	}
	t.rows = append(t.rows, cells)
}

// flush writes and forgets the rows so far.
func (t *table) flush(w io.Writer) error {
	var block []byte
	for _, cells := range t.rows {
		for i, cell := range cells {
			block = append(block, cell+strings.Repeat(" ", t.widths[i]+2-utf8.RuneCountInString(cell))...)
		}
		block = append(bytes.TrimRight(block, " "), '\n')
	}
	t.rows = t.rows[:0]
	_, err := w.Write(block)
	return err
}

// stream prints rows while a long read goes on, with a progress bar below
// them if stderr is a terminal.
type stream struct {
	progress inspect.Progress
	out      io.Writer
	json     bool
	heading  []string
	stop     func()

	mutex sync.Mutex
	bar   *progressbar.ProgressBar
	drawn bool
	table table
	lines bytes.Buffer
	err   error
}

func newStream(cmd *cli.Command, heading ...string) *stream {
	s := &stream{out: cmd.Writer, json: wantsJSON(cmd), heading: heading}
	if file, ok := cmd.ErrWriter.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		s.bar = progressbar.NewOptions64(1, progressbar.OptionSetWriter(file), progressbar.OptionUseANSICodes(true),
			progressbar.OptionSetDescription("reading"), progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(false))
	}
	stopped := make(chan struct{})
	var drawer sync.WaitGroup
	drawer.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(redrawEvery):
				s.redraw()
			}
		}
	})
	s.stop = func() { close(stopped); drawer.Wait() }
	return s
}

func (s *stream) add(r row) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.json {
		s.err = cmp.Or(s.err, writeJSON(&s.lines, r, ""))
	} else {
		if s.table.widths == nil {
			s.table.add(s.heading...)
		}
		s.table.add(r.cells(time.Now())...)
	}
	if len(s.table.rows) >= blockRows || s.lines.Len() >= blockBytes {
		s.flush()
	}
	return s.err
}

func (s *stream) redraw() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.flush()
	if done, total := s.progress.Offsets(); s.bar != nil && done < total {
		s.bar.ChangeMax64(total)
		s.drawn = s.bar.Set64(done) == nil
	}
}

func (s *stream) flush() {
	if s.drawn {
		s.drawn = s.bar.Clear() != nil
	}
	_, err := s.lines.WriteTo(s.out)
	s.err = cmp.Or(s.err, err, s.table.flush(s.out))
}

// close prints the last rows, and removes the bar.
func (s *stream) close() error {
	s.stop()
	s.flush()
	return s.err
}
