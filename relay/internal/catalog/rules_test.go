package catalog

import (
	"errors"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	plain     = "delay-{name}={name}"
	teams     = "prod.{team}.delay.{name}=prod.{team}.{name}"
	teamsDead = "prod.{team}.dead"
)

// parseRules takes routes and globs with spaces between.
func parseRules(routes, deadLetters, globs string) (Rules, error) {
	r := Rules{DeadLetters: Pattern(deadLetters), AllowTargets: strings.Fields(globs)}
	for text := range strings.FieldsSeq(routes) {
		route, err := ParseRoute(text)
		if err != nil {
			return r, err
		}
		r.Routes = append(r.Routes, route)
	}
	return r, r.Validate()
}

func mustRules(t *testing.T, routes, deadLetters, globs string) Rules {
	t.Helper()
	r, err := parseRules(routes, deadLetters, globs)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// says reports whether err has a phrase, or is nil if the phrase is empty.
func says(err error, phrase string) bool {
	return err == nil && phrase == "" || err != nil && phrase != "" && strings.Contains(err.Error(), phrase)
}

func TestRulesThatCannotWorkAreRefusedWithTheirCause(t *testing.T) {
	for _, test := range []struct{ routes, deadLetters, globs, want string }{
		{"", "dead", "", "--route is empty"},
		{"delay-{name}", "dead", "", "not SOURCE=TARGET"},
		{"delay-{name}=", "dead", "", "not SOURCE=TARGET"},
		{"delay-{name}={name}={name}", "dead", "", "the target is not a topic name"},
		{"delay-*=*", "dead", "", "is no glob"},
		{"delay-${name}=${name}", "dead", "", "the source is not a topic name"},
		{"delay-{name={name}", "dead", "", "no part of a placeholder"},
		{"delay-{}={}", "dead", "", "no part of a placeholder"},
		{"delay-{{name}}={{name}}", "dead", "", "no part of a placeholder"},
		{"delay-{name}={Name}", "dead", "", "unknown placeholder {Name}"},
		{"delay-{team}{name}={name}", "dead", "", "side by side"},
		{"delay.{team}.{name}={team}{name}", "dead", "", "side by side"},
		{"{team}.delay.{team}={team}", "dead", "", "{team} twice"},
		{"{name}=delay-{name}", "dead", "", "would match every topic"},
		{"__{name}={name}", "dead", "", "the source starts with __"},
		{"delay-{name}=__{name}", "dead", "", "the target starts with __"},
		{"delay-{name}=delay-{name}-out", "dead", "", "delay topics themselves"},
		{"a-{name}=b-{name} b-{name}={name}", "dead", "", "delay topics themselves"},
		{"delay-{name}=dead", "dead", "", "only targets that are named like --dead-letter-topic"},
		{plain + " delay-eu-{name}=eu.{name}", "dead", "", "put the narrower route first"},
		{plain + " delay-{name}=other", "dead", "", "same source"},
		{plain + " " + plain, "dead", "", "given twice"},
		{plain, "", "", "not a topic name"},
		{plain, "__dead", "", "starts with __"},
		{plain, "{name}", "", "would match every topic"},
		{plain, "delay-{name}", "", "matches only topics that are named like"},
		{plain, "{team}.dead", "", "unknown placeholder {team}"},
		{teams + " " + plain, teamsDead, "", `which --route "delay-{name}={name}" lacks`},
		{teams, "dead", "prod.{taem}.*", "unknown placeholder {taem}"},
		{teams, "dead", "prod.[{team}].*", "plain text"},
		{teams, "dead", "prod.[a", "not a glob"},
		{teams, "dead", "{a,b}", "no part of a placeholder"},
		{"a.{x}={x} b.{y}={y}", "dead", "{x}.{y}", "different routes"},

		{"delay-eu-{name}=eu.{name} " + plain, "dead", "", ""},
		{teams + " " + plain, "{name}.dead", "prod.{team}.* [ab].{name}", ""},
		{"outbox=orders {name}.retry.{tier}={name}.{name}", "dead", "", ""},
	} {
		if _, err := parseRules(test.routes, test.deadLetters, test.globs); !says(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestANameGivesItsTargetAndDeadLetterTopic(t *testing.T) {
	for _, test := range []struct{ routes, deadLetters, topic, target, dead string }{
		{plain, "dead", "delay-orders", "orders", "dead"},
		{plain, "dead", "delay-", "", "dead"},
		{plain, "dead", "my-delay-orders", "", "dead"},
		{"{name}.delay={name}", "{name}.dead", "shop.orders.delay", "shop.orders", "shop.orders.dead"},
		{"{name}.delay={name}", "{name}.dead", "orders-delay", "", ""},
		{"{name}.delay={name}", "{name}.dead", ".delay", "", ""},
		{"{name}.retry.{tier}={name}", "dead", "a.b.retry.5m", "a.b", "dead"},
		{"outbox=orders", "dead", "outbox", "orders", "dead"},
		{"outbox=orders", "dead", "outbox2", "", "dead"},
		{teams, teamsDead, "prod.shop.delay.orders.v2", "prod.shop.orders.v2", "prod.shop.dead"},
		{teams, teamsDead, "prod.delay.delay.orders", "prod.delay.orders", "prod.delay.dead"},
		{teams, teamsDead, "prod.shop.eu.delay.orders", "prod.shop.eu.orders", "prod.shop.eu.dead"},
		{teams, teamsDead, "prod.shop.orders", "", ""},
		// What a team appends to its prefix does not change the team.
		{"delay.{team}.{name}={name}.{team}", "dead.{team}", "delay.shop.bank.orders", "bank.orders.shop", "dead.shop"},
		{"delay-eu-{name}=eu.{name} " + plain, "dead", "delay-eu-orders", "eu.orders", "dead"},
		{"delay-eu-{name}=eu.{name} " + plain, "dead", "delay-us-orders", "us-orders", "dead"},

		// These never match.
		{"{name}.delay={name}", "dead", "__own.delay", "", "dead"},
		{plain, "delay-dead", "delay-dead", "", "delay-dead"},
		{plain, "delay-dead", "delay-dead-redriven", "", "delay-dead"},
		{teams, "prod.{team}.delay.dead", "prod.shop.delay.dead", "", ""},
		{teams, "prod.{team}.delay.dead", "prod.shop.delay.dead-redriven", "", ""},
		{teams, "prod.{team}.delay.dead", "prod.shop.delay.orders", "prod.shop.orders", "prod.shop.delay.dead"},
	} {
		r := mustRules(t, test.routes, test.deadLetters, "")
		if target, dead := r.Target(test.topic), r.DeadLetterTopic(test.topic); target != test.target || dead != test.dead || r.Matches(test.topic) != (target != "") {
			t.Errorf("%+v: got %q and %q", test, target, dead)
		}
		if err := r.CheckDelayTopic(test.topic); test.target != "" && err != nil {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestSomeTopicsAreRefusedByName(t *testing.T) {
	for _, test := range []struct{ routes, deadLetters, topic, want string }{
		{plain, "dead", "delay-delay-orders", "target delay-orders is a delay topic"},
		{plain, "dead", "delay-dead", "is the dead-letter topic"},
		{plain, "dead", "delay-dead-redriven", "redrive receipts"},
		{plain, "dead", "delay-__consumer_offsets", "Kafka's own"},
		{plain, "dead", "delay-..", "not a topic name"},
		{plain + " {name}.later={name}", "dead", "delay-orders.later", "is a delay topic"},
		{plain, "{name}.dead", "delay-orders.dead", "named like a dead-letter topic"},
		{plain, "{name}.dead-letters", "delay-" + strings.Repeat("x", 240), "too long"},
		{teams, teamsDead, "prod.shop.delay.dead", "target prod.shop.dead is named like a dead-letter topic"},
		{teams, teamsDead, "prod.shop.delay.x.delay.y", "is a delay topic"},
		{"delay.{team}.{name}={team}.{name}", "dead.{team}", "delay.shop-redriven.orders", "receipts of another"},
		{"delay.{team}.{name}=out.{team}.{name}", "{team}.dead", "delay.__x.orders", "keeps for itself"},
	} {
		r := mustRules(t, test.routes, test.deadLetters, "")
		if err := r.CheckDelayTopic(test.topic); !r.Matches(test.topic) || !says(err, test.want) || !says(err, test.topic) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestAGlobOpensOnlyWhatATopicsOwnValuesGive(t *testing.T) {
	r := mustRules(t, teams+" "+plain, "{name}.dead", "prod.{team}.* audit")
	const shop, denied = "prod.shop.delay.orders", "matches no --allow-target"
	for _, test := range []struct{ delayTopic, target, want string }{
		{shop, "prod.shop.orders", ""},
		{shop, "prod.shop.mail.v2", ""},
		{shop, "audit", ""},
		{shop, "prod.bank.orders", denied},
		{shop, "prod.shopping.orders", denied},
		{shop, "prod.{team}.orders", "not a topic name"},
		{shop, "prod.shop.delay.mail", "is a delay topic"},
		{shop, "prod.shop.dead", "dead-letter topic"},
		{shop, "prod.shop.dead-redriven", "receipts"},
		{"prod.s.op.delay.orders", "prod.shop.orders", denied},
		{"prod.*.delay.orders", "prod.shop.orders", denied},
		{"prod.[a-z]ho?.delay.orders", "prod.shop.orders", denied},
		// This route has no team.
		{"delay-orders", "audit", ""},
		{"delay-orders", "prod.shop.orders", denied},
		{"delay-orders", "prod..orders", denied},
	} {
		if err := r.CheckTarget(test.delayTopic, test.target); !says(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestTheRelayUsesOnlyTheTopicsOfTeamsWithDelayTopics(t *testing.T) {
	r := mustRules(t, teams, teamsDead, "prod.{team}.* audit")
	used := r.Uses(strings.Fields("prod.shop.delay.orders prod.shop.mail prod.bank.orders other"))
	want := strings.Fields("audit prod.shop.dead prod.shop.delay.orders prod.shop.mail prod.shop.orders")
	if got := slices.Sorted(maps.Keys(used)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPersonMayNameTheTarget(t *testing.T) {
	const tiers, unasked = "{name}.retry.{tier}={name}", "unasked"
	for _, test := range []struct{ routes, topics, name, want, fault string }{
		{plain, unasked, "orders", "delay-orders", ""},
		{plain, unasked, "delay-orders", "delay-orders", ""},
		{plain, unasked, "delay-", "", "not the whole name"},
		{plain, unasked, "", "", "not the whole name"},
		{teams, unasked, "prod.shop.delay.orders", "prod.shop.delay.orders", ""},
		{teams, "", "prod.shop.eu.orders", "prod.shop.delay.eu.orders", ""},
		{teams, "prod.shop.eu.delay.orders", "prod.shop.eu.orders", "prod.shop.eu.delay.orders", ""},
		{teams, "prod.shop.delay.orders", "orders", "", "is named like prod.{team}.delay.{name}"},
		{teams + " " + plain, "delay-prod.shop.orders", "prod.shop.orders", "delay-prod.shop.orders", ""},
		{tiers, "orders.retry.5m mail.retry.1h", "orders", "orders.retry.5m", ""},
		{tiers, "orders.retry.5m orders.retry.1h", "orders", "", "one of orders.retry.1h, orders.retry.5m"},
		{tiers, "", "orders", "", "no delay topic"},
		{"outbox=orders", "", "orders", "outbox", ""},
	} {
		got, err := mustRules(t, test.routes, "dead", "").Resolve(test.name, func() ([]string, error) {
			if test.topics == unasked {
				return nil, errors.New("it asked the cluster")
			}
			return strings.Fields(test.topics), nil
		})
		if got != test.want || !says(err, test.fault) {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

// A topic that is served but not subscribed to would have no owner, and one that
// is subscribed to but unknown would be waited for.
func TestGeneratedNamesAgreeWithTheSubscriptionAndALazyRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	words := strings.Fields("prod. . . delay .delay. delay- .dead dead -redriven shop x __")
	for _, r := range []Rules{
		mustRules(t, plain, "delay-dead", ""), mustRules(t, teams, teamsDead, ""), mustRules(t, teams, "prod.{team}.delay.dead", ""),
		mustRules(t, teams+" {name}.delay={name} "+plain, "{name}.dead", ""), mustRules(t, "delay-{team}.{name}={team}.{name}", "dead{team}", ""),
	} {
		include, exclude := r.Subscription()
		included, excluded := regexp.MustCompile(strings.Join(include, "|")), regexp.MustCompile(strings.Join(exclude, "|"))
		source := r.Routes[0].Source
		lazy, served := regexp.MustCompile(strings.ReplaceAll(source.regexp(), ".+", "(.+?)")), 0
		for range 20_000 {
			topic := ""
			for range 1 + random.IntN(6) {
				topic += words[random.IntN(len(words))]
			}
			v, ok := source.match(topic)
			groups := lazy.FindStringSubmatch(topic)
			if ok != (groups != nil) || ok && !slices.EqualFunc(source.placeholders(), groups[1:], func(name, want string) bool { return v[name] == want }) {
				t.Fatalf("%s reads %s as %v, want %q", source, topic, v, groups)
			}
			subscribed, servable := included.MatchString(topic) && !excluded.MatchString(topic), r.CheckDelayTopic(topic) == nil
			if servable && !subscribed || subscribed && !r.Matches(topic) {
				t.Fatalf("%v: %s is subscribed to (%v), and can be served (%v)", r, topic, subscribed, servable)
			}
			if servable {
				served++
			}
		}
		if served < 10 {
			t.Errorf("%v: only %d names could be served", r, served)
		}
	}
}
