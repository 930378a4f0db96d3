package relay

import (
	"context"
	"sync/atomic"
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
	r.status.Store(&Status{Waiting: "the relay is starting"})
	return r, nil
}

// Run serves until ctx ends, then leaves the group and returns nil. It rides out
// failures of Kafka and of the disk; an error is a sentence on something that
// only a person can mend. It can be called once.
func (r *Relay) Run(ctx context.Context) error {
	defer r.dir.release()
	l, err := newLoop(r)
	if err != nil {
		return err
	}
	return l.run(ctx)
}

// Status returns the relay's latest figures. It is cheap, and safe for any goroutine.
func (r *Relay) Status() Status { return *r.status.Load() }
