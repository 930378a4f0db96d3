package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

const (
	brokers, relays = 3, 3
	// Visitors are further relays, which come and go.
	visitors, standbys = 2, 1
	// With four partitions, some relay owns two of a topic and some only one.
	partitions = 4

	group       = "kdelay"
	prefix      = "delay-"
	deadLetters = "kdelay-dead-letters"
	// The targets. Only orders has ids, for a topic without them takes another path.
	plain, orders = "plain", "orders"
	// mail is the target whose records an operator controls.
	mail = "mail"

	// failover is the relays' session and transaction timeout.
	failover = 6 * time.Second
	// patience bounds each wait. Only a failing run uses it up.
	patience = 2 * time.Minute
)

// run is one cluster, its relays, and the accounts of what was sent to them.
type run struct {
	size
	seed         uint64
	version, dir string

	cluster  *kafka.Cluster
	kafka    *harness.Kafka
	proxy    *harness.Proxy // between the relays and the brokers
	relays   []*harness.Relay
	visitors []*harness.Relay
	volumes  []volume // by relay; none without the right to mount
	// The accounts of each target.
	plain, orders *harness.Ledger
	mail          *harness.Operator

	throttled, delayed atomic.Int64 // responses to the relays

	mu        sync.Mutex
	inflicted map[faultKind]int
	breaches  []error // that the run goes on after
}

func (r *run) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(r.seed, stream)) }

