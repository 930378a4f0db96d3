package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
)

type faultKind string

const (
	killRelay   faultKind = "kill relay"
	freezeRelay faultKind = "freeze relay"
	stopRelay   faultKind = "stop relay"
	wipeRelay   faultKind = "wipe relay" // a kill, with the loss of its disk
	// These three strike under a relay that runs.
	emptyDisk    faultKind = "empty disk"
	readOnlyDisk faultKind = "read-only disk"
	fillDisk     faultKind = "fill disk"

	// In these two a visitor joins the group, and leaves it again.
	joinAndStop faultKind = "join and stop"
	joinAndDie  faultKind = "join and die"

	killBroker faultKind = "kill broker"
	slowBroker faultKind = "slow broker"
	quota      faultKind = "quota"
)

var (
	relayFaultKinds = []faultKind{killRelay, freezeRelay, stopRelay, wipeRelay, emptyDisk, readOnlyDisk, fillDisk}
	// The quota goes first, as it must find records to throttle.
	slowFaultKinds = []faultKind{quota, slowBroker}
	visitKinds     = []faultKind{joinAndStop, joinAndDie}
	allFaultKinds  = slices.Concat(relayFaultKinds, visitKinds, []faultKind{killBroker}, slowFaultKinds)
)

type fault struct {
	kind    faultKind
	victim  int
	at      time.Duration // from the start of the load
	outage  time.Duration
	latency time.Duration // of a slow broker
}

func (f fault) String() string {
	switch f.kind {
	case quota, slowBroker:
		return fmt.Sprintf("%s for %v", f.kind, f.outage)
	case emptyDisk:
		return fmt.Sprintf("%s %d", f.kind, f.victim)
	}
	return fmt.Sprintf("%s %d for %v", f.kind, f.victim, f.outage)
}

// planFaults returns a sequence of faults for each relay, one for all the brokers,
// which can spare only one of their number, one that slows Kafka down, and one for
// each visitor. Sequences overlap freely. Without volumes, a disk can only be emptied.
func planFaults(random *rand.Rand, s size, volumes bool) [][]fault {
	kinds := make([]faultKind, s.relayFaults)
	for i := range kinds {
		kinds[i] = relayFaultKinds[i%len(relayFaultKinds)]
		if !volumes && (kinds[i] == readOnlyDisk || kinds[i] == fillDisk) {
			kinds[i] = emptyDisk
		}
	}
	random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	plan := make([][]fault, relays+2+visitors)
	for i, kind := range kinds {
		// Outages fall on both sides of the timeouts.
		f := fault{kind: kind, victim: i % relays, outage: between(random, 0, failover*3/2)}
		switch kind {
		case emptyDisk:
			f.outage = 0
		case readOnlyDisk, fillDisk: // a relay needs a while to notice
			f.outage = max(f.outage, failover)
		}
		plan[f.victim] = append(plan[f.victim], f)
	}
	for i, first := 0, random.IntN(brokers); i < s.brokerFaults; i++ {
		plan[relays] = append(plan[relays], fault{kind: killBroker, victim: (first + i) % brokers, outage: between(random, 0, failover)})
	}
	for i := range s.slowFaults {
		plan[relays+1] = append(plan[relays+1], fault{
			kind: slowFaultKinds[i%len(slowFaultKinds)], victim: random.IntN(partitions),
			outage: between(random, failover, failover*3/2), latency: between(random, 100*time.Millisecond, failover/3),
		})
	}
	for i := range s.visits {
		// Some leave while they warm up, and some once they own partitions.
		f := fault{kind: visitKinds[(i+i/visitors)%len(visitKinds)], victim: i % visitors, outage: between(random, 0, 3*failover)}
		plan[relays+2+f.victim] = append(plan[relays+2+f.victim], f)
	}

	for _, faults := range plan {
		turn := s.duration / time.Duration(max(len(faults), 1))
		for i := range faults {
			latest := turn - faults[i].outage
			if faults[i].kind == killBroker {
				latest = turn / 2 // it takes long to come back
			}
			faults[i].at = time.Duration(i)*turn + between(random, time.Second, latest)
		}
	}
	return plan
}

// between returns a span in whole milliseconds; least if most is less.
func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(max(most-least, 0))+1))).Truncate(time.Millisecond)
}

