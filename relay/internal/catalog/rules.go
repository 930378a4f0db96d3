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
// Nothing else knows how a delay topic's name leads to other topics.
type Rules struct {
	Routes      []Route // the first match counts
	DeadLetters Pattern // names each delay topic's dead-letter topic
	// AllowTargets holds globs. One with placeholders is for the routes that have them all.
	AllowTargets  []string
	DefaultDelays map[string]time.Duration
	Rates         map[string]float64
}

// firstMatch goes by the sources alone.
func (r Rules) firstMatch(topic string) (Route, values, bool) {
	for _, route := range r.Routes {
		if v, ok := route.Source.match(topic); ok {
			return route, v, true
		}
	}
	return Route{}, nil, false
}

// route is firstMatch, less the topics that never match a route.
func (r Rules) route(topic string) (Route, values, bool) {
	route, v, ok := r.firstMatch(topic)
	if !ok || internal(topic) || r.IsDeadLetterTopic(topic) || r.isReceiptTopic(topic) {
		return Route{}, nil, false
	}
	return route, v, true
}

// RouteOf returns the route of a topic that is named like a delay topic.
func (r Rules) RouteOf(topic string) (Route, bool) {
	route, _, ok := r.route(topic)
	return route, ok
}

// Matches reports whether a topic is named like a delay topic. [Evidence]
// decides whether it is one.
func (r Rules) Matches(topic string) bool {
	_, _, ok := r.route(topic)
	return ok
}

// Target returns the target that a delay topic's name gives, or "" for another topic.
func (r Rules) Target(delayTopic string) string {
	route, v, _ := r.route(delayTopic)
	return route.Target.fill(v)
}

// Subscription returns regular expressions for the topics that a group shares out:
// all that can be served, and none that [Rules.Matches] turns down.
func (r Rules) Subscription() (include, exclude []string) {
	for _, route := range r.Routes {
		include = append(include, route.Source.regexp())
	}
	return include, []string{"^__", r.DeadLetters.regexp(), (r.DeadLetters + receiptSuffix).regexp()}
}

// CheckDelayTopic returns a sentence with the cause and the cure if the name of
// a topic that matches a route rules out serving it.
func (r Rules) CheckDelayTopic(topic string) error {
	target, deadLetters := r.Target(topic), r.DeadLetterTopic(topic)
	var cause string
	switch {
	case target == "":
		cause = "it matches no route"
	case r.whyClosed(target) != "":
		cause = fmt.Sprintf("its target %s %s", target, r.whyClosed(target))
	case r.namedLikeDeadLetters(topic):
		cause = fmt.Sprintf("it is named like the dead-letter topics, %s", r.DeadLetters)
	case !LegalTopicName(deadLetters) || internal(deadLetters):
		cause = fmt.Sprintf("its dead-letter topic %s would have a name that is too long, or that Kafka keeps for itself", deadLetters)
	case r.Matches(deadLetters):
		cause = fmt.Sprintf("its dead-letter topic %s would be a delay topic", deadLetters)
	case r.isReceiptTopic(deadLetters):
		cause = fmt.Sprintf("its dead-letter topic %s would be the one that holds the redrive receipts of another", deadLetters)
	default:
		return nil
	}
	return fmt.Errorf("%s cannot be a delay topic, as %s; use another name, or change --route", topic, cause)
}

// whyClosed ends a sentence on a topic that no record may be delivered to, or returns "".
func (r Rules) whyClosed(target string) string {
	switch {
	case !LegalTopicName(target):
		return "is not a topic name"
	case internal(target):
		return "is one of Kafka's own topics"
	case r.Matches(target):
		return "is a delay topic"
	case r.DeadLetters.Fixed() && r.DeadLetters.matches(target):
		return "is the dead-letter topic"
	case r.DeadLetters.matches(target):
		return "is named like a dead-letter topic"
	case r.namedLikeDeadLetters(target):
		return "holds the redrive receipts of a dead-letter topic"
	}
	return ""
}

// CheckTarget returns nil if records of delayTopic may go to target, and
// otherwise a sentence with the cause and the cure.
func (r Rules) CheckTarget(delayTopic, target string) error {
	if !LegalTopicName(target) {
		return fmt.Errorf("the target is not a topic name; %s", legalNames)
	}
	if why := r.whyClosed(target); why != "" {
		return fmt.Errorf("the target %s %s; choose another", target, why)
	}
	if target == r.Target(delayTopic) || matchesAny(r.globs(delayTopic), target) {
		return nil
	}
	cure := "run the relay with --allow-target " + target
	if own := r.guessDelayTopic(target); own != "" {
		cure += ", or write to " + own
	}
	return fmt.Errorf("the target %s matches no --allow-target; %s", target, cure)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// globs returns those of AllowTargets that hold for a delay topic, with its values.
func (r Rules) globs(delayTopic string) (globs []string) {
	route, v, _ := r.route(delayTopic)
	for _, glob := range r.AllowTargets {
		if route.lacks(Pattern(glob)) == "" {
			globs = append(globs, Pattern(glob).expand(func(name string) string { return globEscaper.Replace(v[name]) }))
		}
	}
	return globs
}

func matchesAny(globs []string, topic string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		matched, _ := path.Match(glob, topic) // the rules have been validated
		return matched
	})
}

// AllowedTargets returns what AllowTargets opens to any delay topic among topics:
// those of them that match, and all that it names outright.
func (r Rules) AllowedTargets(topics []string) (allowed []string) {
	globs := r.globs("") // those with no placeholder count before there is a delay topic
	for _, topic := range topics {
		if r.Matches(topic) && r.CheckDelayTopic(topic) == nil {
			globs = append(globs, r.globs(topic)...)
		}
	}
	globs = sortedSet(globs)
	for _, topic := range slices.Concat(globs, topics) {
		if matchesAny(globs, topic) && r.whyClosed(topic) == "" {
			allowed = append(allowed, topic)
		}
	}
	return sortedSet(allowed)
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// Uses returns the topics that the relay may read or write, given all that exist.
func (r Rules) Uses(topics []string) map[string]bool {
	used := map[string]bool{}
	for _, topic := range topics {
		if r.Matches(topic) {
			used[topic], used[r.Target(topic)], used[r.DeadLetterTopic(topic)] = true, true, true
		} else if r.IsDeadLetterTopic(topic) {
			used[topic] = true
		}
	}
	for _, topic := range r.AllowedTargets(topics) {
		used[topic] = true
	}
	return used
}

// Evidence is what has been seen of a topic that matches a route. Serving a topic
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

// Ignored reports whether the topic merely matches a route. An empty topic can
// be neither this nor a delay topic.
func (e Evidence) Ignored() bool { return e.Unscheduled && !e.IsDelayTopic() }

// WhyIgnored says why a topic is [Ignored], and what would change that.
func (r Rules) WhyIgnored(topic string) string {
	return fmt.Sprintf("%s is named like a delay topic but is left alone, as there is no topic %s and its first record has no time; if it is a delay topic, create %[2]s", topic, r.Target(topic))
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
