package engine

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// topic is a served delay topic of which some partitions are assigned here.
type topic struct {
	*partition.Topic
	claims    []*claim // by number
	counters  *counters
	scans     [2]idScan
	rate      *rate.Limiter // nil without a limit
	perSecond float64       // that limit, for the whole group
	holds     map[int32]hold
	siblings  map[int32]*sibling
}

func (t *topic) partition(number int32) catalog.TopicPartition {
	return catalog.TopicPartition{Topic: t.Name, Partition: number}
}

func (t *topic) claimAt(number int32) (int, bool) {
	return slices.BinarySearchFunc(t.claims, number, func(c *claim, number int32) int { return cmp.Compare(c.tp.Partition, number) })
}

// claim returns nil for a partition that is not assigned here.
func (t *topic) claim(number int32) *claim {
	if at, ok := t.claimAt(number); ok {
		return t.claims[at]
	}
	return nil
}

// active lists the claims that are no standbys.
func (t *topic) active() []*claim {
	return slices.DeleteFunc(slices.Clone(t.claims), func(c *claim) bool { return c.role != partition.Active })
}

// claims lists those of all topics, in order.
func (e *Engine) claims() iter.Seq[*claim] {
	return func(yield func(*claim) bool) {
		for _, t := range e.topics {
			for _, c := range t.claims {
				if !yield(c) {
					return
				}
			}
		}
	}
}

func (e *Engine) topicAt(name string) (int, bool) {
	return slices.BinarySearchFunc(e.topics, name, func(t *topic, name string) int { return cmp.Compare(t.Name, name) })
}

// topic returns nil for one that is not served here.
func (e *Engine) topic(name string) *topic {
	if at, ok := e.topicAt(name); ok {
		return e.topics[at]
	}
	return nil
}

func (e *Engine) catalogRefreshed(event *CatalogRefreshed) {
	if event.Err != nil {
		e.raise(ProblemKafka, "", "topics", 6*time.Second, "the relay cannot list the topics: "+connect.Describe(event.Err))
		return
	}
	e.resolve(ProblemKafka, "", "topics")
	e.catalog, e.catalogAt = event.Catalog, e.now.Uptime
	e.topicNames = make(map[[16]byte]string, len(e.catalog.Topics))
	for name, t := range e.catalog.Topics {
		e.topicNames[t.ID] = name
	}
	e.targets.review(e.catalog, e.now.Uptime)
	e.reconcile()
	for c := range e.claims() {
		c.Retry()
	}
}

// reconcile makes the claims match the assignment and the catalog.
func (e *Engine) reconcile() {
	roles, assigned := e.roles(), map[string][]int32{}
	if e.store.open != nil {
		assigned = catalog.ByTopic(slices.Collect(maps.Keys(roles)))
	}
	e.topics = slices.DeleteFunc(e.topics, func(t *topic) bool {
		facts := e.catalog.Topics[t.Name]
		recreated := facts != nil && facts.ID != t.ID
		gone := facts == nil || recreated || facts.State == catalog.Refused || len(assigned[t.Name]) == 0
		t.claims = slices.DeleteFunc(t.claims, func(c *claim) bool {
			role, kept := roles[c.tp]
			if gone || !kept {
				e.suspend(c, 0)
				return true
			}
			e.setRole(c, role)
			return false
		})
		if gone {
			e.stopScan(t, partition.MainScan)
			e.stopScan(t, partition.Backfill)
			t.counters.takeSuperseded(t)
		}
		if recreated && e.store.open != nil {
			e.log.Warn("the delay topic was deleted and created again; what was pending in it is gone", "topic", t.Name)
			e.store.open.Forget(func(p *partition.Partition) bool { return p.TopicID() == t.ID })
		}
		return gone
	})
	for _, name := range slices.Sorted(maps.Keys(assigned)) {
		switch facts := e.catalog.Topics[name]; {
		case facts == nil && e.since(e.catalogAt) > 50*time.Millisecond:
			e.refreshCatalog()
		case facts != nil && facts.State == catalog.Served:
			e.updateTopic(facts, assigned[name], roles)
		}
	}
}

func (e *Engine) updateTopic(facts *catalog.Topic, assigned []int32, roles map[catalog.TopicPartition]partition.Role) {
	at, known := e.topicAt(facts.Name)
	if !known {
		e.topics = slices.Insert(e.topics, at, &topic{
			Topic: e.store.open.NewTopic(facts.Name, facts.ID, 0, partition.Policy{}), counters: e.countersOf(facts.Name), holds: map[int32]hold{}, siblings: map[int32]*sibling{},
		})
	}
	t := e.topics[at]
	t.Policy = e.policyOf(facts)
	t.Grow(int32(len(facts.Partitions)))
	slices.Sort(assigned)
	for _, number := range assigned {
		if at, claimed := t.claimAt(number); !claimed && number < t.Partitions() {
			t.claims = slices.Insert(t.claims, at, &claim{Partition: t.Partition(number), topic: t, tp: t.partition(number), role: roles[t.partition(number)]})
		}
	}
}

func (e *Engine) policyOf(facts *catalog.Topic) partition.Policy {
	s := &e.settings
	defaultDelay, hasDefault := s.Rules.DefaultDelays[facts.Name]
	return partition.Policy{
		Target:         s.Rules.Target(facts.Name),
		DefaultDelayMs: (defaultDelay + time.Millisecond - 1).Milliseconds(), HasDefaultDelay: hasDefault,
		ProducerTimestamps: s.ProducerTimestamps,
		StepAside:          len(s.Rules.AllowTargets) > 0, RetryForMs: s.RetryFor.Milliseconds(),
		RetentionMs: facts.RetentionMs, RetentionBytes: facts.RetentionBytes, MaxBatchBytes: facts.MaxBatchBytes,
		Transactional: s.Transactional, MixedGroup: e.member.assignment == nil,
	}
}

// advanceTopics reports whether there is more to do at once. Only a few topics a
// step may have long work, each in turn.
func (e *Engine) advanceTopics() (busy bool) {
	const maxBusy = 4
	working := 0
	for i := range e.topics {
		t := e.topics[(e.turn+i)%len(e.topics)]
		if working < maxBusy || t.ClockSteppedBack(e.nowMs) {
			if t.Advance(e.nowMs) {
				working++
			}
		}
		e.tendScan(t, partition.MainScan)
		e.tendScan(t, partition.Backfill)
		for _, c := range t.claims {
			if c.resumed && c.Stale() {
				e.suspend(c, 0)
			}
			e.tendReload(c)
			e.tendLookout(c)
		}
		e.tendRate(t)
	}
	e.turn += working
	return working > 0
}
