package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/redrive"
)

func redriveCommand() *cli.Command {
	return &cli.Command{
		Name:      "redrive",
		Usage:     "Send dead letters back to their delay topics",
		ArgsUsage: "[TOPIC | TOPIC/PARTITION/OFFSET]...",
		Description: "Sends every dead letter that matches, or all of them. Each goes back once, however often and\n" +
			"with whatever filters this runs. A record that was already due does not wait again.",
		Flags: reportFlags(slices.Concat(filterFlags("dead-lettered"), flagsNamed(deliveryFlags(), "guarantee", "compression"), []cli.Flag{
			&cli.BoolFlag{Name: "dry-run", Aliases: []string{"n"}, Usage: "show what would be sent, and write nothing"},
			&cli.BoolFlag{Name: "keep-id", Usage: "keep delay-id and delay-repeat; the record then replaces any pending one with its id"},
			&cli.BoolFlag{Name: "ignore-expiry", Usage: "drop delay-expires, and so send expired records too"},
		})...),
		DisableSliceFlagSeparator: true, // a header's value may hold commas
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return connected(ctx, cmd, func(config relay.Config) error { return sendBack(ctx, cmd, config) })
		},
	}
}

type redriveRow struct {
	DeadLetter inspect.Location `json:"dead_letter"`
	Source     inspect.Location `json:"source,omitzero"`
	Reason     string           `json:"reason"`
	Outcome    redrive.Outcome  `json:"outcome"`
	To         inspect.Location `json:"to,omitzero"`
	Why        string           `json:"why,omitempty"`

	key []byte
}

func (r redriveRow) cells(time.Time) []string {
	outcome := string(r.Outcome)
	if r.Outcome == redrive.Sent {
		outcome += " to " + r.To.String()
	} else if r.Why != "" {
		outcome += ": " + r.Why
	}
	return []string{r.DeadLetter.String(), place(r.Source), brief(r.key), escaped(cmp.Or(r.Reason, "-")), escaped(outcome)}
}

// place shows a location that a record's header gave, and so may be missing or hostile.
func place(l inspect.Location) string {
	if l == (inspect.Location{}) {
		return "-"
	}
	return escaped(l.String())
}

func sendBack(ctx context.Context, cmd *cli.Command, config relay.Config) error {
	filter, err := readFilter(ctx, cmd, config, true)
	if err != nil {
		return err
	}
	rows := newStream(cmd, "DEAD-LETTER", "SOURCE", "KEY", "REASON", "OUTCOME")
	outcomes := map[redrive.Outcome]int{}
	err = redrive.Run(ctx, config, redrive.Options{
		Filter: filter, DryRun: cmd.Bool("dry-run"), KeepID: cmd.Bool("keep-id"), IgnoreExpiry: cmd.Bool("ignore-expiry"), Progress: &rows.progress,
	}, func(r redrive.Result) error {
		outcomes[r.Outcome]++
		if r.Outcome == redrive.AlreadySent {
			return nil // or every run would list all that came before it
		}
		line := redriveRow{DeadLetter: r.Location, Source: r.Source, Reason: r.Reason, Outcome: r.Outcome, To: r.To, key: r.Record.Key}
		if r.Why != nil {
			line.Why = r.Why.Error()
		}
		return rows.add(line)
	})
	if err = cmp.Or(err, rows.close()); err != nil && len(outcomes) == 0 {
		return err
	}

	summary := []string{"Sent " + counted(outcomes[redrive.Sent], "dead letter")}
	if cmd.Bool("dry-run") {
		summary[0] = "Would send " + counted(outcomes[redrive.WouldSend], "dead letter")
	}
	for _, outcome := range []redrive.Outcome{redrive.AlreadySent, redrive.Skipped, redrive.Refused} {
		if outcomes[outcome] > 0 {
			summary = append(summary, fmt.Sprint(outcomes[outcome], " ", strings.ReplaceAll(string(outcome), "-", " ")))
		}
	}
	remark(cmd, "%s.", strings.Join(summary, "; "))
	if err == nil && outcomes[redrive.Refused] > 0 {
		return fmt.Errorf("%s could not be sent; mend the cause, and run this again", counted(outcomes[redrive.Refused], "dead letter"))
	}
	return err
}
