package check

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// shortRetention is where half of the retention no longer covers a night's outage.
const shortRetention = 24 * time.Hour

func (c *checker) topics(ctx context.Context) {
	discovered, err := c.Discover(ctx)
	if err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return
	}
	rules := c.Rules()
	visible := slices.Sorted(maps.Keys(discovered.Topics))
	matching := slices.DeleteFunc(slices.Clone(visible), func(name string) bool { return !rules.Matches(name) })
	targets := rules.AllowedTargets(visible)
	largestRecords := map[string]int{} // by dead-letter topic
	if rules.DeadLetters.Fixed() {
		largestRecords[string(rules.DeadLetters)] = 0
	}
	asked := slices.AppendSeq(slices.Clone(targets), maps.Keys(largestRecords))
	for _, name := range matching {
		if discovered.Topics[name].State != catalog.Refused {
			asked = append(asked, name, rules.Target(name), rules.DeadLetterTopic(name))
		}
	}
	slices.Sort(asked)
	access, err := kafka.DescribeAccess(ctx, c.Client, slices.Compact(asked)...)
	if err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return
	}

	for _, route := range rules.Routes {
		if !slices.ContainsFunc(matching, func(name string) bool { used, _ := rules.RouteOf(name); return used == route }) {
			c.unusedRoute(ctx, route)
		}
	}
	for _, setting := range rules.Unmatched(discovered) {
		c.add(Warn, checkTopic, setting.Topic, "", "%s", setting.Detail)
	}
	delayTopics := c.delayTopics(ctx)
	var readable []string
	for _, name := range matching {
		if err := rules.CheckDelayTopic(name); err != nil {
			c.add(Fail, checkTopic, name, "", "%v", err)
			continue
		}
		if discovered.Ignores(name) {
			c.add(Note, checkTopic, name, "", "%s", rules.WhyIgnored(name))
			continue
		}
		deadLetters := rules.DeadLetterTopic(name)
		largest, refusal := largestRecords[deadLetters], new(delayTopics[name]).Refusal()
		if config := c.delayTopicConfig(ctx, name, access[name], refusal != nil && refusal.Mirrored); config != nil {
			largest = max(largest, config.MaxBatchBytes)
		}
		largestRecords[deadLetters] = largest
		c.checkpoints(delayTopics[name], access[name])
		if !access[name].Lacks(acl.Read) {
			readable = append(readable, name)
		}
		targets = append(targets, rules.Target(name))
	}
	slices.Sort(targets)
	for _, name := range slices.Compact(targets) {
		c.target(ctx, name, access[name])
	}
	for _, name := range slices.Sorted(maps.Keys(largestRecords)) {
		c.deadLetters(ctx, name, access[name], largestRecords[name])
	}
	if len(largestRecords) == 0 {
		c.add(Note, checkDeadLetters, string(rules.DeadLetters), "", "not tested until there is a delay topic; the relay will need Write, DescribeConfigs and Create on each such topic")
	}
	c.clock(ctx, readable)
}

// unusedRoute reports a route that has no topic, which may be for want of a permission.
func (c *checker) unusedRoute(ctx context.Context, route catalog.Route) {
	prefix, prefixed := route.Source.Prefix()
	subject := string(route.Source)
	if prefixed {
		subject = prefix
	}
	c.add(Warn, checkTopic, subject, c.tool("kafka-topics.sh", "--create", "--topic", route.Example("TARGET")),
		"no topic that these credentials can see %s", catalog.Rules{Routes: []catalog.Route{route}}.Naming())
	if !prefixed && !route.Source.Fixed() {
		// The text before the first placeholder would open far more than delay topics.
		c.add(Note, checkPermissions, subject, "", "not tested: an ACL takes a name or a prefix, and neither covers just these topics; grant Read, Write, DescribeConfigs and AlterConfigs on each, or on each prefix that only delay topics have")
		return
	}
	// A broker answers for a topic that does not exist, too. This one stands for all.
	example := route.Example("kdelay-check")
	access, err := kafka.DescribeAccess(ctx, c.Client, example)
	if err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return
	}
	c.permissions(ctx, access[example], acl.Permission{Resource: acl.Topic, Name: subject, Prefixed: prefixed}, delayTopicNeeds)
}

