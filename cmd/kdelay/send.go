package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
)

// scheduleFlags are the flags of send that become a header, as they are written.
var scheduleFlags = []struct{ flag, header, usage string }{
	{"after", header.NameDeliverAfter, "deliver after this `DELAY`, such as 30m"},
	{"at", header.NameDeliverAt, "deliver at this `TIME`, such as 2027-01-15T08:00:00Z"},
	{"id", header.NameID, "`ID` by which to cancel the record; it replaces a pending record of that id"},
	{"repeat", header.NameRepeat, "repeat by this `RULE`, an interval or a cron line; needs --id"},
	{"expires", header.NameExpires, "dead-letter the record if it is not delivered by this `LIMIT`, a time or a delay after it is due"},
	{"target", header.NameTarget, "deliver to this `TOPIC`, which the relay's --allow-target must match"},
}

func sendCommand() *cli.Command {
	flags := []cli.Flag{
		&cli.StringFlag{Name: "key", Aliases: []string{"k"}, Usage: "the record's `KEY`"},
		&cli.StringSliceFlag{Name: "header", Aliases: []string{"H"}, Usage: "a header of your own, as `NAME=VALUE`"},
		&cli.BoolFlag{Name: "null", Usage: "send a null value, such as a tombstone"},
		routeFlag(),
		prefixFlag(),
		deadLetterFlag(),
		defaultDelayFlag(),
		compressionFlag(),
	}
	for _, each := range scheduleFlags {
		flags = append(flags, &cli.StringFlag{Name: each.flag, Usage: each.usage})
	}
	return &cli.Command{
		Name:      "send",
		Usage:     "Schedule one record",
		ArgsUsage: "TOPIC [VALUE]",
		Description: "TOPIC is a delay topic or its target. Without VALUE, all of standard input is the value.\n\n" +
			"kdelay send orders --after 30m --key 42 --id order-42 '{\"close\":42}'\n" +
			"kdelay send reports --repeat '0 9 * * MON' --id weekly < request.json",
		Flags:                     slices.Concat(flags, connectionFlags()),
		DisableSliceFlagSeparator: true, // a header's value may hold commas
		Action:                    send,
	}
}

func send(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() == 0 || cmd.NArg() > 2 {
		return errors.New("send takes a topic and one value, quoted if it has spaces, as in: kdelay send orders --after 30m 'some value'")
	}
	config, err := relayConfig(cmd)
	if err != nil {
		return err
	}
	record := &kgo.Record{Key: recordKey(cmd)}
	if record.Headers, err = sendHeaders(cmd); err != nil {
		return err
	}
	schedule, err := readSchedule(cmd, record.Headers)
	if err != nil {
		return err
	}
	if record.Topic, err = delayTopic(ctx, cmd, config, cmd.Args().First()); err != nil {
		return err
	}
	if err := checkSchedule(config, record.Topic, schedule); err != nil {
		return err
	}
	record.Value, err = sendValue(ctx, cmd)
	dueAtOnce := schedule.Timing == header.Relative && schedule.AfterMs <= 0
	if (err == nil || errors.Is(err, errNoValue)) && len(record.Value) == 0 && cmd.NArg() == 1 && !cmd.Bool("null") && schedule.ID != nil && dueAtOnce {
		return errors.New("this would replace the pending record of that id with an empty one; to send that record now, use 'kdelay move TOPIC --id ID --now', or give '' as the value")
	} else if err != nil {
		return err
	}
	if err := produce(ctx, cmd, record, schedule.ID, kgo.AllowAutoTopicCreation()); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.Writer, "Scheduled %s, %s.\n", position(record), describeDue(config, record, schedule))
	return err
}

