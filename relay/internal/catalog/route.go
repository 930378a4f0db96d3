package catalog

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Route makes the topics that match Source delay topics, and gives their targets.
type Route struct{ Source, Target Pattern }

func (r Route) String() string { return string(r.Source + "=" + r.Target) }

// ParseRoute splits SOURCE=TARGET. [Rules.Validate] checks the two.
func ParseRoute(text string) (Route, error) {
	source, target, _ := strings.Cut(text, "=")
	route := Route{Pattern(strings.TrimSpace(source)), Pattern(strings.TrimSpace(target))}
	if route.Source == "" || route.Target == "" {
		return route, fmt.Errorf("--route %q is not SOURCE=TARGET; write one like 'delay-{name}={name}', with commas only between routes", text)
	}
	return route, nil
}

// PrefixRoute returns the route that --prefix is short for.
func PrefixRoute(prefix string) (Route, error) {
	switch {
	case strings.ContainsAny(prefix, "{}="):
		return Route{}, fmt.Errorf("--prefix %q can hold no placeholder or target; use --route, as in 'prod.{team}.delay.{name}=prod.{team}.{name}'", prefix)
	case !LegalTopicName(prefix) || internal(prefix):
		return Route{}, fmt.Errorf("--prefix %q cannot start a delay topic's name; use letters, digits, '.', '_' and '-', as in delay-", prefix)
	}
	return Route{Pattern(prefix + "{name}"), "{name}"}, nil
}

// Validate returns a sentence on the first rule that cannot work, by its flag.
// The other methods need rules that have passed.
func (r Rules) Validate() error {
	if len(r.Routes) == 0 {
		return errors.New("--route is empty; write one like 'delay-{name}={name}'")
	}
	for _, route := range r.Routes {
		if err := route.check(); err != nil {
			return fmt.Errorf("--route %q: %w", route, err)
		}
	}
	if err := r.checkDeadLetters(); err != nil {
		return fmt.Errorf("--dead-letter-topic %q %w", r.DeadLetters, err)
	}
	for _, glob := range r.AllowTargets {
		if err := r.checkGlob(Pattern(glob)); err != nil {
			return fmt.Errorf("--allow-target %q %w", glob, err)
		}
	}
	for _, route := range r.Routes {
		if err := r.checkUseful(route); err != nil {
			return fmt.Errorf("--route %q %w", route, err)
		}
	}
	for i, route := range r.Routes {
		if slices.Contains(r.Routes[:i], route) {
			return fmt.Errorf("--route %q is given twice; keep one", route)
		}
	}
	return nil
}

func (r Route) check() error {
	if err := r.Source.check(); err != nil {
		return fmt.Errorf("the source %w", err)
	}
	if err := r.Target.check(); err != nil {
		return fmt.Errorf("the target %w", err)
	}
	if r.Source.fill(nil) == anyValue {
		return errors.New("the source would match every topic; the delay topics come first, with text that marks them, as in 'delay-{name}={name}'")
	}
	names := r.Source.placeholders()
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("the source has {%s} twice; give the second another name", name)
		}
	}
	if name := r.lacks(r.Target); name != "" {
		return fmt.Errorf("the target has the unknown placeholder {%s}; use only those of the source", name)
	}
	return nil
}

// lacks returns a placeholder of p to which the route gives no value, or "".
func (r Route) lacks(p Pattern) string {
	for _, name := range p.placeholders() {
		if !strings.Contains(string(r.Source), "{"+name+"}") {
			return name
		}
	}
	return ""
}

func (r Rules) checkDeadLetters() error {
	if err := r.DeadLetters.check(); err != nil {
		return err
	}
	if r.DeadLetters.fill(nil) == anyValue {
		return errors.New("would match every topic; add text that marks it, as in '{name}.dead-letters'")
	}
	if err := r.checkKnown(r.DeadLetters); err != nil {
		return err
	}
	for _, route := range r.Routes {
		if name := route.lacks(r.DeadLetters); name != "" {
			return fmt.Errorf("has {%s}, which --route %q lacks, so its dead letters would have no topic; use only placeholders that every route has, or give that route a relay of its own, with another --group", name, route)
		}
	}
	return nil
}

// checkKnown refuses placeholders to which no route gives a value.
func (r Rules) checkKnown(p Pattern) error {
	for _, name := range p.placeholders() {
		if !slices.ContainsFunc(r.Routes, func(route Route) bool { return route.lacks(Pattern("{"+name+"}")) == "" }) {
			return fmt.Errorf("has the unknown placeholder {%s}; use only those of --route (%s)", name, r.sources())
		}
	}
	return nil
}

// patternValue finds a placeholder that a glob would not take as plain text.
var patternValue = regexp.MustCompile(`(\[[^\]]*|\\)\{`)

func (r Rules) checkGlob(glob Pattern) error {
	if err := glob.checkPlaceholders(); err != nil {
		return err
	}
	if _, err := path.Match(glob.fill(nil), ""); err != nil || glob == "" {
		return errors.New("is not a glob; write one like 'orders-*'")
	}
	if patternValue.MatchString(string(glob)) {
		return errors.New("has a placeholder within [ ] or after a backslash; a value is plain text, so move it out")
	}
	if err := r.checkKnown(glob); err != nil {
		return err
	}
	if !slices.ContainsFunc(r.Routes, func(route Route) bool { return route.lacks(glob) == "" }) {
		return errors.New("has placeholders of different routes, so it would open nothing; write a glob for each route")
	}
	return nil
}

// checkUseful refuses a route that could serve no topic, whatever the values.
func (r Rules) checkUseful(route Route) error {
	source, target := route.Source.fill(nil), route.Target.fill(nil)
	switch first, _, _ := r.firstMatch(source); {
	case first.Source == route.Source && first != route:
		return fmt.Errorf("has the same source as %q, and a delay topic has one target; keep one", first)
	case first != route:
		return fmt.Errorf("is never used, as %q comes first and matches all its topics; put the narrower route first", first)
	case r.namedLikeDeadLetters(source):
		return fmt.Errorf("matches only topics that are named like --dead-letter-topic %q; change one of the two", r.DeadLetters)
	case r.namedLikeDeadLetters(target):
		return fmt.Errorf("has only targets that are named like --dead-letter-topic %q; change one of the two", r.DeadLetters)
	case r.Matches(target):
		return errors.New("has only targets that are delay topics themselves; choose targets that match no route's source")
	}
	return nil
}
