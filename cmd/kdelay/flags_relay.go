package main

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
)

const relayCategory = "Relay"

// namingFlags say which group and topics a command is about.
func namingFlags() []cli.Flag {
	defaults := relay.DefaultConfig()
	return []cli.Flag{
		&cli.StringFlag{Category: relayCategory, Name: "group", Value: defaults.Group, Usage: "consumer `GROUP`; its relays share the partitions"},
		routeFlag(),
		prefixFlag(),
		deadLetterFlag(),
	}
}

func deadLetterFlag() cli.Flag {
	return &cli.StringFlag{Category: relayCategory, Name: "dead-letter-topic", Value: relay.DefaultConfig().DeadLetterTopic, Usage: "`TOPIC` for records that cannot be delivered; it may use the routes' placeholders"}
}

// deliveryFlags say how a relay treats records.
func deliveryFlags() []cli.Flag {
	defaults := relay.DefaultConfig()
	return []cli.Flag{
		&cli.StringSliceFlag{Category: relayCategory, Name: "allow-target", Usage: "`GLOB` of topics that a delay-target header may name; it may use a route's placeholders"},
		delayFlag("retry-for", defaults.RetryFor, "`DELAY` for which a record waits for a missing or forbidden target"),
		&cli.StringFlag{Category: relayCategory, Name: "partitioner", Value: string(defaults.Partitioner), Usage: "`NAME`: auto, murmur2 (Java), crc32 (librdkafka) or fnv1a (Sarama)"},
		&cli.StringFlag{Category: relayCategory, Name: "timestamps", Value: string(defaults.Timestamps), Usage: "`CLOCK` that delays count from: broker, which sets LogAppendTime on delay topics, or producer"},
		defaultDelayFlag(),
		&cli.StringSliceFlag{Category: relayCategory, Name: "rate", Usage: "`TOPIC=N`: at most N deliveries a second from a delay topic"},
		&cli.StringFlag{Category: relayCategory, Name: "guarantee", Value: string(defaults.Guarantee), Usage: "`NAME`: exactly-once, or at-least-once for brokers without transactions"},
		compressionFlag(),
		&cli.IntFlag{Category: relayCategory, Name: "standbys", Value: defaults.Standbys, Config: cli.IntegerConfig{Base: 10}, Usage: "`N` other relays keep a warm copy of each partition on their disks; 0 for none"},
		delayFlag("commit-interval", defaults.CommitInterval, "least `DELAY` between transactions under a trickle; a longer one trades lateness for fewer requests"),
		delayFlag("session-timeout", defaults.SessionTimeout, "`DELAY` for which a dead relay holds up its partitions"),
		delayFlag("transaction-timeout", defaults.TransactionTimeout, "`DELAY` for which a dead relay holds up its targets' consumers"),
	}
}

func compressionFlag() cli.Flag {
	return &cli.StringFlag{Category: relayCategory, Name: "compression", Value: string(relay.DefaultConfig().Compression), Usage: "`CODEC`: auto, which keeps to what producers used, or always none, gzip, snappy, lz4 or zstd"}
}

func defaultDelayFlag() cli.Flag {
	return &cli.StringSliceFlag{Category: relayCategory, Name: "default-delay", Usage: "`TOPIC=DELAY` for a delay topic's records that have no time"}
}

func delayFlag(name string, value time.Duration, usage string) cli.Flag {
	return &cli.StringFlag{Category: relayCategory, Name: name, Value: strings.Replace(value.String(), "h0m0s", "h", 1), Usage: usage}
}

// relayConfig reads whichever of the relay's flags the command has, and leaves
// the rest at their defaults. Client is empty, and Logger discards.
func relayConfig(cmd *cli.Command) (relay.Config, error) {
	config := relay.DefaultConfig()
	config.Logger, config.Version = slog.New(slog.DiscardHandler), version()
	var err error
	if config.Routes, err = routes(cmd); err != nil {
		return config, err
	}
	setText(cmd, "group", &config.Group)
	setText(cmd, "data-dir", &config.DataDir)
	setText(cmd, "dead-letter-topic", &config.DeadLetterTopic)
	setChoice(cmd, "partitioner", &config.Partitioner)
	setChoice(cmd, "timestamps", &config.Timestamps)
	setChoice(cmd, "guarantee", &config.Guarantee)
	setChoice(cmd, "compression", &config.Compression)
	config.AllowTargets = list(cmd, "allow-target")
	if cmd.IsSet("standbys") {
		config.Standbys = cmd.Int("standbys")
	}

	for name, field := range map[string]*time.Duration{
		"retry-for":           &config.RetryFor,
		"commit-interval":     &config.CommitInterval,
		"session-timeout":     &config.SessionTimeout,
		"transaction-timeout": &config.TransactionTimeout,
	} {
		if !cmd.IsSet(name) {
			continue
		}
		if *field, err = header.ParseDelay(cmd.String(name)); err != nil {
			return config, fmt.Errorf("--%s: %w", name, err)
		}
	}
	if err := config.TopicRules().Validate(); err != nil {
		return config, err
	}
	example := config.Routes[0].Example("orders")
	if config.DefaultDelays, err = pairs(cmd, "default-delay", example+"=30m", header.ParseDelay); err != nil {
		return config, err
	}
	if config.Rates, err = pairs(cmd, "rate", example+"=500", parseRate); err != nil {
		return config, err
	}
	return config, config.Validate()
}

func parseRate(text string) (float64, error) {
	rate, err := strconv.ParseFloat(strings.TrimSuffix(text, "/s"), 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number of deliveries a second; write one like 5000 or 0.5", text)
	}
	return rate, nil
}

func setText(cmd *cli.Command, flag string, field *string) {
	if cmd.IsSet(flag) {
		*field = strings.TrimSpace(cmd.String(flag))
	}
}

// setChoice also takes the spelling of Kafka's own settings, as in exactly_once.
func setChoice[T ~string](cmd *cli.Command, flag string, field *T) {
	if cmd.IsSet(flag) {
		*field = T(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(cmd.String(flag))), "_", "-"))
	}
}

// list reads a repeatable flag, without the spaces and blanks that commas leave.
// It splits them itself for send, where the library must not.
func list(cmd *cli.Command, flag string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(cmd.StringSlice(flag), ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// pairs reads a repeatable flag of the form NAME=VALUE.
func pairs[T any](cmd *cli.Command, flag, example string, parse func(string) (T, error)) (map[string]T, error) {
	all := map[string]T{}
	for _, item := range list(cmd, flag) {
		name, text, found := strings.Cut(item, "=")
		if name = strings.TrimSpace(name); !found || name == "" {
			return nil, fmt.Errorf("--%s %q is not a name and a value; write it like %s, with commas only between pairs", flag, item, example)
		}
		if _, repeated := all[name]; repeated {
			return nil, fmt.Errorf("--%s names %s twice; keep one", flag, name)
		}
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--%s for %s: %w", flag, name, err)
		}
		all[name] = value
	}
	return all, nil
}
