package group

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
)

func balancerWith(report *Report) *balancer {
	b := &balancer{report: new(atomic.Pointer[Report])}
	b.report.Store(report)
	return b
}

func TestAReportSurvivesTheWire(t *testing.T) {
	report := &Report{
		Host: "relay-0", Version: "v1.2.3", Process: math.MaxUint64, Settings: Settings{"rate": `"订单"=5`}, Served: time.Hour,
		Warm: true, Failing: true, Standbys: 2, MaxStandbys: new(0), Copies: map[string]map[int32]Progress{"t": {0: CaughtUp, 11: Partial}},
	}
	owned := map[string][]int32{"t": {0, 3}}
	b := balancerWith(report)

	got, topics, err := b.MemberBalancer([]kmsg.JoinGroupResponseMember{{MemberID: "a", ProtocolMetadata: b.JoinGroupMetadata([]string{"t", "u"}, owned, 7)}})

	want := subscriptions{{ID: "a", Topics: []string{"t", "u"}, Owned: flatten(owned), Generation: 7, Report: report}}
	if err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(slices.Sorted(maps.Keys(topics)), want[0].Topics) {
		t.Errorf("the leader reads %+v on %v (%v), want %+v", got, topics, err, want)
	}
}

func TestAnAssignmentSurvivesTheWire(t *testing.T) {
	want := Assignment{
		Process: math.MaxUint64, Settings: oldSettings, Served: time.Hour,
		Active: flatten(map[string][]int32{"t": {0, 2}}), Standby: flatten(map[string][]int32{"u": {1, 3}}),
	}
	b := balancerWith(nil)

	owned, err := b.ParseSyncAssignment(assignments{"a": want}.IntoSyncAssignment()[0].MemberAssignment)

	if got := b.assignment.Load(); err != nil || !reflect.DeepEqual(got, &want) || !reflect.DeepEqual(owned, catalog.ByTopic(want.Active)) {
		t.Errorf("the member reads %+v and owns %v (%v), want %+v", got, owned, err, want)
	}
}

func TestMetadataThatIsNoReportDoesNotBreakTheLeader(t *testing.T) {
	topics := []string{"t"}
	withUserData := func(data string) []byte {
		return (&kmsg.ConsumerMemberMetadata{Topics: topics, UserData: []byte(data)}).AppendTo(nil)
	}
	b := balancerWith(&Report{Settings: oldSettings})
	own := b.JoinGroupMetadata(topics, nil, 1)
	for name, metadata := range map[string][]byte{
		"the first release's": kgo.CooperativeStickyBalancer().JoinGroupMetadata(topics, nil, 1),
		"none":                nil,
		"cut short":           own[:len(own)/2],
		"null":                withUserData("null"),
		"without settings":    withUserData("{}"),
		"of another type":     withUserData(`{"settings":{"rate":"500"},"copies":[]}`),
	} {
		leader, _, err := b.MemberBalancer([]kmsg.JoinGroupResponseMember{{MemberID: "a", ProtocolMetadata: metadata}, {MemberID: "b", ProtocolMetadata: own}})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		owned := map[string]int{}
		for _, given := range leader.(subscriptions).Balance(map[string]int32{"t": 4}).IntoSyncAssignment() {
			partitions, err := b.ParseSyncAssignment(given.MemberAssignment)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			owned[given.MemberID] = len(partitions["t"])
		}
		if want := map[string]int{"a": 0, "b": 4}; !maps.Equal(owned, want) {
			t.Errorf("%s: the members own %v, want %v", name, owned, want)
		}
	}
}
