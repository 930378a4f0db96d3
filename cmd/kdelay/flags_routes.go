package main

import (
	"context"
	"errors"
	"strings"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

func routeFlag() cli.Flag {
	return &cli.StringSliceFlag{
		Category: relayCategory, Name: "route", DefaultText: relay.DefaultConfig().Routes[0].String(),
		Usage: "`SOURCE=TARGET`: the delay topics and their targets, such as 'prod.{team}.delay.{name}=prod.{team}.{name}'; the first match counts",
	}
}

func prefixFlag() cli.Flag {
	return &cli.StringFlag{Category: relayCategory, Name: "prefix", Usage: "`PREFIX` of the delay topics; short for --route 'PREFIX{name}={name}'"}
}

// routes reads [routeFlag] and [prefixFlag].
func routes(cmd *cli.Command) ([]relay.Route, error) {
	switch {
	case cmd.Count("prefix") > 1:
		return nil, errors.New("--prefix is given twice; give --route for each instead, as in --route 'delay-{name}={name}' --route 'later-{name}={name}'")
	case cmd.IsSet("prefix") && cmd.IsSet("route"):
		return nil, errors.New("--prefix and --route are both given, as flags, variables or keys; drop --prefix, which is short for --route 'PREFIX{name}={name}'")
	case cmd.IsSet("prefix"):
		route, err := relay.PrefixRoute(strings.TrimSpace(cmd.String("prefix")))
		return []relay.Route{route}, err
	case !cmd.IsSet("route"):
		return relay.DefaultConfig().Routes, nil
	}
	var all []relay.Route
	for _, text := range list(cmd, "route") {
		route, err := relay.ParseRoute(text)
		if err != nil {
			return nil, err
		}
		all = append(all, route)
	}
	return all, nil
}

// delayTopic takes a delay topic's name or its target's. It reaches Kafka only
// if the routes leave a choice.
func delayTopic(ctx context.Context, cmd *cli.Command, config relay.Config, name string) (string, error) {
	return config.TopicRules().Resolve(name, func() (names []string, err error) {
		err = inspecting(ctx, cmd, func(_ relay.Config, inspector *inspect.Inspector) error {
			names, err = inspector.TopicNames(ctx)
			return err
		})
		return names, err
	})
}
