package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/inspect"
)

// memberRow leaves out what is unknown: Version if the member sent no report, and
// both maps during a rebalance.
type memberRow struct {
	ID            string               `json:"id"`
	Host          string               `json:"host"`
	Address       string               `json:"address"`
	Version       string               `json:"version,omitempty"`
	Partitions    map[string][]int32   `json:"partitions,omitzero"`
	Standbys      map[string][]int32   `json:"standbys,omitzero"`
	Failing       bool                 `json:"failing,omitempty"`
	OtherSettings []inspect.Difference `json:"other_settings,omitempty"`

	reported bool
}

// memberRows keeps only the named topics' partitions, or with no names all.
func memberRows(group inspect.Group, names []string) []memberRow {
	named := func(partitions map[string][]int32) map[string][]int32 {
		partitions = maps.Clone(partitions)
		maps.DeleteFunc(partitions, func(topic string, _ []int32) bool { return len(names) > 0 && !slices.Contains(names, topic) })
		return partitions
	}
	rows := []memberRow{}
	for _, m := range group.Members {
		rows = append(rows, memberRow{m.ID, m.Host, m.Address, m.Version, named(m.Active), named(m.Standby), m.Failing, m.Differences, m.Reported})
	}
	return rows
}

func showMembers(cmd *cli.Command, name string, group inspect.Group, rows []memberRow) error {
	var members table
	members.add() // a blank line after the topics
	members.add("RELAY", "HOST", "VERSION", "PARTITIONS", "STANDBYS", "NOTE")
	for _, r := range rows {
		members.add(cell(r.ID), cell(r.Host), cell(r.Version), partitionCount(r.Partitions), partitionCount(r.Standbys), r.note())
	}
	if err := members.flush(cmd.Writer); err != nil {
		return err
	}

	remark(cmd, "\nGroup %s has %s.", name, counted(len(rows), "relay"))
	switch {
	case group.Rebalancing:
		remark(cmd, "It is rebalancing, and until that ends Kafka tells only its members' addresses. Ask again in a moment.")
	case group.FellBack():
		remark(cmd, "It uses the assignor %s, as some member lacks kdelay's own. Until that member is upgraded or leaves,\n"+
			"there are no standbys, settings are not compared, and Kafka tells no host names or versions.", cell(group.Protocol))
	case slices.ContainsFunc(rows, func(r memberRow) bool { return len(r.OtherSettings) > 0 }):
		remark(cmd, "A relay with other settings than the group's delivers nothing. Give it the group's, or finish the change on the others.")
	}
	return nil
}

func (r memberRow) note() string {
	var notes []string
	if !r.reported && r.Partitions != nil {
		notes = append(notes, "no report")
	}
	if r.Failing {
		notes = append(notes, "could not write to Kafka when it last joined")
	}
	for _, d := range r.OtherSettings {
		notes = append(notes, fmt.Sprintf("%s is %s, the group's is %s", d.Flag, cmp.Or(d.Value, "unset"), cmp.Or(d.GroupValue, "unset")))
	}
	return escaped(strings.Join(notes, "; "))
}

func cell(text string) string { return cmp.Or(escaped(text), "-") }

func partitionCount(partitions map[string][]int32) string {
	if partitions == nil {
		return "-"
	}
	count := 0
	for _, numbers := range partitions {
		count += len(numbers)
	}
	return fmt.Sprint(count)
}
