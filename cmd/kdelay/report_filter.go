package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/inspect"
)

const filterCategory = "Filter"

// matchFlags pick records within a topic. The verb says which of their times counts.
func matchFlags(verb string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Category: filterCategory, Name: "id", Usage: "only records with this delay-`ID`"},
		&cli.StringFlag{Category: filterCategory, Name: "id-prefix", Usage: "only records whose delay-id starts with this `PREFIX`"},
		&cli.StringFlag{Category: filterCategory, Name: "key", Aliases: []string{"k"}, Usage: "only records with this `KEY`"},
		&cli.StringSliceFlag{Category: filterCategory, Name: "header", Aliases: []string{"H"}, Usage: "only records with this header, as `NAME=VALUE`"},
		&cli.StringFlag{Category: filterCategory, Name: "source", Usage: "only the record that was written at `TOPIC/PARTITION/OFFSET`"},
		&cli.StringFlag{Category: filterCategory, Name: "from", Usage: "only records " + verb + " at or after this `TIME`: a timestamp, now, or a distance from now such as 2h"},
		&cli.StringFlag{Category: filterCategory, Name: "to", Usage: "only records " + verb + " at or before this `TIME`"},
	}
}

// filterFlags add the choice of topics and dead letters to [matchFlags].
func filterFlags(verb string) []cli.Flag {
	return append(matchFlags(verb),
		&cli.StringSliceFlag{Category: filterCategory, Name: "topic", Aliases: []string{"t"}, Usage: "only this delay `TOPIC`, by its own name or its target's"},
		&cli.StringSliceFlag{Category: filterCategory, Name: "reason", Usage: "only dead letters with this `REASON`: " + strings.Join(inspect.Reasons, ", ")},
	)
}

// readMatch reads [matchFlags]. Its errors quote no key, id or header's value.
func readMatch(cmd *cli.Command, deadLetters bool) (filter inspect.Filter, err error) {
	filter.Key = recordKey(cmd)
	if cmd.IsSet("id") {
		if filter.ID, err = readID(cmd); err != nil {
			return filter, err
		}
	}
	if cmd.IsSet("id-prefix") {
		switch filter.IDPrefix = []byte(cmd.String("id-prefix")); {
		case len(filter.IDPrefix) == 0:
			return filter, errors.New("--id-prefix is empty; give it a value")
		case len(filter.IDPrefix) > header.MaxIDBytes:
			return filter, fmt.Errorf("--id-prefix has %d bytes, and no id has over %d", len(filter.IDPrefix), header.MaxIDBytes)
		case bytes.Contains(filter.IDPrefix, []byte("*")):
			remark(cmd, "A * in --id-prefix stands only for itself. The prefix needs none after it.")
		}
	}
	for _, written := range cmd.StringSlice("header") {
		name, value, _ := strings.Cut(written, "=")
		if name == "" || value == "" {
			return filter, errors.New("--header needs a name and a value; write it like tenant=t3")
		}
		filter.Headers = append(filter.Headers, header.Header{Key: name, Value: []byte(value)})
	}
	if cmd.IsSet("source") {
		if filter.Source, err = inspect.ParseLocation(cmd.String("source")); err != nil {
			return filter, fmt.Errorf("--source: %w", err)
		}
	}

	now := time.Now()
	for flag, bound := range map[string]*time.Time{"from": &filter.From, "to": &filter.To} {
		if cmd.IsSet(flag) {
			if *bound, err = parseMoment(cmd.String(flag), now, deadLetters); err != nil {
				return filter, fmt.Errorf("--%s: %w", flag, err)
			}
		}
	}
	if !filter.To.IsZero() && filter.From.After(filter.To) {
		return filter, fmt.Errorf("--from (%s) is after --to (%s), so nothing can match", stamp(filter.From), stamp(filter.To))
	}
	for _, flag := range []string{"id-prefix", "key", "source", "from", "to"} {
		if cmd.Count(flag) > 1 {
			return filter, errTwice(flag)
		}
	}
	return filter, nil
}

func errTwice(flag string) error {
	return fmt.Errorf("--%s is given twice, and a record must match every filter; run the command once for each", flag)
}

// readID reads --id as the relay reads the header.
func readID(cmd *cli.Command) ([]byte, error) {
	if cmd.Count("id") > 1 {
		return nil, errTwice("id")
	}
	schedule, err := header.Read([]header.Header{header.ID(cmd.String("id"))})
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), header.NameID, "--id"))
	}
	if bytes.Contains(schedule.ID, []byte("*")) {
		remark(cmd, "A * in --id stands only for itself. For all ids that start alike, use --id-prefix.")
	}
	return schedule.ID, nil
}

// readFilter reads [filterFlags], and arguments that name topics or dead letters.
func readFilter(ctx context.Context, cmd *cli.Command, config relay.Config, deadLetters bool) (inspect.Filter, error) {
	filter, err := readMatch(cmd, deadLetters)
	if err != nil {
		return filter, err
	}
	filter.Reasons = list(cmd, "reason")
	names := cmd.Args().Slice()
	for _, written := range cmd.StringSlice("topic") {
		names = append(names, strings.Split(written, ",")...) // the library must not split a --header
	}
	for _, name := range names {
		// An empty name, as from an unset variable, must not widen the filter.
		if name = strings.TrimSpace(name); name == "" {
			return filter, errors.New("a topic's name is empty; leave it out to mean every topic")
		}
		if deadLetters && config.TopicRules().IsDeadLetterTopic(name) {
			filter.Topics = append(filter.Topics, name)
			continue
		}
		if !strings.Contains(name, "/") {
			topic, err := delayTopic(ctx, cmd, config, name)
			if err != nil {
				return filter, err
			}
			filter.Topics = append(filter.Topics, topic)
			continue
		}
		location, err := inspect.ParseLocation(name)
		if err != nil {
			return filter, err
		}
		filter.At = append(filter.At, location)
	}
	if cmd.IsSet("reason") && len(filter.Reasons) == 0 {
		filter.Reasons = []string{""}
	}
	for _, reason := range filter.Reasons {
		if !slices.Contains(inspect.Reasons, reason) {
			return filter, fmt.Errorf("--reason cannot be %q; choose from %s", reason, strings.Join(inspect.Reasons, ", "))
		}
	}

	switch {
	case !deadLetters && len(filter.Reasons) > 0:
		return filter, errors.New("only dead letters have a --reason; add --dead-letters")
	case !deadLetters && len(filter.At) > 0:
		return filter, fmt.Errorf("for one record, use: kdelay explain %s", escaped(filter.At[0].String()))
	}
	return filter, nil
}

// parseMoment reads a time or a distance from now. Where only the past makes
// sense, 2h means two hours ago.
func parseMoment(text string, now time.Time, past bool) (time.Time, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "now") {
		return now, nil
	}
	ms, timeErr := header.ParseTime(text)
	if timeErr == nil {
		return time.UnixMilli(ms), nil
	}
	text, ago := strings.CutSuffix(text, " ago")
	distance, err := header.ParseDelay(text)
	if err != nil {
		return time.Time{}, fmt.Errorf("give now, a distance such as 2h, or a time (%w)", timeErr)
	}
	if ago || past {
		distance = -distance.Abs()
	}
	return now.Add(distance), nil
}
