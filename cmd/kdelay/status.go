package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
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

	Paused      bool   `json:"paused"`
	PausedUntil string `json:"paused_until,omitempty"`
	Rate        any    `json:"rate,omitempty"` // a number, or "off"
	Filters     int64  `json:"waiting_filters"`
	Refused     string `json:"refused,omitempty"`
}

func newStatusRow(t *inspect.TopicCounts) statusRow {
	r := statusRow{
		Topic: t.Name, Target: t.Target, Partitions: t.Partitions, Pending: t.Pending, Overdue: t.Overdue, Unread: t.Unread, NextDue: stamp(t.NextDue),
		Paused: t.Paused > 0, PausedUntil: stamp(t.PausedUntil), Filters: t.Filters, Refused: t.Refusal,
	}
	if math.IsInf(t.Rate, 1) {
		r.Rate = "off"
	} else if t.Rate > 0 {
		r.Rate = t.Rate
	}
	return r
}

// topicNote says what holds a topic back, or "".
func topicNote(t *inspect.TopicCounts) string {
	if t.Refusal != "" {
		return "refused"
	}
	var notes []string
	if t.Paused > 0 {
		note := "paused"
		if t.Paused < t.Partitions {
			note += fmt.Sprintf(" in %d of %d partitions", t.Paused, t.Partitions)
		}
		if !t.PausedUntil.IsZero() {
			note += fmt.Sprintf(" until %s (%s)", stamp(t.PausedUntil), fromNow(t.PausedUntil, time.Now()))
		}
		notes = append(notes, note)
	}
	if math.IsInf(t.Rate, 1) {
		notes = append(notes, "rate off")
	} else if t.Rate > 0 {
		notes = append(notes, "rate "+strconv.FormatFloat(t.Rate, 'f', -1, 64)+"/s")
	}
	if t.Filters > 0 {
		notes = append(notes, counted(int(t.Filters), "filter")+" waiting")
	}
	return strings.Join(notes, "; ")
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
	heading := []string{"TOPIC", "TARGET", "PARTITIONS", "PENDING", "OVERDUE", "UNREAD", "NEXT-DUE"}
	if slices.ContainsFunc(topics, func(t inspect.TopicCounts) bool { return topicNote(&t) != "" }) {
		heading = append(heading, "NOTE")
	}
	counts.add(heading...)
	for _, t := range topics {
		r := newStatusRow(&t)
		if t.Err != nil {
			r.Error, incomplete = t.Err.Error(), fmt.Errorf("the counts leave out %w", t.Err)
		}
		report.Topics = append(report.Topics, r)
		next := "-"
		if r.NextDue != "" {
			next = fmt.Sprintf("%s (%s)", r.NextDue, fromNow(t.NextDue, time.Now()))
		}
		counts.add(r.Topic, r.Target, fmt.Sprint(r.Partitions), fmt.Sprint(r.Pending), fmt.Sprint(r.Overdue), fmt.Sprint(r.Unread), next, topicNote(&t))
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
			} else if t.Refusal != "" {
				remark(cmd, "\n%s.", escaped(t.Refusal))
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
