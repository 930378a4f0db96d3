package engine_test

// The simulation runs the real engine, with the protocol, the wheel and the offsets
// under it, as several relays would. Only Kafka, the disks and the clocks are models.
// A seed decides everything: the settings, a storm of traffic and faults, and then a
// calm in which all work must get done, at times under a fault that lasts. A judge
// that knows only what producers sent and what Kafka committed holds the relays to
// their promises.
//
//	go test ./relay/internal/engine -run Simulation -seeds 100000
//	go test ./relay/internal/engine -run Simulation -seed 1234 -v    # tells that seed's story

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/partition"
)

var (
	seedCount = flag.Uint64("seeds", 3000, "how many histories the simulation tries")
	firstSeed = flag.Uint64("first-seed", 1, "the first of those histories")
	oneSeed   = flag.Uint64("seed", 0, "try only this history, and log each step of it")
)

func TestSimulation(t *testing.T) {
	if *oneSeed != 0 {
		if err := simulate(*oneSeed, tally{}, t.Logf); err != nil {
			t.Fatal(err)
		}
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1600)) // the heap is tiny, and all garbage
	if testing.Short() {
		*seedCount = min(*seedCount, 100)
	}
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		taken   atomic.Uint64
		seen    = tally{}
		failed  atomic.Int32
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			own := tally{}
			for n := taken.Add(1); n <= *seedCount && failed.Load() < 10; n = taken.Add(1) {
				if err := simulate(*firstSeed+n-1, own, nil); err != nil {
					t.Errorf("-seed %d: %v", *firstSeed+n-1, err)
					failed.Add(1)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			for event, count := range own {
				seen[event] += count
			}
		})
	}
	workers.Wait()
	t.Log(seen)
	// A simulation that no longer gets anywhere would pass.
	events := []string{
		"delivery", "no-time", "bad-header", "target-denied", "target-unavailable", "rejected", "expired",
		"carry", "rescue", "time", "retry", "repeat", "cancel", "control",
		"warm=true", "warm=false", "goes on from", "truncated", "being rebuilt", "fenced", "unknown outcome", "frontier reset",
		"overlap", "bisection", "timeout", "throttled", "reload", "took over", "backfill", "room for only",
		"backup", "move", "moved by header", "kept its time", "lookout", "intruder refused", "adopted",
	}
	for _, h := range hardships {
		events = append(events, h.name)
	}
	for _, event := range events {
		if seen[event] == 0 && *seedCount >= 1000 && !t.Failed() {
			t.Errorf("no history had a %q", event)
		}
	}
}

func TestASeedRepeatsItsHistory(t *testing.T) {
	for seed := range uint64(20) {
		var stories [2]strings.Builder
		for i := range stories {
			tell := func(format string, args ...any) { fmt.Fprintf(&stories[i], format, args...) }
			if err := simulate(seed, tally{}, tell); err != nil {
				t.Fatalf("-seed %d: %v", seed, err)
			}
		}
		if stories[0].String() != stories[1].String() {
			t.Fatalf("-seed %d told two stories", seed)
		}
	}
}

// tally counts events over all histories.
type tally map[string]int

const (
	maxPartitions = 3
	maxRelays     = 3
	epochMs       = 1_800_000_000_000
	yearMs        = 365 * 24 * 3_600_000
)

// world is one history.
type world struct {
	*rand.Rand
	seen tally
	tell func(format string, args ...any)

	// unitMs scales delays and pauses, so that the product's own constants, from
	// 20 ms to a minute, are short in some histories and long in others.
	unitMs   int64
	policy   partition.Policy
	settings engine.Settings
	traffic  traffic

	now           int64 // the true time
	moment        int   // orders events within a millisecond
	calm          bool
	calmAt        int64
	kafka         cluster
	conditions    conditions
	farSkewed     bool // a relay's clock has been too far off to rank unstamped records by
	commanded     bool
	clocksDiffer  bool
	everUnstamped bool
	intruder      *relay
	intruderOdds  int
	troubled      bool
	tickedAt      int64
	relays        []*relay
	group         coordinator
	subscriptions int
	judge
}

// violation is the panic that ends a history.
type violation string

func (w *world) failf(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func (w *world) logf(format string, args ...any) {
	if w.tell != nil {
		w.tell("%7d "+format, append([]any{w.now - epochMs}, args...)...)
	}
}

func (w *world) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *world) next() int {
	w.moment++
	return w.moment
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func simulate(seed uint64, seen tally, tell func(string, ...any)) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("%s", cause)
		default:
			err = fmt.Errorf("%v\n%s", cause, debug.Stack())
		}
	}()
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), seen: seen, tell: tell, now: epochMs, calmAt: epochMs}
	w.byID, w.moves = map[string][]*order{}, map[string][]*order{}
	w.configure()
	w.storm()
	w.recover()
	return nil
}

