// Package group keeps a relay's membership of its consumer group.
package group

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

// Config says which group to join, and as whom.
type Config struct {
	Connect []kgo.Opt
	Admin   *kgo.Client // for leaving
	Group   string
	// InstanceID makes the membership static, so that a relay that restarts takes
	// its own place.
	InstanceID     string
	Rules          catalog.Rules
	SessionTimeout time.Duration
}

// Change is some partitions that a member gains or gives up.
type Change struct {
	Generation kafka.Generation
	Partitions []catalog.TopicPartition
	// Assignment is the member's latest, or nil while the group has another assignor.
	Assignment *Assignment
}

// Listener is told what happens to one membership, from the client's goroutines.
// The context ends with the membership.
type Listener struct {
	Assigned func(Change)
	// Revoking returns once nothing more will be committed for the partitions.
	Revoking func(ctx context.Context, change Change, lost bool)
	Failed   func(error)
}

// Member joins and leaves the group. Its client only shares out the partitions and
// fetches nothing, so reading can start, stop and move at will. It is safe for any
// goroutine, and only Close waits.
type Member struct {
	config Config
	client atomic.Pointer[kgo.Client]
	report atomic.Pointer[Report]
	fenced atomic.Bool

	mu   sync.Mutex
	end  context.CancelFunc // of the membership
	done chan struct{}      // closed once all that was asked for has been done
}

// NewMember returns one that has not joined.
func NewMember(config Config) *Member {
	m := &Member{config: config, end: func() {}, done: make(chan struct{})}
	close(m.done)
	return m
}

// inTurn runs work in the background, after all earlier work. The caller holds the lock.
func (m *Member) inTurn(work func()) {
	earlier, done := m.done, make(chan struct{})
	m.done = done
	go func() {
		defer close(done)
		<-earlier
		work()
	}()
}

// Join starts a membership, which lasts through any failure until Leave.
func (m *Member) Join(listener Listener) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var ctx context.Context
	ctx, m.end = context.WithCancel(context.Background())
	m.inTurn(func() {
		client, err := kgo.NewClient(m.options(ctx, listener)...)
		if err != nil {
			listener.Failed(err)
			return
		}
		m.client.Store(client)
		go m.poll(ctx, client, listener)
	})
}

func (m *Member) options(ctx context.Context, listener Listener) []kgo.Opt {
	c := &m.config
	own := &balancer{report: &m.report}
	change := func(client *kgo.Client, partitions map[string][]int32) Change {
		return Change{generationOf(client), flatten(partitions), own.assignment.Load()}
	}
	revoking := func(lost bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
			if ctx.Err() == nil {
				listener.Revoking(ctx, change(client, partitions), lost)
			}
		}
	}
	include, exclude := c.Rules.Subscription()
	return slices.Concat(c.Connect, []kgo.Opt{
		kgo.ConsumerGroup(c.Group), kgo.InstanceID(c.InstanceID), kgo.DisableAutoCommit(),
		kgo.ConsumeRegex(), kgo.ConsumeTopics(include...), kgo.ConsumeExcludeTopics(exclude...),
		kgo.Balancers(own, stickyBalancer{kgo.CooperativeStickyBalancer(), own}),
		// A heartbeat is how a member learns that another has left.
		kgo.SessionTimeout(c.SessionTimeout), kgo.HeartbeatInterval(min(250*time.Millisecond, c.SessionTimeout/4)),
		kgo.MetadataMaxAge(30 * time.Second),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
		kgo.OnPartitionsAssigned(func(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
			listener.Assigned(change(client, partitions))
		}),
		kgo.OnPartitionsRevoked(revoking(false)), kgo.OnPartitionsLost(revoking(true)),
	})
}

// poll is how the client reports that it cannot join.
func (m *Member) poll(ctx context.Context, client *kgo.Client, listener Listener) {
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachError(func(_ string, _ int32, err error) {
			session, ok := errors.AsType[*kgo.ErrGroupSession](err)
			if !ok || errors.Is(session.Err, kerr.UnknownMemberID) || errors.Is(session.Err, kerr.IllegalGeneration) {
				return // it merely joins again
			}
			if errors.Is(session.Err, kerr.FencedInstanceID) {
				m.fenced.Store(true)
			}
			listener.Failed(session.Err)
		})
	}
}

// Publish replaces what the member tells the assignor when it joins. The first must
// come before [Member.Join].
func (m *Member) Publish(report *Report, rebalance bool) {
	m.report.Store(report)
	if client := m.client.Load(); client != nil && rebalance {
		client.ForceRebalance()
	}
}

// Generation returns the member's as of now. Its id is empty outside the group.
func (m *Member) Generation() kafka.Generation {
	if client := m.client.Load(); client != nil {
		return generationOf(client)
	}
	return kafka.Generation{}
}

func generationOf(client *kgo.Client) (g kafka.Generation) {
	g.MemberID, g.Number = client.GroupMetadata()
	return g
}

func flatten(partitions map[string][]int32) (all []catalog.TopicPartition) {
	for name, numbers := range partitions {
		for _, number := range numbers {
			all = append(all, catalog.TopicPartition{Topic: name, Partition: number})
		}
	}
	return all
}

// TopicsChanged has the client notice at once a delay topic that is new, has grown,
// or was created again.
func (m *Member) TopicsChanged(last, next *catalog.Catalog) {
	client := m.client.Load()
	for name, t := range next.Topics {
		switch before := last.Topics[name]; {
		case client == nil || t.State == catalog.Plain || t.SameShape(before):
		case before != nil && before.ID != t.ID:
			go client.PurgeTopicsFromClient(name) // this waits for the listener
			fallthrough
		default:
			client.ForceMetadataRefresh()
		}
	}
}

// Leave ends the membership. A static member's client does not, as it expects to be
// back; but then its partitions would wait for the session to time out. Without a
// membership, it ends any that an earlier process has left behind.
func (m *Member) Leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.end()
	m.inTurn(func() {
		id := m.Generation().MemberID
		if client := m.client.Swap(nil); client != nil {
			client.Close()
		}
		if m.fenced.Load() {
			return // the place is another relay's
		}
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		request := kmsg.NewPtrLeaveGroupRequest()
		request.Group, request.Members = m.config.Group, []kmsg.LeaveGroupRequestMember{{MemberID: id, InstanceID: &m.config.InstanceID}}
		_, _ = request.RequestWith(ctx, m.config.Admin) // failing that, the session times out
	})
}

// Close leaves the group, and waits for that.
func (m *Member) Close() {
	m.Leave()
	m.mu.Lock()
	done := m.done
	m.mu.Unlock()
	<-done
}
