package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/compression"
	"example.com/kdelay/relay/internal/partition"
)

// validator checks the writes of one batch against the catalog. A write that Kafka
// refuses aborts the transaction for every partition in it, so few should get that far.
type validator struct {
	*Engine
	topic *topic

	// last has, for each kind of write, the topic of the last record that passed.
	last [partition.Append + 1]*catalog.Topic
}

// Validate implements [partition.WriteValidator].
func (v *validator) Validate(kind partition.Kind, record *kgo.Record) *partition.Rejection {
	if kind == partition.DeadLetter {
		record.Topic = v.settings.Rules.DeadLetterTopic(v.topic.Name)
	}
	rejection := v.validate(kind, record)
	if rejection == nil || rejection.Reason == partition.Unconfirmed {
		return rejection
	}
	const lasts = 2 * time.Second // a partition that waits tries again sooner
	switch name := v.topic.Name; {
	case kind == partition.DeadLetter:
		v.stopOnDeadLetter(v.topic, rejection.Detail, lasts)
	case rejection.Reason == partition.Denied || rejection.Reason == partition.Invalid:
	case kind == partition.Append:
		v.raise(ProblemTopic, name, "append", lasts, fmt.Sprintf("records of %s cannot be written to it again, as some must be: %s", name, rejection.Detail))
	default:
		v.targets.outages[record.Topic].waiting[name] = rejection.Detail
	}
	return rejection
}

func (v *validator) validate(kind partition.Kind, record *kgo.Record) *partition.Rejection {
	to := v.last[kind]
	if to == nil || to.Name != record.Topic {
		if kind == partition.Delivery {
			if err := v.settings.CheckTarget(v.topic.Name, record.Topic); err != nil {
				return &partition.Rejection{Reason: partition.Denied, Detail: err.Error()}
			}
		}
		if to = v.catalog.Topics[record.Topic]; to == nil || !to.MayWrite {
			return v.outage(record.Topic, partition.Unavailable, v.whyUnavailable(record.Topic))
		}
		v.last[kind] = to
	}

	if kind != partition.Append {
		record.Partition = v.choosePartition(kind, record, to)
	}
	if detail := v.whyOffline(to, record.Partition); detail != "" {
		return v.outage(to.Name, partition.Offline, detail)
	}
	if detail := whyInvalid(to, record, v.settings.Compression); detail != "" {
		// Dead-lettering is final, so refresh the topic's config before deciding.
		if v.since(v.catalogAt) > 500*time.Millisecond {
			v.refreshCatalog()
			return &partition.Rejection{Reason: partition.Unconfirmed}
		}
		return &partition.Rejection{Reason: partition.Invalid, Detail: detail}
	}
	return nil
}

// outage rejects a write to a topic that is down. The reason counts only once a
// refresh that began after the first such write has confirmed it.
func (v *validator) outage(name string, reason partition.RejectReason, detail string) *partition.Rejection {
	o := v.targets.rejected(name, v.now, v.nowMs)
	if reason == partition.Unavailable {
		v.examine(name)
	}
	if v.catalog.At <= o.sinceWallMs {
		v.refreshCatalog()
		reason = partition.Unconfirmed
	}
	return &partition.Rejection{Reason: reason, SinceMs: o.sinceMs, AgeMs: max(0, v.now.Wall.UnixMilli()-v.catalog.At), Detail: detail}
}

func (v *validator) whyUnavailable(name string) string {
	switch err := v.catalog.DeadLetterErrs[name]; {
	case v.catalog.Topics[name] != nil:
		return fmt.Sprintf("the Write permission on %s is missing; grant it", name)
	case v.catalog.Forbidden[name], errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Sprintf("%s does not exist, or the relay has no permission on it; create it, and grant Write and DescribeConfigs", name)
	case err != nil:
		return fmt.Sprintf("%s does not exist and cannot be created (%s); create it", name, connect.Describe(err))
	}
	return fmt.Sprintf("the topic %s does not exist; create it", name)
}

func (v *validator) whyOffline(to *catalog.Topic, number int32) string {
	if int(number) >= len(to.Partitions) {
		return fmt.Sprintf("a broker does not know partition %d of %s yet; check that it follows the controller", number, to.Name)
	}
	switch p := to.Partitions[number]; {
	case p.Leader == catalog.NoLeader:
		return fmt.Sprintf("partition %d of %s has no leader; bring its brokers back", number, to.Name)
	case !to.Writable(number):
		return fmt.Sprintf("partition %d of %s has %d replicas in sync and needs %d; bring its brokers back", number, to.Name, p.InSync, to.MinInSync)
	}
	if err := v.targets.backingOff(catalog.TopicPartition{Topic: to.Name, Partition: number}, v.now.Uptime); err != nil {
		return fmt.Sprintf("partition %d of %s takes no writes (%s); check its brokers", number, to.Name, connect.Describe(err))
	}
	return ""
}

func whyInvalid(to *catalog.Topic, record *kgo.Record, setting compression.Setting) string {
	if to.Compacted && record.Key == nil {
		return fmt.Sprintf("%s is compacted, and the record has no key; give it one", to.Name)
	}
	if to.ConfigErr != nil || partition.SizeOf(record) <= to.MaxBatchBytes {
		return ""
	}
	switch size := setting.Size(record, to.MaxBatchBytes); {
	case size <= to.MaxBatchBytes:
		return ""
	case setting == compression.Auto:
		return fmt.Sprintf("the record takes %d bytes even compressed, and %s takes %d; raise that topic's max.message.bytes", size, to.Name, to.MaxBatchBytes)
	default:
		return fmt.Sprintf("the record takes %d bytes under --compression %s, and %s takes %d; raise that topic's max.message.bytes, or try --compression auto", size, setting, to.Name, to.MaxBatchBytes)
	}
}

func (v *validator) choosePartition(kind partition.Kind, record *kgo.Record, to *catalog.Topic) int32 {
	count := int32(len(to.Partitions))
	from := record.Partition
	if kind == partition.Delivery {
		if count == v.topic.Partitions() && (v.settings.KeepPartition || record.Key == nil) {
			return from
		}
		if record.Key != nil {
			return int32(v.settings.Hasher.Partition(record, int(count)))
		}
		from += int32(v.scheduler.committed % int64(count)) // another partition each transaction
	}
	// Any partition will do, so take one that works.
	for step := range count {
		if number := (from + step) % count; v.whyOffline(to, number) == "" {
			return number
		}
	}
	return from % count
}
