package relay

import (
	"errors"
	"maps"
	"math"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// topic is a served delay topic of which some partitions are assigned here.
type topic struct {
	*partition.Topic
	claims   map[int32]*claim
	tally    *tally
	listener listener
	rate     *rate.Limiter // nil without --rate
	holds    map[int32]hold
}

func (l *loop) watchTopics() {
	c := &l.config
	l.watcher = kafka.NewWatcher(kafka.WatcherConfig{
		Client: l.admin, Connect: l.connect, Logger: l.log,
		Group: c.Group, Rules: c.TopicRules(), SetLogAppendTime: c.Timestamps == BrokerTimestamps, Interval: c.DiscoveryInterval,
	})
	go l.watcher.Run(l.ctx, func(next *catalog.Catalog, err error) {
		l.post(func() {
			if errors.Is(err, kafka.ErrNoTopicIDs) {
				l.fatal = err
				return
			} else if err != nil {
				l.problems.raise(ProblemKafka, "", "topics", 6*time.Second, "the relay cannot list the topics: "+connect.Describe(err))
				return
			}
			l.problems.clear(ProblemKafka, "", "topics")
			l.adoptCatalog(next)
		})
	})
}

func (l *loop) catalogIsFresh() bool {
	return time.Since(l.catalogCame) < 2*l.config.DiscoveryInterval+time.Second
}

func (l *loop) adoptCatalog(next *catalog.Catalog) {
	last := l.catalog
	l.catalog, l.catalogCame = next, time.Now()
	l.writers.Renew(func(name string) bool {
		t := last.Topics[name]
		return t == nil || !t.SameShape(next.Topics[name])
	})

	for name, t := range next.Topics {
		switch before := last.Topics[name]; {
		case t.State == catalog.Plain || last.At == 0 || t.SameShape(before):
		case before != nil && before.ID != t.ID:
			// This calls back into the loop.
			go l.member.client.PurgeTopicsFromClient(name)
			fallthrough
		default:
			l.member.client.ForceMetadataRefresh()
		}
	}
	l.hazards.review(next)
	l.reconcile()
}

// reconcile makes the claims match the assignment and the catalog.
func (l *loop) reconcile() {
	if l.store.ledger == nil {
		return
	}
	for name, t := range l.topics {
		facts := l.catalog.Topics[name]
		if facts != nil && facts.ID != t.ID {
			l.log.Warn("the delay topic was deleted and created again; what was pending in it is gone", "topic", name)
			l.dropTopic(t)
			l.store.ledger.Forget(func(p *partition.Partition) bool { return p.TopicID == t.ID })
		} else if facts == nil || facts.State == catalog.Refused || len(l.member.assigned[name]) == 0 {
			l.dropTopic(t)
		}
	}
	for name, numbers := range l.member.assigned {
		facts := l.catalog.Topics[name]
		if facts == nil || facts.State != catalog.Served {
			if facts == nil && time.Since(l.catalogCame) > 50*time.Millisecond {
				l.watcher.Refresh()
			}
			if t := l.topics[name]; t != nil {
				l.dropUnassigned(t, numbers)
			}
			continue
		}
		l.updateTopic(facts, numbers)
	}
	l.resumeClaims()
}

func (l *loop) updateTopic(facts *catalog.Topic, assigned map[int32]bool) {
	t := l.topics[facts.Name]
	if t == nil {
		t = &topic{Topic: l.store.ledger.NewTopic(facts.Name, facts.ID, 0, partition.Policy{}), claims: map[int32]*claim{}, tally: l.tallyOf(facts.Name)}
		l.topics[facts.Name] = t
	}
	t.Policy = l.policyOf(facts)
	t.Grow(int32(len(facts.Partitions)))
	l.dropUnassigned(t, assigned)
	for number := range assigned {
		switch c := t.claims[number]; {
		case int(number) >= len(facts.Partitions):
		case c == nil:
			t.claims[number] = &claim{topic: t, Partition: t.Partition(number), place: catalog.TopicPartition{Topic: t.Name, Partition: number}}
		default:
			c.Retry()
		}
	}

	if perSecond, limited := l.config.Rates[t.Name]; limited {
		// A tenth of a second's worth may go at once, so that a slow transaction costs no throughput.
		share := perSecond * float64(len(t.claims)) / float64(t.Partitions())
		burst := 1 + int(math.Ceil(min(share/10, math.MaxInt32)))
		if t.rate == nil {
			t.rate = rate.NewLimiter(rate.Limit(share), burst)
			t.rate.AllowN(time.Now(), burst-1)
		}
		t.rate.SetLimit(rate.Limit(share))
		t.rate.SetBurst(burst)
	}
}

func (l *loop) policyOf(facts *catalog.Topic) partition.Policy {
	c := &l.config
	defaultDelay, hasDefault := c.DefaultDelays[facts.Name]
	return partition.Policy{
		Target:         strings.TrimPrefix(facts.Name, c.Prefix),
		DefaultDelayMs: (defaultDelay + time.Millisecond - 1).Milliseconds(), HasDefaultDelay: hasDefault,
		ProducerTimestamps: c.Timestamps == ProducerTimestamps,
		StepAside:          len(c.AllowTargets) > 0, RetryForMs: c.RetryFor.Milliseconds(),
		RetentionMs: facts.RetentionMs, RetentionBytes: facts.RetentionBytes,
	}
}

func (l *loop) dropUnassigned(t *topic, assigned map[int32]bool) {
	maps.DeleteFunc(t.claims, func(number int32, c *claim) bool {
		if !assigned[number] {
			l.suspend(c, 0)
		}
		return !assigned[number]
	})
}

func (l *loop) dropTopic(t *topic) {
	l.dropUnassigned(t, nil)
	t.listener.close()
	t.tally.takeSuperseded(t)
	delete(l.topics, t.Name)
}
