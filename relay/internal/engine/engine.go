package engine

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
)

// Settings is what an engine needs of a relay's.
type Settings struct {
	Logger  *slog.Logger
	DataDir string // for messages
	Rules   catalog.Rules
	// Member is the part of the relay's report to its group that never changes.
	Member group.Report
	// CheckTarget says why records of a delay topic may not go to a target.
	CheckTarget func(delayTopic, target string) error
	RetryFor    time.Duration
	// Hasher places records that have a key. With KeepPartition it is used only where
	// a target and its delay topic differ in their numbers of partitions.
	Hasher             kgo.TopicPartitioner
	KeepPartition      bool
	ProducerTimestamps bool
	Transactional      bool
	Compression        compression.Setting

	// CommitInterval is the least time between the starts of transactions, which
	// lets a trickle share them. A peak does not wait for it.
	CommitInterval     time.Duration
	TransactionTimeout time.Duration
	// The bounds of a transaction. Larger ones drain a peak faster, but whatever
	// else comes due may have to wait for one.
	MaxTransactionWrites, MaxTransactionBytes int
	// StepRecords bounds how many fetched records a step takes in.
	StepRecords int
}

// Time is a reading of both clocks. Records are due by Wall, or by a broker's clock if
// that is earlier. Everything else goes
// by Uptime, which never steps.
type Time struct {
	Wall   time.Time
	Uptime time.Duration
}

// Tick is the longest that a caller may sleep.
const Tick = 250 * time.Millisecond

// Forever is longer than any sleep.
const Forever = time.Duration(math.MaxInt64 / 2)

// Ready is what follows from a step.
type Ready struct {
	// Requests are to be started in order. The slice is good until the next call.
	Requests []Request
	// Sleep is how long there is nothing to do, from the step's time on.
	Sleep time.Duration
	// Precise means that a delivery is due just then, and that no answer is awaited.
	Precise bool
}

// Engine is one relay's decisions and all their state. It is for one goroutine.
type Engine struct {
	settings Settings
	log      *slog.Logger
	now      Time
	nowMs    int64 // by which records are due
	clocks   clocks

	requests []Request
	timers   []timer
	wakeAt   time.Duration // of the step under way

	catalog    *catalog.Catalog
	catalogAt  time.Duration       // when it came
	topicNames map[[16]byte]string // by id, from the catalog
	refresh    RefreshCatalog

	member member
	store  store
	topics []*topic // the served delay topics of which a part is claimed, by name
	turn   int      // of the topic that advances first

	readers    map[*kafka.Subscription]reader
	fetches    []*Fetched                      // that wait for their turn, or for room
	barriers   map[barrierLine][]time.Duration // when each that is under way was sent
	roundTrip  time.Duration                   // of those requests
	watermarks watermarks
	scheduler  scheduler
	targets    targetHealth

	problems problems
	counters map[string]*counters // by delay topic, kept when it goes
}

type timer struct {
	at   time.Duration
	fire func()
}

// New returns an engine whose first step asks for its store.
func New(settings Settings) *Engine {
	return &Engine{
		settings: settings, log: settings.Logger, catalog: &catalog.Catalog{},
		clocks:  clocks{brokers: map[int32]*brokerClock{}},
		member:  member{assigned: map[catalog.TopicPartition]bool{}},
		readers: map[*kafka.Subscription]reader{}, barriers: map[barrierLine][]time.Duration{},
		watermarks: watermarks{polling: map[int32]bool{}},
		scheduler:  newScheduler(&settings), targets: newTargetHealth(),
		problems: problems{}, counters: map[string]*counters{},
	}
}

// Handle takes an event. What follows from it comes with the next step.
func (e *Engine) Handle(now Time, event Event) {
	e.setTime(now)
	switch event := event.(type) {
	case *StoreOpened:
		e.storeOpened(event)
	case *DiskMeasured:
		e.store.usage = *event
	case *Assigned:
		e.assigned(event)
	case *Revoking:
		e.revoking(event)
	case *GroupFailed:
		e.groupFailed(event.Err)
	case *Stalled:
		e.forgetMembership()
	case *CatalogRefreshed:
		e.catalogRefreshed(event)
	case *LookedUp:
		event.Request.then(event.Results)
	case *OffsetsListed:
		event.Request.then(event.Listed)
	case *Fetched:
		e.fetches = append(e.fetches, event)
	case *ProducerOpened:
		e.producerOpened(event.Err)
	case *TransactionEnded:
		e.transactionEnded(event.Request, &event.Outcome)
	case *Throttled:
		e.throttled(event)
	case *Stop:
		e.scheduler.stopping, e.scheduler.stoppingAt = true, now.Uptime
	}
}

// Step does a bounded amount of each kind of work, so that none starves another.
func (e *Engine) Step(now Time) Ready {
	e.setTime(now)
	e.wakeAt = Forever
	e.fireTimers()
	e.tendStore()
	e.tendMembership()
	deliveryAt := Forever
	if e.store.open != nil {
		e.lookUpClaims()
		busy := e.takeFetches()
		e.takeStamps()
		busy = e.advanceTopics() || busy
		e.tendClocks()
		e.lookUpSiblings()
		e.requestEndOffsets()
		deliveryAt = e.schedule()
		e.pollWatermarks()
		e.upkeep(busy, deliveryAt)
	}
	if e.refresh.Now || len(e.refresh.Refused) > 0 {
		e.send(new(e.refresh))
		e.refresh = RefreshCatalog{}
	}
	for _, t := range e.timers {
		e.wakeBy(t.at)
	}

	ready := Ready{Requests: e.requests, Sleep: Forever, Precise: deliveryAt < e.wakeAt && len(e.barriers) == 0}
	if at := min(e.wakeAt, deliveryAt); at != Forever {
		ready.Sleep = max(0, at-now.Uptime)
	}
	e.requests = nil
	return ready
}

func (e *Engine) send(request Request) { e.requests = append(e.requests, request) }

// wakeBy has the next step come no later than this uptime.
func (e *Engine) wakeBy(at time.Duration) { e.wakeAt = min(e.wakeAt, at) }

func (e *Engine) since(uptime time.Duration) time.Duration { return e.now.Uptime - uptime }

func (e *Engine) after(d time.Duration, fire func()) {
	e.timers = append(e.timers, timer{e.now.Uptime + d, fire})
}

func (e *Engine) fireTimers() {
	var due []timer
	e.timers = slices.DeleteFunc(e.timers, func(t timer) bool {
		if t.at <= e.now.Uptime {
			due = append(due, t)
		}
		return t.at <= e.now.Uptime
	})
	for _, t := range due {
		t.fire()
	}
}

// refreshCatalog asks for a new catalog at the end of the step.
func (e *Engine) refreshCatalog() { e.refresh.Now = true }

// examine has the next catalog look closely at a topic that refused the relay.
func (e *Engine) examine(topic string) {
	if !slices.Contains(e.refresh.Refused, topic) {
		e.refresh.Refused = append(e.refresh.Refused, topic)
	}
}

// byLeader groups values by broker, and keeps the brokers in the order first seen.
type byLeader[T any] []leaderGroup[T]

type leaderGroup[T any] struct {
	leader int32
	values []T
}

func (g *byLeader[T]) add(leader int32, value T) {
	at := slices.IndexFunc(*g, func(group leaderGroup[T]) bool { return group.leader == leader })
	if at < 0 {
		at, *g = len(*g), append(*g, leaderGroup[T]{leader: leader})
	}
	(*g)[at].values = append((*g)[at].values, value)
}
