package main

import (
	"context"
	"errors"
	"fmt"

	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
)

// visit makes the group larger for a while. A visitor that stops comes back with
// its disk, and one that dies without.
func (r *run) visit(ctx context.Context, f fault) error {
	visitor := r.visitors[f.victim]
	if err := visitor.Start(); err != nil {
		return err
	}
	if err := errors.Join(awaitAlive(ctx, visitor), sleep(ctx, f.outage)); err != nil {
		return err
	}
	if !visitor.Running() {
		r.breach(fmt.Errorf("visitor %d died by itself; its log ends:\n%s", f.victim, child.Tail(visitor.LogPath, 40)))
		return nil
	}
	if f.kind == joinAndDie {
		return visitor.Wipe()
	}
	r.stop(ctx, fmt.Sprint("visitor ", f.victim), visitor)
	return nil
}

// awaitBalance waits until the relays own even shares, and keep a standby of each partition.
func (r *run) awaitBalance(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	const all = 3 * partitions // of the three topics
	return harness.Poll(ctx, func() error {
		var allOwned, allStandbys float64
		for i, relay := range r.relays {
			metrics, err := relay.Metrics(ctx)
			if err != nil {
				return err
			}
			owned, _ := metrics.Sum("kdelay_owned_partitions")
			if owned < all/relays || owned > all/relays+1 {
				return fmt.Errorf("relay %d owns %v of the %d partitions", i, owned, all)
			}
			kept, _ := metrics.Sum("kdelay_standby_partitions")
			allOwned, allStandbys = allOwned+owned, allStandbys+kept
		}
		if allOwned != all || allStandbys != all*standbys {
			return fmt.Errorf("of %d partitions, the relays own %v and keep %v standbys", all, allOwned, allStandbys)
		}
		return nil
	})
}
