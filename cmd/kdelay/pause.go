package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/control"
	"example.com/kdelay/relay/header"
)

func pauseCommand() *cli.Command {
	return &cli.Command{
		Name:      "pause",
		Usage:     "Stop a topic's deliveries",
		ArgsUsage: "TOPIC",
		Description: "Nothing is delivered after it returns. Records are still read, and can be cancelled and moved.\n" +
			"The pause is kept in Kafka, so it holds through restarts.\n\n" +
			"kdelay pause mail --for 30m",
		Flags:  controlFlags(&cli.StringFlag{Name: "for", Usage: "resume by itself after this `DELAY`"}),
		Action: pause,
	}
}

func pause(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return errors.New("pause takes one topic, as in: kdelay pause mail --for 30m")
	}
	if !cmd.IsSet("for") {
		return controlling(ctx, cmd, func(controller *control.Controller, topic string) (control.Result, string, error) {
			result, err := controller.Pause(ctx, topic)
			return result, fmt.Sprintf("Paused %s until 'kdelay resume %[1]s'.", topic), err
		})
	}
	delay, err := header.ParseDelay(cmd.String("for"))
	if err != nil {
		return fmt.Errorf("--for: %w", err)
	} else if delay <= 0 {
		return errors.New("--for must be above 0; to end a pause, use 'kdelay resume'")
	}
	return controlling(ctx, cmd, func(controller *control.Controller, topic string) (control.Result, string, error) {
		result, err := controller.PauseFor(ctx, topic, delay)
		until := result.At.Add(delay)
		return result, fmt.Sprintf("Paused %s until about %s (%s).", topic, stamp(until), fromNow(until, result.At)), err
	})
}
