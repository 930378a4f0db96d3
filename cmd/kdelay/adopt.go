package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/adopt"
)

func adoptCommand() *cli.Command {
	return &cli.Command{
		Name:      "adopt",
		Usage:     "Take over topics from another group, or from a mirror",
		ArgsUsage: "[TOPIC...]",
		Description: "Makes --group the one that serves these topics, or all that it is refused, and prints what is\n" +
			"pending. Stop the old group's relays first, or the mirroring. This group's relays may be running.\n" +
			"If it is interrupted, run it again.",
		Flags: reportFlags(slices.Concat(flagsNamed(deliveryFlags(), "timestamps", "default-delay", "compression"), []cli.Flag{
			&cli.BoolFlag{Name: "dry-run", Aliases: []string{"n"}, Usage: "show what would be pending, and change nothing"},
			&cli.BoolFlag{Name: "replay", Usage: "also make all that Kafka holds pending again; this group's relays must be stopped"},
		})...),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return connected(ctx, cmd, func(config relay.Config) error { return adoptTopics(ctx, cmd, config) })
		},
	}
}

type adoptRow struct {
	Topic    string `json:"topic"`
	From     string `json:"from_group,omitempty"`
	Mirror   bool   `json:"mirror"`
	Outcome  string `json:"outcome"`
	Pending  int64  `json:"pending"`
	Due      int64  `json:"due"`
	NextDue  string `json:"next_due,omitempty"`
	Doubtful int64  `json:"doubtful"`
	Paused   bool   `json:"paused"`

	nextDue time.Time
}

func (r adoptRow) cells(now time.Time) []string {
	from := escaped(cmp.Or(r.From, "-"))
	if r.Mirror {
		from += " (mirror)"
	}
	return []string{r.Topic, from, fmt.Sprint(r.Pending), fmt.Sprint(r.Due), fromNow(r.nextDue, now), r.Outcome}
}

func adoptTopics(ctx context.Context, cmd *cli.Command, config relay.Config) error {
	options := adopt.Options{DryRun: cmd.Bool("dry-run"), Replay: cmd.Bool("replay")}
	for _, name := range cmd.Args().Slice() {
		topic, err := delayTopic(ctx, cmd, config, name)
		if err != nil {
			return err
		}
		options.Topics = append(options.Topics, topic)
	}
	rows := newStream(cmd, "TOPIC", "FROM", "PENDING", "DUE", "NEXT", "OUTCOME")
	options.Progress = &rows.progress
	var results []adopt.Result
	err := adopt.Run(ctx, config, options, func(r adopt.Result) error {
		results = append(results, r)
		return rows.add(adoptRow{
			Topic: r.Topic, From: r.From, Mirror: r.Mirrored, Outcome: adoptOutcome(r, options), Pending: r.Pending, Due: r.Due,
			NextDue: stamp(r.NextDue), nextDue: r.NextDue, Doubtful: r.Doubtful, Paused: r.Controls.PausedUntil > time.Now().UnixMilli(),
		})
	})
	err = cmp.Or(err, rows.close())
	for _, r := range results {
		remarkOnAdoption(cmd, r)
	}
	switch {
	case err != nil:
	case len(results) == 0:
		remark(cmd, "The group %s is refused no topic, so there is nothing to adopt.", escaped(config.Group))
	case options.DryRun:
		remark(cmd, "Nothing was changed.")
	}
	return err
}

func adoptOutcome(r adopt.Result, options adopt.Options) string {
	switch {
	case r.From != "" && options.DryRun:
		return "would-adopt"
	case r.From != "":
		return "adopted"
	case options.Replay && options.DryRun:
		return "would-replay"
	case options.Replay:
		return "replayed"
	}
	return "not-refused"
}

func remarkOnAdoption(cmd *cli.Command, r adopt.Result) {
	if r.Unaligned && r.Pending > 0 {
		remark(cmd, "No record of %s matches its mirrored checkpoints, so all count as pending, though they may have been delivered. The mirroring must keep timestamps and headers as they are.", r.Topic)
	} else if r.Doubtful > 0 {
		remark(cmd, "In %s, %s could not be matched with its mirrored checkpoints, and may be delivered again.", r.Topic, counted(int(r.Doubtful), "record"))
	}
	if until := r.Controls.PausedUntil; until == offsets.Indefinitely {
		remark(cmd, "%s stays paused until you run kdelay resume %[1]s.", r.Topic)
	} else if until > time.Now().UnixMilli() {
		remark(cmd, "%s stays paused until %s.", r.Topic, stamp(time.UnixMilli(until)))
	}
	if rate := r.Controls.Rate; math.IsInf(rate, 1) {
		remark(cmd, "%s keeps its rate: no limit.", r.Topic)
	} else if rate > 0 {
		remark(cmd, "%s keeps its rate of %s a second.", r.Topic, strconv.FormatFloat(rate, 'f', -1, 64))
	}
}
