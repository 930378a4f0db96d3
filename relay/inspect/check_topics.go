package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay"
)

// shortRetention is where half of the retention no longer covers a night's outage.
const shortRetention = 24 * time.Hour

// need is a permission on a topic, with what the relay does with it.
type need struct {
	operation operation
	purpose   string
}

var (
	delayTopicNeeds = []need{
		{opRead, "read records"},
		{opWrite, "write copies and cancels"},
		{opDescribeConfigs, "learn the retention and cleanup policy"},
	}
	targetNeeds = []need{
		{opWrite, "deliver records"},
		{opDescribeConfigs, "learn what the target accepts"},
	}
	deadLetterNeeds = []need{
		{opWrite, "write dead letters"},
		{opDescribeConfigs, "learn what the topic accepts"},
	}
	timestampNeed = need{opAlterConfigs, "set message.timestamp.type=LogAppendTime (or set that yourself)"}
)

func (c *checker) topics(ctx context.Context) {
	visible, err := c.admin.ListTopics(ctx)
	if err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return
	}
	// A broker answers for a topic that does not exist, too. This one stands
	// for all with the prefix.
	anyDelayTopic := c.cfg.Prefix + "kdelay-check"
	var delayNames []string
	asked := []string{anyDelayTopic, c.cfg.DeadLetterTopic}
	for _, name := range visible.Names() {
		if c.isDelayTopic(name) {
			delayNames = append(delayNames, name)
			asked = append(asked, name, c.targetOf(name))
		}
	}
	targets := c.allowedTargets(visible.Names())
	asked = slices.DeleteFunc(slices.AppendSeq(asked, maps.Keys(targets)), func(name string) bool { return name == "" })
	access, err := c.access(ctx, slices.Compact(slices.Sorted(slices.Values(asked)))...)
	if err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return
	}

	if len(delayNames) == 0 {
		c.add(Warn, checkTopic, c.cfg.Prefix, c.tool("kafka-topics.sh", "--create", "--topic", c.cfg.Prefix+"TARGET"),
			"no topic that these credentials can see starts with %s", c.cfg.Prefix)
		c.permissions(ctx, access[anyDelayTopic], permission{resource: onTopic, name: c.cfg.Prefix, prefixed: true}, delayTopicNeeds)
	}
	surveyed, err := c.survey(ctx)
	if err != nil && !isMissingPermission(err) { // or else it has its own finding
		c.broken(checkConnection, c.bootstrap, err)
	}
	byName := make(map[string]delayTopic)
	for _, topic := range surveyed {
		byName[topic.name] = topic
	}
	var largestRecord int64
	var readable []string
	for _, name := range delayNames {
		topic := byName[name]
		if c.bystander(ctx, &topic) {
			c.add(Note, checkTopic, name, "", "the relay leaves this topic alone: %s", c.whyBystander(name))
			continue
		}
		size, _ := c.delayTopic(ctx, access[name]).limit("max.message.bytes")
		largestRecord = max(largestRecord, size)
		c.checkpoints(topic.partitions)
		if !access[name].lacks(opRead) {
			readable = append(readable, name)
		}
		if err := c.cfg.CheckTarget(name, c.targetOf(name)); err != nil {
			c.add(Warn, checkTopic, name, "", "records without a delay-target are dead-lettered: %v", err)
		} else {
			targets[c.targetOf(name)] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		c.target(ctx, name, access[name])
	}
	c.deadLetters(ctx, access[c.cfg.DeadLetterTopic], largestRecord)
	c.clock(ctx, readable)
}

// allowedTargets returns the visible topics that --allow-target opens, and
// those that it names outright.
func (c *checker) allowedTargets(visible []string) map[string]bool {
	targets := make(map[string]bool)
	for _, name := range slices.Concat(visible, c.cfg.AllowTargets) {
		if c.cfg.CheckTarget(c.cfg.Prefix, name) == nil {
			targets[name] = true
		}
	}
	return targets
}

