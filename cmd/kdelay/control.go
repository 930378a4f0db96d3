package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/control"
	"example.com/kdelay/relay/inspect"
)

// controlFlags are for the commands that write a control.
func controlFlags(more ...cli.Flag) []cli.Flag {
	return slices.Concat(more, connectionFlags(), namingFlags())
}

// pickFlags say which pending records a cancel or a move is for.
func pickFlags() []cli.Flag {
	return slices.Concat(matchFlags("due"), []cli.Flag{
		&cli.BoolFlag{Category: filterCategory, Name: "all", Usage: "every pending record of the topic"},
		&cli.BoolFlag{Name: "dry-run", Aliases: []string{"n"}, Usage: "count the records that match, and write nothing"},
	}, replayFlags())
}

// readPick reads [pickFlags]. No slip may widen the filter.
func readPick(cmd *cli.Command) (inspect.Filter, error) {
	filter, err := readMatch(cmd, false)
	switch given := len(filter.Conditions()) > 0; {
	case err != nil:
		return filter, err
	case filter.Key != nil && len(filter.Key) == 0:
		return filter, errors.New("--key is empty; give it a value")
	case given && cmd.Bool("all"):
		return filter, errors.New("--all and a filter are both given; keep one")
	case !given && !cmd.Bool("all"):
		return filter, fmt.Errorf("%s needs to know which records; give --id, --id-prefix, --key, --header, --source, --from or --to, or else --all", cmd.Name)
	}
	return filter, nil
}

// withController runs a command's work on the delay topic that its first argument names.
func withController(ctx context.Context, cmd *cli.Command, work func(controller *control.Controller, topic string) error) error {
	return connected(ctx, cmd, func(config relay.Config) error {
		topic, err := delayTopic(ctx, cmd, config, cmd.Args().First())
		if err != nil {
			return err
		}
		controller, err := control.New(config)
		if err != nil {
			return err
		}
		defer controller.Close()
		controller.OnWait = func(cause string) { remark(cmd, "Waiting: %s.", escaped(cause)) }
		return work(controller, topic)
	})
}

// controlling is [withController] for work that writes a control, and says what that does.
func controlling(ctx context.Context, cmd *cli.Command, work func(controller *control.Controller, topic string) (control.Result, string, error)) error {
	return withController(ctx, cmd, func(controller *control.Controller, topic string) error {
		result, sentence, err := work(controller, topic)
		if err != nil {
			if ctx.Err() != nil && !result.At.IsZero() {
				remark(cmd, "The control is written, and holds.")
			}
			return err
		}
		if _, err = fmt.Fprintln(cmd.Writer, sentence); result.NoRelay {
			remark(cmd, "No relay runs in group %s. The control is written, and takes effect before any delivery.", escaped(cmd.String("group")))
		}
		return err
	})
}

// countMatches is the dry run of a cancel or a move.
func countMatches(ctx context.Context, cmd *cli.Command, filter inspect.Filter, moving bool) error {
	return inspecting(ctx, cmd, func(config relay.Config, inspector *inspect.Inspector) error {
		topic, err := delayTopic(ctx, cmd, config, cmd.Args().First())
		if err != nil {
			return err
		}
		filter.Topics = []string{topic}
		bar, matched := newStream(cmd), 0
		err = inspector.List(ctx, filter, &bar.progress, func(r *inspect.ParsedRecord) error {
			// list shows these, but no control acts on them.
			if passedOver := r.Due.IsZero() && !filter.To.IsZero() || moving && r.BadHeader != ""; !passedOver {
				matched++
			}
			return nil
		})
		if err = errors.Join(err, bar.close()); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.Writer, "Would %s %s of %s.\n", cmd.Name, counted(matched, "pending record"), topic)
		return err
	})
}

// picked names the records of a cancel or a move, and never the filter's values.
func picked(cmd *cli.Command, topic string) string {
	if cmd.Bool("all") {
		return "all pending records of " + topic
	}
	return "the pending records of " + topic + " that match"
}
