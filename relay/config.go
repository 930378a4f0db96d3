package relay

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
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
	// Prefix makes a topic a delay topic. The rest of its name is its target.
	Prefix string
	// DeadLetterTopic takes the records that cannot be delivered.
	DeadLetterTopic string
	// AllowTargets holds the globs that a delay-target header may match. It is
	// empty by default, so that writing to one delay topic does not open every
	// topic that the relay can write. With any, a record whose target is down
	// steps aside for others, and so can be overtaken.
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
		Prefix:             "delay-",
		DeadLetterTopic:    "kdelay-dead-letters",
		RetryFor:           time.Hour,
		Partitioner:        PartitionAuto,
		Timestamps:         BrokerTimestamps,
		Guarantee:          ExactlyOnce,
		Compression:        CompressionAuto,
		Standbys:           1,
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
	case !legalTopicName(c.Prefix) || strings.HasPrefix(c.Prefix, "__"):
		return fmt.Errorf("--prefix %q cannot start a delay topic's name; use letters, digits, '.', '_' and '-', as in delay-", c.Prefix)
	case !legalTopicName(c.DeadLetterTopic):
		return fmt.Errorf("--dead-letter-topic %q is not a topic name; use up to 249 letters, digits, '.', '_' and '-'", c.DeadLetterTopic)
	case strings.HasPrefix(c.DeadLetterTopic, c.Prefix):
		return fmt.Errorf("--dead-letter-topic %q would be a delay topic itself; choose a name without the prefix %q", c.DeadLetterTopic, c.Prefix)
	case c.RetryFor < 0:
		return errors.New("--retry-for is negative; use 0s to dead-letter at once")
	case c.Standbys < 0:
		return errors.New("--standbys is negative; use 0 for none")
	case c.SessionTimeout < time.Second:
		return errors.New("--session-timeout is under 1s; brokers usually want 6s or more")
	case c.TransactionTimeout < time.Second:
		return errors.New("--transaction-timeout is under 1s, too short for a transaction to finish")
	case c.DiscoveryInterval < 10*time.Millisecond:
		return errors.New("the discovery interval is under 10ms")
	}
	for _, err := range []error{
		oneOf("--partitioner", c.Partitioner, PartitionAuto, PartitionMurmur2, PartitionCRC32, PartitionFNV1a),
		oneOf("--timestamps", c.Timestamps, BrokerTimestamps, ProducerTimestamps),
		oneOf("--guarantee", c.Guarantee, ExactlyOnce, AtLeastOnce),
		oneOf("--compression", c.Compression, CompressionAuto, CompressionNone, CompressionGzip, CompressionSnappy, CompressionLZ4, CompressionZstd),
	} {
		if err != nil {
			return err
		}
	}
	for _, glob := range c.AllowTargets {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return fmt.Errorf("--allow-target %q is not a glob; write one like 'orders-*'", glob)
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
	switch {
	case !legalTopicName(topic):
		return fmt.Errorf("%s names %q, which is not a topic name", flag, topic)
	case !strings.HasPrefix(topic, c.Prefix):
		return fmt.Errorf("%s takes the delay topic's full name; write %s%s for %s", flag, c.Prefix, topic, topic)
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

// CheckTarget returns nil if records of delayTopic may go to target, and
// otherwise a sentence with the cause and the cure.
func (c *Config) CheckTarget(delayTopic, target string) error {
	switch {
	case !legalTopicName(target):
		return errors.New("the target is not a topic name; use up to 249 letters, digits, '.', '_' and '-'")
	case strings.HasPrefix(target, "__"):
		return fmt.Errorf("the target %s is one of Kafka's own topics; choose another", target)
	case strings.HasPrefix(target, c.Prefix):
		return fmt.Errorf("the target %s is a delay topic; choose a target without the prefix %s", target, c.Prefix)
	case target == c.DeadLetterTopic:
		return fmt.Errorf("the target %s is the dead-letter topic; choose another", target)
	case target == strings.TrimPrefix(delayTopic, c.Prefix):
		return nil
	}
	for _, glob := range c.AllowTargets {
		if matched, _ := path.Match(glob, target); matched {
			return nil
		}
	}
	return fmt.Errorf("the target %s matches no --allow-target; run the relay with --allow-target %s, or write to %s%s", target, target, c.Prefix, target)
}

func legalTopicName(name string) bool {
	const longest = 249
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	return name != "" && name != "." && name != ".." && len(name) <= longest && !strings.ContainsFunc(name, illegal)
}
