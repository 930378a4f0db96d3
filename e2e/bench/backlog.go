package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	widePartitions = 300
	tinyValueBytes = 16
)

// shape describes a backlog.
type shape struct {
	count, valueBytes, partitions int
	withIDs, asJSON               bool
}

// backlog is a delay topic full of records that are due over 20 hours. The
// first is an hour away, so that none leaves while they are being counted.
type backlog struct {
	route *route
	load  *load
	owner *trial // of its topics and its relay
	left  int    // further records in the topic, which are due
}

func (t *trial) newBacklog(ctx context.Context, s shape) (*backlog, error) {
	r, err := t.newRoute(ctx, s.partitions)
	if err != nil {
		return nil, err
	}
	l := scattered(s.count, time.Now().Add(time.Hour), 20*time.Hour)
	l.valueBytes, l.withIDs, l.asJSON = s.valueBytes, s.withIDs, s.asJSON
	const part = 10_000_000
	for from := 0; from < l.count; from += part {
		t.say("    writing a backlog: %s of %s records", grouped(float64(from)), grouped(float64(l.count)))
		if err := r.put(ctx, l, from, min(from+part, l.count)); err != nil {
			return nil, err
		}
	}
	return &backlog{route: r, load: l, owner: t}, nil
}

// withBacklogs writes a backlog for each run of the measurements in turn, since
// a topic that one group has served is refused to the next. Those that come
// afterwards share the last backlog, and the relay that has it pending.
func (b *bench) withBacklogs(ctx context.Context, s shape, inTurn []onBacklog, afterwards []string, then func(context.Context, *backlog)) {
	runs := 1
	names := slices.Clone(afterwards)
	for _, m := range inTurn {
		runs, names = max(runs, b.runsOf(m.name)), append(names, m.name)
	}
	for run := 1; run <= runs; run++ {
		b.share(ctx, slices.Clone(names), func(ctx context.Context, t *trial) error {
			k, err := t.newBacklog(ctx, s)
			if err != nil {
				return err
			}
			for _, m := range inTurn {
				b.runOnce(ctx, run, measurement{m.name, func(ctx context.Context, t *trial) error { return m.run(k, ctx, t) }})
			}
			if run == runs {
				b.share(ctx, afterwards, func(ctx context.Context, _ *trial) error {
					err := k.keepPending(ctx)
					if err == nil {
						then(ctx, k)
					}
					return err
				})
			}
			return nil
		})
	}
}

type onBacklog struct {
	name string
	run  func(*backlog, context.Context, *trial) error
}

// copy times the plain copy from its start to its last commit. The target is
// read only afterwards, since the relay indexes with no consumer beside it.
func (k *backlog) copy(ctx context.Context, t *trial) error {
	r, err := t.retarget(ctx, k.route)
	if err != nil {
		return err
	}
	began := time.Now()
	process, _, err := t.startBaseline("copy", r)
	if err != nil {
		return err
	}
	m, err := t.startMeter(ctx, process.PID(), "")
	if err != nil {
		return err
	}
	steps, err := approach(ctx, "records left to copy", func() (int, error) {
		commits, err := t.kafka.Commits(ctx, r.target, r.delay)
		if errors.Is(err, kerr.GroupIDNotFound) {
			err = nil // until the first commit
		}
		left := k.load.count
		for _, commit := range commits {
			left -= int(commit.At)
		}
		return left, err
	})
	if err != nil {
		return err
	}
	t.note(throughput, perSecond(k.load.count, steps.end().at.Sub(began)))
	if _, err := m.read(k.load.count); err != nil {
		return err
	}
	untimed := *k.load
	untimed.dueMs = func(int) int64 { return 0 }
	if _, err := r.expect(&untimed); err != nil {
		return err
	}
	return r.verify(ctx)
}

func (k *backlog) index(ctx context.Context, t *trial) error {
	_, err := k.timeIndexing(ctx, t)
	return err
}

