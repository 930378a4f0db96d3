package relay

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kslog"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/feed"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/internal/writer"
)

// loop is a running relay. Only its own goroutine touches it; others use post.
type loop struct {
	*Relay
	log     *slog.Logger
	connect []kgo.Opt

	// ctx ends when the loop takes no more posts.
	ctx    context.Context
	stop   context.CancelFunc
	posts  chan func()
	fatal  error
	admin  *kgo.Client
	member *member

	watcher     *kafka.Watcher
	catalog     *catalog.Catalog
	catalogCame time.Time
	reader      *feed.Feed
	writers     *writer.Pair
	store       store
	upkeepAt    time.Time

	topics   map[string]*topic // the served delay topics of which a part is assigned
	hauls    []haul
	asker    asker
	releaser releaser
	hazards  hazards
	surveyor surveyor

	problems problems
	tallies  map[string]*tally // by delay topic, kept when it goes
	forecast time.Time         // when to work out the next one
}

// haul is a fetch that waits for its turn, or for room.
type haul struct {
	*feed.Haul
	blocked func() bool
}

// diskPollMs is how soon work that waits for the disk is tried again.
const diskPollMs = 2

func newLoop(r *Relay) (l *loop, err error) {
	l = &loop{
		Relay: r, log: r.config.Logger, posts: make(chan func(), 64), catalog: &catalog.Catalog{},
		topics: map[string]*topic{}, tallies: map[string]*tally{}, problems: newProblems(r.config.Logger), hazards: newHazards(),
	}
	l.ctx, l.stop = context.WithCancel(context.Background())
	// A retriable error waits for new metadata, by default for five seconds.
	l.connect = slices.Concat([]kgo.Opt{kgo.ClientID("kdelay")}, r.config.Client, []kgo.Opt{kgo.MetadataMinAge(100 * time.Millisecond), kgo.DisableClientMetrics()})
	if l.log.Enabled(l.ctx, slog.LevelDebug) {
		l.connect = append(l.connect, kgo.WithLogger(kslog.New(l.log)))
	}

	// The clients share their options, so if one can be made, all can.
	if l.admin, err = kgo.NewClient(l.connect...); err != nil {
		return nil, err
	}
	if l.asker, err = newAsker(l.connect); err != nil {
		return nil, err
	}
	if l.reader, err = l.openFeed(func() bool { return l.store.ledger != nil && l.store.ledger.Full() }); err != nil {
		return nil, err
	}
	if l.member, err = l.joinGroup(); err != nil {
		return nil, err
	}
	l.writers = l.openWriters()
	l.watchTopics()
	return l, nil
}

// post has the loop call f, unless it has stopped.
func (l *loop) post(f func()) {
	select {
	case l.posts <- f:
	case <-l.ctx.Done():
	}
}

// inBackground runs work beside the loop, which then calls what it returns.
func (l *loop) inBackground(timeout time.Duration, work func(context.Context) (then func())) {
	go func() {
		ctx, cancel := context.WithTimeout(l.ctx, timeout)
		defer cancel()
		l.post(work(ctx))
	}()
}

func (l *loop) openFeed(blocked func() bool) (*feed.Feed, error) {
	return feed.Open(l.connect, func(h *feed.Haul) {
		l.post(func() { l.hauls = append(l.hauls, haul{h, blocked}) })
	})
}

func (l *loop) run(ctx context.Context) error {
	const choresEvery = 250 * time.Millisecond
	var choresAt time.Time
	for ctx.Err() == nil && l.fatal == nil {
		for range len(l.posts) {
			(<-l.posts)()
		}
		l.tendStore()
		wakeAt, sharp := int64(partition.Never), false
		if l.store.ledger != nil {
			wakeAt, sharp = l.turn()
		}
		if time.Now().After(choresAt) {
			l.chores()
			choresAt = time.Now().Add(choresEvery)
		}
		switch wait := timeTo(wakeAt); {
		case wait <= 0:
		case !sharp:
			l.sleep(ctx, min(wait, time.Until(choresAt)))
		case wait > timerSlack*5/4:
			l.sleep(ctx, min(wait-timerSlack, time.Until(choresAt)))
		default:
			doze(wait)
		}
	}
	l.shutDown()
	return l.fatal
}

