package relay

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
)

// Guarantee says how often a consumer can see a record.
type Guarantee string

// The values of [Config.Guarantee].
const (
	ExactlyOnce Guarantee = "exactly-once"
	AtLeastOnce Guarantee = "at-least-once"
)

// Timestamps says whose clock a relative delay counts from.
type Timestamps string

// The values of [Config.Timestamps].
const (
	BrokerTimestamps   Timestamps = "broker"
	ProducerTimestamps Timestamps = "producer"
)

// Partitioner says which partition of the target a record goes to.
type Partitioner string

// The values of [Config.Partitioner].
const (
	PartitionAuto    Partitioner = "auto"
	PartitionMurmur2 Partitioner = "murmur2"
	PartitionCRC32   Partitioner = "crc32"
	PartitionFNV1a   Partitioner = "fnv1a"
)

// Route makes the topics that match its Source delay topics, and gives their Target.
// Both are names with placeholders, such as prod.{team}.delay.{name}.
type Route = catalog.Route

// ParseRoute reads SOURCE=TARGET. [Config.Validate] checks the two.
func ParseRoute(text string) (Route, error) { return catalog.ParseRoute(text) }

// PrefixRoute returns the route from each topic with a prefix to the rest of its name.
func PrefixRoute(prefix string) (Route, error) { return catalog.PrefixRoute(prefix) }

// Config is a relay's settings. Start from [DefaultConfig].
type Config struct {
	// Client says how to reach Kafka: seed brokers, TLS, SASL and hooks. The
	// relay makes several clients from it, and sets every other option itself.
	Client []kgo.Opt
	// Logger never receives a record's key, id or value.
	Logger *slog.Logger

	// Group is the consumer group. Its relays share the partitions, and should
	// share every setting below but DataDir. A new group delivers again all
	// that Kafka still holds.
	Group string
	// DataDir holds the wheel, which is a cache, and the relay's identity.
	// Two relays must never share it, or a copy of it.
	DataDir string
	// Routes say which topics are delay topics, and their targets. The first match counts.
	Routes []Route
	// DeadLetterTopic takes the records that cannot be delivered. With placeholders
	// of the routes, it names a topic for each of their values.
	DeadLetterTopic string
	// AllowTargets holds the globs that a delay-target header may match. It is
	// empty by default, so that writing to one delay topic does not open every
	// topic that the relay can write. With any, a record whose target is down
	// steps aside for others, and so can be overtaken. A glob with placeholders
	// holds for the routes that have them, with each delay topic's own values.
	AllowTargets []string
	// RetryFor is how long a record waits for a missing or forbidden target
	// before it is dead-lettered.
	RetryFor time.Duration
	// Partitioner is PartitionAuto by default, which keeps a record's partition
	// number where both topics have as many, and otherwise hashes as Java does.
	Partitioner Partitioner
	// Timestamps is BrokerTimestamps by default, which sets LogAppendTime on
	// delay topics. Without that, a record that inherits an old timestamp has
	// a shorter delay and retention, and ids act only within a partition.
	Timestamps Timestamps
	// DefaultDelays gives, by delay topic, the delay of a record with no time.
	DefaultDelays map[string]time.Duration
	// Rates limits, by delay topic, the whole group's deliveries a second.
	Rates map[string]float64
	// Guarantee is ExactlyOnce by default. AtLeastOnce needs no transactions,
	// but after a crash it can repeat a record or miss its cancel.
	Guarantee Guarantee
	// Compression is CompressionAuto by default, which gives a batch only the
	// codec that all its records' producers used, and gzip to a record that fits
	// no other way. A fixed codec can crash consumers that lack it.
	Compression Compression

	// Standbys is how many other relays keep a warm copy of each partition, so that
	// they can take over at once. Each copy costs as much disk and reading as the first.
	Standbys int
	// Version is the release, which the group's other members and `kdelay status` see.
	Version string

	// CommitInterval is the least time between the starts of transactions under a
	// trickle. A longer one makes fewer requests, and records later by up to as much.
	CommitInterval time.Duration
	// SessionTimeout is how long a dead relay holds up its partitions. With a
	// short one, a GC pause can look like a crash.
	SessionTimeout time.Duration
	// TransactionTimeout is how long a dead relay holds up read_committed
	// consumers of its targets. A short one aborts slow transactions.
	TransactionTimeout time.Duration
	// DiscoveryInterval is how often the relay looks for new topics and
	// partitions. Each look lists the whole cluster's topics.
	DiscoveryInterval time.Duration
}

