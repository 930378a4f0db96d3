package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

// relay is a machine that runs an engine. It decides nothing: it only gives each
// request to the model, and each answer back.
type relay struct {
	w      *world
	number int
	group  int // 1 for the intruder
	skewMs int64
	// lastStep is its clock as of the engine's last step.
	lastStep   int64
	disk       *wheeltest.Memory
	diskBroken bool             // no store can be opened on it
	stranger   bool             // its settings are not the group's
	stalled    []engine.Purpose // whose fetches bring nothing
	membership

	process
}

// process is what a crash takes.
type process struct {
	engine        *engine.Engine
	startedAt     int64
	startedAtEnds []int64 // of the logs
	wakeAt        int64   // in true time
	store         *partition.StateStore
	published     *group.Report

	ops       []*op
	consumers []*consumer
	flights   []*flight

	refreshing, refreshAgain bool
	refreshAt                int64
}

// op is the next thing to happen to a request. Ops that are ready run in any order.
type op struct {
	readyAt int64
	run     func()
	flight  *flight
}

func newRelay(w *world, number, group int) *relay {
	r := &relay{w: w, number: number, group: group, disk: wheeltest.NewMemory()}
	r.start()
	return r
}

func (r *relay) start() {
	w := r.w
	settings := w.settings
	settings.Logger = slog.New(logHandler{r: r})
	settings.StepRecords, settings.Member.Process = pick(w, 1, 3, 100), w.Uint64()
	if r.stranger {
		settings.Member.Settings = group.Settings{"rate": "another"}
	}
	r.process = process{engine: engine.New(settings), startedAt: w.now, wakeAt: w.now}
	for _, l := range w.kafka.logs {
		r.startedAtEnds = append(r.startedAtEnds, l.end())
	}
	for range kafka.ProducerCount {
		r.later(0, func() { r.handle(&engine.ProducerOpened{}) })
	}
}

func (r *relay) clock() int64 { return r.w.now + r.skewMs }

func (r *relay) time() engine.Time {
	return engine.Time{Wall: time.UnixMilli(r.clock()), Uptime: time.Duration(r.w.now-r.startedAt) * time.Millisecond}
}

func (r *relay) status() *engine.Status { return r.engine.Status(r.time()) }

func (r *relay) handle(event engine.Event) {
	r.engine.Handle(r.time(), event)
	r.wakeAt = r.w.now
}

func (r *relay) later(ms int64, run func()) *op {
	o := &op{readyAt: r.w.now + ms, run: run}
	r.ops = append(r.ops, o)
	return o
}

// answer has a request served in its own time, and its event arrive after that.
func (r *relay) answer(ms int64, serve func() engine.Event) {
	r.later(ms, func() {
		event := serve()
		r.later(0, func() { r.handle(event) })
	})
}

// runOp runs one of the ops that are ready, and reports whether there was any.
func (r *relay) runOp() bool {
	for i, first := 0, r.w.IntN(max(len(r.ops), 1)); i < len(r.ops); i++ {
		if at := (first + i) % len(r.ops); r.ops[at].readyAt <= r.w.now {
			r.run(at)
			return true
		}
	}
	return false
}

func (r *relay) run(at int) {
	o := r.ops[at]
	r.ops = slices.Delete(r.ops, at, at+1)
	o.run()
}

func (r *relay) step() {
	w := r.w
	if w.now >= r.refreshAt {
		r.refreshCatalog()
	}
	r.engine.Handle(r.time(), &engine.DiskMeasured{Starved: r.disk.Starved()})
	ready := r.engine.Step(r.time())
	r.lastStep, r.wakeAt = r.clock(), w.now+(ready.Sleep+time.Millisecond-1).Milliseconds()
	for _, request := range ready.Requests {
		switch request := request.(type) {
		case *engine.OpenStore:
			r.store = nil
			r.answer(0, func() engine.Event { return r.openStore(request.Discard) })
		case *engine.JoinGroup:
			r.join(request)
		case *engine.LeaveGroup:
			r.leave()
		case *engine.Publish:
			r.publish(request)
		case *engine.AbortAbandoned: // the worse case is a broker that cannot
		case *engine.Release:
			r.released(request.Revoking)
		case *engine.RefreshCatalog:
			if request.Now {
				r.refreshCatalog()
			}
		case *engine.LookUp:
			r.lookUp(request)
		case *engine.ListOffsets:
			r.listOffsets(request)
		case *engine.Subscribe:
			r.subscribe(request)
		case *engine.Unsubscribe:
			r.unsubscribe(request)
		case *engine.FetchMore:
			r.consumer(request.Consumer).waiting = false
		case *engine.Transact:
			if r.stranger {
				w.failf("relay %d writes, though it has other settings", r.number)
			}
			r.transact(request)
		default:
			w.failf("relay %d makes a request that the model lacks: %T", r.number, request)
		}
	}
}

