// Package catalog describes the cluster's topics, so that the relay can validate
// a write before it opens a transaction that the write would abort. It is data
// and rules only; package kafka fills it in.
package catalog

// Catalog is the topics that matter to a relay, as of one refresh. Once
// published, it never changes.
type Catalog struct {
	At     int64 // Unix milliseconds when the refresh began
	Topics map[string]*Topic
	// Forbidden holds wanted topics that the relay may not even see.
	Forbidden map[string]bool
	// DeadLetterErrs is why dead-letter topics could not be created, by name.
	DeadLetterErrs map[string]error
	// Problems is all that is wrong with the topics, for the relay to raise.
	Problems []Problem
}

// Problem is something about a topic that needs a person.
type Problem struct {
	Kind ProblemKind
	// Topic is the delay topic, or "" if all are affected. Subject tells apart
	// problems of one kind and topic.
	Topic, Subject string
	Detail         string // a sentence with the cause and the cure
}

// ProblemKind has the values of the relay's kinds of problem.
type ProblemKind string

// The kinds of problem that a catalog can show.
const (
	ProblemTopic       ProblemKind = "topic"
	ProblemIgnored     ProblemKind = "ignored"
	ProblemDeadLetters ProblemKind = "dead-letters"
)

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

// Ignores reports whether a topic merely matches a route.
func (c *Catalog) Ignores(topic string) bool {
	return c.Topics[topic] != nil && c.Topics[topic].State == Ignored
}
