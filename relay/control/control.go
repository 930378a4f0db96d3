// Package control pauses and slows delay topics, and cancels and moves their pending
// records, while the relays run.
//
// A control is a record in each of the topic's partitions, so it outlives any relay. A
// method returns once every partition's committed checkpoint has taken it up. It needs
// Write on the delay topic, and Describe on the group.
package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// MaxFilters is how many cancels and moves may wait to be applied in one partition.
const MaxFilters = partition.MaxFilters

// Controller controls the delay topics of one group of relays. Its methods may be called
// from any goroutine.
type Controller struct {
	// Timeout bounds the wait for the relays. The default outlasts a relay's crash.
	Timeout time.Duration
	// OnWait, if set, is told the cause of a wait that is taking long, and again if that changes.
	OnWait func(cause string)

	reader    *cluster.Reader
	inspector *inspect.Inspector
}

// New returns a Controller for relays that run with config. It does not connect yet.
func New(config relay.Config) (*Controller, error) {
	reader, err := cluster.Open(config)
	if err != nil {
		return nil, err
	}
	inspector, err := inspect.New(config)
	if err != nil {
		reader.Close()
		return nil, err
	}
	return &Controller{Timeout: 30 * time.Second, reader: reader, inspector: inspector}, nil
}

// Close ends the Controller's connections.
func (c *Controller) Close() {
	c.reader.Close()
	c.inspector.Close()
}

// Result describes a control that has been written.
type Result struct {
	// At is its timestamp, from which a delay counts.
	At time.Time
	// NoRelay means that no relay runs. The next one obeys it before it delivers anything.
	NoRelay bool
}

// Pause stops a topic's deliveries until [Controller.Resume].
func (c *Controller) Pause(ctx context.Context, topic string) (Result, error) {
	return c.run(ctx, orderOf(topic, partition.Command{Action: partition.Pause}))
}

// PauseFor stops a topic's deliveries for a time. It replaces any earlier pause.
func (c *Controller) PauseFor(ctx context.Context, topic string, delay time.Duration) (Result, error) {
	if delay < time.Millisecond || delay > header.MaxDelay {
		return Result{}, errors.New("a pause must last from 1 ms to 100 years")
	}
	return c.run(ctx, orderOf(topic, partition.Command{Action: partition.PauseFor, Ms: delay.Milliseconds()}))
}

// Resume ends a topic's pause, if it has one.
func (c *Controller) Resume(ctx context.Context, topic string) (Result, error) {
	return c.run(ctx, orderOf(topic, partition.Command{Action: partition.Resume}))
}

// Rate is the whole group's deliveries a second from one topic.
type Rate float64

// DefaultRate goes back to the relays' own setting.
const DefaultRate Rate = 0

// NoLimit returns the rate that lifts any limit.
func NoLimit() Rate { return Rate(math.Inf(1)) }

// SetRate overrides the relays' setting for a topic.
func (c *Controller) SetRate(ctx context.Context, topic string, rate Rate) (Result, error) {
	if rate < 0 || math.IsNaN(float64(rate)) {
		return Result{}, errors.New("a rate must be a number above 0")
	}
	return c.run(ctx, orderOf(topic, partition.Command{Action: partition.SetRate, Rate: float64(rate)}))
}

// Cancel cancels a topic's pending records that match. The zero filter picks them all. Its
// topics, and what it says of dead letters, play no part.
func (c *Controller) Cancel(ctx context.Context, topic string, match inspect.Filter) (Result, error) {
	return c.run(ctx, filterOrder(topic, match, partition.CancelAll, 0))
}

// CancelKeys is [Controller.Cancel] for each of many keys, with one wait for them all.
func (c *Controller) CancelKeys(ctx context.Context, topic string, keys [][]byte) (Result, error) {
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key []byte) bool { return key == nil }) {
		return Result{}, errors.New("a cancel by keys needs at least one, and none may be null")
	}
	o := orderOf(topic)
	for _, key := range keys {
		o.commands = append(o.commands, filterOrder(topic, inspect.Filter{Key: key}, partition.CancelAll, 0).commands...)
	}
	return c.run(ctx, o)
}