// DefaultConfig returns the default of every setting but Client.
func DefaultConfig() Config {
	return Config{
		Logger:             slog.Default(),
		Group:              "kdelay",
		DataDir:            "kdelay-data",
		Routes:             []Route{{Source: "delay-{name}", Target: "{name}"}},
		DeadLetterTopic:    "kdelay-dead-letters",
		RetryFor:           time.Hour,
		Partitioner:        PartitionAuto,
		Timestamps:         BrokerTimestamps,
		Guarantee:          ExactlyOnce,
		Compression:        CompressionAuto,
		Standbys:           1,
		CommitInterval:     4 * time.Millisecond,
		SessionTimeout:     6 * time.Second,
		TransactionTimeout: 10 * time.Second,
		DiscoveryInterval:  3 * time.Second,
	}
}

// Validate returns a sentence on the first setting that cannot work. It names
// settings by their flags.
func (c *Config) Validate() error {
	switch {
	case c.Group == "":
		return errors.New("--group is empty; name a consumer group")
	case c.DataDir == "":
		return errors.New("--data-dir is empty; name a directory")
	case c.RetryFor < 0:
		return errors.New("--retry-for is negative; use 0s to dead-letter at once")
	case c.Standbys < 0:
		return errors.New("--standbys is negative; use 0 for none")
	case c.CommitInterval < 0:
		return errors.New("--commit-interval is negative; use 0s to start each transaction at once")
	case c.SessionTimeout < time.Second:
		return errors.New("--session-timeout is under 1s; brokers usually want 6s or more")
	case c.TransactionTimeout < time.Second:
		return errors.New("--transaction-timeout is under 1s, too short for a transaction to finish")
	case c.DiscoveryInterval < 10*time.Millisecond:
		return errors.New("the discovery interval is under 10ms")
	}
	for _, err := range []error{
		c.TopicRules().Validate(),
		oneOf("--partitioner", c.Partitioner, PartitionAuto, PartitionMurmur2, PartitionCRC32, PartitionFNV1a),
		oneOf("--timestamps", c.Timestamps, BrokerTimestamps, ProducerTimestamps),
		oneOf("--guarantee", c.Guarantee, ExactlyOnce, AtLeastOnce),
		oneOf("--compression", c.Compression, CompressionAuto, CompressionNone, CompressionGzip, CompressionSnappy, CompressionLZ4, CompressionZstd),
	} {
		if err != nil {
			return err
		}
	}
	for topic, delay := range c.DefaultDelays {
		if err := c.checkDelayTopic("--default-delay", topic); err != nil {
			return err
		}
		if delay < 0 {
			return fmt.Errorf("--default-delay for %s is negative", topic)
		}
	}
	for topic, rate := range c.Rates {
		if err := c.checkDelayTopic("--rate", topic); err != nil {
			return err
		}
		if !(rate > 0) || math.IsInf(rate, 0) {
			return fmt.Errorf("--rate for %s must be a number above 0", topic)
		}
	}
	return nil
}

func (c *Config) checkDelayTopic(flag, topic string) error {
	if !catalog.LegalTopicName(topic) {
		return fmt.Errorf("%s names %q, which is not a topic name", flag, topic)
	}
	rules := c.TopicRules()
	switch meant, err := rules.Resolve(topic, func() ([]string, error) { return nil, nil }); {
	case err != nil:
		return fmt.Errorf("%s names %s, which matches no route; give the full name of a topic that %s", flag, topic, rules.Naming())
	case meant != topic:
		return fmt.Errorf("%s takes the delay topic's full name; write %s for %s", flag, meant, topic)
	}
	return nil
}

func oneOf[T ~string](flag string, value T, choices ...T) error {
	if slices.Contains(choices, value) {
		return nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return fmt.Errorf("%s cannot be %q; choose from %s", flag, value, strings.Join(names, ", "))
}