// permissions reports on each need, for the resource that on names.
func (c *checker) permissions(ctx context.Context, topic topicAccess, on permission, needs []need) {
	if topic.untold() {
		c.add(Note, checkPermissions, on.name, "", "not tested: the broker does not report permissions")
		return
	}
	var held []string
	for _, need := range needs {
		lacking := topic.lacks(need.operation)
		if topic.hidden() && need.operation == opDescribeConfigs {
			// Of the relay's permissions, only Read and Write let it see a topic's metadata.
			_, err := c.settingsOf(ctx, *topic.Topic)
			lacking = isMissingPermission(err)
		}
		if on.operation = need.operation; lacking {
			c.missing(on, need.purpose)
		} else {
			held = append(held, string(need.operation))
		}
	}
	if len(held) == len(needs) {
		on.operation = operation(strings.Join(held, ", "))
		c.add(Pass, checkPermissions, on.name, "", "%v", on)
	}
}

// readSettings returns nil if the topic is absent or its settings are out of reach.
func (c *checker) readSettings(ctx context.Context, check string, topic topicAccess) settings {
	if !topic.exists() || topic.lacks(opDescribeConfigs) {
		return nil
	}
	found, err := c.settingsOf(ctx, *topic.Topic)
	if err != nil {
		c.broken(check, *topic.Topic, err)
		return nil
	}
	return found
}

func (c *checker) alter(topic, setting string) string {
	return c.tool("kafka-configs.sh", "--alter", "--topic", topic, "--add-config", setting)
}

func (c *checker) delayTopic(ctx context.Context, topic topicAccess) settings {
	name := *topic.Topic
	found := c.readSettings(ctx, checkTopic, topic)
	needs := delayTopicNeeds
	unstamped := found != nil && !found.brokerStamped() && c.cfg.Timestamps == relay.BrokerTimestamps
	if unstamped {
		needs = append(slices.Clone(needs), timestampNeed)
	}
	c.permissions(ctx, topic, topicPermission("", name), needs)
	c.replicas(checkTopic, topic, found)
	if found == nil {
		return nil
	}

	if found.compacted() {
		c.add(Fail, checkTopic, name, c.alter(name, "cleanup.policy=delete"), "the relay refuses a compacted delay topic, since compaction drops pending records that share a key")
	}
	if unstamped && topic.lacks(opAlterConfigs) {
		c.add(Fail, checkTopic, name, c.alter(name, "message.timestamp.type=LogAppendTime"), "the relay refuses a delay topic without LogAppendTime, since an inherited timestamp shortens a record's delay and retention")
	} else if unstamped {
		c.add(Note, checkTopic, name, "", "the relay will set message.timestamp.type=LogAppendTime")
	}
	if size, limited := found.limit("retention.bytes"); limited {
		c.add(Warn, checkTopic, name, c.alter(name, "retention.bytes=-1"), "retention.bytes drops records of any age once a partition holds %d bytes; all that is pending must fit in that", size)
	}
	millis, limited := found.limit("retention.ms")
	hours := float64(millis) / float64(time.Hour.Milliseconds())
	switch {
	case limited && millis < shortRetention.Milliseconds():
		c.add(Warn, checkTopic, name, c.alter(name, "retention.ms=604800000"), "retention is short: an outage of over %v can lose records", time.Duration(millis)*time.Millisecond/2)
	case limited:
		c.add(Pass, checkTopic, name, "", "retention.ms covers an outage of %.0fh", hours/2)
	default:
		c.add(Pass, checkTopic, name, "", "retention.ms covers any outage")
	}
	return found
}

// checkpoints reports commits that a relay could not resume from.
func (c *checker) checkpoints(partitions []delayPartition) {
	for _, p := range partitions {
		if p.err != nil {
			c.broken(checkTopic, p.topic, p.err)
		} else if p.checkpoint.Low < p.start {
			c.add(Warn, checkTopic, p.topic, "", "Kafka has dropped offsets %d to %d of partition %d, which may have been pending; only a relay that still has its data directory can rescue them", p.checkpoint.Low, p.start-1, p.number)
		}
	}
}

