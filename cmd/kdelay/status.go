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

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "Count each delay topic's records",
		ArgsUsage: "[TOPIC...]",
		Description: "Shows the whole group's counts as of its last checkpoints, and works while no relay runs.\n" +
			"UNREAD is the offsets that no relay has counted yet; 'kdelay list' reads those too.",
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
		names = append(names, delayTopic(config, name))
	}
	topics, err := inspector.StatusOf(ctx, names...)
	if err != nil {
		return err
	}
	report := statusReport{Group: config.Group, Topics: []statusRow{}}
	if report.Relays, err = inspector.Relays(ctx); err != nil {
		return err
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
		remark(cmd, "No topic that you can see starts with %s.", config.Prefix)
		return nil
	}
	if err := counts.flush(cmd.Writer); err != nil {
		return err
	}
	switch {
	case report.Relays > 0:
		remark(cmd, "\nGroup %s has %s.", config.Group, counted(report.Relays, "relay"))
	case slices.ContainsFunc(topics, func(t inspect.TopicCounts) bool { return t.Checkpoints > 0 }):
		remark(cmd, "\nNo relay runs in group %s, so nothing is being delivered. The counts are from when the last one stopped.", config.Group)
	default:
		remark(cmd, "\nNo relay runs in group %s, and it has no checkpoint. Start one with 'kdelay run', or check --group.", config.Group)
	}
	return incomplete
}
