package partition_test

// The simulation runs this package, wheel and offsets as several relays would,
// against a model of Kafka. A seed decides everything: the settings, a storm of
// traffic and faults, and then a calm in which all work must get done. A judge
// that knows only what producers sent and what Kafka committed holds the relays
// to their promises.
//
//	go test ./relay/internal/partition -run Simulation -seeds 100000
//	go test ./relay/internal/partition -run Simulation -seed 1234 -v    # tells that seed's story

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"example.com/kdelay/relay/internal/partition"
)

var (
	seedCount = flag.Uint64("seeds", 4000, "how many histories the simulation tries")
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
	seen, failures := tally{}, 0
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if err := simulate(seed, seen, nil); err != nil {
			t.Errorf("-seed %d: %v", seed, err)
			if failures++; failures == 10 {
				t.FailNow()
			}
		}
	}
	t.Log(seen)
	// A simulation that no longer gets anywhere would pass.
	for _, event := range []string{
		"delivery", "no-time", "bad-header", "target-denied", "target-unavailable", "rejected", "expired",
		"carry", "rescue", "time", "retry", "repeat", "cancel",
		"warm start", "cold start", "stand-in", "truncation", "fenced", "committed in doubt", "frontier reset",
	} {
		if seen[event] == 0 && *seedCount >= 1000 {
			t.Errorf("no history had a %s", event)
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
	mostPartitions = 3
	mostRelays     = 3
	epochMs        = 1_800_000_000_000
	yearMs         = 365 * 24 * 3_600_000
)

// world is one history.
type world struct {
	*rand.Rand
	seen tally
	tell func(format string, args ...any)

	// unitMs scales delays and pauses, so that the product's own constants, from
	// 20 ms to a minute, are short in some histories and long in others.
	unitMs  int64
	policy  partition.Policy
	traffic traffic

	now      int64 // the true time
	moment   int   // orders events within a millisecond
	calm     bool
	calmAt   int64
	kafka    kafka
	outlet   outlet
	relays   []*relay
	assigned [mostPartitions]*relay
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
	w.outlet.w = w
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
	w.traffic = w.newTraffic()
	for range pick(w, 1, 2, 3, 3) {
		w.addPartition()
	}
	for number := range 1 + w.IntN(mostRelays) {
		w.relays = append(w.relays, newRelay(w, number))
	}
	w.logf("unit %d ms, %d partitions, %d relays, %+v, %+v", w.unitMs, len(w.kafka.logs), len(w.relays), w.policy, w.traffic)
	w.assignOrphans()
}

// storm takes random steps. Each history has its own mix, with many kinds of
// fault left out, since a fault that is always there hides the others.
func (w *world) storm() {
	var steps []func()
	add := func(weight int, step func()) { steps = append(steps, slices.Repeat([]func(){step}, weight)...) }
	often := func(weight int, step func()) { add(weight*pick(w, 1, 2, 2, 5), step) }
	maybe := func(weight int, step func()) { add(weight*pick(w, 0, 0, 1, 3), step) }
	seldom := func(step func()) { add(pick(w, 0, 0, 0, 0, 1), step) }
	byRelay := func(step func(*relay)) func() {
		return func() {
			if r := pick(w, w.relays...); r.flight != nil {
				r.pushFlight()
			} else {
				step(r)
			}
		}
	}
	onPartition := func(step func(*relay, int32) bool) func() {
		return byRelay(func(r *relay) { step(r, w.anyLog().number) })
	}

	often(7, w.produce)
	often(5, func() { w.pass(w.Int64N(2 * w.unitMs)) })
	often(8, byRelay(func(r *relay) { r.round() }))
	often(4, onPartition((*relay).takeUp))
	often(8, onPartition((*relay).read))
	often(6, onPartition((*relay).listen))
	often(5, byRelay(func(r *relay) { r.ask() }))
	often(8, byRelay(func(r *relay) { r.pushAsk() }))
	often(10, byRelay(func(r *relay) { r.plan() }))
	often(3, byRelay((*relay).keepHouse))
	often(2, w.endSomeTransaction)

	maybe(2, w.handOver)
	maybe(1, w.expel)
	maybe(1, func() { pick(w, w.relays...).crash() })
	maybe(1, w.obstruct)
	maybe(1, byRelay(func(r *relay) { r.topic.StopScan() }))
	seldom(w.stepClock)
	seldom(w.stepClock)
	seldom(w.resetOffset)
	seldom(w.expireCommit)
	seldom(w.deleteRecords)
	seldom(w.truncate)
	maybe(1, w.grow)

	for range pick(w, 150, 400, 800) {
		pick(w, steps...)()
	}
}
