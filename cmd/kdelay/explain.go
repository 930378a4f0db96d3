package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

func explainCommand() *cli.Command {
	return &cli.Command{
		Name:      "explain",
		Usage:     "Tell how a record's headers read, and what became of it",
		ArgsUsage: "TOPIC/PARTITION/OFFSET | TOPIC --id ID | TOPIC --key KEY",
		Description: "Takes a record of a delay topic, a dead letter or a delivered record, and follows its copies,\n" +
			"cancels and redrives. With --id or --key, it takes the last such record of a delay topic.",
		Flags: reportFlags(slices.Concat(flagsNamed(matchFlags(""), "id", "key"), replayFlags())...),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return inspecting(ctx, cmd, func(config relay.Config, inspector *inspect.Inspector) error {
				bar := newStream(cmd)
				story, err := explain(ctx, cmd, config, inspector, &bar.progress)
				if err = cmp.Or(err, bar.close()); err != nil {
					return err
				}
				if wantsJSON(cmd) {
					return writeJSON(cmd.Writer, newStoryReport(story), "  ")
				}
				return printStory(cmd.Writer, story, time.Now())
			})
		},
	}
}

func explain(ctx context.Context, cmd *cli.Command, config relay.Config, inspector *inspect.Inspector, progress *inspect.Progress) (*inspect.Explanation, error) {
	filter, err := readFilter(ctx, cmd, config, true)
	if err != nil {
		return nil, err
	}
	switch searching := filter.ID != nil || filter.Key != nil; {
	case cmd.NArg() == 1 && len(filter.At) == 1 && !searching:
		return inspector.Explain(ctx, filter.At[0], progress)
	case cmd.NArg() == 1 && len(filter.Topics) == 1 && searching:
		return inspector.ExplainLast(ctx, filter, progress)
	}
	return nil, errors.New("explain takes one record: either TOPIC/PARTITION/OFFSET, as 'kdelay list' shows it, or a topic with --id or --key")
}

type storyReport struct {
	State    inspect.Event `json:"state"`
	Record   *recordRow    `json:"record"`
	Steps    []stepReport  `json:"steps"`
	Unknowns []string      `json:"unknowns,omitempty"`
}

type stepReport struct {
	Event  inspect.Event    `json:"event"`
	Time   string           `json:"time,omitempty"`
	At     inspect.Location `json:"at,omitzero"`
	Detail string           `json:"detail,omitempty"`
}

func newStoryReport(story *inspect.Explanation) storyReport {
	report := storyReport{State: story.State(), Unknowns: story.Unknowns}
	if story.ParsedRecord != nil {
		report.Record = new(newRecordRow(story.ParsedRecord))
	}
	for _, step := range story.Steps {
		report.Steps = append(report.Steps, stepReport{step.Event, stamp(step.Time), step.At, step.Detail})
	}
	return report
}

func printStory(w io.Writer, story *inspect.Explanation, now time.Time) error {
	var facts table
	fact := func(name, value string) {
		if value != "" {
			facts.add(name, value)
		}
	}
	fact("STATE", string(story.State()))
	if r := story.ParsedRecord; r != nil {
		fact("RECORD", r.Location.String())
		if r.Source != r.Location && !r.Cancel {
			fact("SOURCE", place(r.Source))
		}
		fact("BAD-HEADER", escaped(r.BadHeader))
		fact("TIME", r.Timing())
		if !r.Due.IsZero() {
			fact("DUE", fmt.Sprintf("%s (%s)", stamp(r.Due), fromNow(r.Due, now)))
		}
		if !r.Cancel && !r.Move && r.BadHeader == "" {
			fact("TARGET", escaped(r.Target))
		}
		if r.ID != nil {
			fact("ID", quoted(r.ID))
		}
		fact("REPEAT", escaped(r.Repeat))
		fact("EXPIRES", r.Expires)
		fact("KEY", excerpt(r.Record.Key))
		fact("VALUE", excerpt(r.Record.Value))
		for _, h := range r.Record.Headers {
			fact("HEADER", escaped(h.Key)+"="+excerpt(h.Value))
		}
	}

	var steps table
	steps.add("TIME", "EVENT", "RECORD", "DETAIL")
	for _, step := range story.Steps {
		steps.add(cmp.Or(stamp(step.Time), "-"), string(step.Event), place(step.At), escaped(step.Detail))
	}
	var text strings.Builder
	err := facts.flush(&text)
	text.WriteString("\n")
	err = cmp.Or(err, steps.flush(&text))
	for _, unknown := range story.Unknowns {
		text.WriteString("\nIt " + escaped(unknown) + ".\n")
	}
	_, writeErr := io.WriteString(w, text.String())
	return cmp.Or(err, writeErr)
}
