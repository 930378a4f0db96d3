package kafka

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
)

// requestTimeout bounds each step of a refresh.
const requestTimeout = 5 * time.Second

// The times between refreshes when there is something to wait for.
const shortestGap, hurriedGap = 100 * time.Millisecond, 400 * time.Millisecond

// WatcherConfig tells a [Watcher] which topics matter, and what it may do to them.
type WatcherConfig struct {
	Client  *kgo.Client
	Connect []kgo.Opt // for a consumer of its own
	Logger  *slog.Logger

	Group string
	Rules catalog.Rules
	// SetLogAppendTime has delay topics set to take the broker's timestamps.
	SetLogAppendTime bool
	Interval         time.Duration
}

// Watcher makes catalogs. It also prepares what the relay needs: the dead-letter
// topics, and LogAppendTime on delay topics.
type Watcher struct {
	WatcherConfig
	requests chan struct{}

	mu     sync.Mutex
	wanted map[string]bool

	// The rest belongs to the goroutine of Run.
	discoverer     Discoverer
	brokersChecked bool
	history        map[[16]byte]*topicHistory
	deadLetters    map[string]creation // of those that are missing
	unmatched      []catalog.Unmatched // those that have been logged
	// nextWithin is how soon the last refresh wants another.
	nextWithin time.Duration
}

// topicHistory is what a watcher remembers of a topic between refreshes.
type topicHistory struct {
	access   TopicAccess
	accessAt time.Time // zero until the broker has answered

	config             *catalog.Config // the last one that was described
	configFailingSince time.Time

	timestampsSetAt, timestampsSetAgainAt time.Time

	firstLookAt time.Time // for mirrored records
	mirrored    bool
}

// NewWatcher returns a watcher that has not run yet.
func NewWatcher(config WatcherConfig) *Watcher {
	return &Watcher{
		WatcherConfig: config, requests: make(chan struct{}, 1), wanted: map[string]bool{},
		discoverer: Discoverer{Client: config.Client, Connect: config.Connect, Group: config.Group, Rules: config.Rules},
	}
}

// Refresh asks for a refresh that begins soon, and no earlier than now.
func (w *Watcher) Refresh() {
	select {
	case w.requests <- struct{}{}:
	default:
	}
}

// Want says that a write to a topic was refused, by Kafka or by the catalog. The
// next refresh asks for the topic's permissions again. If the topic is missing,
// it asks as a producer would, so that a broker that creates topics on first use
// creates it.
func (w *Watcher) Want(topic string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted[topic] = true
}

func (w *Watcher) takeWanted() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	wanted := w.wanted
	w.wanted = map[string]bool{}
	return wanted
}

// Run publishes a catalog, or why there is none, at every interval and on
// request, until ctx ends. After [ErrNoTopicIDs] the relay must stop.
func (w *Watcher) Run(ctx context.Context, publish func(*catalog.Catalog, error)) {
	for {
		began := time.Now()
		w.nextWithin = w.Interval
		c, err := w.refresh(ctx)
		if ctx.Err() != nil {
			return
		}
		publish(c, err)

		interval := w.nextWithin
		if err != nil || w.discoverer.expectsRecords() {
			interval = min(interval, hurriedGap)
		} else if failing, ok := w.newestConfigFailure(c); ok {
			// Waiting as long as it has failed doubles the wait each time.
			interval = min(interval, max(failing, shortestGap))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		case <-w.requests:
			// A refresh of a large cluster is slow and costly, so it is repeated less eagerly.
			time.Sleep(min(max(shortestGap-time.Since(began), time.Since(began)), hurriedGap))
		}
	}
}

