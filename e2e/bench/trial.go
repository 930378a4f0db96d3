package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
)

// trial is one run of a measurement, or the setting that several share. It
// owns topics, processes and directories, and removes them when it ends.
type trial struct {
	*bench
	label   string // names its profiles
	setup   setup
	figures []reading
	// fail ends the trial from another goroutine.
	fail     context.CancelCauseFunc
	cleanups []func(context.Context) error
	logs     []string
}

// reading is one run's value of a figure.
type reading struct {
	quantity
	value float64
}

// try runs body as a trial, and returns what it noted.
func (b *bench) try(ctx context.Context, label string, body func(context.Context, *trial) error) ([]reading, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	t := &trial{bench: b, label: label, fail: fail}
	err := body(ctx, t)
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		for _, path := range t.logs {
			b.say("%s ends:\n%s", path, child.Tail(path, 15))
		}
	}
	tidying, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		err = errors.Join(err, cleanup(tidying))
	}
	return t.figures, err
}

func (t *trial) note(q quantity, value float64) { t.figures = append(t.figures, reading{q, value}) }

// atEnd adds to what is done when the trial ends, last first.
func (t *trial) atEnd(cleanup func(context.Context) error) { t.cleanups = append(t.cleanups, cleanup) }

// background runs task until stop is called or the trial ends. If it fails
// before that, so does the trial.
func (t *trial) background(ctx context.Context, task func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := task(ctx); err != nil && ctx.Err() == nil {
			t.fail(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.atEnd(func(context.Context) error {
		stop()
		return nil
	})
	return stop
}

func (t *trial) newDir() (string, error) {
	dir, err := os.MkdirTemp(t.dir, "")
	if err == nil {
		t.atEnd(func(context.Context) error { return os.RemoveAll(dir) })
	}
	return dir, err
}

func (t *trial) startChild(cmd *exec.Cmd, logPath string) (*child.Process, error) {
	process, err := child.Start(cmd, logPath)
	if err != nil {
		return nil, err
	}
	t.logs = append(t.logs, logPath)
	t.atEnd(func(context.Context) error {
		process.Kill()
		return nil
	})
	return process, nil
}

// newRelay prepares a relay with an empty store, and does not start it.
func (t *trial) newRelay(group string) (*harness.Relay, error) {
	dir, err := t.newDir()
	if err != nil {
		return nil, err
	}
	args := append([]string{"--brokers", t.moverBrokers(), "--group", group}, t.setup.flags...)
	if t.profileDir != "" {
		args = append(args, "--pprof")
	}
	relay, err := harness.NewRelay(t.binary, dir, args...)
	if err != nil {
		return nil, err
	}
	t.logs = append(t.logs, relay.LogPath)
	t.atEnd(func(context.Context) error {
		relay.Kill()
		return nil
	})
	return relay, nil
}

// startRelay starts a new relay as the mover of the routes, and does not wait
// for it. A new group makes it read each topic from the start.
func (t *trial) startRelay(routes ...*route) (*harness.Relay, error) {
	relay, err := t.newRelay(t.uniqueName())
	if err != nil {
		return nil, err
	}
	for _, r := range routes {
		r.relay = relay
	}
	return relay, relay.Start()
}

// readyRelay is startRelay, and waits until the relay is ready.
func (t *trial) readyRelay(ctx context.Context, routes ...*route) (*harness.Relay, error) {
	relay, err := t.startRelay(routes...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return relay, relay.WaitReady(ctx)
}

// awaitHTTP waits until a relay that has just started answers.
func awaitHTTP(ctx context.Context, relay *harness.Relay) error {
	_, err := approach(ctx, "relays that do not answer", func() (int, error) {
		if !relay.Running() {
			return 0, errors.New("the relay exited")
		}
		if _, _, err := relay.Get(ctx, "/healthz"); err != nil {
			return 1, nil
		}
		return 0, nil
	})
	return err
}

// metricOf adds up all the series of a metric.
func metricOf(ctx context.Context, relay *harness.Relay, name string) (int, error) {
	metrics, err := relay.Metrics(ctx)
	sum, found := metrics.Sum(name)
	if err == nil && !found {
		err = fmt.Errorf("the relay has no metric %s", name)
	}
	return int(sum), err
}

func awaitMetric(ctx context.Context, relay *harness.Relay, want int, name string) error {
	_, err := approach(ctx, "records missing from "+name, func() (int, error) {
		sum, err := metricOf(ctx, relay, name)
		return want - sum, err
	})
	return err
}

// awaitLine waits until a process that has just started logs some text.
func awaitLine(ctx context.Context, logPath, text string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return harness.Poll(ctx, func() error {
		if !strings.Contains(child.Tail(logPath, 10), text) {
			return fmt.Errorf("%s does not say %q", logPath, text)
		}
		return nil
	})
}
