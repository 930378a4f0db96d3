package e2e_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// teamFlags are the manual's settings for teams that share a relay, as far as
// every command takes them.
func (w *world) teamFlags() []string {
	team := w.teamPrefix("{team}")
	return []string{"--route", team + "delay.{name}=" + team + "{name}", "--dead-letter-topic", team + "dead-letters"}
}

func (w *world) teamPrefix(team string) string { return "prod" + w.number + "." + team + "." }

// team has a route, another topic and, once a relay has made it, a dead-letter topic.
type team struct {
	route
	prefix, mail, deadLetters string
}

func (w *world) team(name string) team {
	w.Helper()
	prefix := w.teamPrefix(name)
	t := team{route{prefix + "delay.orders", prefix + "orders"}, prefix, prefix + "mail", prefix + "dead-letters"}
	for _, topic := range []string{t.target, t.mail, t.delay} {
		w.createTopic(topic, 1)
	}
	return t
}

func TestTwoTeamsShareARelayAndCannotReachEachOther(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	// One name starts with the other.
	teams := []team{w.team("shop"), w.team("shopping")}
	users, service := []*user{w.user("shop"), w.user("shopping")}, w.user("relay")
	topics := func(pattern kadm.ACLPattern, name string, operations ...kadm.ACLOperation) *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(name).ResourcePatternType(pattern).Operations(operations...)
	}
	settings := service.flags(append(w.teamFlags(), "--allow-target", w.teamPrefix("{team}")+"*")...)
	w.grantAll(service.name, slices.DeleteFunc(documentedGrants(t), func(g grant) bool { return g.resource == "topic" })...)
	for i, own := range teams {
		service.allow(topics(kadm.ACLPatternPrefixed, own.prefix, kadm.OpWrite, kadm.OpDescribeConfigs))
		service.allow(topics(kadm.ACLPatternPrefixed, own.prefix+"delay.", kadm.OpRead, kadm.OpAlterConfigs))
		if failures := w.failedChecks(settings); len(failures) != 1 || !strings.Contains(failures[0], "--operation Create --topic "+own.deadLetters) {
			t.Errorf("check says %q, want just that it cannot create %s", failures, own.deadLetters)
		}
		service.allow(topics(kadm.ACLPatternLiteral, own.deadLetters, kadm.OpCreate))
		users[i].allow(topics(kadm.ACLPatternPrefixed, own.prefix, kadm.OpAll))
		users[i].allow(kadm.NewACLs().TransactionalIDs(own.deadLetters + "-redriven").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite))
	}
	relay := w.startRelay(settings...)

	for i, own := range teams {
		other, u := teams[1-i], users[i]
		client := u.client()
		write := func(records ...*kgo.Record) error { return client.ProduceSync(w.ctx(), records...).FirstErr() }
		w.must(write(
			record(own.delay, "to their orders", "deliver-after=0s", "delay-target="+other.target),
			record(own.delay, "to their delay topic", "deliver-after=0s", "delay-target="+other.delay),
			record(own.delay, "to their dead letters", "deliver-after=0s", "delay-target="+other.deadLetters),
			record(own.delay, "mail of "+u.name, "deliver-after=0s", "delay-target="+own.mail),
			record(own.delay, "order of "+u.name, "deliver-after=0s"),
		))
		if err := write(record(other.delay, "direct", "deliver-after=0s")); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("a write to the other team's delay topic gave %v", err)
		}
	}
	for i, own := range teams {
		w.watch(own.mail).expect("mail of " + users[i].name)
		w.watch(own.deadLetters).exactly(3)
		w.awaitPending(relay, own.route, 0)
	}
	w.stop(relay)
	if log := w.logOf(relay); strings.Contains(log, "AUTHORIZATION") || strings.Contains(log, "permission") {
		t.Error("the relay missed a permission")
	}

	for i, own := range teams {
		other, flags := teams[1-i], users[i].flags(w.teamFlags()...)
		w.watch(own.target).expect("order of " + users[i].name)
		for _, letter := range w.watch(own.deadLetters).exactly(3) {
			w.expectReason(letter, "target-denied", other.prefix)
			if source := letter.header("delay-source"); !strings.HasPrefix(source, own.delay+"/") {
				t.Errorf("%s holds a record of %s", own.deadLetters, source)
			}
		}
		if got := w.expectCommand("list --dead-letters", flags, 0, "3 dead letters"); strings.Contains(got.stdout, other.prefix) {
			t.Errorf("a team sees the other's dead letters:\n%s", got.stdout)
		}
		for _, command := range []string{"list --dead-letters " + other.delay, "explain " + other.deadLetters + "/0/0", "redrive " + other.delay} {
			w.expectCommand(command, flags, 1, "missing permission: Read on topic "+other.deadLetters)
		}
		w.expectCommand("redrive", flags, 0, "Sent 3 dead letters")
	}
}

