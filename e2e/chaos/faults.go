package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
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
	killBroker  faultKind = "kill broker"
)

var relayFaultKinds = []faultKind{killRelay, freezeRelay, stopRelay, wipeRelay}

type fault struct {
	kind   faultKind
	victim int
	at     time.Duration // from the start of the load
	outage time.Duration
}

// planFaults returns a sequence of faults for each relay, and one for all the
// brokers, which can spare only one of their number. Sequences overlap freely.
func planFaults(random *rand.Rand, s size) [][]fault {
	kinds := make([]faultKind, s.relayFaults)
	for i := range kinds {
		kinds[i] = relayFaultKinds[i%len(relayFaultKinds)]
	}
	random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	plan := make([][]fault, relays+1)
	for i, kind := range kinds {
		// Outages fall on both sides of the timeouts.
		plan[i%relays] = append(plan[i%relays], fault{kind: kind, victim: i % relays, outage: between(random, 0, failover*3/2)})
	}
	for i, first := 0, random.IntN(brokers); i < s.brokerFaults; i++ {
		plan[relays] = append(plan[relays], fault{kind: killBroker, victim: (first + i) % brokers, outage: between(random, 0, failover)})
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
		log.Printf("%s %d for %v", f.kind, f.victim, f.outage)
		strike := r.strikeRelay
		if f.kind == killBroker {
			strike = r.strikeBroker
		}
		if err := strike(ctx, f); err != nil {
			return fmt.Errorf("%s %d: %w", f.kind, f.victim, err)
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
		stopCtx, cancel := context.WithTimeout(ctx, patience/2)
		defer cancel()
		if err := relay.Stop(stopCtx); err != nil {
			r.breach(fmt.Errorf("relay %d did not stop cleanly: %w; its log ends:\n%s", f.victim, err, child.Tail(relay.LogPath, 20)))
			relay.Kill()
		}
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
	for _, kind := range append(relayFaultKinds, killBroker) {
		total += r.inflicted[kind]
		kinds = append(kinds, fmt.Sprintf("%s %d", kind, r.inflicted[kind]))
	}
	return fmt.Sprintf("%d (%s)", total, strings.Join(kinds, ", "))
}

func sleep(ctx context.Context, span time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(span):
		return nil
	}
}
