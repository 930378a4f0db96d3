// Package catalog keeps track of the cluster's topics, so that the relay can
// judge a write before it opens a transaction that the write would ruin.
package catalog

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Catalog is the topics that matter to a relay, as of one look. It never changes.
type Catalog struct {
	At     int64 // Unix milliseconds when the look began
	Topics map[string]*Topic
	// Forbidden holds wanted topics that the relay may not even see.
	Forbidden map[string]bool
	// DeadLetterErr is why the dead-letter topic could not be created.
	DeadLetterErr error
}

// Place names a partition.
type Place struct {
	Topic     string
	Partition int32
}

// NoLeader is the leader of a partition that has none, or that does not exist.
const NoLeader = -1

// Leader returns the broker that leads a partition.
func (c *Catalog) Leader(place Place) int32 {
	if t := c.Topics[place.Topic]; t != nil && int(place.Partition) < len(t.Partitions) {
		return t.Partitions[place.Partition].Leader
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
	Compacted, Stamped          bool
	MaxBatchBytes, MinInSync    int
	RetentionMs, RetentionBytes int64 // 0 for no limit

	// Standing is that of a topic with the prefix. Unless it is Served or
	// Undecided, Why is a sentence with the cause and the cure.
	Standing Standing
	Why      string
}

// Partition is the state of one partition's replicas.
type Partition struct {
	Leader           int32
	Replicas, InSync int
}

// Standing says what the relay does with a topic.
type Standing uint8

// The standings.
const (
	Plain     Standing = iota // it has no prefix
	Undecided                 // nothing shows yet whether it is a delay topic
	Ignored                   // it merely has the prefix
	Refused                   // it cannot safely be served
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

func newTopic(from kmsg.MetadataResponseTopic) *Topic {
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

const timestampSetting, brokerTimestamps = "message.timestamp.type", "LogAppendTime"

var settingNames = []string{"cleanup.policy", timestampSetting, "max.message.bytes", "min.insync.replicas", "retention.ms", "retention.bytes"}

func (t *Topic) set(name, value string) {
	number, _ := strconv.ParseInt(value, 10, 64) // for those that are numbers
	switch name {
	case "cleanup.policy":
		t.Compacted = slices.Contains(strings.Split(strings.ReplaceAll(value, " ", ""), ","), "compact")
	case timestampSetting:
		t.Stamped = value == brokerTimestamps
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
