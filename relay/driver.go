package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kslog"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
)

// driver steps the engine, and has its requests carried out on other goroutines,
// which post the events that follow.
type driver struct {
	*Relay
	engine  *engine.Engine
	started time.Time

	// ctx ends when the engine takes no more events.
	ctx    context.Context
	stop   context.CancelFunc
	events chan engine.Event
	fatal  chan error

	connect []kgo.Opt // for every client but the producers
	// Every delivery waits for an answer on urgent, so that carries nothing slow.
	admin, urgent *kgo.Client
	watcher       *kafka.Watcher
	member        *group.Member
	producers     *kafka.Producers
	consumers     map[engine.Purpose]*consumer
	store         storeOpener

	// An error that only a person can mend ends a relay that has never worked.
	everJoined, everOpened atomic.Bool
}

func newDriver(r *Relay) (d *driver, err error) {
	c := &r.config
	d = &driver{
		Relay: r, engine: engine.New(c.engineSettings()), started: time.Now(),
		events: make(chan engine.Event, 64), fatal: make(chan error, 1), consumers: map[engine.Purpose]*consumer{},
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.store = storeOpener{dir: r.dir, group: c.Group, post: d.post}
	// Connections outlast a lull, though not the brokers' ten minutes: to open those of one
	// delivery takes a dozen round trips with TLS and SASL.
	defaults := []kgo.Opt{kgo.ClientID("kdelay"), kgo.ConnIdleTimeout(4 * time.Minute)}
	// A retriable error waits for new metadata, by default for five seconds.
	common := slices.Concat(defaults, c.Client, []kgo.Opt{kgo.MetadataMinAge(100 * time.Millisecond), kgo.DisableClientMetrics()})
	if c.Logger.Enabled(d.ctx, slog.LevelDebug) {
		common = append(common, kgo.WithLogger(kslog.New(c.Logger)))
	}
	if common, err = kafka.SkipSilentBrokers(d.ctx, common); err != nil {
		return nil, err
	}
	d.connect = slices.Concat(common, []kgo.Opt{kgo.WithHooks(kafka.ThrottleHook(func(delay time.Duration) { d.post(&engine.Throttled{Delay: delay}) }))})

	// The clients share their options, so if one can be made, all can.
	if d.admin, err = kgo.NewClient(d.connect...); err != nil {
		return nil, err
	}
	if d.urgent, err = kgo.NewClient(d.connect...); err != nil {
		return nil, err
	}
	instanceID := c.Group + "-" + r.dir.identity
	d.member = group.NewMember(group.Config{
		Connect: d.connect, Admin: d.admin, Group: c.Group, InstanceID: instanceID, Rules: c.TopicRules(), SessionTimeout: c.SessionTimeout,
	})
	d.producers = kafka.OpenProducers(kafka.ProducerConfig{
		Connect: common, Group: c.Group, InstanceID: instanceID, Generation: d.member.Generation,
		Transactional: c.Guarantee == ExactlyOnce, TransactionTimeout: c.TransactionTimeout, Compression: c.Compression,
		Opened:    d.producerOpened,
		Throttled: func(delay time.Duration) { d.post(&engine.Throttled{Delay: delay, Producer: true}) },
	})
	d.watcher = kafka.NewWatcher(kafka.WatcherConfig{
		Client: d.admin, Connect: d.connect, Logger: c.Logger,
		Group: c.Group, Rules: c.TopicRules(), SetLogAppendTime: c.Timestamps == BrokerTimestamps, Interval: c.DiscoveryInterval,
	})
	go d.watchTopics()
	return d, nil
}

func (d *driver) now() engine.Time {
	now := time.Now()
	return engine.Time{Wall: now.Round(0), Uptime: now.Sub(d.started)}
}

// post gives the engine an event, unless it has stopped.
func (d *driver) post(event engine.Event) {
	select {
	case d.events <- event:
	case <-d.ctx.Done():
	}
}

// fail ends the relay, with the first error that it is given.
func (d *driver) fail(err error) {
	select {
	case d.fatal <- err:
	default:
	}
}

func (d *driver) run(ctx context.Context) error {
	const lastTransactionsTimeout = 5 * time.Second
	defer d.shutDown()
	stopping, timer := ctx.Done(), time.NewTimer(0)
	var giveUp <-chan time.Time
	for statusAt := time.Duration(0); !d.engine.Stopped(); {
		now := d.now()
		for range len(d.events) {
			event := <-d.events
			now = d.now() // no earlier than whatever the event tells of
			d.engine.Handle(now, event)
		}
		ready := d.engine.Step(now)
		d.carryOut(ready.Requests)
		if now.Uptime >= statusAt {
			d.status.Store(d.engine.Status(now))
			statusAt = now.Uptime + engine.Tick
		}

		elapsed := time.Since(d.started) - now.Uptime
		sleep := ready.Sleep - elapsed
		if ready.Precise && sleep > timerSlack*5/4 {
			sleep -= timerSlack
		} else if ready.Precise && sleep > 0 {
			sleepPrecisely(sleep)
			continue
		}
		if sleep = min(sleep, statusAt-now.Uptime-elapsed); sleep <= 0 && ctx.Err() == nil && len(d.fatal) == 0 || d.engine.Stopped() {
			continue
		}
		timer.Reset(sleep)
		select {
		case event := <-d.events:
			d.engine.Handle(d.now(), event)
		case <-timer.C:
		case <-stopping:
			d.engine.Handle(d.now(), &engine.Stop{})
			stopping, giveUp = nil, time.After(lastTransactionsTimeout)
		case <-giveUp:
			return nil
		case err := <-d.fatal:
			return err
		}
	}
	return nil
}

// shutDown hands the partitions over before it sees to the disk, so that their
// deliveries pause for as short a time as can be.
func (d *driver) shutDown() {
	d.stop()
	d.status.Store(&Status{At: time.Now(), Waiting: "the relay is stopping"})
	d.producers.Close()
	d.member.Close()
	for _, c := range d.consumers {
		c.Close()
	}
	d.urgent.Close()
	d.admin.Close()
	if err := d.store.close(); err != nil {
		d.config.Logger.Warn("the store was not closed cleanly, so the next start may read more from Kafka", "cause", err)
	}
}

// stalled is for the watchdog. The engine joins again if it ever goes on.
func (d *driver) stalled() {
	d.member.Leave()
	go d.post(&engine.Stalled{})
}

func (d *driver) watchTopics() {
	var last *catalog.Catalog
	d.watcher.Run(d.ctx, func(next *catalog.Catalog, err error) {
		if errors.Is(err, kafka.ErrNoTopicIDs) {
			d.fail(err)
			return
		}
		if err == nil {
			if last != nil {
				d.member.TopicsChanged(last, next)
			}
			last = next
		}
		d.post(&engine.CatalogRefreshed{Catalog: next, Err: err})
	})
}

func (d *driver) producerOpened(err error) {
	switch {
	case err == nil:
		d.everOpened.Store(true)
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		d.fail(fmt.Errorf("the brokers refuse a --transaction-timeout of %s; choose one under their transaction.max.timeout.ms", d.config.TransactionTimeout))
		return
	case !d.everOpened.Load() && (errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed)):
		d.fail(errors.New(connect.Describe(err)))
		return
	}
	d.post(&engine.ProducerOpened{Err: err})
}

func (d *driver) groupFailed(err error) {
	switch {
	case errors.Is(err, kerr.FencedInstanceID):
		d.fail(fmt.Errorf("another relay joined the group with this one's identity, so it runs on a copy of %s; give each relay a data directory of its own", d.dir.path))
	case errors.Is(err, kerr.InvalidSessionTimeout):
		d.fail(fmt.Errorf("the brokers refuse a --session-timeout of %s; choose one between their group.min.session.timeout.ms and group.max.session.timeout.ms", d.config.SessionTimeout))
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		d.fail(fmt.Errorf("the group %s has members that are not relays; choose another --group", d.config.Group))
	case errors.Is(err, kerr.GroupAuthorizationFailed) && !d.everJoined.Load():
		d.fail(errors.New(connect.Describe(err)))
	default:
		d.post(&engine.GroupFailed{Err: err})
	}
}
