package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

func listCommand() *cli.Command {
	return &cli.Command{
		Name:      "list",
		Usage:     "List pending records, or dead letters",
		ArgsUsage: "[TOPIC...]",
		Description: "Replays each partition from its checkpoint, as a relay would, so it is exact and works while\n" +
			"no relay runs. Records come by topic, partition and offset. JSON has one record a line.",
		Flags: reportFlags(append(slices.Concat(filterFlags("due, or dead-lettered,"), replayFlags()),
			&cli.BoolFlag{Name: "dead-letters", Usage: "list dead letters instead"},
			&cli.UintFlag{Name: "soonest", HideDefault: true, Usage: "only the `N` records that are due first, in that order"},
		)...),
		DisableSliceFlagSeparator: true, // a header's value may hold commas
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return inspecting(ctx, cmd, func(config relay.Config, inspector *inspect.Inspector) error {
				filter, err := readFilter(ctx, cmd, config, cmd.Bool("dead-letters"))
				switch {
				case err != nil:
					return err
				case !cmd.Bool("dead-letters"):
					return listPending(ctx, cmd, inspector, filter)
				case cmd.IsSet("soonest"):
					return errors.New("dead letters are not due; pick them with --from and --to instead of --soonest")
				}
				return listDeadLetters(ctx, cmd, inspector, filter)
			})
		},
	}
}

// content is what a record holds.
type content struct {
	Key     any          `json:"key"`
	Value   any          `json:"value"`
	Headers []headerPair `json:"headers"`
}

type headerPair struct {
	Key   any `json:"key"`
	Value any `json:"value"`
}

func contentOf(record *kgo.Record) content {
	c := content{Key: jsonBytes(record.Key), Value: jsonBytes(record.Value), Headers: []headerPair{}}
	for _, h := range record.Headers {
		c.Headers = append(c.Headers, headerPair{jsonBytes([]byte(h.Key)), jsonBytes(h.Value)})
	}
	return c
}

type recordRow struct {
	Source    inspect.Location `json:"source"`
	At        inspect.Location `json:"at"`
	Due       string           `json:"due,omitempty"`
	Sent      string           `json:"sent,omitempty"`
	Target    string           `json:"target"`
	ID        any              `json:"id"`
	Repeat    string           `json:"repeat,omitempty"`
	Expires   string           `json:"expires,omitempty"`
	BadHeader string           `json:"bad_header,omitempty"`
	content

	due  time.Time
	tail []string // made at once, so that a row keeps no fetched batch alive
}

func newRecordRow(p *inspect.ParsedRecord) recordRow {
	return recordRow{
		Source: p.Source, At: p.Location, Due: stamp(p.Due), Sent: stamp(p.Sent), Target: p.Target,
		ID: jsonBytes(p.ID), Repeat: p.Repeat, Expires: p.Expires, BadHeader: p.BadHeader, content: contentOf(p.Record),
		due: p.Due, tail: []string{escaped(p.Target), brief(p.ID), brief(p.Record.Key), brief(p.Record.Value)},
	}
}

func (r recordRow) cells(now time.Time) []string {
	due := cmp.Or(r.Due, "no time yet")
	if r.BadHeader != "" {
		due = "bad header"
	}
	return append([]string{r.Source.String(), due, fromNow(r.due, now)}, r.tail...)
}

func listPending(ctx context.Context, cmd *cli.Command, inspector *inspect.Inspector, filter inspect.Filter) error {
	rows := newStream(cmd, "SOURCE", "DUE", "WHEN", "TARGET", "ID", "KEY", "VALUE")
	var matched int64
	var err error
	if cmd.IsSet("soonest") {
		var soonest []*inspect.ParsedRecord
		soonest, matched, err = inspector.Soonest(ctx, filter, int(min(cmd.Uint("soonest"), 1<<29)), &rows.progress)
		for _, p := range soonest {
			err = cmp.Or(err, rows.add(newRecordRow(p)))
		}
	} else {
		err = inspector.List(ctx, filter, &rows.progress, func(p *inspect.ParsedRecord) error {
			matched++
			return rows.add(newRecordRow(p))
		})
	}
	if err = cmp.Or(err, rows.close()); err != nil || wantsJSON(cmd) {
		return err
	}
	if matched == 0 {
		remark(cmd, "No pending record matches. Add --dead-letters to look among those.")
	} else {
		remark(cmd, "\n%s.", counted(int(matched), "pending record"))
	}
	return nil
}

type deadLetterRow struct {
	DeadLetter inspect.Location `json:"dead_letter"`
	Source     inspect.Location `json:"source,omitzero"`
	Time       string           `json:"time"`
	Reason     string           `json:"reason"`
	Detail     string           `json:"detail"`
	Redriven   bool             `json:"redriven"`
	ID         any              `json:"id"`
	content

	letter *inspect.DeadLetter
}

func (r deadLetterRow) cells(now time.Time) []string {
	redriven := "no"
	if r.Redriven {
		redriven = "yes"
	}
	record := r.letter.Record
	return []string{
		r.DeadLetter.String(), place(r.Source), fromNow(record.Timestamp, now), escaped(cmp.Or(r.Reason, "-")), redriven,
		brief(r.letter.ID), brief(record.Key), brief(record.Value),
	}
}

func listDeadLetters(ctx context.Context, cmd *cli.Command, inspector *inspect.Inspector, filter inspect.Filter) error {
	rows := newStream(cmd, "DEAD-LETTER", "SOURCE", "WHEN", "REASON", "REDRIVEN", "ID", "KEY", "VALUE")
	matched := 0
	err := inspector.DeadLetters(ctx, filter, &rows.progress, func(d *inspect.DeadLetter) error {
		matched++
		return rows.add(deadLetterRow{d.Location, d.Source, stamp(d.Record.Timestamp), d.Reason, d.Detail, d.Redriven, jsonBytes(d.ID), contentOf(d.Record), d})
	})
	if err = cmp.Or(err, rows.close()); err != nil || wantsJSON(cmd) {
		return err
	}
	if matched == 0 {
		remark(cmd, "No dead letter matches.")
	} else {
		remark(cmd, "\n%s. For one's cause and cure: kdelay explain DEAD-LETTER", counted(matched, "dead letter"))
	}
	return nil
}
