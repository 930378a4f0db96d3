// Package catalog describes the cluster's topics, so that the relay can validate
// a write before it opens a transaction that the write would abort. It is data
// and rules only; package kafka fills it in.
package catalog

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Catalog is the topics that matter to a relay, as of one refresh. It never changes.
type Catalog struct {
	At     int64 // Unix milliseconds when the refresh began
	Topics map[string]*Topic
	// Forbidden holds wanted topics that the relay may not even see.
	Forbidden map[string]bool
	// DeadLetterErr is why the dead-letter topic could not be created.
	DeadLetterErr error
}

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// ByTopic groups partitions as Kafka's requests want them.
func ByTopic(partitions []TopicPartition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, tp := range partitions {
		topics[tp.Topic] = append(topics[tp.Topic], tp.Partition)
	}
	return topics
}

// NoLeader is the leader of a partition that has none, or that does not exist.
const NoLeader = -1

// Leader returns the broker that leads a partition.
func (c *Catalog) Leader(tp TopicPartition) int32 {
	if t := c.Topics[tp.Topic]; t != nil && int(tp.Partition) < len(t.Partitions) {
		return t.Partitions[tp.Partition].Leader
	}
	return NoLeader
}

// Topic is a delay topic, a target or the dead-letter topic.
type Topic struct {
	Name              string
	ID                [16]byte
	Partitions        []Partition
	MayRead, MayWrite bool

	// ConfigErr is why the settings below are guesses.
	ConfigErr                   error
	Compacted, LogAppendTime    bool
	MaxBatchBytes, MinInSync    int
	RetentionMs, RetentionBytes int64 // 0 for no limit

	// State is that of a topic with the prefix. Unless it is Served or
	// Undecided, Why is a sentence with the cause and the cure.
	State TopicState
	Why   string
}

// Partition is the state of one partition's replicas.
type Partition struct {
	Leader           int32
	Replicas, InSync int
}

// TopicState says what the relay does with a topic.
type TopicState uint8

// The states.
const (
	Plain     TopicState = iota // it has no prefix
	Undecided                   // nothing shows yet whether it is a delay topic
	Ignored                     // it merely has the prefix
	Refused                     // it cannot safely be served
	Served
)

// Writable reports whether a partition can acknowledge a write.
func (t *Topic) Writable(partition int32) bool {
	p := t.Partitions[partition]
	return p.Leader != NoLeader && p.InSync >= min(t.MinInSync, p.Replicas)
}

// SameShape reports whether a client that knows t is right about other, which
// may be nil.
func (t *Topic) SameShape(other *Topic) bool {
	return other != nil && t.ID == other.ID && len(t.Partitions) == len(other.Partitions)
}

// NewTopic reads a topic's metadata.
func NewTopic(from kmsg.MetadataResponseTopic) *Topic {
	const kafkaDefaultBatchBytes = 1<<20 + 12
	allows := func(operation kmsg.ACLOperation) bool {
		return from.AuthorizedOperations < 0 || from.AuthorizedOperations&(1<<operation) != 0 // negative: not told
	}
	t := &Topic{
		Name: *from.Topic, ID: from.TopicID, Partitions: make([]Partition, len(from.Partitions)),
		MayRead: allows(kmsg.ACLOperationRead), MayWrite: allows(kmsg.ACLOperationWrite),
		MaxBatchBytes: kafkaDefaultBatchBytes, MinInSync: 1,
	}
	for _, p := range from.Partitions {
		t.Partitions[p.Partition] = Partition{Leader: max(p.Leader, NoLeader), Replicas: len(p.Replicas), InSync: len(p.ISR)}
	}
	return t
}

// The config that makes the broker set a topic's timestamps, and its value.
const TimestampType, LogAppendTime = "message.timestamp.type", "LogAppendTime"

// ConfigNames lists the configs that [Topic.Set] reads.
var ConfigNames = []string{"cleanup.policy", TimestampType, "max.message.bytes", "min.insync.replicas", "retention.ms", "retention.bytes"}

// Set reads one config.
func (t *Topic) Set(name, value string) {
	number, _ := strconv.ParseInt(value, 10, 64) // for those that are numbers
	switch name {
	case "cleanup.policy":
		t.Compacted = slices.Contains(strings.Split(strings.ReplaceAll(value, " ", ""), ","), "compact")
	case TimestampType:
		t.LogAppendTime = value == LogAppendTime
	case "max.message.bytes":
		t.MaxBatchBytes = int(number)
	case "min.insync.replicas":
		t.MinInSync = int(number)
	case "retention.ms":
		const century = 100 * 365 * 86_400_000 // people write "for ever" as the largest number
		if number < century {
			t.RetentionMs = max(number, 0)
		}
	case "retention.bytes":
		t.RetentionBytes = max(number, 0)
	}
}
