package harness

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Operator sends campaigns to a delay topic, runs the control commands on them, and notes
// what a read_committed consumer of the target gets. Nobody else may write to its topics.
// Its methods are safe for concurrent use, but the controls on one campaign must come one
// after another, and so must the pauses and rates.
type Operator struct {
	kafka   *Kafka
	options OperatorOptions
	target  *Follower

	mu  sync.Mutex
	log operatorLog
}

// OperatorOptions say what an operator controls, and by which program.
type OperatorOptions struct {
	DelayTopic, Target, Group string
	Binary                    string
	Flags                     []string // that point a command at the cluster
}

// NewOperator starts reading the target.
func (k *Kafka) NewOperator(options OperatorOptions) (o *Operator, err error) {
	o = &Operator{kafka: k, options: options}
	o.target, err = k.Follow(options.Target, func(record *kgo.Record, _ time.Time) {
		number, err := strconv.Atoi(string(record.Value))
		if err != nil {
			number = -1
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.log.arrivals = append(o.log.arrivals, arrival{
			number: number, dueMs: timeIn(record, "delay-due"), stampMs: record.Timestamp.UnixMilli(),
			source: parseSource(Header(record, "delay-source"), options.DelayTopic),
		})
	})
	return o, err
}

// Close stops the operator's consumer.
func (o *Operator) Close() { o.target.Close() }

// Campaign is some records that were sent together. Record i has the key NAME/user-(i%3),
// the header campaign=NAME and, if they have ids, the id NAME/(i%2)/i.
type Campaign struct {
	Name    string
	WithIDs bool

	records []*kgo.Record
	dueMs   []int64
	first   int // the number of record 0
}

// Send writes a record for each due time, over that many partitions.
func (o *Operator) Send(ctx context.Context, name string, withIDs bool, partitions int, due []time.Time) (*Campaign, error) {
	o.mu.Lock()
	c := &Campaign{Name: name, WithIDs: withIDs, first: len(o.log.records)}
	o.log.records = append(o.log.records, make([]controlled, len(due))...)
	o.mu.Unlock()
	for i, at := range due {
		record := &kgo.Record{
			Topic: o.options.DelayTopic, Partition: int32(i % partitions), Key: fmt.Appendf(nil, "%s/user-%d", name, i%3), Value: fmt.Append(nil, c.first+i),
			Headers: []kgo.RecordHeader{{Key: "campaign", Value: []byte(name)}, {Key: "deliver-at", Value: fmt.Append(nil, at.UnixMilli())}},
		}
		if withIDs {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: "delay-id", Value: []byte(c.id(i))})
		}
		c.records, c.dueMs = append(c.records, record), append(c.dueMs, at.UnixMilli())
	}
	err := o.kafka.Client.ProduceSync(ctx, c.records...).FirstErr()
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, record := range c.records {
		o.log.records[c.first+i] = newControlled(place{record.Partition, record.Offset}, c.dueMs[i])
	}
	return c, err
}

func (c *Campaign) id(i int) string { return fmt.Sprintf("%s/%d/%d", c.Name, i%2, i) }

// Pick is a filter's flags, with the records that they match.
type Pick struct {
	flags   []string
	numbers []int
}

func (c *Campaign) pick(matches func(i int) bool, flags ...string) Pick {
	p := Pick{flags: flags}
	for i := range c.records {
		if matches(i) {
			p.numbers = append(p.numbers, c.first+i)
		}
	}
	return p
}

// ByHeader picks the whole campaign.
func (c *Campaign) ByHeader() Pick {
	return c.pick(func(int) bool { return true }, "--header", "campaign="+c.Name)
}

// ByKey picks a third of it.
func (c *Campaign) ByKey(i int) Pick {
	return c.pick(func(other int) bool { return other%3 == i%3 }, "--key", string(c.records[i].Key))
}

// ByIDPrefix picks half of it, or without ids nothing.
func (c *Campaign) ByIDPrefix(i int) Pick {
	return c.pick(func(other int) bool { return c.WithIDs && other%2 == i%2 }, "--id-prefix", fmt.Sprintf("%s/%d/", c.Name, i%2))
}

// ByID picks one record, or without ids nothing.
func (c *Campaign) ByID(i int) Pick {
	return c.pick(func(other int) bool { return c.WithIDs && other == i }, "--id", c.id(i))
}

// BySource picks one record.
func (c *Campaign) BySource(i int) Pick {
	r := c.records[i]
	return c.pick(func(other int) bool { return other == i }, "--source", fmt.Sprintf("%s/%d/%d", r.Topic, r.Partition, r.Offset))
}

// ByDueTime picks those that are due no later than record i. None may have been moved.
func (c *Campaign) ByDueTime(i int) Pick {
	return c.pick(func(other int) bool { return c.dueMs[other] <= c.dueMs[i] }, "--header", "campaign="+c.Name, "--to", fmt.Sprint(c.dueMs[i]))
}

// All picks every record that has been sent. None may be on its way.
func (o *Operator) All() Pick {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := Pick{flags: []string{"--all"}}
	for number := range o.log.records {
		p.numbers = append(p.numbers, number)
	}
	return p
}

// Change is what a control does to the records that it picks.
type Change uint8

// The changes.
const (
	CancelPicked Change = iota
	MoveAt              // to a delay after the command begins, given as a time
	MoveAfter
	MoveBy
	MoveNow
	Changes = iota
)

