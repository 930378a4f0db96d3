package relay

import (
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// outlet judges the writes of one batch by the catalog. A write that Kafka
// refuses ruins the transaction for every partition in it, so few should get that far.
type outlet struct {
	*loop
	topic *topic
	now   int64
	spin  int64 // moves records with no key to another partition each transaction

	// The topic of the last record that was admitted, and what for.
	last     *catalog.Topic
	lastKind partition.Kind
}

func (o *outlet) Validate(kind partition.Kind, record *kgo.Record) *partition.Rejection {
	if kind == partition.DeadLetter {
		record.Topic = o.config.DeadLetterTopic
	}
	refusal := o.admit(kind, record)
	if refusal == nil || refusal.Reason == partition.Unconfirmed {
		return refusal
	}
	const lasts = 2 * time.Second // a partition that waits tries again sooner
	switch name := o.topic.Name; {
	case kind == partition.DeadLetter:
		o.stopOnDeadLetter(o.topic, refusal.Detail, lasts)
	case refusal.Reason == partition.Denied || refusal.Reason == partition.Invalid:
	case kind == partition.Append:
		o.problems.raise(ProblemTopic, name, "append", lasts, fmt.Sprintf("records of %s cannot be written to it again, as some must be: %s", name, refusal.Detail))
	default:
		o.hazards.outages[record.Topic].waiting[name] = refusal.Detail
	}
	return refusal
}

func (o *outlet) admit(kind partition.Kind, record *kgo.Record) *partition.Rejection {
	to := o.last
	if to == nil || to.Name != record.Topic || kind != o.lastKind {
		if kind == partition.Delivery {
			if err := o.config.CheckTarget(o.topic.Name, record.Topic); err != nil {
				return &partition.Rejection{Reason: partition.Denied, Detail: err.Error()}
			}
		}
		if to = o.catalog.Topics[record.Topic]; to == nil || !to.MayWrite {
			return o.outage(record.Topic, partition.Unavailable, o.whyUnavailable(record.Topic))
		}
		o.last, o.lastKind = to, kind
	}

	if kind != partition.Append {
		record.Partition = o.choosePartition(kind, record, to)
	}
	if detail := o.whyStuck(to, record.Partition); detail != "" {
		return o.outage(to.Name, partition.Offline, detail)
	}
	if detail := whyUnfit(to, record, o.config.Compression); detail != "" {
		// There is no way back from this verdict, so it takes settings that are new.
		if time.Since(o.catalogCame) > 500*time.Millisecond {
			o.watcher.Refresh()
			return &partition.Rejection{Reason: partition.Unconfirmed}
		}
		return &partition.Rejection{Reason: partition.Invalid, Detail: detail}
	}
	return nil
}

// outage refuses a write to a topic that is down, once a look that began after
// the first such write has confirmed it.
func (o *outlet) outage(name string, obstacle partition.RejectReason, detail string) *partition.Rejection {
	since := o.hazards.noteOutage(name, o.now)
	if obstacle == partition.Unavailable {
		o.watcher.Want(name)
	}
	if o.catalog.At <= since {
		o.watcher.Refresh()
		obstacle = partition.Unconfirmed
	}
	return &partition.Rejection{Reason: obstacle, SinceMs: since, AgeMs: max(0, o.now-o.catalog.At), Detail: detail}
}

func (o *outlet) whyUnavailable(name string) string {
	err := o.catalog.DeadLetterErr
	switch deadLetters := name == o.config.DeadLetterTopic; {
	case o.catalog.Topics[name] != nil:
		return fmt.Sprintf("the Write permission on %s is missing; grant it", name)
	case o.catalog.Forbidden[name], deadLetters && errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Sprintf("%s does not exist, or the relay has no permission on it; create it, and grant Write and DescribeConfigs", name)
	case deadLetters && err != nil:
		return fmt.Sprintf("%s does not exist and cannot be created (%s); create it", name, connect.Describe(err))
	}
	return fmt.Sprintf("the topic %s does not exist; create it", name)
}

func (o *outlet) whyStuck(to *catalog.Topic, number int32) string {
	switch p := to.Partitions[number]; {
	case p.Leader == catalog.NoLeader:
		return fmt.Sprintf("partition %d of %s has no leader; bring its brokers back", number, to.Name)
	case !to.Writable(number):
		return fmt.Sprintf("partition %d of %s has %d replicas in sync and needs %d; bring its brokers back", number, to.Name, p.InSync, to.MinInSync)
	}
	if err := o.hazards.distrusted(catalog.TopicPartition{Topic: to.Name, Partition: number}); err != nil {
		return fmt.Sprintf("partition %d of %s takes no writes (%s); check its brokers", number, to.Name, connect.Describe(err))
	}
	return ""
}

func whyUnfit(to *catalog.Topic, record *kgo.Record, compression Compression) string {
	if to.Compacted && record.Key == nil {
		return fmt.Sprintf("%s is compacted, and the record has no key; give it one", to.Name)
	}
	if to.ConfigErr != nil || partition.SizeOf(record) <= to.MaxBatchBytes {
		return ""
	}
	switch size := compression.Size(record, to.MaxBatchBytes); {
	case size <= to.MaxBatchBytes:
		return ""
	case compression == CompressionAuto:
		return fmt.Sprintf("the record takes %d bytes even compressed, and %s takes %d; raise that topic's max.message.bytes", size, to.Name, to.MaxBatchBytes)
	default:
		return fmt.Sprintf("the record takes %d bytes under --compression %s, and %s takes %d; raise that topic's max.message.bytes, or try --compression auto", size, compression, to.Name, to.MaxBatchBytes)
	}
}

// hashers place a key as the producers of Java, librdkafka and Sarama do.
var hashers = map[Partitioner]kgo.TopicPartitioner{
	PartitionAuto:    kgo.StickyKeyPartitioner(nil).ForTopic(""),
	PartitionMurmur2: kgo.StickyKeyPartitioner(nil).ForTopic(""),
	PartitionCRC32:   kgo.StickyKeyPartitioner(kgo.SaramaHasher(crc32.ChecksumIEEE)).ForTopic(""),
	PartitionFNV1a: kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(func(key []byte) uint32 {
		hash := fnv.New32a()
		hash.Write(key)
		return hash.Sum32()
	})).ForTopic(""),
}

func (o *outlet) choosePartition(kind partition.Kind, record *kgo.Record, to *catalog.Topic) int32 {
	count := int32(len(to.Partitions))
	from := record.Partition
	if kind == partition.Delivery {
		if count == o.topic.Partitions() && (o.config.Partitioner == PartitionAuto || record.Key == nil) {
			return from
		}
		if record.Key != nil {
			return int32(hashers[o.config.Partitioner].Partition(record, int(count)))
		}
		from += int32(o.spin % int64(count))
	}
	// Any partition will do, so take one that works.
	for step := range count {
		if number := (from + step) % count; o.whyStuck(to, number) == "" {
			return number
		}
	}
	return from % count
}
