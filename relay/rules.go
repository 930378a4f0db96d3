package relay

import "example.com/kdelay/relay/internal/catalog"

// TopicRules returns the settings that say which topics are the relay's own, so
// that the commands and the relay agree.
func (c *Config) TopicRules() catalog.Rules {
	return catalog.Rules{
		Prefix: c.Prefix, DeadLetterTopic: c.DeadLetterTopic,
		AllowTargets: c.AllowTargets, DefaultDelays: c.DefaultDelays, Rates: c.Rates,
	}
}
