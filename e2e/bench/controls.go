package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/control"
	"example.com/kdelay/relay/header"
)

const manyCancels = 10_000

var (
	pauseTime      = quantity{"pause returned in", "ms"}
	cancelTime     = quantity{"cancel returned in", "ms"}
	heldPauseTime  = quantity{"pause, behind a transaction", "ms"}
	heldCancelTime = quantity{"cancel, behind a transaction", "ms"}
	oneApplied     = quantity{"one cancel applied in", "s"}
	manyApplied    = quantity{"10,000 cancels applied in", "s"}
	moveRate       = quantity{"delay-move records", "/s"}
)

// console is an operator's view of two relays on a backlog without ids.
type console struct {
	*pair
	group     string
	other     *pair // the same relays, on a topic with a steady flow
	cancelled int   // the backlog's first records
	extra     int   // records that earlier runs added, and did not move
}

func (b *bench) measureControls(ctx context.Context) {
	b.share(ctx, []string{"controls"}, func(ctx context.Context, t *trial) (err error) {
		c := &console{pair: &pair{bench: b}, group: t.uniqueName()}
		if c.backlog, err = t.newBacklog(ctx, shape{count: b.sizes.Backlog, valueBytes: valueBytes, partitions: partitions}); err != nil {
			return err
		}
		if c.first, err = t.newRelay(c.group); err != nil {
			return err
		}
		if c.second, err = t.newRelay(c.group); err != nil {
			return err
		}
		if err := errors.Join(c.first.Start(), c.second.Start()); err != nil {
			return err
		}
		// The other topic comes once the backlog is shared, or each relay could take one topic.
		if err := c.await(ctx, []*harness.Relay{c.first, c.second}, func() error {
			_, err := c.ownsItsShare(ctx, c.first, 2)
			return err
		}); err != nil {
			return err
		}
		other, err := t.newRoute(ctx, partitions)
		if err != nil {
			return err
		}
		c.other = &pair{bench: b, backlog: &backlog{route: other, load: &load{}}, first: c.first, second: c.second}
		b.inTurn(ctx, measurement{"controls", c.measure})
		return nil
	})
}

func (c *console) measure(ctx context.Context, t *trial) error {
	t.logs = append(t.logs, c.first.LogPath, c.second.LogPath)
	endFlow := c.other.startFlow(ctx, t)
	if err := c.awaitCalm(ctx); err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, c.first)
	if err != nil {
		return err
	}
	began := time.Now()
	if err := c.timeCommands(ctx, t, pauseTime, cancelTime); err != nil {
		return err
	}
	if err := c.awaitApplied(ctx); err != nil {
		return err
	}
	if err := c.timeApplying(ctx, t, oneApplied, 1); err != nil {
		return err
	}
	if err := c.timeApplying(ctx, t, manyApplied, min(manyCancels, c.load.count/100)); err != nil {
		return err
	}
	ended := time.Now()
	if err := errors.Join(endFlow(), c.other.route.verify(ctx)); err != nil {
		return err
	}
	t.note(otherWorst, milliseconds(c.other.route.inbox.worst(began, ended)))
	if err := c.behindATransaction(ctx, t); err != nil {
		return err
	}
	if err := c.timeMoves(ctx, t); err != nil {
		return err
	}
	_, err = m.read(0)
	return err
}

// awaitCalm waits until both relays have been ready for a while, with half of all partitions
// each, the backlog pending and the flow on time.
func (c *console) awaitCalm(ctx context.Context) error {
	if err := c.awaitPending(ctx, 0); err != nil {
		return err
	}
	relays, since := []*harness.Relay{c.first, c.second}, time.Now()
	return c.await(ctx, relays, func() error {
		for _, relay := range relays {
			metrics, err := relay.Metrics(ctx)
			ready, _ := metrics.Sum("kdelay_ready")
			owned, _ := metrics.Sum("kdelay_owned_partitions")
			if err != nil || ready != 1 || owned != partitions || c.other.route.inbox.overdue(time.Now()) > behind {
				since = time.Now()
				return cmp.Or(err, fmt.Errorf("%s is not ready, owns %.0f partitions and not %d, or is behind", c.nameOf(relay), owned, partitions))
			}
		}
		if time.Since(since) < calm {
			return fmt.Errorf("the group has not been calm for %v", calm)
		}
		return nil
	})
}

// timeCommands times the program itself, from its start. The cancel matches nothing, which
// takes the same search as any other.
func (c *console) timeCommands(ctx context.Context, t *trial, pause, cancel quantity) error {
	for _, step := range []struct {
		timed quantity
		args  []string
	}{
		{pause, []string{"pause"}}, {quantity{}, []string{"resume"}}, {cancel, []string{"cancel", "--header", "campaign=spring"}},
	} {
		cmd := exec.CommandContext(ctx, c.binary, append(step.args, c.route.delay, "--brokers", c.brokers, "--group", c.group)...)
		cmd.Env = harness.Environ()
		began := time.Now()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("kdelay %s: %w: %s", step.args[0], err, output)
		}
		if step.timed != (quantity{}) {
			t.note(step.timed, milliseconds(time.Since(began)))
		}
	}
	return nil
}

