package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/control"
	"example.com/kdelay/relay/header"
)

func moveCommand() *cli.Command {
	return &cli.Command{
		Name:      "move",
		Usage:     "Give pending records a new due time",
		ArgsUsage: "TOPIC",
		Description: "Moves the records that match every filter and were written before the command. They keep their\n" +
			"keys, values and headers, and none that is cancelled or delivered comes back.\n\n" +
			"kdelay move mail --header campaign=spring --by 1h\n" +
			"kdelay move orders --id order-42 --now",
		Flags: controlFlags(append(pickFlags(),
			&cli.StringFlag{Name: "at", Usage: "make them due at this `TIME`, such as 2027-01-15T08:00:00Z"},
			&cli.StringFlag{Name: "after", Usage: "make them due this `DELAY` from now"},
			&cli.StringFlag{Name: "by", Usage: "shift each one's due time by this `DELAY`, which may be negative"},
			&cli.BoolFlag{Name: "now", Usage: "send them ahead of any backlog and outside the rate, but not through a pause"},
		)...),
		DisableSliceFlagSeparator: true, // a header's value may hold commas
		Action:                    move,
	}
}

func move(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return errors.New("move takes one topic, a filter and a time, as in: kdelay move orders --id order-42 --after 1h")
	}
	filter, err := readPick(cmd)
	if err != nil {
		return err
	}
	to, words, err := readDestination(cmd)
	if err != nil {
		return err
	}
	if cmd.Bool("dry-run") {
		return countMatches(ctx, cmd, filter, true)
	}
	return controlling(ctx, cmd, func(controller *control.Controller, topic string) (control.Result, string, error) {
		result, err := controller.Move(ctx, topic, filter, to)
		return result, fmt.Sprintf("Moved %s %s.", picked(cmd, topic), words), err
	})
}

// readDestination also says it in words.
func readDestination(cmd *cli.Command) (to control.Destination, words string, err error) {
	given := slices.DeleteFunc([]string{"at", "after", "by", "now"}, func(flag string) bool { return !cmd.IsSet(flag) || flag == "now" && !cmd.Bool(flag) })
	if len(given) == 0 {
		return to, "", errors.New("move needs a new time; give --at, --after, --by or --now")
	} else if len(given) > 1 {
		return to, "", fmt.Errorf("--%s and --%s each give a time; keep one of them", given[0], given[1])
	}
	var delay time.Duration
	switch given[0] {
	case "now":
		to, words = control.Now(), "to now"
	case "at":
		var ms int64
		ms, err = header.ParseTime(cmd.String("at"))
		due := time.UnixMilli(ms)
		to, words = control.At(due), fmt.Sprintf("to %s (%s)", stamp(due), fromNow(due, time.Now()))
	case "after":
		if delay, err = header.ParseDelay(cmd.String("after")); delay < 0 {
			err = errors.New("it counts from now, and cannot be negative; to make records due earlier, use --by")
		}
		to, words = control.After(delay), fmt.Sprintf("to %v from now", delay)
	default:
		if delay, err = header.ParseDelay(cmd.String("by")); err == nil && delay == 0 {
			err = errors.New("a shift of 0 would move nothing")
		}
		to, words = control.By(delay), fmt.Sprintf("by %v", delay)
	}
	if err == nil {
		err = to.Validate()
	}
	if err != nil {
		return to, "", fmt.Errorf("--%s: %w", given[0], err)
	}
	return to, words, nil
}
