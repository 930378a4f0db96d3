package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
)

// shownBytes is as much of a key, value or header as a line shows.
const shownBytes = 200

// printArrivals reads the targets and the dead letters as any consumer would,
// so it shows what was really committed.
func printArrivals(ctx context.Context, out io.Writer, config relay.Config) error {
	client, err := kgo.NewClient(slices.Concat(config.Client, []kgo.Opt{
		kgo.ConsumeRegex(),
		kgo.ConsumeTopics(".*"),
		kgo.ConsumeExcludeTopics("^__"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(devDiscovery),
		kgo.MetadataMinAge(devDiscovery),
		kgo.MetadataMaxAge(devDiscovery),
	})...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		for _, failure := range fetches.Errors() {
			// A topic that was deleted is found afresh if it comes back.
			if failure.Topic != "" {
				client.PurgeTopicsFromClient(failure.Topic)
			}
		}
		for record := range fetches.RecordsAll() {
			if _, err := io.WriteString(out, arrivalLine(config, record)); err != nil {
				return err
			}
		}
	}
	return nil
}

// arrivalLine is empty for a record that the relay did not write.
func arrivalLine(config relay.Config, record *kgo.Record) string {
	added := map[string]string{}
	var others []kgo.RecordHeader
	for _, h := range record.Headers {
		if header.RoleOf(h.Key) == header.Trip {
			added[h.Key] = string(h.Value)
		} else {
			others = append(others, h)
		}
	}
	source, relayed := added[header.NameSource]
	switch rules := config.TopicRules(); {
	case !relayed, rules.Matches(record.Topic):
		return ""
	case rules.IsDeadLetterTopic(record.Topic):
		cause := escaped(added[header.NameError]) + ": " + escaped(added[header.NameErrorDetail])
		return eventLine(record.Timestamp, "dead letter", escaped(source), record, showHeaders(others), cause)
	}
	notes := []string{showHeaders(others)}
	if id, ok := added[header.NameSourceID]; ok {
		notes = append(notes, "id "+excerpt([]byte(id)))
	}
	if dueMs, err := header.ParseTime(added[header.NameDue]); err == nil {
		notes = append(notes, fmt.Sprintf("(%v after due)", record.Timestamp.Sub(time.UnixMilli(dueMs))))
	}
	return eventLine(record.Timestamp, "delivered", escaped(source)+" to "+record.Topic, record, notes...)
}

func eventLine(at time.Time, event, where string, record *kgo.Record, notes ...string) string {
	parts := []string{at.Format("15:04:05.000"), fmt.Sprintf("%-11s", event), where}
	if record.Key != nil {
		parts = append(parts, "key "+excerpt(record.Key))
	}
	parts = slices.Concat(parts, []string{excerpt(record.Value)}, notes)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "  ") + "\n"
}

func showHeaders(headers []kgo.RecordHeader) string {
	shown := make([]string, len(headers))
	for i, h := range headers {
		shown[i] = escaped(h.Key) + "=" + excerpt(h.Value)
	}
	return strings.Join(shown, " ")
}

func excerpt(data []byte) string {
	if len(data) > shownBytes {
		return fmt.Sprintf("%s... (%d bytes)", quoted(data[:shownBytes]), len(data))
	}
	return quoted(data)
}