// sleep ends early for a post.
func (l *loop) sleep(ctx context.Context, d time.Duration) {
	select {
	case f := <-l.posts:
		f()
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// turn gives each kind of work a share of time, and returns when there is more.
// Shares follow one another's length, so that none starves under another's load.
//
// sharp means that a delivery may be due just then, and none waits for an answer.
func (l *loop) turn() (wakeAt int64, sharp bool) {
	const readSlice = 20 * time.Millisecond
	began, waited := time.Now(), l.releaser.waited
	slice := max(readSlice, l.releaser.lastTook)
	wakeAt = min(l.serveHauls(slice), l.advanceTopics(slice))
	l.ask()
	releaseAt := l.release()
	wakeAt = min(wakeAt, releaseAt)
	// A slow answer from Kafka earns upkeep nothing: deliveries are behind after one.
	worked := time.Since(began) - (l.releaser.waited - waited)
	wakeAt = min(wakeAt, l.upkeep(worked/2, wakeAt))
	return wakeAt, wakeAt == releaseAt && len(l.asker.sentAt) == 0
}

// upkeep does the store's own work for up to slice, and at least a step. Unless
// that is pressing, it rests in between, and waits a while for a lull before the
// loop's next work. Flat out, a cascade would make every delivery beside it late.
func (l *loop) upkeep(slice time.Duration, nextWork int64) (wakeAt int64) {
	const step, restPerWork, longestRest = time.Millisecond, 5, 10 * time.Millisecond
	began, notBefore := time.Now(), l.upkeepAt
	if timeTo(nextWork) < step || began.Before(l.asker.expectedBy(0)) {
		notBefore = notBefore.Add(longestRest)
	}
	if began.Before(notBefore) && !l.store.ledger.Pressed() {
		return ceilMs(notBefore)
	}
	for l.store.ledger.Upkeep(nowMs()) {
		if took := time.Since(began); took > slice {
			l.upkeepAt = time.Now().Add(min(restPerWork*took, longestRest))
			return 0
		}
	}
	if l.upkeepAt = began; l.store.ledger.AwaitsDisk() {
		return nowMs() + diskPollMs
	}
	return partition.Never
}

// serveHauls reads what has been fetched, each haul for up to slice.
func (l *loop) serveHauls(slice time.Duration) (wakeAt int64) {
	wakeAt = partition.Never
	l.hauls = slices.DeleteFunc(l.hauls, func(h haul) bool {
		for until := time.Now().Add(slice); !h.blocked(); {
			if !h.Serve() {
				return true
			}
			if time.Now().After(until) {
				wakeAt = 0
				return false
			}
		}
		wakeAt = min(wakeAt, nowMs()+diskPollMs)
		return false
	})
	return wakeAt
}

func (l *loop) advanceTopics(slice time.Duration) (wakeAt int64) {
	wakeAt = partition.Never
	for _, t := range l.topics {
		for until := time.Now().Add(slice); t.Advance(nowMs()); {
			if time.Now().After(until) {
				wakeAt = 0
				break
			}
		}
		l.tendListener(t)
	}
	return wakeAt
}

// chores is the work that goes by the clock.
func (l *loop) chores() {
	if l.store.ledger != nil {
		l.resumeClaims()
		l.survey()
	}
	l.noteProblems()
	l.publish()
}

// shutDown hands the partitions over before it sees to the disk, so that their
// deliveries pause for as short a time as can be.
func (l *loop) shutDown() {
	if l.fatal == nil && l.store.ledger != nil {
		l.commitLastCheckpoints()
	}
	l.stop()
	l.status.Store(&Status{Waiting: "the relay is stopping"})
	l.member.leave(l.admin, l.config.Group)
	for _, t := range l.topics {
		l.dropTopic(t)
	}
	l.reader.Close()
	l.writers.Close()
	l.asker.client.Close()
	l.admin.Close()
	l.closeStore()
}
