package main

import (
	"encoding/json"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/cmd/kdelay/embedded"
)

// describedMember owns those partitions of delay-orders.
func describedMember(id, report, assignment string, owned ...int32) kmsg.DescribeGroupsResponseGroupMember {
	metadata := kmsg.ConsumerMemberMetadata{Version: 3, UserData: []byte(report)}
	assigned := kmsg.ConsumerMemberAssignment{UserData: []byte(assignment), Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "delay-orders", Partitions: owned}}}
	return kmsg.DescribeGroupsResponseGroupMember{
		MemberID: id + "-1", InstanceID: &id, ClientHost: "/192.0.2.7",
		ProtocolMetadata: metadata.AppendTo(nil), MemberAssignment: assigned.AppendTo(nil),
	}
}

func describedGroup(state, protocol string, members ...kmsg.DescribeGroupsResponseGroupMember) kmsg.DescribeGroupsResponseGroup {
	return kmsg.DescribeGroupsResponseGroup{Group: "kdelay", State: state, ProtocolType: "consumer", Protocol: protocol, Members: members}
}

// statusOf starts a broker that describes the group with each answer in turn, and
// keeps to the last. It returns a function that gives all that status prints, with
// one space between columns.
func statusOf(t *testing.T, answers ...kmsg.DescribeGroupsResponseGroup) func(args ...string) string {
	broker, err := embedded.Start(kfake.NumBrokers(1), kfake.SeedTopics(4, "delay-orders", "delay-mail"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Close)
	var asked atomic.Int64
	broker.ControlKey(kmsg.DescribeGroups.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
		response.Groups = append(response.Groups, answers[min(int(asked.Add(1)), len(answers))-1])
		return response, nil, true
	})
	return func(args ...string) string {
		t.Helper()
		var out strings.Builder
		root := rootCommand()
		root.Writer, root.ErrWriter = &out, &out
		if err := root.Run(t.Context(), append([]string{"kdelay", "status", "-b", broker.ListenAddrs()[0]}, args...)); err != nil {
			t.Fatal(err)
		}
		if !printable(strings.ReplaceAll(out.String(), "\n", "")) {
			t.Errorf("this acts on a terminal: %q", out.String())
		}
		if json.Valid([]byte(out.String())) {
			return strings.Join(strings.Fields(out.String()), "")
		}
		return regexp.MustCompile(" +").ReplaceAllString(out.String(), " ")
	}
}

func expectParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestStatusListsEachRelay(t *testing.T) {
	const settings = `"settings":{"rate":"delay-orders=500","retry-for":"1h"}`
	status := statusOf(t, describedGroup("PreparingRebalance", "", describedMember("a", "", "")), describedGroup("Stable", "kdelay",
		describedMember("a", `{"host":"kdelay-0","version":"v2",`+settings+`}`, `{`+settings+`,"standby":{"delay-mail":[1]}}`, 2, 0, 1),
		describedMember("b", `{"host":"laptop","version":"v3","failing":true,"settings":{"retry-for":"1h"}}`, `{`+settings+`,"standby":{"delay-orders":[1,0]}}`),
		describedMember("c", "\x00\x01", `{`+settings+`}`, 3),
		kmsg.DescribeGroupsResponseGroupMember{MemberID: "d-1", ClientHost: "/192.0.2.8", ProtocolMetadata: []byte{0xff}, MemberAssignment: []byte{0xff}},
	))
	expectParts(t, status(), `

RELAY HOST VERSION PARTITIONS STANDBYS NOTE
c 192.0.2.7 - 1 0 no report
d-1 192.0.2.8 - 0 0 no report
a kdelay-0 v2 3 1
b laptop v3 0 2 could not write to Kafka when it last joined; --rate is unset, the group's is delay-orders=500

Group kdelay has 4 relays.
A relay with other settings`)
	expectParts(t, status("mail"), "a kdelay-0 v2 0 1\n")
	expectParts(t, status("--format", "json"), `"relays":4,`, `"protocol":"kdelay","rebalancing":false,`,
		`{"id":"a","host":"kdelay-0","address":"192.0.2.7","version":"v2","partitions":{"delay-orders":[0,1,2]},"standbys":{"delay-mail":[1]}}`,
		`"partitions":{},"standbys":{"delay-orders":[0,1]},"failing":true,"other_settings":[{"flag":"--rate","value":"","group_value":"delay-orders=500"}]}`)
}

func TestStatusOfAGroupThatFellBack(t *testing.T) {
	status := statusOf(t, describedGroup("Stable", "cooperative-sticky", describedMember("a", "\x00\x00\x00\x00", "", 0, 1)))
	expectParts(t, status(), "a 192.0.2.7 - 2 0 no report\n", "uses the assignor cooperative-sticky", "no standbys")
}

func TestStatusClaimsNothingDuringARebalance(t *testing.T) {
	status := statusOf(t, describedGroup("CompletingRebalance", "", kmsg.DescribeGroupsResponseGroupMember{MemberID: "a-1", ClientHost: "/192.0.2.7"}))
	expectParts(t, status(), "a-1 192.0.2.7 - - -\n", "has 1 relay.\nIt is rebalancing")
}

func TestMembersTextStaysText(t *testing.T) {
	const text = `"\u001b[2J\n\u009b\u202e"`
	member := describedMember("\x1b[2J", `{"host":`+text+`,"version":`+text+`,"settings":{`+text+`:`+text+`}}`, `{"settings":{"rate":`+text+`},"standby":{`+text+`:[0]}}`)
	status := statusOf(t, describedGroup("Stable", "kdelay", member), describedGroup("Stable", "\x1b[2J", member))
	expectParts(t, status(), `\x1b[2J \x1b[2J\n\u009b\u202e \x1b[2J\n\u009b\u202e 0 1 --\x1b`)
	expectParts(t, status(), `assignor \x1b[2J`)
	expectParts(t, status("--format", "json"), `"host":`+text)
}
