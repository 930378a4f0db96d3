package catalog

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"example.com/kdelay/relay/spelling"
)

// Rules are those of the relay's settings that say which topics are its own.
type Rules struct {
	Prefix, DeadLetterTopic string
	AllowTargets            []string // globs
	DefaultDelays           map[string]time.Duration
	Rates                   map[string]float64
}

// HasPrefix reports whether a topic is named like a delay topic. [Evidence]
// decides whether it is one.
func (r Rules) HasPrefix(topic string) bool {
	return len(topic) > len(r.Prefix) && strings.HasPrefix(topic, r.Prefix)
}

// Target returns the target that a delay topic's name gives.
func (r Rules) Target(delayTopic string) string { return strings.TrimPrefix(delayTopic, r.Prefix) }

// AllowsTarget reports whether a topic matches one of AllowTargets.
func (r Rules) AllowsTarget(topic string) bool {
	return slices.ContainsFunc(r.AllowTargets, func(glob string) bool {
		matched, _ := path.Match(glob, topic) // the settings have been validated
		return matched
	})
}

// Uses reports whether the relay may read or write a topic, given all that exist.
func (r Rules) Uses(topic string, exists map[string]bool) bool {
	return r.HasPrefix(topic) || exists[r.Prefix+topic] || topic == r.DeadLetterTopic || r.AllowsTarget(topic)
}

// Evidence is what has been seen of a topic with the prefix. Serving a topic
// changes its config and dead-letters its records, so the name is not enough.
type Evidence struct {
	HasDefaultDelay bool
	TargetExists    bool
	Committed       bool // the group has an offset on it
	Scheduled       bool // some partition's first record has a scheduling header
	// Unscheduled means that it has records, and that the group's offsets and
	// every partition's first record have been looked at.
	Unscheduled bool
}

// IsDelayTopic reports whether anything shows that the topic is meant for the relay.
func (e Evidence) IsDelayTopic() bool {
	return e.HasDefaultDelay || e.TargetExists || e.Committed || e.Scheduled
}

// Ignored reports whether the topic merely has the prefix. An empty topic can
// be neither this nor a delay topic.
func (e Evidence) Ignored() bool { return e.Unscheduled && !e.IsDelayTopic() }

// WhyIgnored says why a topic is [Ignored], and what would change that.
func (r Rules) WhyIgnored(topic string) string {
	return fmt.Sprintf("%s has the prefix but is left alone, as there is no topic %s and its first record has no time; if it is a delay topic, create %[2]s", topic, r.Target(topic))
}

// Unmatched is a setting that names no delay topic, and so has no effect.
type Unmatched struct {
	Topic  string
	Detail string // a sentence that suggests the nearest delay topic
}

// Unmatched returns the settings that name none of a catalog's delay topics.
func (r Rules) Unmatched(c *Catalog) (unmatched []Unmatched) {
	var delayTopics []string
	for name, t := range c.Topics {
		if t.State != Plain && t.State != Ignored {
			delayTopics = append(delayTopics, name)
		}
	}
	slices.Sort(delayTopics)
	check := func(flag string, names []string) {
		for _, name := range names {
			if slices.Contains(delayTopics, name) {
				continue
			}
			cure := "check the name, or create the topic"
			if nearest, _ := spelling.Nearest(name, delayTopics); nearest != "" {
				cure = "did you mean " + nearest + "?"
			}
			unmatched = append(unmatched, Unmatched{name, fmt.Sprintf("%s names %s, which is not a delay topic that the relay can see, so it has no effect; %s", flag, name, cure)})
		}
	}
	check("--default-delay", slices.Sorted(maps.Keys(r.DefaultDelays)))
	check("--rate", slices.Sorted(maps.Keys(r.Rates)))
	return unmatched
}
