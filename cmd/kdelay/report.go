package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/inspect"
)

// reportFlags are for the commands that look into Kafka and report.
func reportFlags(more ...cli.Flag) []cli.Flag {
	format := &cli.StringFlag{
		Name: "format", Value: "table", Usage: "`FORMAT`: table for people, or json for scripts",
		Validator: func(name string) error {
			if !slices.Contains([]string{"table", "text", "json"}, strings.ToLower(name)) {
				return errors.New("choose table or json")
			}
			return nil
		},
	}
	return slices.Concat(connectionFlags(), namingFlags(), []cli.Flag{format}, more)
}

// replayFlags are those of the relay's settings that change what is pending.
func replayFlags() []cli.Flag { return flagsNamed(deliveryFlags(), "timestamps", "default-delay") }

func flagsNamed(flags []cli.Flag, names ...string) []cli.Flag {
	return slices.DeleteFunc(flags, func(flag cli.Flag) bool { return !slices.Contains(names, flag.Names()[0]) })
}

func wantsJSON(cmd *cli.Command) bool { return strings.EqualFold(cmd.String("format"), "json") }

// inspecting runs a command's work on a connected inspector.
func inspecting(ctx context.Context, cmd *cli.Command, work func(relay.Config, *inspect.Inspector) error) error {
	return connected(ctx, cmd, func(config relay.Config) error {
		inspector, err := inspect.New(config)
		if err != nil {
			return err
		}
		defer inspector.Close()
		return work(config, inspector)
	})
}

// connected runs a command's work once Kafka has answered, and words its error.
func connected(ctx context.Context, cmd *cli.Command, work func(relay.Config) error) error {
	config, err := reachKafka(ctx, cmd)
	if err != nil {
		return err
	}
	switch err := work(config); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted")
	default:
		return errors.New(escaped(connect.Describe(err)))
	}
}

// remark tells the person something, apart from what a script reads.
func remark(cmd *cli.Command, format string, args ...any) {
	_, _ = fmt.Fprintf(cmd.ErrWriter, format+"\n", args...) // there is nowhere to report this failure
}

// escaped makes prose that came from a record safe for one line of a terminal.
func escaped(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// brief is [quoted] for a table's cell.
func brief(data []byte) string {
	const longest = 48
	switch {
	case data == nil:
		return "-"
	case len(data) <= longest:
		return quoted(data)
	}
	cut := longest
	for cut > longest-utf8.UTFMax && !utf8.RuneStart(data[cut]) {
		cut--
	}
	return quoted(data[:cut]) + "…"
}

// writeJSON writes one value and a newline. JSON allows some characters that
// act on a terminal, so it escapes those too.
func writeJSON(w io.Writer, value any, indent string) error {
	var plain strings.Builder
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	safe := make([]byte, 0, plain.Len())
	for _, r := range plain.String() {
		if r == '\n' || strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err := w.Write(safe)
	return err
}

// jsonBytes keeps any bytes exact: as null, a string, or {"base64": ...} if they are not UTF-8.
func jsonBytes(data []byte) any {
	switch {
	case data == nil:
		return nil
	case utf8.Valid(data):
		return string(data)
	}
	return map[string][]byte{"base64": data}
}

// stamp writes a time as the relay's headers do, and the zero time as "".
func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return string(header.AppendTime(nil, t.UnixMilli()))
}

// fromNow says roughly how far off a time is, as "in 2h5m" or "3s ago".
func fromNow(t, now time.Time) string {
	if t.IsZero() {
		return "-"
	}
	seconds := (t.UnixMilli() - now.UnixMilli()) / 1000 // a Duration ends at 292 years
	format := "in %s"
	if seconds < 0 {
		seconds, format = -seconds, "%s ago"
	}
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch {
	case seconds == 0:
		return "now"
	case seconds < minute:
		return fmt.Sprintf(format, fmt.Sprintf("%ds", seconds))
	case seconds < hour:
		return fmt.Sprintf(format, fmt.Sprintf("%dm%ds", seconds/minute, seconds%minute))
	case seconds < day:
		return fmt.Sprintf(format, fmt.Sprintf("%dh%dm", seconds/hour, seconds%hour/minute))
	}
	return fmt.Sprintf(format, fmt.Sprintf("%dd%dh", seconds/day, seconds%day/hour))
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
