package inspect

import (
	"context"
	"strconv"
	"strings"
)

// settings is a topic's configuration. It is nil where that cannot be read.
type settings map[string]string

func (s settings) compacted() bool { return strings.Contains(s["cleanup.policy"], "compact") }

func (s settings) brokerStamped() bool { return s["message.timestamp.type"] == "LogAppendTime" }

// limit returns a numeric setting, unless it is unknown or means "no limit".
func (s settings) limit(name string) (int64, bool) {
	value, err := strconv.ParseInt(s[name], 10, 64)
	return value, err == nil && value >= 0
}

// keepsForever reports whether neither age nor size ever drops a key's last record.
func (s settings) keepsForever() bool {
	_, byAge := s.limit("retention.ms")
	_, bySize := s.limit("retention.bytes")
	return s["cleanup.policy"] == "compact" || !byAge && !bySize
}

func (in *Inspector) settingsOf(ctx context.Context, topic string) (settings, error) {
	described, err := in.admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, topicPermission(opDescribeConfigs, topic).blame(err)
	}
	resource, err := described.On(topic, nil)
	if err != nil {
		return nil, err
	}
	found := make(settings)
	for _, config := range resource.Configs {
		found[config.Key] = config.MaybeValue()
	}
	return found, resource.Err
}
