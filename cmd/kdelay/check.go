package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/check"
	"example.com/kdelay/relay/connect"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "Test the connection, permissions, topics and clock",
		Description: "Give it the relay's own settings and credentials. It changes nothing, says how to mend each\n" +
			"fault, and exits with status 1 if a relay would not work.",
		Flags:        reportFlags(deliveryFlags()...),
		ArgValidator: noArguments,
		Action:       showFindings,
	}
}

type checkReport struct {
	OK       bool            `json:"ok"`
	Findings []check.Finding `json:"findings"`
}

func showFindings(ctx context.Context, cmd *cli.Command) error {
	findings, err := examine(ctx, cmd)
	if err != nil {
		return err
	}
	levels := map[check.Level]int{}
	var results table
	results.add("RESULT", "CHECK", "SUBJECT", "DETAIL")
	var fixes []string
	for _, f := range findings {
		levels[f.Level]++
		level := string(f.Level)
		if f.Level == check.Fail {
			level = strings.ToUpper(level)
		}
		results.add(level, f.Check, escaped(f.Subject), escaped(f.Detail))
		if f.Fix != "" {
			fixes = append(fixes, "  "+escaped(f.Fix)+"\n")
		}
	}

	if wantsJSON(cmd) {
		err = writeJSON(cmd.Writer, checkReport{levels[check.Fail] == 0, findings}, "  ")
	} else if err = results.flush(cmd.Writer); err == nil && len(fixes) > 0 {
		_, err = fmt.Fprint(cmd.Writer, "\nTo mend these, an administrator can run:\n", strings.Join(fixes, ""))
	}
	if err == nil && levels[check.Fail] > 0 {
		return fmt.Errorf("%s failed", counted(levels[check.Fail], "check"))
	}
	return err
}

// examine returns an error for wrong settings, and a finding for a failed connection.
func examine(ctx context.Context, cmd *cli.Command) ([]check.Finding, error) {
	config, err := reachKafka(ctx, cmd)
	if err != nil && config.Client == nil {
		return nil, err
	} else if err != nil {
		return []check.Finding{{Level: check.Fail, Check: "connection", Subject: strings.Join(list(cmd, "brokers"), ","), Detail: connect.Describe(err)}}, nil
	}
	return check.Run(ctx, config, principal(cmd))
}

// principal is who a broker with default settings takes the caller for, or ""
// if only a token's issuer knows.
func principal(cmd *cli.Command) string {
	mechanism := strings.ToUpper(cmd.String("sasl-mechanism"))
	switch {
	case strings.Contains(mechanism, "PLAIN") || strings.Contains(mechanism, "SCRAM"):
		return "User:" + cmd.String("sasl-username")
	case mechanism != "":
		return ""
	case !cmd.IsSet("tls-cert"):
		return "User:ANONYMOUS"
	}
	pair, err := tls.LoadX509KeyPair(cmd.String("tls-cert"), cmd.String("tls-key"))
	if err != nil {
		return ""
	}
	return "User:" + pair.Leaf.Subject.String()
}