var errDisk = errors.New("the disk has failed")

func (r *relay) openStore(discard error) engine.Event {
	w := r.w
	if r.diskBroken {
		return &engine.StoreOpened{Err: errDisk}
	}
	if discard != nil || r.disk.Failure != nil {
		r.disk = &wheeltest.Memory{Stored: map[uint64][]byte{}, Capacity: r.disk.Capacity}
	}
	if discard != nil && w.calm && !w.retains() {
		r.disk.Capacity = 0 // to starve twice would be an outage of half the retention
	}
	limits := wheel.Limits{
		ChunkBytes: pick(w, 1, 300, 1000), GatherBytes: pick(w, 0, 1000, 1<<20), BacklogBytes: pick(w, 500, 8000),
		WindowBytes: pick(w, 0, 50_000, 1<<20), IndexChanges: pick(w, 2, 1000),
	}
	r.disk.Late = true
	var err error
	if r.store, err = partition.Open(r.disk, limits, groupNames[r.group], w.Uint64); err != nil {
		w.failf("relay %d cannot open its store: %v", r.number, err)
	}
	return &engine.StoreOpened{Store: r.store, Discarded: discard}
}

// useDisk lets some writes apply, and saves at any moment that a real relay might.
func (r *relay) useDisk() {
	w := r.w
	if r.store != nil && w.oneIn(3) {
		r.store.Save(r.clock())
	}
	r.disk.Apply(pick(w, 1, 3, 100))
}

// round does all that can be done at this moment, and reports whether that was anything.
func (r *relay) round() (busy bool) {
	for r.runOp() {
		busy = true
	}
	for _, c := range r.consumers {
		busy = r.fetch(c) || busy
	}
	if r.disk.Flush(); r.wakeAt <= r.w.now {
		r.step()
		busy = true
	}
	return busy
}

// crash keeps the relay's place in the group, as static membership does.
func (r *relay) crash() {
	w := r.w
	for _, f := range r.flights {
		if f.txn.open {
			w.kafka.loose = append(w.kafka.loose, f.txn)
		}
	}
	wiped := w.oneIn(3) || r.disk.Failure != nil
	if r.disk = r.disk.Crash(func(waiting int) int { return pick(w, waiting, w.IntN(waiting+1)) }); wiped {
		r.disk.Stored = map[uint64][]byte{}
	}
	w.logf("relay %d crashes, wiped=%t", r.number, wiped)
	w.group.rebalancing = w.group.rebalancing || r.isRevoking()
	r.membership = membership{member: r.member, report: r.report, assignment: r.assignment, owned: r.owned}
	r.start()
}

// logHandler is how the judge learns what an operator would.
type logHandler struct {
	r     *relay
	attrs []slog.Attr
}

func (h logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h logHandler) WithGroup(string) slog.Handler            { return h }
func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return logHandler{h.r, attrs} }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	w, line := h.r.w, record.Message
	for attr := range record.Attrs {
		if attr.Key == "warm" || attr.Key == "cause" || w.tell != nil {
			line += " " + attr.String()
		}
	}
	w.logf("relay %d logs: %s %v", h.r.number, line, h.attrs)
	w.judgeLog(line)
	return nil
}

// checkTarget stands for --allow-target.
func checkTarget(_, target string) error {
	if target == deniedTarget {
		return fmt.Errorf("%s is not allowed", target)
	}
	return nil
}

// cloneWrites does what the network does. The next batch reuses this one's memory.
func cloneWrites(writes []partition.Write) []partition.Write {
	writes = slices.Clone(writes)
	for i := range writes {
		record := *writes[i].Record
		record.Key, record.Value, record.Headers = slices.Clone(record.Key), slices.Clone(record.Value), slices.Clone(record.Headers)
		for j, h := range record.Headers {
			record.Headers[j] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: slices.Clone(h.Value)}
		}
		writes[i].Record = &record
	}
	return writes
}