func (w *Watcher) refresh(ctx context.Context) (*catalog.Catalog, error) {
	c, wanted, err := w.list(ctx)
	if err != nil {
		return nil, err
	}
	w.describeConfigs(ctx, c)
	delayTopics, err := w.discoverer.Discover(ctx, c, 1500*time.Millisecond)
	if err != nil {
		return nil, err
	}
	for name, t := range c.Topics {
		switch {
		case t.State == catalog.Plain, t.State == catalog.Refused:
		case !t.MayRead || slices.Contains(delayTopics, t):
			t.State = w.prepare(ctx, c, t)
		case t.State == catalog.Ignored:
			c.Problems = append(c.Problems, catalog.Problem{Kind: catalog.ProblemIgnored, Topic: name, Detail: w.Rules.WhyIgnored(name)})
		}
	}
	w.ensureDeadLetterTopics(ctx, c, wanted)
	w.warnOfUnmatched(c)
	return c, nil
}

// list returns a catalog with the topics' partitions and permissions, and the
// topics that were wanted.
func (w *Watcher) list(ctx context.Context) (*catalog.Catalog, map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !w.brokersChecked {
		if err := RequireTopicIDs(ctx, w.Client); err != nil {
			return nil, nil, err
		}
		w.brokersChecked = true
	}
	c, err := ListTopics(ctx, w.Client, w.Rules)
	if err != nil {
		return nil, nil, err
	}
	wanted := w.takeWanted()
	if err := w.askForMissing(ctx, c, wanted); err != nil {
		return nil, nil, err
	}
	history := make(map[[16]byte]*topicHistory, len(c.Topics))
	for name, t := range c.Topics {
		if history[t.ID] = w.history[t.ID]; history[t.ID] == nil {
			history[t.ID] = new(topicHistory)
		}
		if wanted[name] {
			history[t.ID].accessAt = time.Time{}
		}
	}
	w.history = history
	return c, wanted, w.describeAccess(ctx, c)
}

func (w *Watcher) askForMissing(ctx context.Context, c *catalog.Catalog, wanted map[string]bool) error {
	var missing []string
	deadLetters := w.deadLetterTopics(c, func(t *catalog.Topic) bool { return t.State != catalog.Plain })
	for name := range wanted {
		// Created on first use, a dead-letter topic would have the wrong retention.
		if c.Topics[name] == nil && deadLetters[name] == nil && !w.Rules.IsDeadLetterTopic(name) {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	response, err := Metadata(ctx, w.Client, missing, true)
	if err != nil {
		return err
	}
	for _, t := range response.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			c.Forbidden[*t.Topic] = true
		case err == nil && len(t.Partitions) > 0:
			c.Topics[*t.Topic] = NewTopic(t)
		}
	}
	return nil
}

// describeAccess fills in the permissions, and asks only for those that are out
// of date. A revoked one shows as a refused write, but nothing shows a new
// grant, so a missing one is asked for sooner.
func (w *Watcher) describeAccess(ctx context.Context, c *catalog.Catalog) error {
	const grantedFor, deniedFor = 10 * time.Minute, 15 * time.Second
	var stale []string
	for name, t := range c.Topics {
		h := w.history[t.ID]
		denied := h.access.Lacks(acl.Write) || t.State != catalog.Plain && h.access.Lacks(acl.Read)
		if age := time.Since(h.accessAt); age > grantedFor || denied && age > deniedFor {
			stale = append(stale, name)
		}
	}
	answers, err := DescribeAccess(ctx, w.Client, stale...)
	if err != nil {
		return err
	}
	for name, t := range c.Topics {
		h := w.history[t.ID]
		// The broker that was asked may not have heard of a new topic yet.
		if access := answers[name]; len(access.Partitions) > 0 || access.Hidden() {
			h.access, h.accessAt = access, time.Now()
		}
		if h.access.Topic != nil {
			t.MayRead, t.MayWrite = !h.access.Lacks(acl.Read), !h.access.Lacks(acl.Write)
		}
	}
	return nil
}

// warnOfUnmatched logs each once. It raises no problem, since a setting may well
// come before its topic.
func (w *Watcher) warnOfUnmatched(c *catalog.Catalog) {
	unmatched := w.Rules.Unmatched(c)
	for _, setting := range unmatched {
		if !slices.Contains(w.unmatched, setting) {
			w.Logger.Warn(setting.Detail, "topic", setting.Topic)
		}
	}
	w.unmatched = unmatched
}