// client connects as the user.
func (u *user) client() *kgo.Client {
	u.w.Helper()
	security := u.w.cluster.Security
	client, err := kgo.NewClient(kgo.SeedBrokers(security.SASLAddrs...), kgo.DialTLSConfig(security.TLS()),
		kgo.SASL(scram.Auth{User: u.name, Pass: u.password}.AsSha512Mechanism()))
	u.w.must(err)
	u.w.Cleanup(client.Close)
	return client
}

func TestRedriveSendsNoDeadLetterToAnotherTeam(t *testing.T) {
	w := newWorld(t)
	shop, bank := w.team("shop"), w.team("bank")
	foreign := w.teamPrefix("app") + "dead-letters"
	w.createTopic(shop.deadLetters, 1)
	w.createTopic(foreign, 1)
	w.produce(
		record(foreign, "an application's own"),
		record(shop.deadLetters, "forged", "deliver-after=0s", "delay-error=rejected", "delay-source="+bank.delay+"/0/0"),
		record(shop.deadLetters, "true", "deliver-after=0s", "delay-error=rejected", "delay-source="+shop.delay+"/0/0"),
	)

	w.expectCommand("redrive", w.teamFlags(), 0, "skipped", "whose dead letters go to "+bank.deadLetters)

	w.watch(shop.delay).expect("true")
	w.watch(bank.delay).expect()
	if topics, err := w.kafka.Admin.ListTopics(w.ctx()); err != nil || topics.Has(foreign+"-redriven") {
		t.Errorf("redrive made receipts for an application's topic, or the topics cannot be listed: %v", err)
	}
}

func TestATeamThatComesLaterGetsItsDeadLetterTopic(t *testing.T) {
	w := newWorld(t)
	relay := w.startRelay(w.teamFlags()...)

	shop := w.team("shop")
	w.produce(record(shop.delay, "bad", "deliver-after=soon"), record(shop.delay, "good", "deliver-after=0s"))

	w.watch(shop.target).expect("good")
	w.watch(shop.deadLetters).expect("bad")
	w.awaitSetting(shop.deadLetters, "retention.ms", "-1")
	w.awaitNoProblem(relay)
}

func TestTheFirstRouteCountsAndNoneTakesTheDeadLetterTopic(t *testing.T) {
	w := newWorld(t)
	suffix, deadLetters := ".later"+w.number, w.prefix+"dead"
	plain := w.route("orders", 1)
	// The second route would give this one another target.
	both := route{w.prefix + "mail" + suffix, "first" + w.number + "." + w.prefix + "mail"}
	w.createTopic(both.target, 1)
	w.createTopic(both.delay, 1)
	flags := []string{
		"--route", "{name}" + suffix + "=first" + w.number + ".{name}", "--route", w.prefix + "{name}={name}", "--dead-letter-topic", deadLetters,
	}
	relay := w.startRelay(flags...)

	w.produce(record(both.delay, "first", "deliver-after=0s"), record(plain.delay, "bad", "deliver-after=soon"))
	w.watch(both.target).expect("first")
	w.watch(deadLetters).expect("bad")

	// A relay that starts with the dead-letter topic in place leaves it alone too.
	w.stop(relay)
	w.start(relay)
	w.produce(record(plain.delay, "second", "deliver-after=0s"))
	w.watch(plain.target).expect("second")
	w.awaitNoProblem(relay)
	w.watch(deadLetters).expect("bad")
	if got := w.expectCommand("status --format json", flags, 0, both.target); strings.Contains(got.stdout, deadLetters) {
		t.Errorf("the group has the dead-letter topic:\n%s", got.stdout)
	}
}