func (r *run) start(ctx context.Context) error {
	binary, err := harness.Build(ctx, r.dir)
	if err != nil {
		return err
	}
	r.cluster, err = kafka.Start(ctx, kafka.Options{
		Version: r.version, Brokers: brokers, HeapMiB: 512, Brief: true,
		// A killed broker cannot come back until its session is over.
		Settings: map[string]string{"broker.session.timeout.ms": "5000", "broker.heartbeat.interval.ms": "1000"},
	})
	if err != nil {
		return err
	}
	if r.kafka, err = harness.Connect(r.cluster.Addrs()); err != nil {
		return err
	}
	if r.proxy, err = harness.StartProxy(r.cluster.Addrs()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.createTopics(ctx); err != nil {
		return err
	}
	if r.plain, err = r.kafka.NewLedger(harness.LedgerOptions{DelayTopic: prefix + plain, Target: plain, Group: group}); err != nil {
		return err
	}
	if r.orders, err = r.kafka.NewLedger(harness.LedgerOptions{DelayTopic: prefix + orders, Target: orders, Group: group, ValueBytes: 8}); err != nil {
		return err
	}
	if r.mail, err = r.kafka.NewOperator(harness.OperatorOptions{
		DelayTopic: prefix + mail, Target: mail, Group: group, Binary: binary, Flags: []string{"--brokers", strings.Join(r.cluster.Addrs(), ",")},
	}); err != nil {
		return err
	}
	for i := range relays + visitors {
		relay, err := harness.NewRelay(binary, filepath.Join(r.dir, fmt.Sprint("relay-", i)),
			"--brokers", r.proxy.Bootstrap(), "--default-delay", fmt.Sprint(prefix+orders, "=", defaultDelay),
			"--session-timeout", failover.String(), "--transaction-timeout", failover.String(), "--standbys", fmt.Sprint(standbys))
		if err != nil {
			return err
		}
		r.relays = append(r.relays, relay)
	}
	r.relays, r.visitors = r.relays[:relays], r.relays[relays:]
	if err := r.mountVolumes(); err != nil {
		return err
	}
	return r.startRelays(ctx)
}

// mountVolumes gives every relay a volume of its own, or none of them.
func (r *run) mountVolumes() error {
	for i, relay := range r.relays {
		v, err := mountVolume(filepath.Join(filepath.Dir(relay.DataDir), "volume"))
		if err != nil && i == 0 {
			log.Printf("disks will only be emptied, and not filled or made read-only: %v", err)
			return nil
		} else if err != nil {
			return err
		}
		r.volumes, relay.DataDir = append(r.volumes, v), filepath.Join(string(v), "data")
	}
	return nil
}

func (r *run) createTopics(ctx context.Context) error {
	var creating errgroup.Group
	creating.Go(func() error { return r.kafka.CreateTopic(ctx, deadLetters, 1) })
	for _, target := range []string{plain, orders, mail} {
		creating.Go(func() error { return r.kafka.CreateTopic(ctx, target, partitions) })
		creating.Go(func() error {
			return r.kafka.CreateTopic(ctx, prefix+target, partitions, "message.timestamp.type=LogAppendTime",
				fmt.Sprint("retention.ms=", r.retention.Milliseconds()), "segment.ms=5000")
		})
	}
	return creating.Wait()
}

func (r *run) startRelays(ctx context.Context) error {
	var starting errgroup.Group
	for _, relay := range r.relays {
		starting.Go(func() error {
			if err := relay.Start(); err != nil {
				return err
			}
			return relay.WaitReady(ctx)
		})
	}
	return starting.Wait()
}

// play sends the load through the faults, and judges the outcome.
func (r *run) play(ctx context.Context) error {
	log.Printf("sending %d records in %v, on Kafka %s", r.records, r.duration, r.cluster.Version())
	r.inflicted = map[faultKind]int{}
	playCtx, cancel := context.WithTimeout(ctx, r.duration+patience)
	defer cancel()
	playing, playCtx := errgroup.WithContext(playCtx)
	for _, faults := range planFaults(r.random(0), r.size, len(r.volumes) > 0) {
		playing.Go(func() error { return r.inflict(playCtx, faults) })
	}
	playing.Go(func() error { return r.sendPlain(playCtx) })
	playing.Go(func() error { return r.sendOrders(playCtx) })
	playing.Go(func() error { return r.operate(playCtx) })
	if err := playing.Wait(); err != nil {
		return errors.Join(append(r.breaches, err)...)
	}

	log.Print("healed; waiting for the last records")
	settleCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var settling sync.WaitGroup
	settling.Go(func() { r.breach(r.plain.Wait(settleCtx)) })
	settling.Go(func() { r.breach(r.orders.Finish(settleCtx)) })
	settling.Go(func() { r.breach(r.finishOperating(settleCtx)) })
	settling.Wait()
	for i := range r.relays {
		r.checkAlive(i)
	}
	if len(r.breaches) == 0 {
		r.breach(r.awaitBalance(ctx))
		r.breach(r.checkWhatKafkaHolds(ctx))
	}
	letters, err := r.checkDeadLetters(ctx)

	ofPlain, ofOrders, ofMail := r.plain.Audit(), r.orders.Audit(), r.mail.Audit()
	fmt.Printf("faults: %s\n%s: %v\n%s: %v\n%s: %v\ndead letters: %d\n", r.faultSummary(), plain, ofPlain, orders, ofOrders, mail, ofMail, letters)
	return errors.Join(append(r.breaches, err, ofPlain.Err(), ofOrders.Err(), judgeControls(ofMail))...)
}

func (r *run) breach(err error) {
	if err != nil {
		log.Print(err)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.breaches = append(r.breaches, err)
	}
}

// checkWhatKafkaHolds wipes every relay. From Kafka alone, they must then find
// the distant records pending, and must have nothing else to deliver.
func (r *run) checkWhatKafkaHolds(ctx context.Context) error {
	log.Print("wiping every relay")
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var wiping errgroup.Group
	for _, relay := range r.relays {
		wiping.Go(func() error { return errors.Join(relay.Stop(ctx), relay.Wipe()) })
	}
	if err := wiping.Wait(); err != nil {
		return err
	}
	if err := r.startRelays(ctx); err != nil {
		return err
	}
	// Anything that they were about to repeat leaves ahead of these.
	for partition := range int32(partitions) {
		r.orders.Tell(harness.Step{Kind: harness.At, Partition: partition})
	}
	return errors.Join(
		r.plain.Send(ctx, harness.Load{Records: partitions}), r.plain.Wait(ctx), r.orders.Finish(ctx), r.mail.Finish(ctx),
		harness.Poll(ctx, func() error { return r.checkDistantRecords(ctx) }),
	)
}

func (r *run) checkDistantRecords(ctx context.Context) error {
	var pending float64
	for _, relay := range r.relays {
		metrics, err := relay.Metrics(ctx)
		if err != nil {
			return err
		}
		own, _ := metrics.Sum("kdelay_pending_records")
		pending += own
	}
	if pending != distantRecords {
		return fmt.Errorf("the relays hold %v pending records, and not the %d distant ones", pending, distantRecords)
	}
	commits, err := r.kafka.Commits(ctx, group, prefix+plain)
	for partition, commit := range commits {
		if commit.At < distantRecords/partitions {
			return fmt.Errorf("the distant records of %s/%d were never carried", prefix+plain, partition)
		}
	}
	return err
}

// checkDeadLetters counts the dead letters. The load should cause none.
func (r *run) checkDeadLetters(ctx context.Context) (letters int, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var first error
	follower, err := r.kafka.Follow(deadLetters, func(letter *kgo.Record, _ time.Time) {
		if letters++; first == nil {
			first = fmt.Errorf("%s is a dead letter: %s", harness.Header(letter, "delay-source"), harness.Header(letter, "delay-error-detail"))
		}
	})
	if err != nil {
		return 0, err
	}
	err = follower.CatchUp(ctx)
	follower.Close()
	return letters, errors.Join(err, first)
}

// close ends whatever was started, and leaves only the logs in the directory.
func (r *run) close() (err error) {
	for _, relay := range slices.Concat(r.relays, r.visitors) {
		err = errors.Join(err, relay.Wipe())
	}
	for _, v := range r.volumes {
		err = errors.Join(err, v.unmount())
	}
	if r.proxy != nil {
		r.proxy.Close()
	}
	for _, ledger := range []*harness.Ledger{r.plain, r.orders} {
		if ledger != nil {
			ledger.Close()
		}
	}
	if r.mail != nil {
		r.mail.Close()
	}
	if r.kafka != nil {
		r.kafka.Close()
	}
	if r.cluster == nil {
		return err
	}
	for id := range brokers {
		err = errors.Join(err, os.Rename(r.cluster.LogPath(id), filepath.Join(r.dir, fmt.Sprintf("broker-%d.log", id))))
	}
	return errors.Join(err, r.cluster.Close())
}
