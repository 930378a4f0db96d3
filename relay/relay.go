package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Relay is one member of a group of relays.
type Relay struct {
	config Config
	dir    *dataDir
	status atomic.Pointer[Status]
}

// New checks the settings and takes the data directory, which [Relay.Run] gives back.
func New(config Config) (*Relay, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	dir, err := takeDataDir(config.DataDir)
	if err != nil {
		return nil, err
	}
	r := &Relay{config: config, dir: dir}
	r.status.Store(&Status{At: time.Now(), Waiting: "the relay is starting"})
	return r, nil
}

// StopTimeout is how long [Relay.Run] may take to return once its context ends,
// whatever hangs.
const StopTimeout = 14 * time.Second

// Run serves until ctx ends, then leaves the group and returns nil. It rides out
// failures of Kafka and of the disk; an error is a sentence on something that
// only a person can mend. It can be called once.
func (r *Relay) Run(ctx context.Context) error {
	d, err := newDriver(r)
	if err != nil {
		r.dir.release()
		return err
	}
	ended := make(chan error, 1)
	go func() {
		err := d.run(ctx)
		r.dir.release()
		ended <- err
	}()

	dog := watchdog{status: &r.status, log: r.config.Logger, stalled: d.stalled}
	ticks, stopping := time.Tick(watchdogInterval), ctx.Done()
	var giveUp <-chan time.Time
	for {
		select {
		case err := <-ended:
			return err
		case <-ticks:
			dog.check()
		case <-stopping:
			stopping, giveUp = nil, time.After(StopTimeout-2*time.Second)
		case <-giveUp:
			d.member.Close()
			return errors.New("the relay did not stop cleanly, as its disk or Kafka hangs; nothing is lost, but the next start may read more from Kafka")
		}
	}
}

// Status returns the relay's latest figures. It is cheap, and safe for any goroutine.
func (r *Relay) Status() Status { return *r.status.Load() }
