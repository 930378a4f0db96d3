package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

// catalogue lists the measurements in the order that they run.
var catalogue = []entry{
	{"floor", "", "lateness of two writers in turn, with no wheel"},
	{"lateness", "floor redis-lateness", "lateness of the relay under a steady flow"},
	{"redis-lateness", "", "lateness of a Redis sorted set"},
	{"floor-10ms", "", "the floor, a round trip of 10 ms from the broker"},
	{"lateness-10ms", "floor-10ms", "lateness of the relay at that distance"},
	{"lateness-10ms-ids", "floor-10ms", "the same with a delay-id on each record"},
	{"floor-50ms", "", "the floor, a round trip of 50 ms from the broker"},
	{"lateness-50ms-ids", "floor-50ms", "lateness of the relay at that distance, with ids"},
	{"redis-drain", "", "a peak leaving a Redis sorted set"},
	{"drain", "redis-drain", "a peak leaving the relay, and another topic meanwhile"},
	{"drain-ids", "redis-drain", "the same with a delay-id on each record"},
	{"drain-10ms", "drain", "the drain, a round trip of 10 ms from the broker"},
	{"drain-50ms", "drain", "the drain, a round trip of 50 ms from the broker"},
	{"copy", "", "a plain transactional copy of a backlog"},
	{"index", "copy", "reading and indexing that backlog"},
	{"restart", "", "kill -9 and a start with it pending"},
	{"idle", "", "CPU and transactions with it pending"},
	{"cascade-floor", "", "the floor again, with the cascade's flow and in turn with it"},
	{"cascade", "floor cascade-floor", "lateness with it pending, while a large slot cascades"},
	{"index-ids", "copy", "indexing with a delay-id on each record"},
	{"index-wide", "index", "indexing over 300 partitions"},
	{"large", "", "records of 900 kB, due at once"},
	{"emptied", "", "disk before and after a full drain"},
	{"tiny", "", "indexing a far greater number of 16-byte values"},
	{"failover-small", "", "as failover, with a tenth of the backlog"},
	{"failover-small-ids", "", "the same with a delay-id on each record"},
	{"failover", "failover-small failover-small-ids failover-ids", "worst lateness as a relay is added, restarted and killed, with a backlog pending"},
	{"failover-ids", "", "the same with a delay-id on each record"},
}

// groups are names for several measurements.
var groups = map[string]string{
	"network": "lateness-10ms lateness-10ms-ids lateness-50ms-ids drain-10ms drain-50ms",
}

func isFailover(name string) bool { return strings.HasPrefix(name, "failover") }

type entry struct {
	name    string
	against string // the measurements that it is compared with
	about   string
}

// choose returns the measurements that a list names, or all if it is empty.
// Unless they are to run alone, it adds those that they are compared with.
func choose(list string, alone bool) (map[string]bool, error) {
	chosen := map[string]bool{}
	var names []string
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		names = append(names, strings.Fields(cmp.Or(groups[name], name))...)
	}
	for _, name := range names {
		at := slices.IndexFunc(catalogue, func(e entry) bool { return e.name == name })
		if at < 0 {
			return nil, fmt.Errorf("-only names %q, which is no measurement; -help lists them", name)
		}
		chosen[name] = true
		for _, other := range strings.Fields(catalogue[at].against) {
			chosen[other] = chosen[other] || !alone
		}
	}
	for _, e := range catalogue {
		chosen[e.name] = chosen[e.name] || len(names) == 0
	}
	return chosen, nil
}

// bench is one run of the benchmark.
type bench struct {
	sizes      sizes
	chosen     map[string]bool
	binary     string
	profileDir string // empty for no profiles
	dir        string
	cluster    *kafka.Cluster
	brokers    string
	kafka      *harness.Kafka
	report     *report

	began    time.Time
	names    int
	finished int // runs
}