func (c *checker) target(ctx context.Context, name string, topic topicAccess) {
	c.permissions(ctx, topic, topicPermission("", name), targetNeeds)
	if topic.exists() {
		c.replicas(checkTopic, topic, c.readSettings(ctx, checkTopic, topic))
	} else if !topic.hidden() {
		c.add(Warn, checkTopic, name, c.tool("kafka-topics.sh", "--create", "--topic", name),
			"this target does not exist; unless the broker creates it, due records wait %v and are then dead-lettered", c.cfg.RetryFor)
	}
}

// replicas reports partitions that take no writes, or that one broker's failure would stop.
func (c *checker) replicas(check string, topic topicAccess, found settings) {
	required, _ := found.limit("min.insync.replicas")
	var stuck []int32
	single := false
	for _, p := range topic.Partitions {
		// Kafka asks for no more replicas than a partition has.
		if p.Leader < 0 || len(p.ISR) < min(int(required), len(p.Replicas)) {
			stuck = append(stuck, p.Partition)
		}
		single = single || len(p.Replicas) == 1
	}
	if len(stuck) > 0 {
		slices.Sort(stuck)
		c.add(Fail, check, *topic.Topic, "", "partitions %v take no writes, for want of a leader or of in-sync replicas; bring their brokers back", stuck)
	}
	if single {
		c.add(Warn, check, *topic.Topic, "", "it has a single replica, so one broker's failure stops it or loses it; add replicas with kafka-reassign-partitions.sh")
	}
}

func (c *checker) deadLetters(ctx context.Context, topic topicAccess, largestRecord int64) {
	name := c.cfg.DeadLetterTopic
	c.permissions(ctx, topic, topicPermission("", name), deadLetterNeeds)
	if !topic.hidden() && topic.lacks(opRead) {
		c.add(Note, checkPermissions, name, "", "the relay does not need %v, but redrive and explain do", topicPermission(opRead, name))
	}
	if !topic.exists() {
		c.creatable(ctx, name, topic.hidden())
		return
	}

	found := c.readSettings(ctx, checkDeadLetters, topic)
	c.replicas(checkDeadLetters, topic, found)
	switch {
	case found == nil:
		return
	case found.compacted():
		c.add(Fail, checkDeadLetters, name, c.alter(name, "cleanup.policy=delete"), "it is compacted, so it drops dead letters that share a key and refuses those with none")
	case !found.keepsForever():
		c.add(Warn, checkDeadLetters, name, c.alter(name, "retention.ms=-1,retention.bytes=-1"), "retention drops dead letters, whether or not anyone has seen them")
	default:
		c.add(Pass, checkDeadLetters, name, "", "it keeps dead letters for good")
	}
	if size, limited := found.limit("max.message.bytes"); limited && size <= largestRecord {
		c.add(Warn, checkDeadLetters, name, c.alter(name, fmt.Sprint("max.message.bytes=", max(32<<20, 2*largestRecord))),
			"it takes no larger records than a delay topic does, and a dead letter that cannot be written stops its partition")
	}
}

// creatable has the broker validate the dead-letter topic's creation, which
// also tries a permission on the cluster and any creation policy.
func (c *checker) creatable(ctx context.Context, name string, hidden bool) {
	responses, err := c.admin.ValidateCreateTopics(ctx, -1, -1, nil, name)
	if err == nil {
		err = responses.Error()
	}
	create := topicPermission(opCreate, name)
	switch err = create.blame(err); {
	case err == nil:
		c.add(Pass, checkDeadLetters, name, "", "it does not exist yet, and the relay may create it")
	case isMissingPermission(err) && hidden:
		c.missing(create, "create it, unless it exists")
	case isMissingPermission(err):
		c.missing(create, "create it (or create it yourself)")
	case !errors.Is(err, kerr.TopicAlreadyExists):
		c.add(Fail, checkDeadLetters, name, "", "the relay could not create it (%v); create it yourself, with retention.ms=-1", err)
	}
}
