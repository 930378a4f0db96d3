package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/header"
)

func cancelCommand() *cli.Command {
	return &cli.Command{
		Name:      "cancel",
		Usage:     "Cancel the pending record that has an id",
		ArgsUsage: "TOPIC",
		Description: "TOPIC is a delay topic or its target. The cancel wins if it is written before the record is\n" +
			"due, even while no relay runs. It does nothing if no record of that id is pending.\n\n" +
			"kdelay cancel orders --id order-42",
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "id", Usage: "`ID` of the record"},
			&cli.StringFlag{Name: "key", Aliases: []string{"k"}, Usage: "the record's `KEY`, if it has one; needed only where the relay has --timestamps producer"},
			routeFlag(),
			prefixFlag(),
		}, connectionFlags()),
		Action: cancelRecord,
	}
}

func cancelRecord(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 || !cmd.IsSet("id") {
		return errors.New("cancel takes a topic and --id, as in: kdelay cancel orders --id order-42")
	}
	config, err := relayConfig(cmd)
	if err != nil {
		return err
	}
	record := &kgo.Record{
		Key:     recordKey(cmd),
		Headers: []kgo.RecordHeader{{Key: header.NameCancel, Value: []byte(cmd.String("id"))}},
	}
	schedule, err := header.Read(record.Headers)
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), header.NameCancel, "--id"))
	}
	if record.Topic, err = delayTopic(ctx, cmd, config, cmd.Args().First()); err != nil {
		return err
	}
	// No topic is created: a missing one has nothing pending, and is likely misspelt.
	if err := produce(ctx, cmd, record, schedule.ID, kgo.UnknownTopicRetries(0)); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.Writer, "Wrote a cancel for %s at %s.\n", quoted(schedule.ID), position(record))
	return err
}
