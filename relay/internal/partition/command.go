package partition

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// Command is an operator's control. It is written to each partition, outside any
// transaction, and acts there in the order of the log.
type Command struct {
	Action Action
	// Ms is the time or the span that the action needs, and Rate is as in [offsets.Controls].
	Ms   int64
	Rate float64
	// Conditions pick the records of a cancel or a move, which must meet them all.
	Conditions []Condition
}

// Action is what a command does. The numbers are a stored format.
type Action uint8

// The actions. Spans count from the timestamp of the command's record.
const (
	Pause     Action = 1 + iota // until it is resumed
	PauseFor                    // Ms
	Resume                      //
	SetRate                     // to Rate
	CancelAll                   // that match
	MoveTo                      // the time Ms
	MoveAfter                   // the span Ms
	MoveBy                      // Ms, which may be negative, from the due time
	MoveNow                     // ahead of any backlog, and outside the rate
)

// IsFilter reports whether the action is on pending records, and not on the topic.
func (a Action) IsFilter() bool { return a >= CancelAll }

// MaxFilters is how many cancels and moves may wait to be applied in a partition. The
// commands refuse to write more.
const MaxFilters = 100_000

// Condition is one demand on a record.
type Condition struct {
	Field       Field
	Name, Value string // Name is a header's
	Number      int64
}

// Field is what a condition looks at. The numbers are a stored format, and the first
// ones pick the fewest records.
type Field uint8

// The fields.
const (
	ByID       Field = 1 + iota // is Value
	BySource                    // the offset that its producer wrote it at is Number
	ByKey                       // is Value
	ByHeader                    // one of that Name has Value
	ByIDPrefix                  // is Value
	ByDueFrom                   // it has a due time, of at least Number
	ByDueTo                     // of at most Number
)

// Matches reports whether a record meets all the conditions.
func (c *Command) Matches(record *kgo.Record, r *ParsedRecord) bool {
	for i := range c.Conditions {
		if !c.Conditions[i].holds(record, r) {
			return false
		}
	}
	return true
}

func (c *Condition) holds(record *kgo.Record, r *ParsedRecord) bool {
	switch c.Field {
	case ByID:
		return r.ID != nil && string(r.ID) == c.Value
	case BySource:
		return r.Source == c.Number
	case ByKey:
		return record.Key != nil && string(record.Key) == c.Value
	case ByHeader:
		return slices.ContainsFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == c.Name && h.Value != nil && string(h.Value) == c.Value })
	case ByIDPrefix:
		return r.ID != nil && bytes.HasPrefix(r.ID, []byte(c.Value))
	case ByDueFrom:
		return r.Due != offsets.Timeless && r.Due >= c.Number
	default:
		return r.Due != offsets.Timeless && r.Due <= c.Number
	}
}

// Record returns the command as a record for one partition. The caller sets its timestamp.
func (c *Command) Record(topic string, topicID [16]byte, number int32) *kgo.Record {
	w := newControl(commandControl).ints(int64(c.Action), c.Ms, int64(math.Float64bits(c.Rate)))
	for _, condition := range c.Conditions {
		w = w.ints(int64(condition.Field), condition.Number).text(condition.Name).text(condition.Value)
	}
	return controlRecord(topic, topicID, number, w.withSum())
}

// ParseCommand returns the command that a record holds, if it holds one. An error
// means that a later release wrote it.
func ParseCommand(record *kgo.Record, r *ParsedRecord) (Command, bool, error) {
	// The lookout cannot tell whether a transaction commits, so none counts in one.
	if !r.IsControl() || record.Attrs.IsTransactional() {
		return Command{}, false, nil
	}
	kind, fields, err := openControl(record)
	if kind != commandControl {
		return Command{}, false, err
	}
	action := fields.int()
	c, known := Command{Action: Action(action), Ms: fields.int(), Rate: math.Float64frombits(uint64(fields.int()))}, action <= int64(MoveNow)
	for fields.more() {
		field := fields.int()
		c.Conditions = append(c.Conditions, Condition{Field: Field(field), Number: fields.int(), Name: fields.text(), Value: fields.text()})
		known = known && field >= int64(ByID) && field <= int64(ByDueTo)
	}
	if fields.whole() && !known {
		return Command{}, false, fmt.Errorf("%w (a command at offset %d)", ErrNewerControl, record.Offset)
	}
	return c, fields.whole() && action >= int64(Pause) && c.Rate >= 0, nil
}

// readCommand puts a command in force.
func (p *Partition) readCommand(c Command, r *ParsedRecord, now int64) {
	controls, next := &p.state.Controls, r.Offset+1
	if next > controls.Through {
		p.BackUpSoon() // and with that a commit, which the command is waiting for
	}
	switch {
	case c.Action.IsFilter():
		controls.LastFilter = max(controls.LastFilter, next)
		if c.Action == CancelAll || r.Offset >= controls.Applied {
			p.addFilter(filter{Command: c, Rank: Rank{Partition: p.state.Number, Origin: r.Offset, Timestamp: r.timestamp}})
		}
	case c.Action == SetRate && next > controls.LastRate:
		controls.LastRate, controls.Rate = next, c.Rate
	case c.Action == SetRate || next <= controls.LastPause:
	case c.Action == Pause:
		controls.LastPause, controls.PausedUntil = next, offsets.Indefinitely
	case c.Action == PauseFor:
		controls.LastPause, controls.PausedUntil = next, r.timestamp+c.Ms
	default:
		controls.LastPause, controls.PausedUntil = next, min(r.timestamp, now)
	}
}

// Controls returns the commands that are in force.
func (p *Partition) Controls() offsets.Controls { return p.state.Controls }

// Filters returns how many cancels and moves have yet to reach all that is pending.
func (p *Partition) Filters() int {
	count := len(p.state.Moves)
	for _, f := range p.state.Filters {
		count += int(intOf(!f.Passed))
	}
	return count
}