func (w *world) configure() {
	w.unitMs = pick[int64](w, 3, 100, 1000, 1000, 20_000)
	w.policy = partition.Policy{
		Target:             mainTarget,
		HasDefaultDelay:    w.oneIn(2),
		DefaultDelayMs:     w.Int64N(10 * w.unitMs),
		ProducerTimestamps: w.oneIn(10),
		StepAside:          w.oneIn(2),
		RetryForMs:         pick(w, 0, 3*w.unitMs, 3_600_000),
		// Far less than the log holds. The model does not enforce it, so it only provokes copies.
		RetentionBytes: pick[int64](w, 0, 100, 1000),
	}
	if w.unitMs >= 1000 && w.oneIn(4) {
		w.policy.RetentionMs = 40 * w.unitMs
	}
	w.group.sticky = w.oneIn(8)
	w.settings, w.traffic = w.settingsFor(w.policy), w.newTraffic()
	w.clocksDiffer = w.traffic.skewedBrokers
	for range pick(w, 1, 2, 3, 3) {
		w.addPartition()
	}
	for number := range 1 + w.IntN(maxRelays) {
		w.relays = append(w.relays, newRelay(w, number, 0))
	}
	w.logf("unit %d ms, %d partitions, %d relays, %+v, %+v", w.unitMs, len(w.kafka.logs), len(w.relays), w.policy, w.traffic)
}

func (w *world) settingsFor(policy partition.Policy) engine.Settings {
	s := engine.Settings{
		Rules:       catalog.Rules{Routes: []catalog.Route{{Source: "delay-{name}", Target: "{name}"}}, DeadLetters: deadLetterTopic},
		CheckTarget: checkTarget, RetryFor: span(policy.RetryForMs),
		Hasher: kgo.StickyKeyPartitioner(nil).ForTopic(""), KeepPartition: true,
		ProducerTimestamps: policy.ProducerTimestamps, Transactional: true, Compression: compression.Auto,
		CommitInterval: span(pick[int64](w, 0, 0, 0, 4, 4, 20)), TransactionTimeout: 10 * time.Second,
		MaxTransactionWrites: pick(w, 1, 2, 5, 100, 100), MaxTransactionBytes: pick(w, 300, 64_000, 64_000),
	}
	s.Member = group.Report{Settings: group.Settings{"rate": ""}, Standbys: pick(w, 0, 1, 1, 1, 2)}
	if policy.HasDefaultDelay {
		s.Rules.DefaultDelays = map[string]time.Duration{delayTopic: span(policy.DefaultDelayMs)}
	}
	if policy.StepAside {
		s.Rules.AllowTargets = []string{otherTarget}
	}
	if w.oneIn(8) {
		s.Rules.Rates = map[string]float64{delayTopic: 300}
	}
	return s
}

// storm takes random steps. Each history has its own mix, with many kinds of
// fault left out, since a fault that is always there hides the others.
func (w *world) storm() {
	var steps []func()
	add := func(weight int, step func()) { steps = append(steps, slices.Repeat([]func(){step}, weight)...) }
	often := func(weight int, step func()) { add(weight*pick(w, 1, 2, 2, 5), step) }
	maybe := func(weight int, step func()) { add(weight*pick(w, 0, 0, 1, 3), step) }
	seldom := func(step func()) { add(pick(w, 0, 0, 0, 0, 1), step) }
	byRelay := func(step func(*relay)) func() { return func() { step(pick(w, w.relays...)) } }

	often(7, w.produce)
	often(5, func() { w.pass(w.Int64N(2 * w.unitMs)) })
	often(3, func() { w.pass(w.Int64N(10)) })
	often(15, byRelay(func(r *relay) { r.round() }))
	often(15, byRelay((*relay).step))
	often(15, byRelay(func(r *relay) { r.runOp() }))
	often(10, byRelay(func(r *relay) {
		if len(r.consumers) > 0 {
			r.fetch(pick(w, r.consumers...))
		}
	}))
	often(3, byRelay((*relay).useDisk))
	often(2, w.endSomeTransaction)
	often(1, byRelay((*relay).wake))

	maybe(2, w.handOver)
	maybe(1, w.expel)
	maybe(1, byRelay((*relay).crash))
	maybe(1, w.obstruct)
	maybe(1, w.fillDisk)
	maybe(1, w.grow)
	if w.retains() {
		maybe(1, w.degrade)
		seldom(w.failDisk)
	}
	seldom(w.stepClock)
	seldom(w.stepClock)
	add(w.traffic.filters, w.filter)
	add(w.traffic.moves, w.move)
	add(w.traffic.pauses, w.pauseOrSlow)
	if w.intruderOdds = pick(w, 1, 20); !w.group.sticky && w.retains() && w.oneIn(8) {
		often(10, w.intrude(func(r *relay) { r.round() }))
		maybe(1, w.intrude((*relay).crash))
	} else {
		seldom(w.resetOffset)
		seldom(w.expireCommit)
		seldom(w.deleteRecords)
		seldom(w.truncate)
	}

	for range pick(w, 200, 600, 1200) {
		pick(w, steps...)()
	}
}
