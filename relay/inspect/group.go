package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/group"
)

// Group is the relays' consumer group, as its coordinator describes it.
type Group struct {
	// Protocol names the assignor. It may be empty during a rebalance.
	Protocol string
	// Rebalancing means that Kafka tells only the members' ids and addresses.
	Rebalancing bool
	// Members is in order of host. A dead one is there until its session times out.
	Members []Member
}

// FellBack reports whether the group has another assignor than the relays' own,
// and so has no standbys and no guard on settings.
func (g Group) FellBack() bool {
	return len(g.Members) > 0 && !g.Rebalancing && g.Protocol != group.Protocol
}

// Member is one relay, as of when it last joined. All its text is the member's
// own, and may hold anything.
type Member struct {
	// ID is the instance id, which outlasts a restart, or else the member id.
	ID string
	// Host is the name that it reported, or else Address, which the coordinator saw.
	Host, Address string
	// Active and Standby are its assignment: sorted partitions, by topic.
	Active, Standby map[string][]int32

	// Reported is false if its metadata is no report. The rest is then unknown.
	Reported bool
	Version  string
	// Failing means that it could not write to Kafka.
	Failing bool
	// Differences has the flags in which its settings are not the group's.
	Differences []Difference
}

// Difference is a flag's value on one member, and in the group's settings.
type Difference struct {
	Flag       string `json:"flag"`
	Value      string `json:"value"`
	GroupValue string `json:"group_value"`
}

// Group describes the group. It waits up to wait for a rebalance to end.
func (in *Inspector) Group(ctx context.Context, wait time.Duration) (Group, error) {
	name, deadline := in.reader.Config.Group, time.Now().Add(wait)
	for {
		groups, err := in.reader.Admin.DescribeGroups(ctx, name)
		if err = cmp.Or(err, groups[name].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return Group{}, in.reader.ExplainGroupError(err)
		}
		if g := groupOf(groups[name]); !g.Rebalancing || !time.Now().Before(deadline) {
			return g, nil
		}
		select {
		case <-ctx.Done():
			return Group{}, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func groupOf(described kadm.DescribedGroup) Group {
	g := Group{Protocol: described.Protocol, Rebalancing: len(described.Members) > 0 && described.State != "Stable"}
	for _, d := range described.Members {
		address := strings.TrimPrefix(d.ClientHost, "/") // as Java prints one
		m := Member{ID: d.MemberID, Host: address, Address: address}
		if d.InstanceID != nil {
			m.ID = *d.InstanceID
		}
		if !g.Rebalancing {
			m.readMetadata(d)
		}
		g.Members = append(g.Members, m)
	}
	slices.SortFunc(g.Members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID)) })
	return g
}

// readMetadata leaves out how far the member's copies have come, since that may
// have changed with no rebalance.
func (m *Member) readMetadata(d kadm.DescribedGroupMember) {
	var assignment group.Assignment
	if wire, ok := d.Assigned.AsConsumer(); ok {
		assignment = group.ParseAssignment(wire)
	}
	m.Active, m.Standby = sortedByTopic(assignment.Active), sortedByTopic(assignment.Standby)

	var report *group.Report
	if metadata, ok := d.Join.AsConsumer(); ok {
		report = group.ParseReport(metadata.UserData)
	}
	if report == nil {
		return
	}
	m.Reported, m.Host, m.Version, m.Failing = true, cmp.Or(report.Host, m.Host), report.Version, report.Failing
	if assignment.Settings == nil {
		return
	}
	for _, flag := range report.Settings.Differences(assignment.Settings) {
		m.Differences = append(m.Differences, Difference{"--" + strings.TrimPrefix(flag, "--"), report.Settings[flag], assignment.Settings[flag]})
	}
}

func sortedByTopic(partitions []catalog.TopicPartition) map[string][]int32 {
	topics := catalog.ByTopic(partitions)
	for _, numbers := range topics {
		slices.Sort(numbers)
	}
	return topics
}
