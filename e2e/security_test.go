package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const needsSecurity = "it has the listeners, users and authorizer"

// grant is one entry of an access control list, in the words of kafka-acls.sh.
type grant struct{ operation, resource, name, pattern string }

// documentedGrants reads the relay's permissions from the manual.
func documentedGrants(t *testing.T) []grant {
	t.Helper()
	manual, err := os.ReadFile("../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	var grants []grant
	row := regexp.MustCompile("(?m)^\\| (\\w+) \\| ([\\w-]+) \\| `(.+?)` \\| (literal|prefixed) \\|")
	for _, cells := range row.FindAllStringSubmatch(string(manual), -1) {
		grants = append(grants, grant{cells[1], cells[2], cells[3], cells[4]})
	}
	if len(grants) == 0 {
		t.Fatal("the manual has no table of permissions")
	}
	return grants
}

// in replaces the manual's default name by this world's.
func (g grant) in(w *world) grant {
	g.name = map[string]string{
		"kdelay": w.group, "kdelay-": w.group + "-", "delay-": w.prefix, "orders": w.names("orders").target,
		"kdelay-dead-letters": w.deadLetters, "kdelay-dead-letters-redriven": w.deadLetters + "-redriven",
	}[g.name]
	return g
}

func (w *world) grantAll(principal string, grants ...grant) {
	w.Helper()
	for _, g := range grants {
		g = g.in(w)
		operation, err := kmsg.ParseACLOperation(g.operation)
		w.must(err)
		pattern, err := kmsg.ParseACLResourcePatternType(g.pattern)
		w.must(err)
		acls := kadm.NewACLs().Operations(operation).ResourcePatternType(pattern).Allow("User:" + principal).AllowHosts("*")
		map[string]func(...string) *kadm.ACLBuilder{"topic": acls.Topics, "group": acls.Groups, "transactional-id": acls.TransactionalIDs}[g.resource](g.name)
		w.createACLs(acls)
	}
}

// failedChecks returns the detail and the fix of each failure that check finds.
func (w *world) failedChecks(flags []string) (failures []string) {
	w.Helper()
	got := w.kdelay(append([]string{"check", "--format", "json"}, w.flags(flags...)...)...)
	var report struct {
		OK       bool
		Findings []struct{ Level, Detail, Fix string }
	}
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil {
		w.Fatalf("check printed no report: %+v", got)
	}
	for _, finding := range report.Findings {
		if finding.Level == "fail" {
			failures = append(failures, finding.Detail+": "+finding.Fix)
		}
	}
	if healthy := len(failures) == 0; report.OK != healthy || (got.status == 0) != healthy {
		w.Fatalf("check's verdict does not match its findings: %+v", got)
	}
	return failures
}

// expectFullService has a relay use each of its permissions: it sets up its
// topics, delivers, copies, cancels across partitions and dead-letters.
func (w *world) expectFullService(flags []string) {
	w.Helper()
	orders := w.route("orders", 2)
	if failures := w.failedChecks(flags); failures != nil {
		w.Fatalf("check fails before the relay has run: %q", failures)
	}
	relay := w.startRelay(append(flags, "--default-delay", orders.delay+"=1s")...)
	w.produce(record(orders.delay, "cancelled", "deliver-after=1h", "delay-id=a"))
	w.awaitPending(relay, orders, 1)
	cancel := record(orders.delay, "", "delay-cancel=a")
	cancel.Partition = 1
	w.produce(cancel, record(orders.delay, "bad", "deliver-after=soon"), record(orders.delay, "copied"))
	w.watch(orders.target).expect("copied")
	w.watch(w.deadLetters).expect("bad")
	w.awaitPending(relay, orders, 0)
	if failures := w.failedChecks(flags); failures != nil {
		w.Errorf("check fails beside a working relay: %q", failures)
	}
	w.stop(relay)
	if log := w.logOf(relay); strings.Contains(log, "AUTHORIZATION") || strings.Contains(log, "permission") {
		w.Error("the relay missed a permission")
	}
}

func TestRelayWorksWithExactlyTheDocumentedPermissions(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	u := w.user("relay")
	w.grantAll(u.name, documentedGrants(t)...)
	w.expectFullService(u.flags())
}

func TestRelayWorksOverMutualTLS(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	security, name := w.cluster.Security, "relay"+w.number
	certificate, key, err := security.ClientCertificate(name)
	w.must(err)
	anonymous := []string{"--brokers", strings.Join(security.MutualTLSAddrs, ","), "--tls-ca", security.CAFile}
	flags := append(slices.Clone(anonymous), "--tls-cert", certificate, "--tls-key", key)

	if failures := w.failedChecks(anonymous); len(failures) != 1 || !strings.Contains(failures[0], "client certificate") {
		t.Errorf("with no certificate, check says %q", failures)
	}
	if failures := w.failedChecks(flags); !hasAll(fmt.Sprint(failures), "--allow-principal User:CN="+name+" ") {
		t.Errorf("with no permissions, check says %q", failures)
	}
	w.grantAll("CN="+name, documentedGrants(t)...)
	w.expectFullService(flags)
}

func TestCheckNamesAnyOneMissingPermission(t *testing.T) {
	needsKafka(t, needsSecurity)
	t.Parallel()
	grants := documentedGrants(t)
	for _, removed := range grants {
		t.Run(removed.operation+" "+removed.resource+" "+removed.name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 1)
			u := w.user("relay")
			w.grantAll(u.name, slices.DeleteFunc(slices.Clone(grants), func(g grant) bool {
				// To Kafka, AlterConfigs implies DescribeConfigs.
				return g == removed || removed.operation == "DescribeConfigs" && g.operation == "AlterConfigs" && g.name == removed.name
			})...)

			want := removed.in(w)
			if want.name == w.prefix {
				want.name = orders.delay
			}
			missing := slices.DeleteFunc(w.failedChecks(u.flags()), func(failure string) bool { return !strings.HasPrefix(failure, "missing permission: ") })
			command := fmt.Sprintf("--add --allow-principal User:%s --operation %s --%s %s", u.name, want.operation, want.resource, want.name)
			if len(missing) != 1 || !hasAll(missing[0], "missing permission: "+want.operation+" on ", command) {
				t.Errorf("check says %q, want just one finding, with %q", missing, command)
			}
		})
	}
}

