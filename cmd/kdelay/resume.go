package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/control"
)

func resumeCommand() *cli.Command {
	return &cli.Command{
		Name:        "resume",
		Usage:       "End a topic's pause",
		ArgsUsage:   "TOPIC",
		Description: "All that came due meanwhile goes out, in order. To pace that, use 'kdelay rate' first.",
		Flags:       controlFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.NArg() != 1 {
				return errors.New("resume takes one topic, as in: kdelay resume mail")
			}
			return controlling(ctx, cmd, func(controller *control.Controller, topic string) (control.Result, string, error) {
				result, err := controller.Resume(ctx, topic)
				return result, "Resumed " + topic + ".", err
			})
		},
	}
}
