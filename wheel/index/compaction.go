package index

import (
	"math"
	"slices"
)

// maxRuns is how many runs the index may have before it is behind.
const maxRuns = 40

// Behind reports that lookups have grown slow, so that changes should wait for [Index.Compact].
func (x *Index) Behind() bool { return len(x.runs) > maxRuns }

// compaction merges neighbouring runs of the index into one, a step at a time.
// They serve lookups until it ends, so a crash costs only the work.
type compaction struct {
	inputs  []*run
	cursors []runCursor // oldest first, of the inputs that have entries left
	output  *runBuilder
	// obsolete is set only if the inputs start with the oldest run. Otherwise to
	// drop a value would bring an older one back.
	obsolete func(value []byte) bool
}

// runCursor is what is left of a run: entries, then blocks.
type runCursor struct {
	entries, buffer []byte
	high            uint64 // of the first entry's key
	blocks          []*block
}

// Compact does a step of compaction, and reports whether there was any to do.
// The newest runs go first: they are small, and more keep coming.
func (x *Index) Compact() bool {
	if inputs := x.runsToMerge(); len(inputs) > 0 {
		x.startCompaction(inputs, nil)
	} else if x.obsolete != nil && len(x.compactions) == 0 {
		if x.Flush(); len(x.runs) > 0 {
			x.startCompaction(x.runs, x.obsolete)
		}
		x.obsolete = nil
	}
	if len(x.compactions) == 0 {
		return false
	}
	c := x.compactions[len(x.compactions)-1]
	if x.mergeSome(c) || x.blobs.Err() != nil {
		return true
	}

	var output []*run
	if c.output.count > 0 {
		output = append(output, x.finishRun(c.output))
	}
	at := slices.Index(x.runs, c.inputs[0])
	x.runs = slices.Replace(x.runs, at, at+len(c.inputs), output...)
	x.compactions = slices.Delete(x.compactions, len(x.compactions)-1, len(x.compactions))
	for _, r := range c.inputs {
		x.freeRun(r)
	}
	return true
}

// runsToMerge returns the newest runs, if they are worth merging: from the oldest one
// that those after it outweigh three times. An entry is thus written again once
// for each fourfold growth of the index.
func (x *Index) runsToMerge() []*run {
	free := x.runs
	if len(x.compactions) > 0 {
		busy := x.compactions[len(x.compactions)-1].inputs
		free = free[slices.Index(free, busy[0])+len(busy):]
	}
	newer := countOf(free)
	for i, r := range free {
		if newer -= r.count; newer >= 3*r.count {
			return free[i:]
		}
	}
	if len(free) > maxRuns/2 { // each a little smaller than the last
		return free[maxRuns/4:]
	}
	return nil
}

func (x *Index) startCompaction(inputs []*run, obsolete func(value []byte) bool) {
	c := &compaction{inputs: slices.Clone(inputs), output: newRunBuilder(countOf(inputs)), obsolete: obsolete}
	for _, r := range inputs {
		c.cursors = append(c.cursors, runCursor{blocks: r.blocks})
	}
	x.compactions = append(x.compactions, c)
}

// mergeSome merges about a chunk's worth, and reports whether there may be more.
func (x *Index) mergeSome(c *compaction) bool {
	for budget := x.blockBytes; budget > 0; {
		for i := len(c.cursors) - 1; i >= 0; i-- {
			if len(c.cursors[i].entries) == 0 && !x.refill(&c.cursors[i]) {
				c.cursors = slices.Delete(c.cursors, i, i+1)
			}
		}
		if len(c.cursors) == 0 {
			return false
		}
		for drained := false; budget > 0 && !drained; {
			var entry []byte
			entry, drained = takeLeast(c.cursors)
			budget -= len(entry)
			if c.obsolete != nil {
				if value, _ := readValue(entry); c.obsolete(value) {
					continue
				}
			}
			x.extendRun(c.output, entry)
		}
	}
	return true
}

// takeLeast takes the lowest key from every cursor that has it, and returns its newest
// entry. It reports whether that has left some cursor without entries.
func takeLeast(cursors []runCursor) (entry []byte, drained bool) {
	// Which cursor is next cannot be predicted, so it is found without a branch.
	least, second, at := uint64(math.MaxUint64), uint64(math.MaxUint64), 0
	for i := range cursors {
		high := cursors[i].high
		if high < least {
			at = i
		}
		least, second = min(least, high), min(second, max(least, high))
	}
	if least < second {
		entry = cursors[at].take()
		return entry, len(cursors[at].entries) == 0
	}

	key := readKey(cursors[at].entries)
	for i := range cursors {
		if other := readKey(cursors[i].entries); other.compare(key) < 0 {
			key = other
		}
	}
	for i := range cursors {
		if cursor := &cursors[i]; readKey(cursor.entries) == key {
			entry = cursor.take()
			drained = drained || len(cursor.entries) == 0
		}
	}
	return entry, drained
}

func (c *runCursor) take() []byte {
	entry := firstEntry(c.entries)
	if c.entries = c.entries[len(entry):]; len(c.entries) > 0 {
		c.high = readKey(c.entries).High
	}
	return entry
}

// refill moves a cursor to its next block, and reports whether there is one.
func (x *Index) refill(cursor *runCursor) bool {
	if len(cursor.blocks) == 0 {
		return false
	}
	b := cursor.blocks[0]
	x.blobs.View(&b.Ref, func(data []byte) error {
		cursor.buffer = append(cursor.buffer[:0], b.entries(data)...)
		cursor.entries, cursor.high = cursor.buffer, b.first.High
		return nil
	})
	cursor.blocks = cursor.blocks[1:]
	return len(cursor.entries) > 0
}
