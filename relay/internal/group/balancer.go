package group

import (
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
)

// Protocol names the assignor to Kafka. Reports and assignments travel as JSON in
// the user data of the consumer protocol, so Kafka's own tools can show the group.
const Protocol = "kdelay"

// balancer is [Assign] as a [kgo.GroupBalancer].
type balancer struct {
	report *atomic.Pointer[Report]
	// assignment is the last that came. It is nil while the group has another protocol.
	assignment atomic.Pointer[Assignment]
}

func (*balancer) ProtocolName() string { return Protocol }
func (*balancer) IsCooperative() bool  { return true }

func (b *balancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	metadata := kmsg.NewConsumerMemberMetadata()
	metadata.Version, metadata.Topics, metadata.Generation = 3, topics, generation
	for _, topic := range slices.Sorted(maps.Keys(owned)) {
		metadata.OwnedPartitions = append(metadata.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: owned[topic]})
	}
	metadata.UserData, _ = json.Marshal(b.report.Load()) // it has nothing that JSON lacks
	return metadata.AppendTo(nil)
}

// ParseReport returns nil for user data that is no report.
func ParseReport(userData []byte) *Report {
	var report Report
	if json.Unmarshal(userData, &report) != nil || report.Settings == nil {
		return nil
	}
	return &report
}

// assignmentData is an assignment's user data.
type assignmentData struct {
	Assignment
	Standby map[string][]int32 `json:"standby"`
}

// ParseAssignment reads what a member was given. If the user data is not this
// assignor's, it has only Active.
func ParseAssignment(wire *kmsg.ConsumerMemberAssignment) Assignment {
	var data assignmentData
	if json.Unmarshal(wire.UserData, &data) != nil {
		data = assignmentData{}
	}
	assignment := data.Assignment
	assignment.Standby = flatten(data.Standby)
	for _, topic := range wire.Topics {
		assignment.Active = append(assignment.Active, flatten(map[string][]int32{topic.Topic: topic.Partitions})...)
	}
	return assignment
}

func (b *balancer) ParseSyncAssignment(raw []byte) (map[string][]int32, error) {
	wire := kmsg.NewConsumerMemberAssignment()
	if err := wire.ReadFrom(raw); err != nil && len(raw) > 0 {
		return nil, err
	}
	assignment := ParseAssignment(&wire)
	b.assignment.Store(&assignment)
	return catalog.ByTopic(assignment.Active), nil
}

func (*balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	var all subscriptions
	topics := map[string]struct{}{}
	for _, member := range members {
		s, metadata := Subscription{ID: member.MemberID}, kmsg.NewConsumerMemberMetadata()
		if metadata.ReadFrom(member.ProtocolMetadata) == nil {
			s.Topics, s.Generation, s.Report = metadata.Topics, metadata.Generation, ParseReport(metadata.UserData)
			for _, owned := range metadata.OwnedPartitions {
				s.Owned = append(s.Owned, flatten(map[string][]int32{owned.Topic: owned.Partitions})...)
			}
		}
		for _, topic := range s.Topics {
			topics[topic] = struct{}{}
		}
		all = append(all, s)
	}
	return all, topics, nil
}

type subscriptions []Subscription

func (s subscriptions) Balance(topics map[string]int32) kgo.IntoSyncAssignment {
	return assignments(Assign(s, topics))
}

type assignments map[string]Assignment

func (a assignments) IntoSyncAssignment() (all []kmsg.SyncGroupRequestGroupAssignment) {
	for id, assignment := range a {
		wire := kmsg.NewConsumerMemberAssignment()
		for topic, numbers := range catalog.ByTopic(assignment.Active) {
			wire.Topics = append(wire.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: numbers})
		}
		wire.UserData, _ = json.Marshal(assignmentData{assignment, catalog.ByTopic(assignment.Standby)}) // as for a report
		all = append(all, kmsg.SyncGroupRequestGroupAssignment{MemberID: id, MemberAssignment: wire.AppendTo(nil)})
	}
	return all
}

// stickyBalancer is the client's own, which a group falls back on while it has a
// relay of the first release. There are then no standbys, and no guard on settings.
type stickyBalancer struct {
	kgo.GroupBalancer
	own *balancer
}

func (s stickyBalancer) ParseSyncAssignment(raw []byte) (map[string][]int32, error) {
	s.own.assignment.Store(nil)
	return s.GroupBalancer.ParseSyncAssignment(raw)
}