func (c *checker) delayTopics(ctx context.Context) map[string]cluster.DelayTopic {
	topics, err := c.SearchDelayTopics(ctx, cluster.Search{Offsets: math.MaxInt64, Timeout: probeTimeout})
	if err != nil && !acl.IsMissing(err) { // or else it has its own finding
		c.broken(checkConnection, c.bootstrap, err)
	}
	byName := make(map[string]cluster.DelayTopic)
	for _, topic := range topics {
		byName[topic.Name] = topic
	}
	return byName
}

// describeConfig returns nil if the topic is absent or cannot be described.
func (c *checker) describeConfig(ctx context.Context, check string, topic kafka.TopicAccess) *catalog.Config {
	if !topic.Exists() || topic.Lacks(acl.DescribeConfigs) {
		return nil
	}
	name := *topic.Topic
	described := kafka.DescribeConfigs(ctx, c.Client, name)[name]
	if err := acl.OnTopic(acl.DescribeConfigs, name).Explain(described.Err); err != nil {
		c.add(Fail, check, name, "", "its retention and limits are unknown, as DescribeConfigs fails: %s", connect.Describe(err))
		return nil
	}
	return &described.Config
}

func (c *checker) alter(topic, setting string) string {
	return c.tool("kafka-configs.sh", "--alter", "--topic", topic, "--add-config", setting)
}

// delayTopicConfig checks a delay topic's permissions, replicas and config, and
// returns that config if it is known.
func (c *checker) delayTopicConfig(ctx context.Context, name string, topic kafka.TopicAccess, mirror bool) *catalog.Config {
	config := c.describeConfig(ctx, checkTopic, topic)
	needs := delayTopicNeeds
	unstamped := config != nil && !config.LogAppendTime && c.Config.Timestamps == relay.BrokerTimestamps
	if unstamped {
		needs = append(slices.Clone(needs), timestampNeed)
	}
	c.permissions(ctx, topic, acl.OnTopic("", name), needs)
	c.replicas(checkTopic, topic, config)
	if config == nil {
		return nil
	}
	if config.Compacted {
		c.add(Fail, checkTopic, name, c.alter(name, "cleanup.policy=delete"), "the relay refuses a compacted delay topic, since compaction drops pending records that share a key")
	}
	if unstamped && !mirror { // it must keep its source's timestamps until it is adopted
		c.timestamps(ctx, name, topic)
	}
	c.retention(name, config)
	return config
}

// timestamps has the broker validate the change that the relay would make.
func (c *checker) timestamps(ctx context.Context, name string, topic kafka.TopicAccess) {
	const setting = catalog.TimestampType + "=" + catalog.LogAppendTime
	needed := acl.OnTopic(acl.AlterConfigs, name)
	err := needed.Missing()
	if !topic.Lacks(acl.AlterConfigs) {
		err = needed.Explain(kafka.SetLogAppendTime(ctx, c.Client, name, kafka.ValidateOnly))
	}
	if err == nil {
		c.add(Note, checkTopic, name, "", "the relay will set %s", setting)
		return
	}
	c.add(Fail, checkTopic, name, c.alter(name, setting),
		"the relay refuses a delay topic without LogAppendTime, since an inherited timestamp shortens a record's delay and retention, and it cannot set that (%s)", connect.Describe(err))
}