// Control cancels or moves records. It reports whether the control was surely written.
func (o *Operator) Control(ctx context.Context, pick Pick, change Change, delay time.Duration) (written bool, err error) {
	e := effect{change: change, ms: delay.Milliseconds()}
	args := []string{"move", "--now"}
	switch change {
	case CancelPicked:
		args = []string{"cancel"}
	case MoveAt:
		e.ms += time.Now().UnixMilli()
		args = []string{"move", "--at", fmt.Sprint(e.ms)}
	case MoveAfter:
		args = []string{"move", "--after", delay.String()}
	case MoveBy:
		args = []string{"move", "--by", delay.String()}
	default:
	}
	if e.call, err = o.call(ctx, args[0], slices.Concat(args[1:], pick.flags)...); err != nil {
		return false, err
	}
	o.apply(pick.numbers, e)
	return e.written, nil
}

// MoveByHeader gives a campaign's records a new time by delay-move records, each in
// another partition. No move may follow: which of the two a relay sees first is open.
func (o *Operator) MoveByHeader(ctx context.Context, c *Campaign, partitions int, due time.Time) error {
	time.Sleep(2 * time.Millisecond) // between partitions, timestamps give the order
	var moves []*kgo.Record
	for i, record := range c.records {
		moves = append(moves, &kgo.Record{Topic: record.Topic, Partition: (record.Partition + 1) % int32(partitions), Headers: []kgo.RecordHeader{
			{Key: "delay-move", Value: []byte(c.id(i))}, {Key: "deliver-at", Value: fmt.Append(nil, due.UnixMilli())},
		}})
	}
	e := effect{change: MoveAt, ms: due.UnixMilli(), call: call{name: "delay-move", beganMs: time.Now().UnixMilli(), written: true}}
	if err := o.kafka.Client.ProduceSync(ctx, moves...).FirstErr(); err != nil {
		return err
	}
	e.endedMs, e.byRecord = time.Now().UnixMilli(), true
	o.apply(c.pick(func(int) bool { return c.WithIDs }).numbers, e)
	return nil
}

func (o *Operator) apply(numbers []int, e effect) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.log.calls = append(o.log.calls, e.call)
	for _, number := range numbers {
		o.log.records[number].take(&e)
	}
}

// Pause holds the topic for a time, by --for or else by a resume.
func (o *Operator) Pause(ctx context.Context, lasts time.Duration, byItself bool) error {
	if !byItself {
		return o.limit(ctx, 0, lasts, []string{"pause"}, []string{"resume"})
	}
	c, err := o.call(ctx, "pause", "--for", lasts.String())
	o.noteLimit(c, limit{fromMs: c.endedMs, toMs: c.beganMs + lasts.Milliseconds()})
	return errors.Join(err, sleep(ctx, lasts))
}

// Slow limits the topic's rate for a time, and then gives `kdelay rate` the word lift.
func (o *Operator) Slow(ctx context.Context, perSecond int, lasts time.Duration, lift string) error {
	return o.limit(ctx, perSecond, lasts, []string{"rate", fmt.Sprint(perSecond)}, []string{"rate", lift})
}

func (o *Operator) limit(ctx context.Context, perSecond int, lasts time.Duration, impose, lift []string) error {
	c, err := o.call(ctx, impose[0], impose[1:]...)
	if err = errors.Join(err, sleep(ctx, lasts)); err != nil {
		return err
	}
	o.noteLimit(c, limit{perSecond: perSecond, fromMs: c.endedMs, toMs: time.Now().UnixMilli()})
	for c.written = false; !c.written && err == nil; {
		c, err = o.call(ctx, lift[0], lift[1:]...)
		o.noteLimit(c, limit{})
	}
	return err
}

func (o *Operator) noteLimit(c call, l limit) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.log.calls = append(o.log.calls, c); c.confirmed && l.fromMs < l.toMs {
		o.log.limits = append(o.log.limits, l)
	}
}

// call runs a command. One that fails is no error, as Kafka and the relays may be down.
func (o *Operator) call(ctx context.Context, command string, args ...string) (call, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, o.options.Binary, slices.Concat([]string{command, o.options.DelayTopic, "--group", o.options.Group}, o.options.Flags, args)...)
	cmd.Env, cmd.Stderr = Environ(), &stderr
	c := call{name: strings.Join(append([]string{command}, args...), " "), beganMs: time.Now().UnixMilli()}
	err := cmd.Run()
	if ctx.Err() != nil || err != nil && !errors.As(err, new(*exec.ExitError)) {
		return c, fmt.Errorf("kdelay %s: %w", c.name, errors.Join(err, context.Cause(ctx)))
	}
	said := stderr.String()
	c.endedMs, c.confirmed = time.Now().UnixMilli(), err == nil && !strings.Contains(said, "may still be delivered")
	if c.written = c.confirmed || strings.Contains(said, "is written and holds"); !c.confirmed {
		said = strings.TrimSpace(said)
		c.failure = cmp.Or(said[strings.LastIndex(said, "\n")+1:], "it failed, and said nothing")
	}
	return c, DataRace(stderr.String())
}

// Finish waits until the group has settled the whole delay topic, and all that it
// delivered has been read.
func (o *Operator) Finish(ctx context.Context) error {
	ends, err := o.kafka.Ends(ctx, o.options.DelayTopic)
	if err != nil {
		return err
	}
	if err := Poll(ctx, func() error {
		checkpoints, err := o.kafka.Checkpoints(ctx, o.options.Group, o.options.DelayTopic)
		for partition, end := range ends {
			if c := checkpoints[int32(partition)]; err == nil && (c.Low+c.BackupOffsets < end || c.Pending > 0) {
				return fmt.Errorf("%s/%d ended at %d, and its checkpoint is %+v", o.options.DelayTopic, partition, end, c)
			}
		}
		return err
	}); err != nil {
		return err
	}
	return o.target.CatchUp(ctx)
}

// Audit checks all that has arrived against the records and the controls. Call it after Finish.
func (o *Operator) Audit() OperatorReport {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.log.audit()
}

func sleep(ctx context.Context, span time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(span):
		return nil
	}
}
