package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Pattern is a topic's name with placeholders, such as prod.{team}.delay.{name}.
// Only [Pattern.check] may be called on one that has not passed it.
type Pattern string

// values gives each placeholder its text.
type values map[string]string

var placeholder = regexp.MustCompile(`\{[A-Za-z][\w-]*\}`)

// next splits a pattern at its first placeholder, whose name is "" if there is none.
func (p Pattern) next() (text, name string, rest Pattern) {
	text, after, _ := strings.Cut(string(p), "{")
	name, after, _ = strings.Cut(after, "}")
	return text, name, Pattern(after)
}

func (p Pattern) placeholders() (names []string) {
	for _, name, rest := p.next(); name != ""; _, name, rest = rest.next() {
		names = append(names, name)
	}
	return names
}

// Fixed reports whether the pattern has no placeholder, and so is one topic's name.
func (p Pattern) Fixed() bool { return !strings.Contains(string(p), "{") }

// Prefix returns the text before the pattern's only placeholder, if that ends it.
func (p Pattern) Prefix() (prefix string, ok bool) {
	prefix, name, rest := p.next()
	return prefix, name != "" && rest == ""
}

// match reads a topic's name. From the left, each placeholder takes as little as
// it can, and at least one character. So what a team adds to the end of the
// prefix that it owns never changes a value within that prefix.
func (p Pattern) match(topic string) (values, bool) {
	text, name, p := p.next()
	topic, ok := strings.CutPrefix(topic, text)
	if !ok || name == "" {
		return nil, ok && topic == ""
	}
	found := values{}
	for topic != "" {
		text, following, rest := p.next()
		if following == "" {
			found[name], ok = strings.CutSuffix(topic, text)
			return found, ok && found[name] != ""
		}
		length := 1 + strings.Index(topic[1:], text)
		if length == 0 {
			break
		}
		found[name] = topic[:length]
		topic, name, p = topic[length+len(text):], following, rest
	}
	return nil, false
}

func (p Pattern) matches(topic string) bool {
	_, ok := p.match(topic)
	return ok
}

// expand replaces each placeholder. A value is never read as a pattern in turn.
func (p Pattern) expand(value func(name string) string) string {
	var expanded strings.Builder
	for {
		text, name, rest := p.next()
		if expanded.WriteString(text); name == "" {
			return expanded.String()
		}
		expanded.WriteString(value(name))
		p = rest
	}
}

// anyValue is in no topic's name or pattern's text. So if a pattern matches a
// name that has it, the pattern matches whatever stands in its place.
const anyValue = "\x00"

// fill puts anyValue where v has no value.
func (p Pattern) fill(v values) string {
	return p.expand(func(name string) string {
		if value, ok := v[name]; ok {
			return value
		}
		return anyValue
	})
}

// regexp matches the same names as the pattern.
func (p Pattern) regexp() string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(p.fill(nil)), anyValue, ".+") + "$"
}

// checkPlaceholders is for globs too. Like check, it returns the end of a sentence.
func (p Pattern) checkPlaceholders() error {
	switch {
	case strings.ContainsAny(placeholder.ReplaceAllString(string(p), ""), "{}"):
		return errors.New("has a brace that is no part of a placeholder; write one like {name}, with no spaces or commas")
	case strings.Contains(string(p), "}{"):
		return errors.New("has two placeholders side by side, so nothing shows where the first ends; put a separator such as '.' between them")
	}
	return nil
}

func (p Pattern) check() error {
	if err := p.checkPlaceholders(); err != nil {
		return err
	}
	switch name := p.expand(func(string) string { return "x" }); {
	case strings.Contains(name, "*"):
		return errors.New("has a *, but is no glob; write a placeholder such as {name} in its place")
	case !LegalTopicName(name):
		return fmt.Errorf("is not a topic name; %s", legalNames)
	case internal(name):
		return errors.New("starts with __, as only Kafka's own topics do; choose another name")
	}
	return nil
}

const legalNames = "use up to 249 letters, digits, '.', '_' and '-'"

// LegalTopicName reports whether Kafka takes a name for a topic.
func LegalTopicName(name string) bool {
	const longest = 249
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	return name != "" && name != "." && name != ".." && len(name) <= longest && !strings.ContainsFunc(name, illegal)
}

// internal reports whether a topic is named like Kafka's own.
func internal(topic string) bool { return strings.HasPrefix(topic, "__") }
