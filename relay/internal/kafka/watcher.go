package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
)

// WatcherConfig tells a [Watcher] which topics matter, and what it may do to them.
type WatcherConfig struct {
	Client  *kgo.Client
	Connect []kgo.Opt // for a client of its own
	Logger  *slog.Logger

	Group, Prefix, DeadLetterTopic string
	// Named reports whether a setting names a topic: a prefixed one as a delay
	// topic, or any other as an allowed target.
	Named func(topic string) bool
	// Stamp has delay topics set to take the broker's timestamps.
	Stamp    bool
	Interval time.Duration
}

// Watcher makes catalogs. It also prepares what the relay needs: the dead-letter
// topic, and the timestamp setting of delay topics.
type Watcher struct {
	WatcherConfig
	requests chan struct{}

	mu     sync.Mutex
	wanted map[string]bool

	last  *catalog.Catalog
	notes map[[16]byte]*note
}

// NewWatcher returns a watcher that has not run yet.
func NewWatcher(settings WatcherConfig) *Watcher {
	return &Watcher{WatcherConfig: settings, requests: make(chan struct{}, 1), wanted: map[string]bool{}, notes: map[[16]byte]*note{}}
}

// Refresh asks for a refresh that begins soon, and no earlier than now.
func (w *Watcher) Refresh() {
	select {
	case w.requests <- struct{}{}:
	default:
	}
}

// Want has the next refresh ask for a missing topic as a producer would, so that a
// broker that creates topics on first use creates it.
func (w *Watcher) Want(topic string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted[topic] = true
}

// Run publishes a catalog, or why there is none, at every interval and on
// request, until ctx ends.
func (w *Watcher) Run(ctx context.Context, publish func(*catalog.Catalog, error)) {
	const shortestGap, hurriedGap, timeout = 100 * time.Millisecond, 400 * time.Millisecond, 5 * time.Second
	for {
		began := time.Now()
		refreshCtx, cancel := context.WithTimeout(ctx, timeout)
		c, err := w.refresh(refreshCtx)
		cancel()
		if ctx.Err() != nil {
			return
		}
		publish(c, err)

		interval := w.Interval
		if err != nil || w.expectsRecords() {
			interval = min(interval, hurriedGap)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		case <-w.requests:
			// A refresh at a large cluster is slow and costly, so it is repeated less eagerly.
			time.Sleep(min(max(shortestGap-time.Since(began), time.Since(began)), hurriedGap))
		}
	}
}

func (w *Watcher) refresh(ctx context.Context) (*catalog.Catalog, error) {
	c := &catalog.Catalog{At: time.Now().UnixMilli(), Topics: map[string]*catalog.Topic{}, Forbidden: map[string]bool{}}
	w.mu.Lock()
	wanted := w.wanted
	w.wanted = map[string]bool{}
	w.mu.Unlock()

	if err := w.list(ctx, c); err != nil {
		return nil, err
	}
	if c.Topics[w.DeadLetterTopic] == nil {
		if w.last == nil || w.last.DeadLetterErr == nil || wanted[w.DeadLetterTopic] {
			c.DeadLetterErr = w.createDeadLetterTopic(ctx)
			if c.DeadLetterErr == nil {
				w.Refresh()
			}
		} else {
			c.DeadLetterErr = w.last.DeadLetterErr
		}
	}
	maps.DeleteFunc(wanted, func(name string, _ bool) bool { return c.Topics[name] != nil || name == w.DeadLetterTopic })
	if err := errors.Join(w.askFor(ctx, c, slices.Collect(maps.Keys(wanted))), w.describe(ctx, c)); err != nil {
		return nil, err
	}
	if err := w.judge(ctx, c); err != nil {
		return nil, err
	}
	w.last = c
	return c, nil
}

// list asks for every topic. One that the relay may not see is simply left out,
// where naming it would be an error.
func (w *Watcher) list(ctx context.Context, c *catalog.Catalog) error {
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	response, err := request.RequestWith(ctx, w.Client)
	if err != nil {
		return err
	}
	exists := make(map[string]bool, len(response.Topics))
	for _, t := range response.Topics {
		exists[*t.Topic] = true
	}
	for _, t := range response.Topics {
		name := *t.Topic
		delay := len(name) > len(w.Prefix) && strings.HasPrefix(name, w.Prefix)
		if len(t.Partitions) > 0 && (delay || exists[w.Prefix+name] || name == w.DeadLetterTopic || w.Named(name)) {
			c.Topics[name] = catalog.NewTopic(t)
			if delay {
				c.Topics[name].State = catalog.Undecided
			}
		}
	}
	return nil
}

func (w *Watcher) askFor(ctx context.Context, c *catalog.Catalog, missing []string) error {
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
			c.Topics[*t.Topic] = catalog.NewTopic(t)
		}
	}
	return nil
}

// Metadata asks for some topics. With create, the broker may create them.
func Metadata(ctx context.Context, client *kgo.Client, topics []string, create bool) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation, request.IncludeTopicAuthorizedOperations = create, true
	for _, name := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request.RequestWith(ctx, client)
}

func (w *Watcher) describe(ctx context.Context, c *catalog.Catalog) error {
	if len(c.Topics) == 0 {
		return nil
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	for name, t := range c.Topics {
		t.ConfigErr = kerr.UnknownTopicOrPartition // until it is answered for
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: catalog.ConfigNames,
		})
	}
	response, err := request.RequestWith(ctx, w.Client)
	if err != nil {
		return err
	}
	for _, resource := range response.Resources {
		t := c.Topics[resource.ResourceName]
		t.ConfigErr = kerr.ErrorForCode(resource.ErrorCode)
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				t.Set(setting.Name, *setting.Value)
			}
		}
	}
	return nil
}

func (w *Watcher) createDeadLetterTopic(ctx context.Context) error {
	const brokersDefault = -1
	_, err := kadm.NewClient(w.Client).CreateTopic(ctx, brokersDefault, brokersDefault, map[string]*string{
		"cleanup.policy": new("delete"), "retention.ms": new("-1"), "retention.bytes": new("-1"),
		// A dead letter is larger than its record, and must never be refused.
		"max.message.bytes": new(fmt.Sprint(32 << 20)),
	}, w.DeadLetterTopic)
	if err == nil {
		w.Logger.Info("created the dead-letter topic", "topic", w.DeadLetterTopic)
	}
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}
