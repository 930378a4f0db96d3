package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
)

// mixCase is one kind of work, timed on as many records as plain delivery is.
type mixCase struct {
	name, about string
	run         func(*mixer, context.Context) error
}

const mixPlain = "mix-plain"

var mixCases = []mixCase{
	{mixPlain, "plain delivery", func(m *mixer, ctx context.Context) error { return m.deliver(ctx, nil) }},
	{"mix-gzip", "gzip records", func(m *mixer, ctx context.Context) error {
		return m.deliver(ctx, nil, kgo.ProducerBatchCompression(kgo.GzipCompression()))
	}},
	{"mix-zstd", "zstd records", func(m *mixer, ctx context.Context) error {
		return m.deliver(ctx, nil, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	}},
	{"mix-hot", "one hot partition", func(m *mixer, ctx context.Context) error {
		return m.deliver(ctx, func(r *kgo.Record) { r.Partition = 0 })
	}},
	{"mix-default", "default delays", (*mixer).defaultDelays},
	{"mix-repeats", "repeats", (*mixer).repeats},
	{"mix-cancels", "cancels", func(m *mixer, ctx context.Context) error { return m.cancels(ctx, 0) }},
	{"mix-cancels-across", "cancels in another partition", func(m *mixer, ctx context.Context) error { return m.cancels(ctx, 1) }},
	{"mix-carry", "carrying past retention", (*mixer).carry},
	{"mix-redrive", "redrive", (*mixer).redrive},
	{"mix-adopt", "adopt", (*mixer).adopt},
}

func mixEntries() (entries []entry) {
	for _, c := range mixCases {
		entries = append(entries, entry{c.name, mixPlain, "the time for " + c.about})
	}
	return entries
}

// mixOthers names all the cases but plain delivery.
func mixOthers() (names []string) {
	for _, c := range mixCases[1:] {
		names = append(names, c.name)
	}
	return names
}

func (b *bench) measureMix(ctx context.Context) {
	var all []measurement
	for _, c := range mixCases {
		all = append(all, measurement{c.name, func(ctx context.Context, t *trial) error {
			r, err := t.newRoute(ctx, partitions)
			if err != nil {
				return err
			}
			m := &mixer{trial: t, route: r, load: scattered(t.sizes.Mix, time.Now(), 0)}
			m.load.asJSON = true
			return c.run(m, ctx)
		}})
	}
	b.inTurn(ctx, all...)
}

// mixer is one run of a case. Its records are due already, unless it says otherwise.
type mixer struct {
	*trial
	route *route
	load  *load

	// ripen is how long records wait between their writing and their release.
	ripen time.Duration
	began time.Time
	meter *meter
}

func (m *mixer) dueAt(at time.Time) { m.load.dueMs = func(int) int64 { return at.UnixMilli() } }

func (m *mixer) start(ctx context.Context) error {
	_, err := m.readyRelay(ctx, m.route)
	return err
}

func (m *mixer) startClock(ctx context.Context) (err error) {
	m.meter, err = m.meterRelay(ctx, m.route.relay)
	m.began = time.Now()
	return err
}

func (m *mixer) stopClock(at time.Time) error {
	m.note(timeTaken, at.Sub(m.began).Seconds())
	_, err := m.meter.read(m.load.count)
	return err
}

// release writes the records in one transaction, and starts the clock as it
// commits. So neither the producer's work nor the relay's start is timed.
func (m *mixer) release(ctx context.Context, change func(*kgo.Record), options ...kgo.Opt) error {
	producer, err := m.kafka.NewClient(append(options, kgo.TransactionalID(m.uniqueName()))...)
	if err != nil {
		return err
	}
	defer producer.Close()
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	if err := m.route.write(ctx, producer, m.load, 0, m.load.count, change); err != nil {
		return err
	}
	if err := errors.Join(sleep(ctx, m.ripen), m.startClock(ctx)); err != nil {
		return err
	}
	return producer.EndTransaction(ctx, kgo.TryCommit)
}

// timeArrivals stops the clock at the last record that begin brings about.
func (m *mixer) timeArrivals(ctx context.Context, begin func() error) error {
	got, err := m.route.expect(m.load)
	if err != nil {
		return err
	}
	if err := begin(); err != nil {
		return err
	}
	if err := m.route.verify(ctx); err != nil {
		return err
	}
	return m.stopClock(got.last())
}

func (m *mixer) deliver(ctx context.Context, change func(*kgo.Record), options ...kgo.Opt) error {
	if err := m.start(ctx); err != nil {
		return err
	}
	return m.timeArrivals(ctx, func() error { return m.release(ctx, change, options...) })
}

func (m *mixer) defaultDelays(ctx context.Context) error {
	m.ripen = time.Second
	m.setup.flags = []string{"--default-delay", fmt.Sprint(m.route.delay, "=", m.ripen)}
	m.dueAt(time.Now().Add(m.ripen))
	return m.deliver(ctx, func(r *kgo.Record) { r.Headers = nil })
}

// repeats times the first occurrences, each of which schedules its next.
func (m *mixer) repeats(ctx context.Context) error {
	m.load.withIDs = true
	hourly := kgo.RecordHeader(header.Every(time.Hour))
	if err := m.deliver(ctx, func(r *kgo.Record) { r.Headers = append(r.Headers, hourly) }); err != nil {
		return err
	}
	return m.route.hold(ctx, m.load.count)
}

// holdAll has a new relay keep the records pending, with ids.
func (m *mixer) holdAll(ctx context.Context) error {
	m.load.withIDs = true
	m.dueAt(time.Now().Add(time.Hour))
	if err := m.start(ctx); err != nil {
		return err
	}
	return fill(ctx, m.route, m.load, 0, time.Now().Add(patience))
}

// cancels writes each cancel so many partitions on from its record.
func (m *mixer) cancels(ctx context.Context, shift int32) error {
	if err := m.holdAll(ctx); err != nil {
		return err
	}
	err := m.release(ctx, func(r *kgo.Record) {
		r.Partition, r.Value = (r.Partition+shift)%partitions, nil
		r.Headers = []kgo.RecordHeader{{Key: header.NameCancel, Value: r.Headers[1].Value}}
	})
	if err != nil {
		return err
	}
	if err := awaitMetric(ctx, m.route.relay, m.load.count, "kdelay_cancelled_total"); err != nil {
		return err
	}
	return errors.Join(m.stopClock(time.Now()), m.route.hold(ctx, 0), m.route.checkNoneLeft(ctx, m.trial))
}

// carry releases records that are half as old as the retention, and stops the
// clock when the committed offsets have passed them all.
func (m *mixer) carry(ctx context.Context) error {
	const retention = 8 * time.Second
	m.ripen = retention / 2
	m.dueAt(time.Now().Add(time.Hour))
	var err error
	if m.route, err = m.newRouteFrom(ctx, "delay-", partitions, fmt.Sprint("retention.ms=", retention.Milliseconds())); err != nil {
		return err
	}
	if err := m.start(ctx); err != nil {
		return err
	}
	// Offsets are known only once the records are written.
	last := make([]*kgo.Record, partitions)
	if err := m.release(ctx, func(r *kgo.Record) { last[r.Partition] = r }); err != nil {
		return err
	}
	steps, err := approach(ctx, "offsets left to carry", func() (left int, err error) {
		commits, err := m.kafka.Commits(ctx, groupOf(m.route.relay), m.route.delay)
		for _, r := range last {
			left += int(max(0, r.Offset+1-commits[r.Partition].At))
		}
		return left, err
	})
	if err != nil {
		return err
	}
	return errors.Join(m.stopClock(steps.end().at), m.checkStillPending(ctx))
}

// checkStillPending has the records delivered now, to see that they are whole.
func (m *mixer) checkStillPending(ctx context.Context) error {
	if err := errors.Join(m.route.hold(ctx, m.load.count), m.route.checkNoneLeft(ctx, m.trial)); err != nil {
		return err
	}
	m.dueAt(time.Now())
	if _, err := m.route.expect(m.load); err != nil {
		return err
	}
	if _, err := output(m.command(ctx, groupOf(m.route.relay), "move", m.route.delay, "--all", "--now")); err != nil {
		return err
	}
	return m.route.verify(ctx)
}

// redrive times from the command's start to the last arrival.
func (m *mixer) redrive(ctx context.Context) error {
	letters := m.uniqueName()
	if err := errors.Join(m.createTopic(ctx, letters, 1), m.createTopic(ctx, letters+"-redriven", 1, "cleanup.policy=compact")); err != nil {
		return err
	}
	m.setup.flags = []string{"--dead-letter-topic", letters}
	if err := m.start(ctx); err != nil {
		return err
	}
	m.dueAt(time.Now().Add(-time.Hour))
	expired := kgo.RecordHeader(header.ExpiresAfter(time.Minute))
	err := m.route.write(ctx, m.kafka.Client, m.load, 0, m.load.count, func(r *kgo.Record) { r.Headers = append(r.Headers, expired) })
	if err != nil {
		return err
	}
	if err := awaitMetric(ctx, m.route.relay, m.load.count, "kdelay_dead_letters_total"); err != nil {
		return err
	}
	return m.timeArrivals(ctx, func() error {
		if err := m.startClock(ctx); err != nil {
			return err
		}
		_, err := output(m.command(ctx, groupOf(m.route.relay), "redrive", "--ignore-expiry", "--dead-letter-topic", letters))
		return err
	})
}

// adopt times the command as it hands the pending records to a new group.
func (m *mixer) adopt(ctx context.Context) error {
	if err := m.holdAll(ctx); err != nil {
		return err
	}
	old, group := m.route.relay, m.uniqueName()
	if err := old.Stop(ctx); err != nil {
		return err
	}
	// A stopped relay can stay a member until its session ends.
	_, err := approach(ctx, "members of the old group", func() (int, error) {
		described, err := m.kafka.Admin.DescribeGroups(ctx, groupOf(old))
		return len(described[groupOf(old)].Members), err
	})
	if err != nil {
		return err
	}
	if _, err := m.timeCommand(m.command(ctx, group, "adopt", m.route.delay), m.load.count); err != nil {
		return err
	}
	if m.route.relay, err = m.newRelay(group); err != nil {
		return err
	}
	if err := m.route.relay.Start(); err != nil {
		return err
	}
	return m.checkStillPending(ctx)
}
