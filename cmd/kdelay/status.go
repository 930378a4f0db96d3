package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

// rebalanceWait is how long status waits for a rebalance to end. Most take less.
const rebalanceWait = 2 * time.Second

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "Count each delay topic's records, and list the relays",
		ArgsUsage: "[TOPIC...]",
		Description: "Shows the whole group's counts as of its last checkpoints, and works while no relay runs.\n" +
			"UNREAD is the offsets that no relay has counted yet; 'kdelay list' reads those too.\n" +
			"Then it lists the group's relays, and says which have other settings than the group's.",
		Flags: reportFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return inspecting(ctx, cmd, func(config relay.Config, inspector *inspect.Inspector) error {
				return showStatus(ctx, cmd, config, inspector)
			})
		},
	}
}

type statusReport struct {
	Group  string      `json:"group"`
	Relays int         `json:"relays"`
	Topics []statusRow `json:"topics"`

	Protocol    string      `json:"protocol,omitempty"`
	Rebalancing bool        `json:"rebalancing"`
	Members     []memberRow `json:"members"`
}

type statusRow struct {
	Topic      string `json:"topic"`
	Target     string `json:"target"`
	Partitions int    `json:"partitions"`
	Pending    int64  `json:"pending"`
	Overdue    int64  `json:"overdue"`
	Unread     int64  `json:"unread"`
	NextDue    string `json:"next_due,omitempty"`
	Error      string `json:"error,omitempty"`
}

func showStatus(ctx context.Context, cmd *cli.Command, config relay.Config, inspector *inspect.Inspector) error {
	var names []string
	for _, name := range cmd.Args().Slice() {
		topic, err := delayTopic(ctx, cmd, config, name)
		if err != nil {
			return err
		}
		names = append(names, topic)
	}
	topics, err := inspector.StatusOf(ctx, names...)
	if err != nil {
		return err
	}
	group, err := inspector.Group(ctx, rebalanceWait)
	if err != nil {
		return err
	}
	report := statusReport{
		Group: config.Group, Relays: len(group.Members), Topics: []statusRow{},
		Protocol: group.Protocol, Rebalancing: group.Rebalancing, Members: memberRows(group, names),
	}

	var counts table
	var incomplete error
	counts.add("TOPIC", "TARGET", "PARTITIONS", "PENDING", "OVERDUE", "UNREAD", "NEXT-DUE")
	for _, t := range topics {
		r := statusRow{t.Name, t.Target, t.Partitions, t.Pending, t.Overdue, t.Unread, stamp(t.NextDue), ""}
		if t.Err != nil {
			r.Error, incomplete = t.Err.Error(), fmt.Errorf("the counts leave out %w", t.Err)
		}
		report.Topics = append(report.Topics, r)
		next := "-"
		if r.NextDue != "" {
			next = fmt.Sprintf("%s (%s)", r.NextDue, fromNow(t.NextDue, time.Now()))
		}
		counts.add(r.Topic, r.Target, fmt.Sprint(r.Partitions), fmt.Sprint(r.Pending), fmt.Sprint(r.Overdue), fmt.Sprint(r.Unread), next)
	}

	switch {
	case wantsJSON(cmd):
		return cmp.Or(writeJSON(cmd.Writer, report, "  "), incomplete)
	case len(topics) == 0:
		remark(cmd, "No topic that you can see %s.", config.TopicRules().Naming())
	default:
		if err := counts.flush(cmd.Writer); err != nil {
			return err
		}
		for _, t := range topics {
			if err := config.TopicRules().CheckDelayTopic(t.Name); err != nil {
				remark(cmd, "\n%v.", err)
			}
		}
	}
	switch {
	case report.Relays > 0:
		return cmp.Or(showMembers(cmd, config.Group, group, report.Members), incomplete)
	case len(topics) == 0:
	case slices.ContainsFunc(topics, func(t inspect.TopicCounts) bool { return t.Checkpoints > 0 }):
		remark(cmd, "\nNo relay runs in group %s, so nothing is being delivered. The counts are from when the last one stopped.", config.Group)
	default:
		remark(cmd, "\nNo relay runs in group %s, and it has no checkpoint. Start one with 'kdelay run', or check --group.", config.Group)
	}
	return incomplete
}
