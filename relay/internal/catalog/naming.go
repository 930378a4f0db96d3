package catalog

import (
	"fmt"
	"slices"
	"strings"
)

// Naming ends a sentence such as "no topic ...", with how delay topics are named.
func (r Rules) Naming() string {
	if prefix, ok := r.Routes[0].Source.Prefix(); ok && len(r.Routes) == 1 {
		return "starts with " + prefix
	}
	return "is named like " + r.sources()
}

func (r Rules) sources() string {
	sources := make([]string, len(r.Routes))
	for i, route := range r.Routes {
		sources[i] = string(route.Source)
	}
	return strings.Join(sources, " or ")
}

// Example returns a delay topic's name for messages and samples. The word stands
// for {name}, or else the last placeholder. The others stand for themselves.
func (r Route) Example(word string) string {
	names := r.Source.placeholders()
	return r.Source.expand(func(name string) string {
		if name == "name" || !slices.Contains(names, "name") && name == names[len(names)-1] {
			return word
		}
		return name
	})
}

// guessDelayTopic returns the delay topic of the first route that could have a
// target, or "" if no route can be read backwards to one.
func (r Rules) guessDelayTopic(target string) string {
	for _, route := range r.Routes {
		if v, ok := route.Target.match(target); ok {
			if topic := route.Source.fill(v); !strings.Contains(topic, anyValue) && r.Target(topic) == target {
				return topic
			}
		}
	}
	return ""
}

// Resolve returns the delay topic that a person means by its name or its target's.
// It calls list for the cluster's topics only if several could have that target.
func (r Rules) Resolve(name string, list func() ([]string, error)) (string, error) {
	if r.Matches(name) {
		return name, nil
	}
	// An unset variable in a script leaves these.
	if name == "" || slices.ContainsFunc(r.Routes, func(route Route) bool { return route.Source.expand(func(string) string { return "" }) == name }) {
		return "", fmt.Errorf("%q is not the whole name of a delay topic or of a target; write one like %s", name, r.Routes[0].Example("orders"))
	}
	if only := r.Routes[0]; len(r.Routes) > 1 || len(only.Source.placeholders()) > 1 || only.Target.Fixed() {
		topics, err := list()
		if err != nil {
			return "", err
		}
		switch topics = sortedSet(slices.DeleteFunc(topics, func(topic string) bool { return r.Target(topic) != name })); {
		case len(topics) == 1:
			return topics[0], nil
		case len(topics) > 1:
			return "", fmt.Errorf("%s is the target of several delay topics; name one of %s", name, strings.Join(topics, ", "))
		}
	}
	if topic := r.guessDelayTopic(name); topic != "" {
		return topic, nil
	}
	return "", fmt.Errorf("%q is no delay topic, nor the target of one that you can see; give a topic that %s, or the relay's own --route", name, r.Naming())
}
