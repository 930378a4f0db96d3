package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

const partitions = 8

// route is a [queue] made of a delay topic and its target. Something else moves
// the records: the relay, the floor or the copy.
type route struct {
	kafka         *harness.Kafka
	delay, target string
	partitions    int
	// relay, if it is the mover, is asked what is pending.
	relay *harness.Relay

	inbox    inbox
	follower *harness.Follower
}

// newRoute creates two topics, which last as long as the trial. A relay takes
// every delay topic that it finds, so none may be left over.
func (t *trial) newRoute(ctx context.Context, partitions int) (*route, error) {
	return t.newRouteFrom(ctx, "delay-", partitions)
}

func (t *trial) newRouteFrom(ctx context.Context, prefix string, partitions int, settings ...string) (*route, error) {
	target := t.uniqueName()
	r := &route{kafka: t.kafka, delay: prefix + target, target: target, partitions: partitions}
	// The relay would set this itself, but only after a backlog had been written.
	if err := t.createTopic(ctx, r.delay, partitions, append(settings, "message.timestamp.type=LogAppendTime")...); err != nil {
		return nil, err
	}
	return r, t.openTarget(ctx, r)
}

// retarget returns a route from the same delay topic to a new target.
func (t *trial) retarget(ctx context.Context, from *route) (*route, error) {
	r := &route{kafka: t.kafka, delay: from.delay, target: t.uniqueName(), partitions: from.partitions}
	return r, t.openTarget(ctx, r)
}

func (t *trial) openTarget(ctx context.Context, r *route) error {
	err := t.createTopic(ctx, r.target, r.partitions)
	t.atEnd(func(context.Context) error {
		if r.follower != nil {
			r.follower.Close()
		}
		return nil
	})
	return err
}

func (t *trial) createTopic(ctx context.Context, topic string, partitions int, settings ...string) error {
	if err := t.kafka.CreateTopic(ctx, topic, partitions, settings...); err != nil {
		return err
	}
	t.atEnd(func(ctx context.Context) error {
		t.kafka.Client.PurgeTopicsFromClient(topic)
		_, err := t.kafka.Admin.DeleteTopic(ctx, topic)
		return err
	})
	return nil
}

// acks keeps the first error of a series of writes.
type acks struct{ failure atomic.Pointer[error] }

func (a *acks) note(_ *kgo.Record, err error) {
	if err != nil {
		failure := err // so that a success allocates nothing
		a.failure.CompareAndSwap(nil, &failure)
	}
}

// await flushes the client, and returns the first error.
func (a *acks) await(ctx context.Context, client *kgo.Client) error {
	if err := client.Flush(ctx); err != nil {
		return err
	}
	if failure := a.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (r *route) put(ctx context.Context, l *load, from, to int) error {
	return r.write(ctx, r.kafka.Client, l, from, to, nil)
}

// write is put by any producer. Unless it is nil, change alters each record first.
func (r *route) write(ctx context.Context, producer *kgo.Client, l *load, from, to int, change func(*kgo.Record)) error {
	var written acks
	note := written.note
	for n := from; n < to && ctx.Err() == nil; n++ {
		record := l.record(n)
		record.Topic, record.Partition = r.delay, int32(n%r.partitions)
		if change != nil {
			change(record)
		}
		producer.Produce(ctx, record, note)
	}
	return errors.Join(written.await(ctx, producer), context.Cause(ctx))
}

func (r *route) hold(ctx context.Context, count int) error {
	_, err := r.countdown(ctx, count, "kdelay_pending_records")
	return err
}

// countdown waits until the relay has exactly count records of the delay topic
// in these metrics together.
func (r *route) countdown(ctx context.Context, count int, names ...string) (countdown, error) {
	if err := awaitHTTP(ctx, r.relay); err != nil {
		return nil, err
	}
	return approach(ctx, "records sent less those pending", func() (int, error) {
		metrics, err := r.relay.Metrics(ctx)
		if letters, _ := metrics.Sum("kdelay_dead_letters_total"); letters > 0 {
			return 0, fmt.Errorf("the relay wrote %.0f dead letters", letters)
		}
		left := count
		for _, name := range names {
			sum, _ := metrics.Sum(name, "topic="+r.delay)
			left -= int(sum)
		}
		return left, err
	})
}

// checkNoneLeft fails if anything has been written to the target.
func (r *route) checkNoneLeft(ctx context.Context, t *trial) error {
	written, err := endsOf(ctx, t, r.target)
	if err == nil && written > 0 {
		err = fmt.Errorf("the target grew by %d offsets, though nothing was due", written)
	}
	return err
}

func (r *route) expect(l *load) (a *audit, err error) {
	a = r.inbox.add(l)
	if r.follower == nil {
		r.follower, err = r.kafka.Follow(r.target, func(record *kgo.Record, seen time.Time) {
			r.inbox.receive(record.Key, record.Value, seen)
		})
	}
	return a, err
}

func (r *route) verify(ctx context.Context) error {
	if err := r.inbox.await(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.follower.CatchUp(ctx); err != nil {
		return err
	}
	return r.inbox.await(ctx)
}