func TestRefusalsGetOneSentenceAndNoSecret(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	u := w.trustedUser()
	const wrong = "not-the-password"
	trustingSystem := slices.DeleteFunc(u.flags("--tls"), func(word string) bool { return word == "--tls-ca" || word == w.cluster.Security.CAFile })
	for phrase, flags := range map[string][]string{
		"wrong user name or password": u.flags("--sasl-password", wrong),
		"certificate is not trusted":  trustingSystem,
		"certificate is not valid":    u.flags("--tls-server-name", "elsewhere.test"),
	} {
		run := w.kdelay(append([]string{"run", "--http", "off"}, w.flags(flags...)...)...)
		if run.status == 0 || strings.Count(run.stderr, "\n") != 1 || !strings.Contains(run.stderr, phrase) {
			t.Errorf("run ended with %+v, want one line with %q", run, phrase)
		}
		failures := w.failedChecks(flags)
		if len(failures) != 1 || !strings.Contains(failures[0], phrase) {
			t.Errorf("check says %q, want one finding with %q", failures, phrase)
		}
		if printed := fmt.Sprint(run, failures); strings.Contains(printed, wrong) || strings.Contains(printed, u.password) {
			t.Errorf("a password is in %s", printed)
		}
	}
	if failures := w.failedChecks(u.flags("--sasl-mechanism", "SCRAM-SHA-256",
		"--sasl-username", w.cluster.Security.AdminUser, "--sasl-password", w.cluster.Security.AdminPassword)); failures != nil {
		t.Errorf("with SCRAM-SHA-256, check says %q", failures)
	}
}

func TestRunNamesAMissingPermission(t *testing.T) {
	needsKafka(t, needsSecurity)
	t.Parallel()
	for _, removed := range []grant{
		{"Read", "group", "kdelay", "literal"},
		{"Write", "transactional-id", "kdelay-", "prefixed"},
		{"Read", "topic", "delay-", "prefixed"},
		{"Write", "topic", "orders", "literal"},
	} {
		t.Run(removed.operation+" "+removed.resource+" "+removed.name, func(t *testing.T) {
			w := newWorld(t)
			orders := w.route("orders", 1)
			w.produce(record(orders.delay, "v", "deliver-after=0s"))
			u := w.user("relay")
			w.grantAll(u.name, slices.DeleteFunc(documentedGrants(t), func(g grant) bool { return g == removed })...)

			relay := w.newRelay(u.flags()...)
			w.must(relay.Start())
			subject := map[string]string{"group": "group", "transactional-id": "transactional id", "topic": removed.in(w).name}[removed.resource]
			w.awaitLog(relay, removed.operation, subject)
			if strings.Contains(w.logOf(relay), u.password) {
				t.Error("the password is in the log")
			}
		})
	}
}

func TestCommandsWorkWithTheirDocumentedPermissions(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	orders := w.route("orders", 1)
	w.createTopic(w.deadLetters, 1)
	w.produce(record(orders.delay, "waiting", "deliver-after=1h"),
		record(w.deadLetters, "dead", "deliver-after=1h", "delay-source="+orders.delay+"/0/0", "delay-error=rejected"))
	u := w.user("operator")

	// Each command is refused, by name, until it has its next grant.
	const receipts = "kdelay-dead-letters-redriven"
	for _, step := range []struct {
		command string
		grants  []grant
	}{
		{"status", []grant{{"Describe", "group", "kdelay", "literal"}}},
		{"list " + orders.delay, []grant{{"Read", "topic", "delay-", "prefixed"}}},
		{"list --dead-letters", []grant{{"Read", "topic", "kdelay-dead-letters", "literal"}, {"Read", "topic", receipts, "literal"}}},
		{"explain " + orders.delay + "/0/0", nil},
		{"redrive", []grant{
			{"Write", "topic", receipts, "literal"}, {"DescribeConfigs", "topic", receipts, "literal"}, {"Create", "topic", receipts, "literal"},
			{"Write", "transactional-id", receipts, "literal"}, {"Write", "topic", "delay-", "prefixed"},
		}},
	} {
		args := append(strings.Fields(step.command), w.flags(u.flags()...)...)
		for _, g := range step.grants {
			if got := w.kdelay(args...); got.status == 0 || !hasAll(got.stdout+got.stderr, "missing permission: "+g.operation+" on ", g.in(w).name) {
				t.Fatalf("without %v, %s ended with %+v", g, step.command, got)
			}
			w.grantAll(u.name, g)
		}
		if got := w.kdelay(args...); got.status != 0 {
			t.Fatalf("%s ended with %+v", step.command, got)
		}
	}
	w.watch(orders.delay).expect("waiting", "dead")
}
