package main

import (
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

// filterFlags pick records. The verb says which of their times counts.
func filterFlags(verb string) []cli.Flag {
	const category = "Filter"
	return []cli.Flag{
		&cli.StringSliceFlag{Category: category, Name: "topic", Aliases: []string{"t"}, Usage: "only this delay `TOPIC`, by its own name or its target's"},
		&cli.StringFlag{Category: category, Name: "key", Aliases: []string{"k"}, Usage: "only records with this `KEY`"},
		&cli.StringFlag{Category: category, Name: "id", Usage: "only records with this delay-`ID`"},
		&cli.StringFlag{Category: category, Name: "from", Usage: "only records " + verb + " at or after this `TIME`: a timestamp, now, or a distance from now such as 2h"},
		&cli.StringFlag{Category: category, Name: "to", Usage: "only records " + verb + " at or before this `TIME`"},
		&cli.StringSliceFlag{Category: category, Name: "reason", Usage: "only dead letters with this `REASON`: " + strings.Join(inspect.Reasons, ", ")},
	}
}

// readFilter reads [filterFlags], and arguments that name topics or dead letters.
func readFilter(ctx context.Context, cmd *cli.Command, config relay.Config, deadLetters bool) (inspect.Filter, error) {
	filter := inspect.Filter{Reasons: list(cmd, "reason")}
	for _, name := range slices.Concat(cmd.Args().Slice(), cmd.StringSlice("topic")) {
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
	if cmd.IsSet("key") {
		filter.Key = append([]byte{}, cmd.String("key")...)
	}
	if cmd.IsSet("id") {
		schedule, err := header.Read([]header.Header{header.ID(cmd.String("id"))})
		if err != nil {
			return filter, fmt.Errorf("--id: %w", err)
		}
		filter.ID = schedule.ID
	}
	if cmd.IsSet("reason") && len(filter.Reasons) == 0 {
		filter.Reasons = []string{""}
	}
	for _, reason := range filter.Reasons {
		if !slices.Contains(inspect.Reasons, reason) {
			return filter, fmt.Errorf("--reason cannot be %q; choose from %s", reason, strings.Join(inspect.Reasons, ", "))
		}
	}

	now := time.Now()
	for flag, bound := range map[string]*time.Time{"from": &filter.From, "to": &filter.To} {
		if cmd.IsSet(flag) {
			var err error
			if *bound, err = parseMoment(cmd.String(flag), now, deadLetters); err != nil {
				return filter, fmt.Errorf("--%s: %w", flag, err)
			}
		}
	}
	switch {
	case !filter.To.IsZero() && filter.From.After(filter.To):
		return filter, fmt.Errorf("--from (%s) is after --to (%s), so nothing can match", stamp(filter.From), stamp(filter.To))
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