// inflict goes through one sequence of faults, and heals each before the next.
func (r *run) inflict(ctx context.Context, faults []fault) error {
	began := time.Now()
	for _, f := range faults {
		if err := sleep(ctx, f.at-time.Since(began)); err != nil {
			return err
		}
		log.Print(f)
		strike := r.strikeRelay
		switch f.kind {
		case emptyDisk, readOnlyDisk, fillDisk:
			strike = r.strikeDisk
		case joinAndStop, joinAndDie:
			strike = r.visit
		case killBroker:
			strike = r.strikeBroker
		case slowBroker:
			strike = r.strikeLatency
		case quota:
			strike = r.strikeQuota
		}
		if err := strike(ctx, f); err != nil {
			return fmt.Errorf("%v: %w", f, err)
		}
		r.mu.Lock()
		r.inflicted[f.kind]++
		r.mu.Unlock()
	}
	return nil
}

func (r *run) strikeRelay(ctx context.Context, f fault) (err error) {
	relay := r.relays[f.victim]
	switch {
	case !r.checkAlive(f.victim):
	case f.kind == killRelay:
		relay.Kill()
	case f.kind == wipeRelay:
		err = relay.Wipe()
	case f.kind == freezeRelay:
		err = relay.Freeze()
	case f.kind == stopRelay:
		r.stop(ctx, fmt.Sprint("relay ", f.victim), relay)
	}
	if err != nil {
		return err
	}
	if err := sleep(ctx, f.outage); err != nil {
		return err
	}
	if relay.Running() {
		return relay.Thaw()
	}
	if err := relay.Start(); err != nil {
		return err
	}
	// Only alive, not ready: the next fault may well find it still recovering.
	return awaitAlive(ctx, relay)
}

// stop ends a relay, and notes a breach unless SIGTERM does so cleanly.
func (r *run) stop(ctx context.Context, name string, relay *harness.Relay) {
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	if err := relay.Stop(ctx); err != nil {
		r.breach(fmt.Errorf("%s did not stop cleanly: %w; its log ends:\n%s", name, err, child.Tail(relay.LogPath, 20)))
		relay.Kill()
	}
}

// awaitAlive waits until a relay that was started answers, or has exited.
func awaitAlive(ctx context.Context, relay *harness.Relay) error {
	return harness.Poll(ctx, func() error {
		if _, _, err := relay.Get(ctx, "/healthz"); relay.Running() {
			return err
		}
		return nil
	})
}

// checkAlive notes a breach if a relay that should be running is not.
func (r *run) checkAlive(number int) bool {
	relay := r.relays[number]
	alive := relay.Running()
	if !alive {
		r.breach(fmt.Errorf("relay %d died by itself; its log ends:\n%s", number, child.Tail(relay.LogPath, 40)))
	}
	return alive
}

// strikeBroker returns once every replica is in sync again, so that the next
// fault cannot make Kafka itself lose a record.
func (r *run) strikeBroker(ctx context.Context, f fault) error {
	r.cluster.Kill(f.victim)
	if err := sleep(ctx, f.outage); err != nil {
		return err
	}
	if err := r.cluster.Restart(ctx, f.victim); err != nil {
		return err
	}
	defer log.Printf("broker %d is back", f.victim)
	return harness.Poll(ctx, func() error {
		topics, err := r.kafka.Admin.ListTopicsWithInternal(ctx)
		for _, topic := range topics {
			for _, partition := range topic.Partitions {
				if len(partition.ISR) < brokers {
					return fmt.Errorf("%s/%d has only %v in sync", topic.Topic, partition.Partition, partition.ISR)
				}
			}
		}
		return err
	})
}

func (r *run) faultSummary() string {
	var total int
	var kinds []string
	for _, kind := range allFaultKinds {
		total += r.inflicted[kind]
		kinds = append(kinds, fmt.Sprintf("%s %d", kind, r.inflicted[kind]))
	}
	summary := fmt.Sprintf("%d (%s); %d responses throttled and %d delayed", total, strings.Join(kinds, ", "), r.throttled.Load(), r.delayed.Load())
	if len(r.volumes) == 0 {
		summary += "; without the right to mount a tmpfs, disks were only emptied"
	}
	return summary
}

func sleep(ctx context.Context, span time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(span):
		return nil
	}
}
