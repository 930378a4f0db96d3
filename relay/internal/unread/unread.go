// Package unread finds the control records that no checkpoint covers yet, such as a
// pause that was written while no relay ran.
package unread

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// window is how many offsets are read at a time, from the log's end backwards. The search
// ends at a window with no command, so that it is quick however many records are unread.
const window = 10_000

// Tail is what a partition's unread control records add to its checkpoint.
type Tail struct {
	// Controls is what a relay will have in force once it has read them.
	Controls offsets.Controls
	// Unread is [Count] without them and their markers.
	Unread int64
}

// Count returns how many offsets a partition's checkpoint says nothing about.
func Count(p *cluster.DelayPartition) int64 {
	return max(0, p.End-max(p.Start, p.Checkpoint.Read+p.Checkpoint.BackupOffsets))
}

// Read searches the end of a partition. It needs Read on the topic, and on an error
// returns what the checkpoint says.
func Read(ctx context.Context, reader *cluster.Reader, p *cluster.DelayPartition) (Tail, error) {
	from := min(max(p.Start, p.Checkpoint.Read), p.End)
	tail := Tail{Controls: p.Checkpoint.Controls, Unread: p.End - from}
	var windows [][]command
	for to := p.End; to > from; to -= window {
		commands, taken, err := readWindow(ctx, reader, p, max(from, to-window), to)
		if err != nil {
			return Tail{Controls: p.Checkpoint.Controls, Unread: Count(p)}, err
		}
		if tail.Unread -= taken; len(commands) == 0 {
			break
		}
		windows = append(windows, commands)
	}
	for _, commands := range slices.Backward(windows) {
		for _, c := range commands {
			c.applyTo(&tail.Controls)
		}
	}
	tail.Unread = min(tail.Unread, Count(p))
	return tail, nil
}

type command struct {
	partition.Command
	offset, timestamp int64
}

func (c *command) applyTo(controls *offsets.Controls) {
	switch {
	case c.offset < controls.Through: // found by the lookout, behind an open transaction
	case c.Action.IsFilter():
		controls.Filters++
	case c.Action == partition.SetRate:
		controls.Rate = c.Rate
	case c.Action == partition.Pause:
		controls.PausedUntil = offsets.Indefinitely
	case c.Action == partition.PauseFor:
		controls.PausedUntil = c.timestamp + c.Ms
	default:
		controls.PausedUntil = 0
	}
}

func readWindow(ctx context.Context, reader *cluster.Reader, p *cluster.DelayPartition, from, to int64) (commands []command, taken int64, err error) {
	onlyControls := map[int64]bool{} // by producer id, of its open transaction
	err = Each(ctx, reader, p, from, to, func(record *kgo.Record) {
		if record.Attrs.IsControl() {
			if onlyControls[record.ProducerID] {
				taken++
			}
			delete(onlyControls, record.ProducerID)
			return
		}
		parsed := partition.Parse(&p.Checkpoint, record)
		if only, begun := onlyControls[record.ProducerID]; record.Attrs.IsTransactional() {
			onlyControls[record.ProducerID] = parsed.IsControl() && (only || !begun)
		}
		if parsed.IsControl() {
			taken++
		}
		if c, ok, _ := partition.ParseCommand(record, &parsed); ok { // a later release's cannot be shown
			c.Conditions = nil
			commands = append(commands, command{c, record.Offset, record.Timestamp.UnixMilli()})
		}
	})
	return commands, taken, err
}

// Each calls handle with all that the offsets [from, to) hold, markers and open
// transactions too, as a command counts behind those.
func Each(ctx context.Context, reader *cluster.Reader, p *cluster.DelayPartition, from, to int64, handle func(*kgo.Record)) error {
	answered := time.Now()
	for from = max(from, p.Start); from < to; {
		records, next, err := reader.Fetch(ctx, p.PartitionLog, from, true)
		if err != nil {
			return acl.OnTopic(acl.Read, p.Topic).Explain(p.Wrap(err))
		}
		for _, record := range records {
			if record.Offset < to {
				handle(record)
			}
		}
		if next > from {
			answered = time.Now()
		} else if time.Since(answered) > cluster.LeaderTimeout || cluster.Sleep(ctx, cluster.RetryBackoff) != nil {
			return p.Wrap(cmp.Or(ctx.Err(), fmt.Errorf("its leader sends nothing from offset %d", from)))
		}
		from = next
	}
	return nil
}
