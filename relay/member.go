package relay

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/connect"
)

// member is the relay's place in the group. Its client only shares out the
// partitions and fetches nothing, so reading can start, stop and move at will.
type member struct {
	client     *kgo.Client
	instanceID string
	assigned   map[string]map[int32]bool
	joined     bool
	everJoined bool
	fenced     bool
}

func (l *loop) joinGroup() (*member, error) {
	m := &member{instanceID: l.config.Group + "-" + l.dir.identity, assigned: map[string]map[int32]bool{}}
	// A callback returns only when the loop has acted on it, and so between transactions.
	onLoop := func(change func(map[string][]int32)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			done := make(chan struct{})
			l.post(func() {
				change(partitions)
				l.reconcile()
				close(done)
			})
			select {
			case <-done:
			case <-l.ctx.Done():
			}
		}
	}
	client, err := kgo.NewClient(slices.Concat(l.connect, []kgo.Opt{
		kgo.ConsumerGroup(l.config.Group), kgo.InstanceID(m.instanceID), kgo.DisableAutoCommit(),
		kgo.ConsumeRegex(), kgo.ConsumeTopics("^" + regexp.QuoteMeta(l.config.Prefix) + ".+$"),
		kgo.Balancers(kgo.CooperativeStickyBalancer()),
		// A heartbeat is how a member learns that another has left.
		kgo.SessionTimeout(l.config.SessionTimeout), kgo.HeartbeatInterval(min(500*time.Millisecond, l.config.SessionTimeout/4)),
		kgo.MetadataMaxAge(30 * time.Second),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
		kgo.OnPartitionsAssigned(onLoop(l.assigned)), kgo.OnPartitionsRevoked(onLoop(l.revoked)), kgo.OnPartitionsLost(onLoop(l.lost)),
	})...)
	if err != nil {
		return nil, err
	}
	m.client = client
	go func() {
		for l.ctx.Err() == nil {
			client.PollFetches(l.ctx).EachError(func(_ string, _ int32, err error) {
				if session, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
					l.post(func() { l.groupFailed(session.Err) })
				}
			})
		}
	}()
	return m, nil
}

func (l *loop) assigned(partitions map[string][]int32) {
	m := l.member
	m.joined, m.everJoined = true, true
	for name, numbers := range partitions {
		if m.assigned[name] == nil {
			m.assigned[name] = map[int32]bool{}
		}
		for _, number := range numbers {
			m.assigned[name][number] = true
		}
		l.log.Info("gained partitions", "topic", name, "partitions", slices.Sorted(slices.Values(numbers)))
	}
}

func (l *loop) revoked(partitions map[string][]int32) {
	m := l.member
	for name, numbers := range partitions {
		for _, number := range numbers {
			delete(m.assigned[name], number)
		}
		if len(m.assigned[name]) == 0 {
			delete(m.assigned, name)
		}
		l.log.Info("gave up partitions", "topic", name, "partitions", slices.Sorted(slices.Values(numbers)))
	}
}

func (l *loop) lost(map[string][]int32) {
	if len(l.member.assigned) > 0 {
		l.log.Warn("lost its place in the group, and will join again")
	}
	l.member.joined = false
	clear(l.member.assigned)
}

func (l *loop) groupFailed(err error) {
	switch m := l.member; {
	case errors.Is(err, kerr.FencedInstanceID):
		m.fenced = true
		l.fatal = fmt.Errorf("another relay joined the group with this one's identity, so it runs on a copy of %s; give each relay a data directory of its own", l.dir.path)
	case errors.Is(err, kerr.InvalidSessionTimeout):
		l.fatal = fmt.Errorf("the brokers refuse a --session-timeout of %s; choose one between their group.min.session.timeout.ms and group.max.session.timeout.ms", l.config.SessionTimeout)
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		l.fatal = fmt.Errorf("the group %s has members that are not relays; choose another --group", l.config.Group)
	case errors.Is(err, kerr.GroupAuthorizationFailed) && !m.everJoined:
		l.fatal = errors.New(connect.Describe(err))
	case !errors.Is(err, kerr.UnknownMemberID) && !errors.Is(err, kerr.IllegalGeneration):
		l.problems.raise(ProblemKafka, "", "group", 6*time.Second, "the relay cannot join its group: "+connect.Describe(err))
	}
}

// leave ends the membership. A static member's client does not, as it expects to
// be back; but then its partitions would wait for the session to time out.
func (m *member) leave(admin *kgo.Client, group string) {
	id, _ := m.client.GroupMetadata()
	m.client.Close()
	if m.fenced || id == "" && !m.everJoined {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.Members = group, []kmsg.LeaveGroupRequestMember{{MemberID: id, InstanceID: &m.instanceID}}
	_, _ = request.RequestWith(ctx, admin) // failing that, the session times out
}
