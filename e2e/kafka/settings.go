package kafka

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// settings returns a broker's server.properties.
func (c *Cluster) settings(b *broker) []byte {
	var voters []string
	for _, voter := range c.brokers {
		voters = append(voters, fmt.Sprintf("%d@%s", voter.id, voter.controller))
	}
	replicas := min(len(c.brokers), 3)
	factor, inSync := strconv.Itoa(replicas), strconv.Itoa(max(replicas-1, 1))

	settings := map[string]string{
		"node.id":                    strconv.Itoa(b.id),
		"process.roles":              "broker,controller",
		"log.dirs":                   filepath.Join(b.dir, "data"),
		"listeners":                  "PLAINTEXT://" + b.plaintext + ",CONTROLLER://" + b.controller,
		"inter.broker.listener.name": "PLAINTEXT",
		"controller.listener.names":  "CONTROLLER",
		"controller.quorum.voters":   strings.Join(voters, ","),

		"default.replication.factor":               factor,
		"offsets.topic.replication.factor":         factor,
		"transaction.state.log.replication.factor": factor,
		"min.insync.replicas":                      inSync,
		"transaction.state.log.min.isr":            inSync,
		"auto.create.topics.enable":                "false",
	}
	if !c.options.Stock {
		// Kafka's own values make a new cluster slow to start, and put off
		// retention and the end of abandoned transactions by up to minutes.
		maps.Copy(settings, map[string]string{
			"offsets.topic.num.partitions":                                "3",
			"transaction.state.log.num.partitions":                        "3",
			"group.initial.rebalance.delay.ms":                            "0",
			"log.initial.task.delay.ms":                                   "500",
			"log.retention.check.interval.ms":                             "500",
			"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
		})
	}
	if c.Security != nil {
		c.Security.addSettings(settings, b)
	}
	if len(b.distant) > 0 {
		b.addDistantSettings(settings)
	}
	maps.Copy(settings, c.options.Settings)

	var text []byte
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		text = fmt.Appendf(text, "%s=%s\n", name, settings[name])
	}
	return text
}