// timeIndexing times a new relay from its start until it has read every record.
// The relay outlasts the run.
func (k *backlog) timeIndexing(ctx context.Context, t *trial) (countdown, error) {
	// With ids, each partition ends with a record that is due. It may leave only
	// once the whole topic is known to hold no cancel of it.
	var overdue *audit
	if k.load.withIDs {
		l := scattered(k.route.partitions, time.Now(), 0)
		l.withIDs, k.left = true, l.count
		var err error
		if overdue, err = k.route.expect(l); err != nil {
			return nil, err
		}
		if err := send(ctx, k.route, l); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	relay, err := k.owner.startRelay(k.route)
	if err != nil {
		return nil, err
	}
	t.logs = append(t.logs, relay.LogPath)
	m, err := t.meterRelay(ctx, relay)
	if err != nil {
		return nil, err
	}
	steps, err := k.route.countdown(ctx, k.load.count+k.left, "kdelay_pending_records", "kdelay_delivered_total")
	if err != nil {
		return nil, err
	}
	took := steps.end().at.Sub(began)
	t.note(throughput, perSecond(k.load.count, took))
	t.note(pendingBytes, mebibytes(k.load.bytes()))
	// The store may still be writing or compacting, and that counts too.
	if err := sleep(ctx, time.Second); err != nil {
		return nil, err
	}
	if overdue == nil {
		err = k.route.checkNoneLeft(ctx, t)
	} else if err = k.route.verify(ctx); err == nil {
		t.note(indexTime, took.Seconds())
		t.note(firstDelivery, overdue.first().Sub(began).Seconds())
	}
	if err != nil {
		return nil, err
	}
	_, err = m.read(k.load.count)
	return steps, errors.Join(err, k.route.hold(ctx, k.load.count))
}

// indexByTenths also notes whether indexing slows as the store grows. The first
// tenth is timed without the relay's start, which would flatter the rest.
func (k *backlog) indexByTenths(ctx context.Context, t *trial) error {
	steps, err := k.timeIndexing(ctx, t)
	if err != nil {
		return err
	}
	all, tenth := k.load.count, k.load.count/10
	first, sawFirst := steps.rate(all-1, all-tenth)
	rest, sawRest := steps.rate(all-tenth, 0)
	if !sawFirst || !sawRest {
		return errors.New("a tenth of the records was indexed between two readings, too fast to time")
	}
	t.note(firstTenthRate, first)
	t.note(laterRate, rest)
	if last, ok := steps.rate(tenth, 0); ok {
		t.note(lastTenthRate, last)
	}
	return nil
}

// keepPending has a relay hold the backlog, if none has indexed it yet.
func (k *backlog) keepPending(ctx context.Context) error {
	if k.route.relay == nil {
		k.owner.say("    indexing it, to keep it pending")
		if _, err := k.owner.startRelay(k.route); err != nil {
			return err
		}
	}
	return k.route.hold(ctx, k.load.count)
}

// restart kills the relay, and times from its next start to the arrival of
// records due a second later. Each partition has one that was pending at the
// kill, and one written while the relay was down.
func (k *backlog) restart(ctx context.Context, t *trial) error {
	relay := k.route.relay
	start := time.Now().Add(1500 * time.Millisecond).Truncate(time.Millisecond)
	l := scattered(2*partitions, start.Add(time.Second), 0)
	got, err := k.route.expect(l)
	if err != nil {
		return err
	}
	if err := errors.Join(k.route.put(ctx, l, 0, partitions), k.route.hold(ctx, k.load.count+partitions)); err != nil {
		return err
	}
	relay.Kill()
	if err := errors.Join(k.route.put(ctx, l, partitions, l.count), sleepUntil(ctx, start), relay.Start()); err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, relay)
	if err != nil {
		return err
	}
	if err := k.route.verify(ctx); err != nil {
		return err
	}
	t.note(startToArrival, got.last().Sub(start).Seconds())
	if _, err := m.read(0); err != nil {
		return err
	}
	return k.route.hold(ctx, k.load.count)
}

// idle leaves the relay alone, unscraped too. Any transaction, even an empty
// one, would show in the broker's own log of them.
func (k *backlog) idle(ctx context.Context, t *trial) error {
	const (
		settle         = 6 * time.Second // for the backup of the last delivery, and its checkpoint
		transactionLog = "__transaction_state"
	)
	if err := sleep(ctx, settle); err != nil {
		return err
	}
	before, err := endsOf(ctx, t, transactionLog)
	if err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, k.route.relay)
	if err != nil {
		return err
	}
	if err := sleep(ctx, t.sizes.Idle); err != nil {
		return err
	}
	used, err := m.read(0)
	if err != nil {
		return err
	}
	after, err := endsOf(ctx, t, transactionLog)
	t.note(coreShare, 100*used.cpuSeconds/used.elapsed.Seconds())
	t.note(transactionEntries, float64(after-before))
	return errors.Join(err, k.route.hold(ctx, k.load.count))
}

// endsOf returns how many offsets a topic has ever had.
func endsOf(ctx context.Context, t *trial, topic string) (total int64, err error) {
	ends, err := t.kafka.Ends(ctx, topic)
	for _, end := range ends {
		total += end
	}
	if err == nil && len(ends) == 0 {
		err = fmt.Errorf("the broker lists no partition of %s", topic)
	}
	return total, err
}
