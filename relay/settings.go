package relay

import (
	"hash/crc32"
	"hash/fnv"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/engine"
)

// TopicRules returns the settings that say which topics are the relay's own, so
// that the commands and the relay agree.
func (c *Config) TopicRules() catalog.Rules {
	return catalog.Rules{
		Routes: c.Routes, DeadLetters: catalog.Pattern(c.DeadLetterTopic),
		AllowTargets: c.AllowTargets, DefaultDelays: c.DefaultDelays, Rates: c.Rates,
	}
}

func (c *Config) engineSettings() engine.Settings {
	return engine.Settings{
		Logger: c.Logger, DataDir: c.DataDir, Rules: c.TopicRules(), Member: c.report(), CheckTarget: c.TopicRules().CheckTarget, RetryFor: c.RetryFor,
		Hasher: c.Partitioner.hasher(), KeepPartition: c.Partitioner == PartitionAuto,
		ProducerTimestamps: c.Timestamps == ProducerTimestamps, Transactional: c.Guarantee == ExactlyOnce, Compression: c.Compression,
		CommitInterval: c.CommitInterval, TransactionTimeout: c.TransactionTimeout,
		MaxTransactionWrites: 12_000, MaxTransactionBytes: 8 << 20, StepRecords: 1024,
	}
}

// hasher places a key as the producers of Java, librdkafka or Sarama do.
func (p Partitioner) hasher() kgo.TopicPartitioner {
	var hasher kgo.PartitionerHasher // nil is Java's
	switch p {
	case PartitionCRC32:
		hasher = kgo.SaramaHasher(crc32.ChecksumIEEE)
	case PartitionFNV1a:
		hasher = kgo.SaramaCompatHasher(func(key []byte) uint32 {
			hash := fnv.New32a()
			hash.Write(key)
			return hash.Sum32()
		})
	}
	return kgo.StickyKeyPartitioner(hasher).ForTopic("")
}
