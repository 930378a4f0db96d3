package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The round trips to a broker in the same region, and in another.
const (
	near = 10 * time.Millisecond
	far  = 50 * time.Millisecond
)

// setup is how a trial differs from default flags, loopback and no ids.
type setup struct {
	// roundTrip lies between the broker and the relay or the floor. The producer
	// and the consumer stay on loopback, so that only the mover's requests count.
	roundTrip time.Duration
	withIDs   bool
	flags     []string // of the relay
}

// of returns a measurement that runs in this setup.
func (s setup) of(name string, run func(context.Context, *trial) error) measurement {
	return measurement{name, func(ctx context.Context, t *trial) error {
		t.setup = s
		if s.roundTrip > 0 {
			if err := t.noteRoundTrip(ctx); err != nil {
				return err
			}
		}
		return run(ctx, t)
	}}
}

// moverBrokers returns where the relay or a baseline is to connect.
func (t *trial) moverBrokers() string {
	if t.setup.roundTrip == 0 {
		return t.brokers
	}
	return strings.Join(t.cluster.DistantAddrs(t.setup.roundTrip), ",")
}

// noteRoundTrip times requests to the address that the broker advertises to the
// mover, and fails if that goes round the proxy.
func (t *trial) noteRoundTrip(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(t.moverBrokers(), ",")...))
	if err != nil {
		return err
	}
	defer client.Close()
	took := make([]float64, 5)
	for i := range took {
		began := time.Now()
		if _, err := client.Broker(0).Request(ctx, kmsg.NewPtrApiVersionsRequest()); err != nil {
			return err
		}
		took[i] = milliseconds(time.Since(began))
	}
	if least := slices.Min(took); least < milliseconds(t.setup.roundTrip) {
		return fmt.Errorf("a request took %.1f ms, which is less than the round trip of %v", least, t.setup.roundTrip)
	}
	t.note(roundTripTime, median(took))
	return nil
}
