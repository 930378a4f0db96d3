package relay

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"example.com/kdelay/relay/internal/group"
)

// report returns what the relay says of itself to its group, and never changes.
func (c *Config) report() group.Report {
	host, _ := os.Hostname()                // it is only shown
	routes := make([]string, len(c.Routes)) // in order, as the first match counts
	for i, route := range c.Routes {
		routes[i] = route.String()
	}
	return group.Report{
		Host: host, Version: c.Version, Process: rand.Uint64(), Standbys: c.Standbys,
		Settings: group.Settings{
			"route": strings.Join(routes, ","), "allow-target": strings.Join(slices.Compact(slices.Sorted(slices.Values(c.AllowTargets))), ","),
			"default-delay": byTopic(c.DefaultDelays), "rate": byTopic(c.Rates), "retry-for": c.RetryFor.String(),
			"partitioner": string(c.Partitioner), "timestamps": string(c.Timestamps), "guarantee": string(c.Guarantee),
			"compression": fmt.Sprint(c.Compression), "dead-letter-topic": c.DeadLetterTopic,
		},
	}
}

// byTopic writes equal settings alike, however their flags were ordered or spelled.
func byTopic[V any](values map[string]V) string {
	var pairs []string
	for _, topic := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, fmt.Sprintf("%s=%v", topic, values[topic]))
	}
	return strings.Join(pairs, ",")
}
