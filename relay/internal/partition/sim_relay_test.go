package partition_test

import (
	"math"
	"slices"

	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

// relay drives the package as its comment says, one small step at a time. Each
// step reports whether it did anything.
type relay struct {
	w      *world
	number int
	skewMs int64
	// lastLook is its clock as of its last Advance.
	lastLook int64
	disk     *wheeltest.Memory
	// A zombie has been put out of the group, and does not know it yet.
	zombie bool
	claims [mostPartitions]bool

	process
}

// process is what a crash takes.
type process struct {
	ledger *partition.StateStore
	topic  *partition.Topic
	owned  [mostPartitions]*partition.Partition
	asks   []*asking
	flight *flight

	session  uint64
	listened []int32
	fromMs   int64
	hearAt   [mostPartitions]int64
}

// asking is a request for one partition's end, on its way there or back.
type asking struct {
	partition.EndOffsetRequest
	number, known int32
	served        bool
	end           int64
	partitions    int32
}

func newRelay(w *world, number int) *relay {
	r := &relay{w: w, number: number, disk: wheeltest.NewMemory()}
	r.start()
	return r
}

func (r *relay) start() {
	w := r.w
	limits := wheel.Limits{
		ChunkBytes: pick(w, 1, 300, 4000), GatherBytes: pick(w, 0, 1000, 1<<20), BacklogBytes: pick(w, 500, 1<<20),
		WindowBytes: pick(w, 0, 50_000, 1<<20), IndexChanges: pick(w, 2, 1000),
	}
	r.disk.Late = true
	ledger, err := partition.Open(r.disk, limits, "group", w.Uint64)
	if err != nil {
		w.failf("relay %d cannot open its store: %v", r.number, err)
	}
	r.process = process{ledger: ledger, topic: ledger.NewTopic(delayTopic, topicID, int32(len(w.kafka.logs)), w.policy)}
}

func (r *relay) clock() int64 { return r.w.now + r.skewMs }

// partition returns one that the relay has taken up, or nil.
func (r *relay) partition(number int32) *partition.Partition {
	if p := r.owned[number]; p != nil && p.Owned() {
		return p
	}
	return nil
}

func (r *relay) release(number int32) {
	if p := r.partition(number); p != nil {
		p.Revoke()
	}
}

func (r *relay) takeUp(number int32) bool {
	w, l := r.w, r.w.kafka.logs[number]
	if !r.claims[number] || r.partition(number) != nil || l.unstable > 0 {
		return false
	}
	p := r.topic.Partition(number)
	blind := p.Epoch < 0
	how, err := r.topic.Resume(p, l.found(p.Epoch), r.clock())
	if err != nil {
		w.failf("relay %d cannot resume p%d: %v", r.number, number, err)
	}
	if r.owned[number] = p; how.StoodIn && blind {
		w.noteBlindStandIn(l, p.Position)
	}
	w.judgeResumption(l, how)
	how.Committed = nil // an address would differ between two runs of a seed
	w.logf("relay %d resumes p%d at %d: %+v %+v", r.number, number, p.Position, how, p.Checkpoint)
	return true
}

func (r *relay) fetchSize() int {
	if r.w.calm {
		return math.MaxInt
	}
	return pick(r.w, 1, 2, 5, 100)
}

func (r *relay) read(number int32) bool {
	p, l := r.partition(number), r.w.kafka.logs[number]
	if p == nil || p.Rescuing() || r.ledger.Full() {
		return false
	}
	if p.Position < l.start {
		p.Revoke() // the offset is out of range
		return true
	}
	p.LogStartsAt(l.start)
	records := l.fetch(p.Position, r.fetchSize())
	if len(records) == 0 {
		return false
	}
	p.Ingest(records, r.clock())
	r.w.logf("relay %d reads p%d to %d", r.number, number, p.Position)
	return true
}

func (r *relay) listen(number int32) bool {
	if session := r.topic.ScanSession(); session != r.session {
		r.session = session
		r.listened, r.fromMs = r.topic.ToScan()
		r.hearAt = [mostPartitions]int64{partition.NoOffset, partition.NoOffset, partition.NoOffset}
	}
	if r.session == 0 || !slices.Contains(r.listened, number) || r.topic.ScanFull() {
		return false
	}
	l, at := r.w.kafka.logs[number], &r.hearAt[number]
	if *at < l.start {
		*at = l.offsetAt(r.fromMs)
		r.topic.ScanFrom(number, *at)
		r.w.logf("relay %d listens to p%d from %d", r.number, number, *at)
		return true
	}
	records := l.fetch(*at, r.fetchSize())
	if len(records) == 0 {
		return false
	}
	r.topic.Scan(number, records)
	*at = records[len(records)-1].Offset + 1
	r.w.logf("relay %d hears p%d to %d", r.number, number, *at)
	return true
}

func (r *relay) advance() bool {
	r.lastLook = r.clock()
	return r.topic.Advance(r.lastLook)
}

func (r *relay) ask() bool {
	more := r.advance()
	numbers := slices.Collect(r.topic.EndOffsetsNeeded(r.clock()))
	if len(numbers) == 0 {
		return more
	}
	ask := r.topic.NewEndOffsetRequest(r.clock())
	for _, number := range numbers {
		r.topic.Requested(ask, number)
		r.asks = append(r.asks, &asking{EndOffsetRequest: ask, number: number, known: r.topic.Partitions()})
	}
	r.w.activity++
	r.w.logf("relay %d asks for the ends of %v: %+v", r.number, numbers, ask)
	return true
}

// pushAsk has a broker serve any one request, or its answer arrive.
func (r *relay) pushAsk() bool {
	if len(r.asks) == 0 {
		return false
	}
	w, at := r.w, r.w.IntN(len(r.asks))
	a := r.asks[at]
	if !a.served {
		a.served, a.partitions = true, int32(len(w.kafka.logs))
		if a.number < a.partitions {
			if a.end = w.kafka.logs[a.number].stable; a.High {
				a.end = w.kafka.logs[a.number].end()
			}
		}
		return true
	}
	r.asks = slices.Delete(r.asks, at, at+1)
	r.topic.Grow(a.partitions)
	if a.number == a.known && r.topic.Partitions() > a.known || !w.calm && w.oneIn(20) {
		r.topic.RequestFailed(a.EndOffsetRequest, a.number)
	} else {
		w.logf("relay %d is told that p%d ends at %d: %+v", r.number, a.number, a.end, a.EndOffsetRequest)
		r.topic.EndOffset(a.EndOffsetRequest, a.number, a.end)
	}
	return true
}

func (r *relay) keepHouse() {
	w := r.w
	r.ledger.Upkeep(r.clock())
	if w.oneIn(3) {
		r.ledger.Save(r.clock())
	}
	if w.oneIn(30) {
		r.ledger.Forget(func(*partition.Partition) bool { return w.oneIn(2) })
	}
	r.disk.Apply(pick(w, 1, 3, 100))
}

// round does a little of everything, in the order that gets the most done.
func (r *relay) round() (busy bool) {
	did := func(something bool) { busy = busy || something }
	if r.ledger.Full() {
		r.disk.Flush()
		r.ledger.Upkeep(r.clock())
		busy = true
	}
	for _, l := range r.w.kafka.logs {
		did(r.takeUp(l.number))
		did(r.read(l.number))
		did(r.listen(l.number))
	}
	did(r.ask())
	for r.pushAsk() {
		busy = true
	}
	did(r.plan())
	return busy
}

// wakeAt returns until when the relay's loop would sleep, but for its poll.
func (r *relay) wakeAt() int64 {
	wake := int64(partition.Never)
	for _, l := range r.w.kafka.logs {
		if p := r.partition(l.number); p != nil {
			wake = min(wake, p.WakeAt(r.clock()))
		}
	}
	return wake
}

// crash keeps the relay's place in the group, as static membership does.
func (r *relay) crash() {
	w := r.w
	if r.flight != nil {
		w.kafka.loose = append(w.kafka.loose, r.flight.txn)
	}
	wiped := w.oneIn(3)
	if r.disk = r.disk.Crash(func(waiting int) int { return pick(w, waiting, w.IntN(waiting+1)) }); wiped {
		r.disk = wheeltest.NewMemory()
	}
	w.logf("relay %d crashes, wiped=%t", r.number, wiped)
	r.start()
}
