// Package story sends what users do to one schedule over time (set it, move it,
// cancel it, have it repeat) and judges what arrives. It knows the promises and
// nothing of how the relay keeps them.
//
// Each step is sent only once Kafka has acknowledged the one before, and in a
// later millisecond, so their order is certain whatever partitions they are in.
package story

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// Kind says which headers a step's record has.
type Kind uint8

// The kinds of step. Any of them supersedes the step before it.
const (
	At      Kind = iota // deliver-at, Delay after it is sent
	After               // deliver-after
	Default             // no time; Delay must be the topic's --default-delay
	Repeat              // delay-repeat, every Delay
	Cancel
)

// Step is one record of a story.
type Step struct {
	Kind      Kind
	Partition int32
	Pause     time.Duration // from the acknowledgement of the step before
	Delay     time.Duration // in whole milliseconds
}

// Book holds the stories of one delay topic, which must have LogAppendTime and
// no other producer. Its methods are safe for concurrent use.
type Book struct {
	kafka      *harness.Kafka
	delayTopic string
	target     *harness.Follower
	untold     sync.WaitGroup

	mu      sync.Mutex
	stories []story // by number
	strays  int     // arrivals that belong to no step
	failure error
}

type story struct {
	named bool
	steps []step
}

type step struct {
	Step
	sentMs, ackedMs int64 // ackedMs is 0 until Kafka has answered
	offset          int64
	arrivals        []arrival
}

type arrival struct {
	source, id      string
	sentMs, dueMs   int64 // as its headers say
	stampMs, seenMs int64
}

// Open starts reading the target.
func Open(kafka *harness.Kafka, delayTopic, target string) (*Book, error) {
	b := &Book{kafka: kafka, delayTopic: delayTopic}
	var err error
	b.target, err = kafka.Follow(target, b.noteArrival)
	return b, err
}

// Close stops reading the target.
func (b *Book) Close() { b.target.Close() }

// Tell sends a story's first step, and the others as their times come. They
// share an id of their own.
func (b *Book) Tell(steps ...Step) { b.begin(true, steps...) }

// Send sends a record with no id.
func (b *Book) Send(only Step) { b.begin(false, only) }

func (b *Book) begin(named bool, steps ...Step) {
	s := story{named: named, steps: make([]step, len(steps))}
	for i := range steps {
		s.steps[i].Step = steps[i]
	}
	b.mu.Lock()
	number := len(b.stories)
	b.stories = append(b.stories, s)
	b.mu.Unlock()
	b.untold.Add(1)
	b.sendFrom(number, 0)
}

func (b *Book) sendFrom(number, index int) {
	b.mu.Lock()
	b.stories[number].steps[index].sentMs = time.Now().UnixMilli()
	record := b.stories[number].record(b.delayTopic, number, index)
	b.mu.Unlock()

	// A record that was abandoned halfway would be neither sent nor unsent.
	b.kafka.Client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		steps := b.stories[number].steps
		if b.failure = cmp.Or(b.failure, err); err == nil {
			steps[index].ackedMs, steps[index].offset = time.Now().UnixMilli(), record.Offset
		}
		if err != nil || index == len(steps)-1 {
			b.untold.Done()
			return
		}
		time.AfterFunc(max(steps[index+1].Pause, time.Millisecond), func() { b.sendFrom(number, index+1) })
	})
}

func idOf(number int) string { return "story-" + strconv.Itoa(number) }

func (s story) record(topic string, number, index int) *kgo.Record {
	step := s.steps[index]
	record := &kgo.Record{Topic: topic, Partition: step.Partition, Value: fmt.Appendf(nil, "%d/%d", number, index)}
	add := func(name, value string) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	switch step.Kind {
	case At:
		add("deliver-at", strconv.FormatInt(step.sentMs+step.Delay.Milliseconds(), 10))
	case After:
		add("deliver-after", step.Delay.String())
	case Repeat:
		add("delay-repeat", step.Delay.String())
	case Cancel:
		add("delay-cancel", idOf(number))
	}
	if s.named && step.Kind != Cancel {
		add("delay-id", idOf(number))
	}
	return record
}

func (b *Book) noteArrival(record *kgo.Record, seen time.Time) {
	numberText, indexText, _ := strings.Cut(string(record.Value), "/")
	number, numberErr := strconv.ParseUint(numberText, 10, 31)
	index, indexErr := strconv.ParseUint(indexText, 10, 31)
	sent, sentErr := time.Parse(time.RFC3339, harness.Header(record, "delay-sent"))
	due, dueErr := time.Parse(time.RFC3339, harness.Header(record, "delay-due"))

	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Join(numberErr, indexErr, sentErr, dueErr) != nil || int(number) >= len(b.stories) || int(index) >= len(b.stories[number].steps) {
		b.strays++
		return
	}
	step := &b.stories[number].steps[index]
	step.arrivals = append(step.arrivals, arrival{
		source: harness.Header(record, "delay-source"), id: harness.Header(record, "delay-source-id"),
		sentMs: sent.UnixMilli(), dueMs: due.UnixMilli(), stampMs: record.Timestamp.UnixMilli(), seenMs: seen.UnixMilli(),
	})
}

// Flush waits until Kafka has acknowledged the last step of every story. No
// story may begin meanwhile.
func (b *Book) Flush(ctx context.Context) error {
	told := make(chan struct{})
	go func() {
		b.untold.Wait()
		close(told)
	}()
	select {
	case <-ctx.Done():
		return fmt.Errorf("%s has not acknowledged every record: %w", b.delayTopic, ctx.Err())
	case <-told:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failure
}

// Finish brings every story to its end, and waits until the group has settled
// the whole topic and all that it delivered has been read. A repeat that is still
// running must fire once more before it is cancelled: otherwise one that had
// died would pass for one that was behind.
func (b *Book) Finish(ctx context.Context, group string) error {
	if err := b.Flush(ctx); err != nil {
		return err
	}
	sinceMs := time.Now().UnixMilli()
	if err := harness.Poll(ctx, func() error { return b.cancelRepeats(sinceMs) }); err != nil {
		return err
	}
	if err := b.Flush(ctx); err != nil {
		return err
	}
	if err := harness.Poll(ctx, func() error {
		lag, err := b.kafka.Lag(ctx, group, b.delayTopic)
		if err == nil && lag != 0 {
			return fmt.Errorf("%s still has a lag of %d", b.delayTopic, lag)
		}
		return err
	}); err != nil {
		return err
	}
	return b.target.CatchUp(ctx)
}

// cancelRepeats cancels the repeats that have fired since a time, and fails if
// there are others.
func (b *Book) cancelRepeats(sinceMs int64) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for number := range b.stories {
		steps := b.stories[number].steps
		switch last := steps[len(steps)-1]; {
		case last.Kind != Repeat:
		case len(last.arrivals) == 0 || last.arrivals[len(last.arrivals)-1].stampMs < sinceMs:
			err = fmt.Errorf("the repeat of %s has not fired again", idOf(number))
		default:
			b.stories[number].steps = append(steps, step{Step: Step{Kind: Cancel, Partition: steps[0].Partition}})
			b.untold.Add(1)
			go b.sendFrom(number, len(steps))
		}
	}
	return err
}

// Judge checks all that has arrived against all that was sent. Call it after
// Finish: a record that is still on its way counts as lost.
func (b *Book) Judge() Verdict {
	b.mu.Lock()
	defer b.mu.Unlock()
	return judge(b.delayTopic, b.stories, b.strays)
}
