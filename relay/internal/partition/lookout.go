package partition

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A producer's open transaction hides all that follows it from a read_committed reader,
// and a backlog has met its barrier already. So that a pause still counts at once, a
// lookout reads on from there with read_uncommitted, for control records alone. No owner
// delivers before it has looked to where the log ended when it took over (look-before-delivery).

// Looked returns the offset from which control records have not been looked for.
func (p *Partition) Looked() int64 { return p.state.Looked }

// Look takes the next records of a read_uncommitted reading, markers and all.
func (p *Partition) Look(records []*kgo.Record, now int64) {
	s := &p.state
	for _, record := range records {
		if record.Offset < s.Looked {
			continue
		}
		if _, ok := controlTopic(record); ok {
			r := Parse(&s.Checkpoint, record)
			p.readControl(record, &r, false, now)
		}
		s.Looked = record.Offset + 1
	}
	s.Controls.Through = max(s.Controls.Through, s.Looked)
}

// readControl takes a record that has a copy header. It may have been seen before, by the lookout.
func (p *Partition) readControl(record *kgo.Record, r *ParsedRecord, committed bool, now int64) {
	backup, isBackup, err := ParseBackup(p.state.TopicID, record)
	if isBackup {
		p.readBackup(backup, r, committed)
	} else if err == nil && record.Offset >= p.state.Looked {
		var c Command
		var isCommand bool
		if c, isCommand, err = ParseCommand(record, r); isCommand {
			p.readCommand(c, r, now)
		}
	}
	// One from another topic matters only where it could show that this is a mirror.
	if err != nil && (r.IsControl() || !hasServed(&p.state.Checkpoint)) {
		p.state.Unreadable = strings.TrimPrefix(strings.TrimPrefix(err.Error(), ErrNewerControl.Error()), "the checkpoint is in a newer format")
	}
}

// lookAgain forgets what only the lookout has seen, as Kafka may have truncated it.
func (p *Partition) lookAgain(end int64) {
	s := &p.state
	s.Looked = s.Position
	s.Controls.Truncate(end)
	p.dropFilters(func(f *filter) bool { return f.Origin >= s.Position })
}