// ConfirmCancel follows a cancel record, which loses to a record that is already due. It
// cancels that one too, and waits for the relays. It does nothing, and does not fail, if
// the caller may not describe the group, or the group takes no controls on the topic.
func (c *Controller) ConfirmCancel(ctx context.Context, topic string, id []byte) error {
	o := filterOrder(topic, inspect.Filter{ID: id}, partition.CancelAll, 0)
	if ok, err := c.takesControls(ctx, topic); !ok {
		return err
	}
	_, err := c.run(ctx, o)
	return err
}

// Destination is where a move takes its records.
type Destination struct {
	action partition.Action
	ms     int64
}

// At makes them due at a time.
func At(due time.Time) Destination { return Destination{partition.MoveTo, due.UnixMilli()} }

// After makes them due a delay after the move.
func After(delay time.Duration) Destination {
	return Destination{partition.MoveAfter, delay.Milliseconds()}
}

// By shifts each one's due time, to an earlier one if shift is negative.
func By(shift time.Duration) Destination { return Destination{partition.MoveBy, shift.Milliseconds()} }

// Now sends them ahead of any backlog and outside the rate, but not through a pause.
func Now() Destination { return Destination{action: partition.MoveNow} }

// Validate refuses a time that no header could give.
func (d Destination) Validate() error {
	due := d.ms
	if d.action != partition.MoveTo {
		due += time.Now().UnixMilli()
	}
	switch {
	case d.action == 0:
		return errors.New("a move needs a new time")
	case due < header.EarliestMs || due > header.LatestMs:
		return fmt.Errorf("the new time is out of range; it must be from %s to %s", header.AppendTime(nil, header.EarliestMs), header.AppendTime(nil, header.LatestMs))
	}
	return nil
}

// Move gives a topic's pending records that match a new due time, and keeps all else.
func (c *Controller) Move(ctx context.Context, topic string, match inspect.Filter, to Destination) (Result, error) {
	if err := to.Validate(); err != nil {
		return Result{}, err
	}
	return c.run(ctx, filterOrder(topic, match, to.action, to.ms))
}

// order is commands of one action, and where they go.
type order struct {
	topic    string
	commands []partition.Command
	source   inspect.Location // if it is for one record's partition alone
}

func orderOf(topic string, commands ...partition.Command) order {
	return order{topic: topic, commands: commands}
}

func filterOrder(topic string, match inspect.Filter, action partition.Action, ms int64) order {
	return order{topic, []partition.Command{{Action: action, Ms: ms, Conditions: match.Conditions()}}, match.Source}
}

func (o *order) action() partition.Action { return o.commands[0].Action }

func (o *order) goesTo(number int32) bool {
	return o.source == (inspect.Location{}) || o.source.Partition == number
}

func (c *Controller) run(ctx context.Context, o order) (Result, error) {
	topic, err := c.admit(ctx, &o)
	if err != nil {
		return Result{}, err
	}
	// A partition that is added later inherits the pause and the rate from partition 0, and
	// holds no record that is older than a filter.
	var result Result
	for written := int32(0); int(written) < len(topic.Partitions); {
		var numbers []int32
		for ; int(written) < len(topic.Partitions); written++ {
			if o.goesTo(written) {
				numbers = append(numbers, written)
			}
		}
		records, err := c.write(ctx, &o, topic.ID, numbers)
		if err != nil || len(records) == 0 {
			return result, err
		}
		if result.At.IsZero() {
			result.At = records[0].Timestamp
		}
		if result.NoRelay, err = c.await(ctx, topic.ID, records); err != nil {
			return result, fmt.Errorf("the control is written and holds, so do not repeat it, but %w", err)
		}
		if topic, err = c.reader.DescribeTopic(ctx, o.topic); err != nil {
			return result, fmt.Errorf("the control holds, but the look for new partitions failed: %w", err)
		}
	}
	return result, nil
}