func (b *bench) say(format string, args ...any) {
	elapsed := int(time.Since(b.began).Seconds())
	log.Printf("%2d:%02d  %s", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}

// uniqueName returns a name for a topic, group or key.
func (b *bench) uniqueName() string {
	b.names++
	return fmt.Sprint("bench-", b.names)
}

func (b *bench) runsOf(name string) int {
	switch {
	case !b.chosen[name]:
		return 0
	case slices.Contains(b.sizes.Once, name):
		return 1
	default:
		return b.sizes.Runs
	}
}

type measurement struct {
	name string
	run  func(context.Context, *trial) error
}

// measureOneRelay runs all but the failovers. It goes on after a failure, which
// it leaves in the report.
func (b *bench) measureOneRelay(ctx context.Context) {
	b.warmUp(ctx)
	b.inTurn(ctx, measurement{"floor", floorLateness}, measurement{"lateness", relayLateness}, measurement{"redis-lateness", redisLateness})
	b.inTurn(ctx,
		setup{roundTrip: near}.of("floor-10ms", floorLateness),
		setup{roundTrip: near}.of("lateness-10ms", relayLateness),
		setup{roundTrip: near, withIDs: true}.of("lateness-10ms-ids", relayLateness),
		setup{roundTrip: far}.of("floor-50ms", floorLateness),
		setup{roundTrip: far, withIDs: true}.of("lateness-50ms-ids", relayLateness))
	b.inTurn(ctx, measurement{"redis-drain", redisDrain}, measurement{"drain", relayDrain},
		setup{withIDs: true}.of("drain-ids", relayDrain),
		setup{roundTrip: near}.of("drain-10ms", relayDrain),
		setup{roundTrip: far}.of("drain-50ms", relayDrain))

	plain := shape{count: b.sizes.Backlog, valueBytes: valueBytes, partitions: partitions}
	b.withBacklog(ctx, plain, []string{"copy", "index", "restart", "idle", "cascade-floor", "cascade"}, func(ctx context.Context, k *backlog) {
		b.inTurn(ctx, measurement{"copy", k.copy}, measurement{"index", k.index})
		b.share(ctx, []string{"restart", "idle", "cascade-floor", "cascade"}, func(ctx context.Context, t *trial) error {
			if err := k.keepPending(ctx, t); err != nil {
				return err
			}
			b.inTurn(ctx, measurement{"restart", k.restart})
			b.inTurn(ctx, measurement{"idle", k.idle})
			b.inTurn(ctx, measurement{"cascade-floor", cascadeFloor}, measurement{"cascade", k.cascade})
			return nil
		})
	})
	indexAs := func(name string, s shape, run func(*backlog, context.Context, *trial) error) {
		b.withBacklog(ctx, s, []string{name}, func(ctx context.Context, k *backlog) {
			b.inTurn(ctx, measurement{name, func(ctx context.Context, t *trial) error { return run(k, ctx, t) }})
		})
	}
	indexAs("index-ids", shape{count: b.sizes.Backlog, valueBytes: valueBytes, partitions: partitions, withIDs: true}, (*backlog).index)
	indexAs("index-wide", shape{count: b.sizes.Backlog, valueBytes: valueBytes, partitions: widePartitions}, (*backlog).index)
	b.inTurn(ctx, measurement{"large", largeRecords})
	b.inTurn(ctx, measurement{"emptied", emptiedStore})
	indexAs("tiny", shape{count: b.sizes.Tiny, valueBytes: tinyValueBytes, partitions: partitions}, (*backlog).indexByTenths)
}

// inTurn repeats measurements in turn, so that a machine whose speed drifts
// favours none of them. One that has failed is not run again.
func (b *bench) inTurn(ctx context.Context, measurements ...measurement) {
	total := 0
	for _, e := range catalogue {
		total += b.runsOf(e.name)
	}
	for run := 1; run <= b.sizes.Runs; run++ {
		for _, m := range measurements {
			if run > b.runsOf(m.name) || ctx.Err() != nil {
				continue
			}
			if b.finished++; b.report.failed(m.name) {
				continue
			}
			b.say("[%d/%d] %s, run %d of %d", b.finished, total, m.name, run, b.runsOf(m.name))
			syscall.Sync() // or the kernel writes out the last run's data during this one
			readings, err := b.try(ctx, fmt.Sprint(m.name, "-", run), m.run)
			if err != nil {
				b.fail(err, m.name)
				continue
			}
			b.report.add(m.name, readings)
			b.say("    %s", describe(readings))
		}
	}
}

// share runs body, which sets up and runs the named measurements, if any of
// them is chosen.
func (b *bench) share(ctx context.Context, names []string, body func(context.Context, *trial) error) {
	names = slices.DeleteFunc(names, func(name string) bool { return !b.chosen[name] })
	if len(names) == 0 || ctx.Err() != nil {
		return
	}
	if _, err := b.try(ctx, "", body); err != nil {
		b.fail(err, names...)
	}
}

func (b *bench) fail(err error, names ...string) {
	if errors.Is(err, context.Canceled) {
		return // interrupted: the report has the runs that ended
	}
	b.say("    FAILED: %v", err)
	for _, name := range names {
		b.report.Failures = append(b.report.Failures, failure{name, err.Error()})
	}
}

// warmUp has the broker's JVM compile what the measurements will use: bulk
// reads and writes, small transactions, and the relay's own requests.
func (b *bench) warmUp(ctx context.Context) {
	b.say("warming the broker")
	warm := *b
	warm.profileDir = ""
	warm.sizes.Trickle.Lasts, warm.sizes.Trickle.MaxDelay = b.sizes.WarmUp, b.sizes.Trickle.MinDelay
	bulk := func(ctx context.Context, t *trial) error {
		k, err := t.newBacklog(ctx, shape{count: 4 * b.sizes.Peak, valueBytes: valueBytes, partitions: partitions})
		if err != nil {
			return err
		}
		return k.copy(ctx, t)
	}
	for _, body := range []func(context.Context, *trial) error{bulk, relayDrain, floorLateness, relayLateness} {
		if _, err := warm.try(ctx, "", body); err != nil {
			b.fail(err, "warm-up")
		}
	}
	b.names = warm.names
}
