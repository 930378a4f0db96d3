package catalog

import (
	"slices"
	"strconv"
	"strings"
)

// The names of the topic configs that matter to the relay.
const (
	CleanupPolicy     = "cleanup.policy"
	TimestampType     = "message.timestamp.type"
	MaxMessageBytes   = "max.message.bytes"
	MinInSyncReplicas = "min.insync.replicas"
	RetentionMs       = "retention.ms"
	RetentionBytes    = "retention.bytes"
)

// LogAppendTime is the [TimestampType] under which the broker sets timestamps.
const LogAppendTime = "LogAppendTime"

// ConfigNames lists the configs that [ParseConfig] reads.
var ConfigNames = []string{CleanupPolicy, TimestampType, MaxMessageBytes, MinInSyncReplicas, RetentionMs, RetentionBytes}

// Config is a topic's configuration.
type Config struct {
	Compacted     bool
	CompactedOnly bool // so retention does not apply
	LogAppendTime bool

	MaxBatchBytes, MinInSync int

	// RetentionMs and RetentionBytes are 0 for no limit, and also if unknown.
	RetentionMs, RetentionBytes               int64
	RetentionMsUnknown, RetentionBytesUnknown bool
}

// DefaultConfig is what is assumed of a topic that cannot be described.
func DefaultConfig() Config { return ParseConfig(nil) }

// ParseConfig reads the values of DescribeConfigs. Where one is missing or is
// not a number, retention is unknown, and the others have Kafka's default.
func ParseConfig(values map[string]string) Config {
	const defaultBatchBytes, centuryMs = 1<<20 + 12, 100 * 365 * 86_400_000
	policies := strings.Split(strings.ReplaceAll(values[CleanupPolicy], " ", ""), ",")
	c := Config{
		Compacted:     slices.Contains(policies, "compact"),
		LogAppendTime: values[TimestampType] == LogAppendTime,
		MaxBatchBytes: numberOr(values[MaxMessageBytes], defaultBatchBytes),
		MinInSync:     numberOr(values[MinInSyncReplicas], 1),
	}
	c.CompactedOnly = c.Compacted && !slices.Contains(policies, "delete")
	c.RetentionMs, c.RetentionMsUnknown = parseLimit(values[RetentionMs])
	c.RetentionBytes, c.RetentionBytesUnknown = parseLimit(values[RetentionBytes])
	if c.RetentionMs >= centuryMs { // people write "for ever" as the largest number
		c.RetentionMs = 0
	}
	return c
}

func numberOr(value string, fallback int) int {
	if number, err := strconv.Atoi(value); err == nil {
		return number
	}
	return fallback
}

func parseLimit(value string) (limit int64, unknown bool) {
	limit, err := strconv.ParseInt(value, 10, 64)
	if err != nil || limit < 0 {
		return 0, err != nil
	}
	return max(limit, 1), false // to Kafka, 0 keeps nothing
}

// UnknownRetention names a retention config that the broker did not report, or
// returns "".
func (c Config) UnknownRetention() string {
	switch {
	case c.RetentionMsUnknown:
		return RetentionMs
	case c.RetentionBytesUnknown:
		return RetentionBytes
	}
	return ""
}

// KeepsForever reports whether it is certain that neither age nor size drops a
// key's last record.
func (c Config) KeepsForever() bool {
	return c.CompactedOnly || c.UnknownRetention() == "" && c.RetentionMs == 0 && c.RetentionBytes == 0
}