func sendHeaders(cmd *cli.Command) ([]kgo.RecordHeader, error) {
	var headers []kgo.RecordHeader
	for _, written := range cmd.StringSlice("header") {
		// kcat writes NAME=VALUE, and rpk NAME:VALUE.
		end := strings.IndexAny(written, "=:")
		if end < 1 {
			return nil, errors.New("--header needs a name and a value; write it like trace-id=4bf92f")
		}
		headers = append(headers, kgo.RecordHeader{Key: written[:end], Value: []byte(written[end+1:])})
	}
	for _, each := range scheduleFlags {
		if cmd.IsSet(each.flag) {
			headers = append(headers, kgo.RecordHeader{Key: each.header, Value: []byte(cmd.String(each.flag))})
		}
	}
	return headers, nil
}

// readSchedule reads headers as the relay will, and words a fault with the
// flags that stand for them.
func readSchedule(cmd *cli.Command, headers []kgo.RecordHeader) (header.Schedule, error) {
	schedule, err := header.Read(headers)
	if err == nil {
		return schedule, nil
	}
	sentence := err.Error()
	for _, each := range scheduleFlags {
		if !slices.ContainsFunc(cmd.StringSlice("header"), func(h string) bool { return strings.HasPrefix(h, each.header) }) {
			sentence = strings.ReplaceAll(sentence, each.header, "--"+each.flag)
		}
	}
	return schedule, errors.New(sentence)
}

// checkSchedule refuses what any relay would dead-letter or leave alone.
func checkSchedule(config relay.Config, topic string, schedule header.Schedule) error {
	_, hasDefault := config.DefaultDelays[topic]
	switch {
	case schedule.Cancel:
		return errors.New("a record with " + header.NameCancel + " is not delivered; use 'kdelay cancel'")
	case schedule.Move:
		return errors.New("a record with " + header.NameMove + " is not delivered; use 'kdelay move'")
	case schedule.Copy != nil:
		return errors.New("only the relay writes " + header.NameCopy + "; leave that header out")
	case schedule.Timing == header.Untimed && schedule.Repeat.IsZero() && !hasDefault:
		return errors.New("the record has no time; give --after, --at or --repeat, or the --default-delay that the relay has for " + topic)
	}
	rules := config.TopicRules()
	rules.AllowTargets = []string{"*"} // which ones the relay allows is not known here
	return cmp.Or(rules.CheckTarget(topic, cmp.Or(schedule.Target, rules.Target(topic))), rules.CheckDelayTopic(topic))
}

var errNoValue = errors.New("the record has no value; give one after the topic, pipe one in, or add --null")

func sendValue(ctx context.Context, cmd *cli.Command) ([]byte, error) {
	given := cmd.NArg() == 2
	switch {
	case cmd.Bool("null") && given:
		return nil, errors.New("--null and a value are both given; keep one")
	case cmd.Bool("null"):
		return nil, nil
	case given && cmd.Args().Get(1) != "-":
		return []byte(cmd.Args().Get(1)), nil
	case !given && term.IsTerminal(int(os.Stdin.Fd())):
		return nil, errNoValue
	}
	var value []byte
	done := make(chan error, 1)
	go func() { // a read of standard input cannot be interrupted
		var err error
		value, err = io.ReadAll(io.LimitReader(cmd.Reader, maxValueBytes+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, errors.New("interrupted; nothing was sent")
	case err := <-done:
		if len(value) > maxValueBytes {
			return nil, fmt.Errorf("the value is over %d MiB; store it elsewhere, and send a reference", maxValueBytes>>20)
		}
		return value, err
	}
}

// describeDue says "about" where the broker's clock decides.
func describeDue(config relay.Config, record *kgo.Record, schedule header.Schedule) string {
	sentMs := record.Timestamp.UnixMilli()
	dueMs, about := sentMs+schedule.AfterMs, "about "
	switch {
	case schedule.Timing == header.Absolute:
		dueMs, about = schedule.AtMs, ""
	case schedule.Timing == header.Untimed && !schedule.Repeat.IsZero():
		dueMs, _ = schedule.Repeat.Next(sentMs, sentMs)
	case schedule.Timing == header.Untimed:
		dueMs += config.DefaultDelays[record.Topic].Milliseconds()
	}
	due := time.UnixMilli(dueMs)
	return fmt.Sprintf("due at %s%s (%s)", about, stamp(due), fromNow(due, record.Timestamp))
}
