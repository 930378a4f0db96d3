// Chaos runs three real brokers and three relays under load. It kills, freezes,
// stops and wipes the relays, and empties, fills and write-protects their disks. It
// kills and slows the brokers, and sets quotas, while two more relays come and go,
// and an operator pauses, slows, cancels and moves.
// Then it heals them all and checks every record against what was sent.
// docs/testing.md gives the method.
//
//	go run ./e2e/chaos -short
//
// It needs java and mvn, and root to do more to a disk than empty it. It exits
// with status 1 if a promise is broken, a relay dies by itself, or the run
// cannot finish.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// size is how much happens in a run.
type size struct {
	records                               int // not counting cancels
	relayFaults, brokerFaults, slowFaults int
	visits                                int
	duration                              time.Duration // of the load and the faults
	// retention is the delay topics'. Relays promise to survive an outage of
	// half of it, so that must stay above what the faults can add up to.
	retention time.Duration
}

var (
	fullSize  = size{records: 1_000_000, relayFaults: 54, brokerFaults: 6, slowFaults: 8, visits: 16, duration: 290 * time.Second, retention: 150 * time.Second}
	shortSize = size{records: 60_000, relayFaults: 9, brokerFaults: 1, slowFaults: 2, visits: 4, duration: 50 * time.Second, retention: 70 * time.Second}
)

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	short := flag.Bool("short", false, "run for about 90 seconds, and not six minutes")
	seed := flag.Uint64("seed", 0, "`NUMBER` that fixes the faults and the load, though not their timing (default: at random)")
	version := flag.String("kafka", os.Getenv("E2E_KAFKA"), "Kafka `RELEASE` (default: E2E_KAFKA, or the one that the project is tested on first)")
	keep := flag.Bool("keep", false, "keep the logs even if the run passes")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	r := &run{size: fullSize, seed: *seed, version: *version}
	if *short {
		r.size = shortSize
	}
	if r.seed == 0 {
		r.seed = 1 + rand.Uint64N(1_000_000)
	}
	if err := r.inTempDir(*keep); err != nil {
		fmt.Printf("FAILED with -seed %d:\n%v\n", r.seed, err)
		os.Exit(1)
	}
	fmt.Printf("passed with -seed %d\n", r.seed)
}

func (r *run) inTempDir(keep bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if r.dir, err = os.MkdirTemp("", "kdelay-chaos-"); err != nil {
		return err
	}
	log.Printf("seed %d, logs in %s", r.seed, r.dir)
	err = r.start(ctx)
	if err == nil {
		err = r.play(ctx)
	}
	if err = errors.Join(err, r.close()); err != nil || keep {
		return err
	}
	return os.RemoveAll(r.dir)
}
