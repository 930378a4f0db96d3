package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

// catalogue lists the measurements in the order that they run.
var catalogue = slices.Concat([]entry{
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
	{"drain-interval", "drain", "the drain with --commit-interval 100ms"},
	{"drain-at-least-once", "drain", "the drain with --guarantee at-least-once"},
	{"interval", "", "transactions and CPU under a steady flow, with --commit-interval 100ms"},
}, mixEntries(), []entry{
	{"copy", "", "a plain transactional copy of a backlog"},
	{"index", "copy", "reading and indexing that backlog"},
	{"restart", "", "kill -9 and a start with it pending"},
	{"idle", "", "CPU and transactions with it pending"},
	{"cascade-floor", "", "the floor again, with the cascade's flow and in turn with it"},
	{"cascade", "floor cascade-floor", "lateness with it pending, while a large slot cascades"},
	{"index-ids", "copy", "indexing with a delay-id on each record, and the first delivery after it"},
	{"read", "", "a plain read of that backlog"},
	{"list-soonest", "read", "list --soonest 10 on it"},
	{"list-id", "read", "list --id on it"},
	{"explain-id", "read", "explain --id on it"},
	{"index-json", "", "disk for values of JSON"},
	{"index-wide", "index", "indexing over 300 partitions"},
	{"large", "", "records of 900 kB, due at once"},
	{"emptied", "", "disk before and after a full drain"},
	{"tiny", "", "indexing a far greater number of 16-byte values"},
	{"controls", "", "pause, cancel and delay-move, with a backlog pending on two relays"},
	{"topics", "", "memory and descriptors for many delay topics with ids"},
	{"failover-small", "", "as failover, with a tenth of the backlog"},
	{"failover-small-ids", "", "the same with a delay-id on each record"},
	{"failover", "failover-small failover-small-ids failover-ids", "worst lateness as a relay is added, restarted and killed, with a backlog pending"},
	{"failover-ids", "", "the same with a delay-id on each record"},
})

// groups are names for several measurements.
var groups = map[string]string{
	"network":  "lateness-10ms lateness-10ms-ids lateness-50ms-ids drain-10ms drain-50ms",
	"drains":   "drain drain-ids drain-10ms drain-50ms drain-interval drain-at-least-once",
	"steady":   "lateness interval",
	"mix":      strings.Join(mixOthers(), " "),
	"backlog":  "index restart idle cascade",
	"commands": "list-soonest list-id explain-id controls",
	"scale":    "index-ids index-json index-wide large emptied tiny topics",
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
	finished int // runs
}

func (b *bench) say(format string, args ...any) {
	elapsed := int(time.Since(b.began).Seconds())
	log.Printf("%2d:%02d  %s", elapsed/60, elapsed%60, fmt.Sprintf(format, args...))
}

var namesGiven atomic.Int64

// uniqueName returns a name for a topic, group or key.
func (*bench) uniqueName() string { return fmt.Sprint("bench-", namesGiven.Add(1)) }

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
		setup{roundTrip: far}.of("drain-50ms", relayDrain),
		longInterval.of("drain-interval", relayDrain),
		setup{flags: []string{"--guarantee", "at-least-once"}}.of("drain-at-least-once", relayDrain))
	b.inTurn(ctx, longInterval.of("interval", steadyCost))
	b.measureMix(ctx)

	plain := shape{count: b.sizes.Backlog, valueBytes: valueBytes, partitions: partitions}
	b.withBacklogs(ctx, plain, []onBacklog{{"copy", (*backlog).copy}, {"index", (*backlog).index}},
		[]string{"restart", "idle", "cascade-floor", "cascade"}, func(ctx context.Context, k *backlog) {
			b.inTurn(ctx, measurement{"restart", k.restart})
			b.inTurn(ctx, measurement{"idle", k.idle})
			b.inTurn(ctx, measurement{"cascade-floor", cascadeFloor}, measurement{"cascade", k.cascade})
		})
	withIDs, asJSON, wide := plain, plain, plain
	withIDs.withIDs, asJSON.asJSON, wide.partitions = true, true, widePartitions
	b.withBacklogs(ctx, withIDs, []onBacklog{{"index-ids", (*backlog).index}},
		[]string{"read", "list-soonest", "list-id", "explain-id"}, func(ctx context.Context, k *backlog) {
			k.route.relay.Kill() // the commands need only its checkpoints
			b.inTurn(ctx, measurement{"read", k.read}, measurement{"list-soonest", k.listSoonest},
				measurement{"list-id", k.listID}, measurement{"explain-id", k.explainID})
		})
	b.withBacklogs(ctx, asJSON, []onBacklog{{"index-json", (*backlog).index}}, nil, nil)
	b.withBacklogs(ctx, wide, []onBacklog{{"index-wide", (*backlog).index}}, nil, nil)
	b.inTurn(ctx, measurement{"large", largeRecords})
	b.inTurn(ctx, measurement{"emptied", emptiedStore})
	tiny := shape{count: b.sizes.Tiny, valueBytes: tinyValueBytes, partitions: partitions}
	b.withBacklogs(ctx, tiny, []onBacklog{{"tiny", (*backlog).indexByTenths}}, nil, nil)
	b.measureControls(ctx)
	b.inTurn(ctx, measurement{"topics", manyTopics}) // last, as the broker is slow to delete them
}

// inTurn repeats measurements in turn, so that a machine whose speed drifts
// favours none of them.
func (b *bench) inTurn(ctx context.Context, measurements ...measurement) {
	for run := 1; run <= b.sizes.Runs; run++ {
		for _, m := range measurements {
			b.runOnce(ctx, run, m)
		}
	}
}

// runOnce does one run of a measurement, if it has that many and has not failed.
func (b *bench) runOnce(ctx context.Context, run int, m measurement) {
	if run > b.runsOf(m.name) || ctx.Err() != nil {
		return
	}
	if b.finished++; b.report.failed(m.name) {
		return
	}
	total := 0
	for _, e := range catalogue {
		total += b.runsOf(e.name)
	}
	b.say("[%d/%d] %s, run %d of %d", b.finished, total, m.name, run, b.runsOf(m.name))
	syscall.Sync() // or the kernel writes out the last run's data during this one
	readings, err := b.try(ctx, fmt.Sprint(m.name, "-", run), m.run)
	if err != nil {
		b.fail(err, m.name)
		return
	}
	b.report.add(m.name, readings)
	b.say("    %s", describe(readings))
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
	// The compiler goes by counts of calls, and a trickle leaves the machine mostly
	// idle. So the two trickles run together.
	for _, together := range [][]func(context.Context, *trial) error{{bulk}, {relayDrain}, {floorLateness, relayLateness}} {
		var tasks errgroup.Group
		for _, body := range together {
			tasks.Go(func() error {
				_, err := warm.try(ctx, "", body)
				return err
			})
		}
		if err := tasks.Wait(); err != nil {
			b.fail(err, "warm-up")
		}
	}
}