func (c *console) behindATransaction(ctx context.Context, t *trial) error {
	producer, err := c.kafka.NewClient(kgo.TransactionalID(t.uniqueName()), kgo.TransactionTimeout(patience))
	if err != nil {
		return err
	}
	defer producer.Close()
	var records []*kgo.Record
	for number := range int32(partitions) {
		records = append(records, &kgo.Record{Topic: c.route.delay, Partition: number})
	}
	if err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(ctx, records...).FirstErr()); err != nil {
		return err
	}
	return errors.Join(c.timeCommands(ctx, t, heldPauseTime, heldCancelTime), producer.EndTransaction(ctx, kgo.TryAbort), c.awaitApplied(ctx))
}

// timeApplying cancels the backlog's next records by their keys, which no argument could
// hold. It times from before the first is written until no filter waits.
func (c *console) timeApplying(ctx context.Context, t *trial, timed quantity, count int) error {
	config := relay.DefaultConfig()
	config.Group, config.Client = c.group, []kgo.Opt{kgo.SeedBrokers(strings.Split(c.brokers, ",")...)}
	controller, err := control.New(config)
	if err != nil {
		return err
	}
	defer controller.Close()
	keys := make([][]byte, count)
	for i := range keys {
		keys[i] = c.load.appendKey(nil, c.cancelled+i)
	}
	c.cancelled += count
	began := time.Now()
	if _, err := controller.CancelKeys(ctx, c.route.delay, keys); err != nil {
		return err
	}
	if err := c.awaitApplied(ctx); err != nil {
		return err
	}
	t.note(timed, time.Since(began).Seconds())
	return c.awaitPending(ctx, 0)
}

// timeMoves moves half of some new records, each from another partition, and times until
// all have been copied. Exactly those must then arrive, and none before its new time.
func (c *console) timeMoves(ctx context.Context, t *trial) error {
	const slowestPerSecond = 10_000
	all := scattered(2*t.sizes.Moves, time.Now().Add(30*time.Hour), time.Hour)
	all.withIDs = true
	if err := errors.Join(c.route.put(ctx, all, 0, all.count), c.awaitPending(ctx, all.count)); err != nil {
		return err
	}
	before, err := c.total(ctx, "kdelay_copies_total")
	if err != nil {
		return err
	}
	moved, began := *all, time.Now()
	due := began.Add(time.Duration(t.sizes.Moves) * time.Second / slowestPerSecond).Truncate(time.Millisecond)
	moved.count, moved.dueMs = t.sizes.Moves, func(int) int64 { return due.UnixMilli() }
	var written acks
	for n := range moved.count {
		move := &kgo.Record{Topic: c.route.delay, Partition: int32((n + 1) % partitions)}
		move.Headers = []kgo.RecordHeader{header.Move(harness.Header(all.record(n), header.NameID)), header.At(due)}
		c.kafka.Client.Produce(ctx, move, written.note)
	}
	if err := written.await(ctx, c.kafka.Client); err != nil {
		return err
	}
	steps, err := approach(ctx, "records left to move", func() (int, error) {
		copies, err := c.total(ctx, "kdelay_copies_total")
		return moved.count - (copies - before), err
	})
	if err != nil {
		return err
	}
	t.note(moveRate, perSecond(moved.count, steps.end().at.Sub(began)))
	if _, err := c.route.expect(&moved); err != nil {
		return err
	}
	c.extra += all.count - moved.count
	return errors.Join(c.route.verify(ctx), c.awaitPending(ctx, 0))
}

// total adds up a series of the backlog's topic over both relays.
func (c *console) total(ctx context.Context, name string) (total int, err error) {
	for _, relay := range []*harness.Relay{c.first, c.second} {
		metrics, err := relay.Metrics(ctx)
		if err != nil {
			return 0, err
		}
		own, _ := metrics.Sum(name, "topic="+c.route.delay)
		total += int(own)
	}
	return total, nil
}

// awaitPending waits until exactly what is left of the backlog is pending, and so many more.
func (c *console) awaitPending(ctx context.Context, more int) error {
	return c.await(ctx, []*harness.Relay{c.first, c.second}, func() error {
		pending, err := c.total(ctx, "kdelay_pending_records")
		if want := c.load.count - c.cancelled + c.extra + more; err == nil && pending != want {
			return fmt.Errorf("%d records are pending, not %d", pending, want)
		}
		return err
	})
}

// awaitApplied waits until the checkpoints say that no filter is waiting.
func (c *console) awaitApplied(ctx context.Context) error {
	_, err := approach(ctx, "partitions with waiting filters", func() (left int, err error) {
		checkpoints, err := c.kafka.Checkpoints(ctx, c.group, c.route.delay)
		for _, checkpoint := range checkpoints {
			if checkpoint.Controls.Applied < checkpoint.Controls.LastFilter {
				left++
			}
		}
		return left, err
	})
	return err
}
