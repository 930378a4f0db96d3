package harness

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Kind says which headers a step's record has.
type Kind uint8

// The kinds of step. Any of them supersedes the step before it. All but At need
// a delay topic with LogAppendTime.
const (
	At      Kind = iota // deliver-at, Delay after it is sent
	After               // deliver-after
	Default             // no time; Delay must be the topic's --default-delay
	Repeat              // delay-repeat, every Delay
	Cancel
)

func (k Kind) String() string { return [...]string{"at", "after", "default", "repeat", "cancel"}[k] }

// Step is one record of a story, which is what a user does to one schedule over
// time: set it, move it, cancel it, have it repeat.
type Step struct {
	Kind      Kind
	Partition int32
	Pause     time.Duration // from the acknowledgement of the step before
	Delay     time.Duration // in whole milliseconds
}

// Tell sends a story's first step, and the others as their times come. They
// share an id of their own. Each is sent only once Kafka has acknowledged the one
// before, and in a later millisecond, so their order is certain whatever
// partitions they are in. A failure is reported by [Ledger.Finish].
func (l *Ledger) Tell(steps ...Step) { l.tell(l.enter(true, steps...), steps) }

// TellWithoutID is [Ledger.Tell] for one record that has no id.
func (l *Ledger) TellWithoutID(only Step) { l.tell(l.enter(false, only), []Step{only}) }

// tell sends steps that have been entered, from this number on.
func (l *Ledger) tell(number int, steps []Step) {
	l.mu.Lock()
	l.untold++
	l.mu.Unlock()
	var sendFrom func(i int)
	sendFrom = func(i int) {
		l.send(number+i, steps[i].Partition, nil, func(err error) {
			if err == nil && i+1 < len(steps) {
				time.AfterFunc(max(steps[i+1].Pause, time.Millisecond), func() { sendFrom(i + 1) })
				return
			}
			if l.untold--; l.storyErr == nil {
				l.storyErr = err
			}
		})
	}
	sendFrom(0)
}

// Finish brings every story to its end, and waits until the group has settled
// the whole delay topic and all that it delivered has been read. No story may
// begin meanwhile. A repeat that is still running must fire once more before it
// is cancelled: otherwise one that had died would pass for one that was behind.
func (l *Ledger) Finish(ctx context.Context) error {
	if l.options.Group == "" {
		return errors.New("a ledger needs LedgerOptions.Group to finish its stories")
	}
	if err := l.awaitTold(ctx); err != nil {
		return err
	}
	sinceMs := time.Now().UnixMilli()
	if err := Poll(ctx, func() error { return l.cancelRepeats(sinceMs) }); err != nil {
		return err
	}
	if err := l.awaitTold(ctx); err != nil {
		return err
	}
	if err := Poll(ctx, func() error {
		lag, err := l.kafka.Lag(ctx, l.options.Group, l.options.DelayTopic)
		if err == nil && lag != 0 {
			return fmt.Errorf("%s still has a lag of %d", l.options.DelayTopic, lag)
		}
		return err
	}); err != nil {
		return err
	}
	return l.Wait(ctx)
}

// awaitTold waits until Kafka has answered the last step of every story.
func (l *Ledger) awaitTold(ctx context.Context) error {
	var failure error
	err := Poll(ctx, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if failure = l.storyErr; l.untold > 0 {
			return fmt.Errorf("%s has not acknowledged the end of %d stories", l.options.DelayTopic, l.untold)
		}
		return nil
	})
	return errors.Join(failure, err)
}

// cancelRepeats cancels the repeats that have fired since a time, and fails if
// there are others.
func (l *Ledger) cancelRepeats(sinceMs int64) (err error) {
	l.mu.Lock()
	fired := map[int]bool{}
	for _, got := range l.book.arrivals {
		if got.stampMs >= sinceMs {
			fired[got.number] = true
		}
	}
	cancels := map[int]Step{} // by number
	for number, e := range l.book.entries {
		switch {
		case e.kind != Repeat || e.next != 0:
		case !fired[number]:
			err = fmt.Errorf("record %d has not repeated again", number)
		default:
			next := len(l.book.entries)
			l.book.entries = append(l.book.entries, entry{kind: Cancel, first: e.first, hasID: true})
			l.book.entries[number].next = int32(next)
			cancels[next] = Step{Kind: Cancel, Partition: l.book.entries[e.first].written.partition}
		}
	}
	l.mu.Unlock()
	for number, cancel := range cancels {
		l.tell(number, []Step{cancel})
	}
	return err
}
