package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/control"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/inspect"
)

func cancelCommand() *cli.Command {
	return &cli.Command{
		Name:      "cancel",
		Usage:     "Cancel pending records",
		ArgsUsage: "TOPIC",
		Description: "Cancels the records that match every filter and were written before the command. None of them\n" +
			"is delivered after it returns. TOPIC is a delay topic or its target.\n\n" +
			"With --id alone, it writes a cancel record, which needs only Write on the topic. A --key beside\n" +
			"that is no filter: it picks the partition, as is needed under --timestamps producer.\n\n" +
			"kdelay cancel orders --id order-42\n" +
			"kdelay cancel mail --header tenant=t3 --dry-run",
		Flags:                     controlFlags(pickFlags()...),
		DisableSliceFlagSeparator: true, // a header's value may hold commas
		Action:                    cancelRecords,
	}
}

func cancelRecords(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return errors.New("cancel takes one topic and a filter, as in: kdelay cancel orders --id order-42")
	}
	var filter inspect.Filter
	var err error
	byID := cmd.IsSet("id") && !slices.ContainsFunc([]string{"id-prefix", "header", "source", "from", "to", "all"}, cmd.IsSet)
	if byID {
		filter.ID, err = readID(cmd)
	} else {
		filter, err = readPick(cmd)
	}
	switch {
	case err != nil:
		return err
	case cmd.Bool("dry-run"):
		return countMatches(ctx, cmd, filter, false)
	case byID:
		return cancelID(ctx, cmd, filter.ID)
	}
	return controlling(ctx, cmd, func(controller *control.Controller, topic string) (control.Result, string, error) {
		result, err := controller.Cancel(ctx, topic, filter)
		return result, "Cancelled " + picked(cmd, topic) + ".", err
	})
}

// cancelID writes a cancel record, which every release obeys.
func cancelID(ctx context.Context, cmd *cli.Command, id []byte) error {
	config, err := relayConfig(cmd)
	if err != nil {
		return err
	}
	// In this form any id, even "false", reads the same by each version of the header rules.
	record := &kgo.Record{Key: recordKey(cmd), Headers: []kgo.RecordHeader{header.ID(`"` + string(id) + `"`), header.Cancel("")}}
	if record.Topic, err = delayTopic(ctx, cmd, config, cmd.Args().First()); err != nil {
		return err
	}
	// No topic is created: a missing one has nothing pending, and is likely misspelt.
	if err := produce(ctx, cmd, record, id, kgo.UnknownTopicRetries(0)); err != nil {
		return err
	}
	if _, err = fmt.Fprintf(cmd.Writer, "Wrote a cancel for %s at %s.\n", quoted(id), position(record)); err != nil {
		return err
	}
	err = withController(ctx, cmd, func(controller *control.Controller, topic string) error {
		return controller.ConfirmCancel(ctx, topic, id)
	})
	if err != nil { // the cancel stands, so this is no failure
		remark(cmd, "A record that was already due may still be delivered: %v.", err)
	}
	return nil
}