func (c *checker) retention(name string, config *catalog.Config) {
	if config.RetentionBytesUnknown {
		c.add(Warn, checkTopic, name, c.alter(name, "retention.bytes=-1"), "the broker does not report retention.bytes, so the relay cannot keep pending records from a limit on size")
	} else if config.RetentionBytes > 0 {
		c.add(Warn, checkTopic, name, c.alter(name, "retention.bytes=-1"), "retention.bytes drops records of any age once a partition holds %d bytes; all that is pending must fit in that", config.RetentionBytes)
	}
	const week = "retention.ms=604800000"
	switch retention := time.Duration(config.RetentionMs) * time.Millisecond; {
	case config.RetentionMsUnknown:
		c.add(Fail, checkTopic, name, c.alter(name, week), "the relay refuses a delay topic whose retention is unknown, and the broker does not report retention.ms")
	case retention == 0:
		c.add(Pass, checkTopic, name, "", "retention.ms covers any outage")
	case retention < shortRetention:
		c.add(Warn, checkTopic, name, c.alter(name, week), "retention is short: an outage of over %v can lose records", retention/2)
	default:
		c.add(Pass, checkTopic, name, "", "retention.ms covers an outage of %.0fh", retention.Hours()/2)
	}
}

// checkpoints reports a topic that the group may not serve, and checkpoints that a relay
// could not resume from.
func (c *checker) checkpoints(topic cluster.DelayTopic, access kafka.TopicAccess) {
	if refusal := topic.Refusal(); refusal != nil {
		c.add(Fail, checkTopic, topic.Name, "", "%s", refusal.Sentence(topic.Name))
		return
	}
	if !access.Lacks(acl.Read) && slices.ContainsFunc(topic.Partitions, func(p cluster.DelayPartition) bool { return p.Unsure }) {
		c.add(Note, checkTopic, topic.Name, "", "not tested: whether another group serves it, as it could not be read in %v; the relay will read it all before it delivers", probeTimeout)
	}
	for _, p := range topic.Partitions {
		if partition.IsNewerFormat(p.Err) {
			c.add(Fail, checkTopic, p.Topic, "", "%v; run the release that wrote it, or a later one", p.Err)
		} else if p.Err != nil {
			c.broken(checkTopic, p.Topic, p.Err)
		} else if p.Checkpoint.Low < p.Start {
			c.add(Warn, checkTopic, p.Topic, "", "Kafka has dropped offsets %d to %d of partition %d, which may have been pending; only a relay that still has its data directory can rescue them", p.Checkpoint.Low, p.Start-1, p.Number)
		}
	}
}

func (c *checker) target(ctx context.Context, name string, topic kafka.TopicAccess) {
	c.permissions(ctx, topic, acl.OnTopic("", name), targetNeeds)
	if topic.Exists() {
		c.replicas(checkTopic, topic, c.describeConfig(ctx, checkTopic, topic))
	} else if !topic.Hidden() {
		c.add(Warn, checkTopic, name, c.tool("kafka-topics.sh", "--create", "--topic", name),
			"this target does not exist; unless the broker creates it, due records wait %v and are then dead-lettered", c.Config.RetryFor)
	}
}

// replicas reports partitions that take no writes, or that one broker's failure
// would stop. config may be nil.
func (c *checker) replicas(check string, access kafka.TopicAccess, config *catalog.Config) {
	if !access.Exists() {
		return
	}
	topic := kafka.NewTopic(access.MetadataResponseTopic)
	if config != nil {
		topic.Config = *config
	}
	var stuck []int
	single := false
	for number, p := range topic.Partitions {
		if !topic.Writable(int32(number)) {
			stuck = append(stuck, number)
		}
		single = single || p.Replicas == 1
	}
	if len(stuck) > 0 {
		c.add(Fail, check, topic.Name, "", "partitions %v take no writes, for want of a leader or of in-sync replicas; bring their brokers back", stuck)
	}
	if single {
		c.add(Warn, check, topic.Name, "", "it has a single replica, so one broker's failure stops it or loses it; add replicas with kafka-reassign-partitions.sh")
	}
}
