package e2e_test

// These tests run the code in docs/headers.md and docs/recipes.md. They change
// only the broker's address, the topics' names, and long waits and counts.

import (
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/relay/header"
)

// docSection returns what follows a heading of a page in docs, up to the next heading.
func docSection(t *testing.T, page, heading string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	if !found {
		t.Fatalf("%s has no heading %q", page, heading)
	}
	section, _, _ = strings.Cut(section, "\n##")
	return section
}

var docFence = regexp.MustCompile("(?s)```[a-z]+\n(.*?)```")

// docCode returns a section's blocks of code, pointed at this world's broker.
// Changes are old and new strings in turn, and each must apply.
func (w *world) docCode(page, heading string, changes ...string) (blocks []string) {
	w.Helper()
	replacer := strings.NewReplacer(append(changes, "localhost:9092", w.addrs[0])...)
	var written string
	for _, match := range docFence.FindAllStringSubmatch(docSection(w.T, page, heading), -1) {
		written += match[1]
		blocks = append(blocks, replacer.Replace(match[1]))
	}
	for change := range slices.Chunk(changes, 2) {
		if !strings.Contains(written, change[0]) {
			w.Fatalf("the code under %q in %s no longer has %q", heading, page, change[0])
		}
	}
	return blocks
}

func (w *world) docFile(name, code string) string {
	w.Helper()
	path := filepath.Join(w.TempDir(), name)
	w.must(os.WriteFile(path, []byte(code), 0o600))
	return path
}

// runDocShell runs a script in which kdelay is the binary, pointed at this world.
func (w *world) runDocShell(script string) {
	w.Helper()
	cmd := exec.CommandContext(w.ctx(), "sh", "-ec", `kdelay() { "$0" "$@"; }; `+script, binary)
	cmd.Env = append(harness.Environ(), "KDELAY_BROKERS="+w.addrs[0], "KDELAY_PREFIX="+w.prefix)
	w.runClient(cmd)
}

func (w *world) runDocPython(code string) {
	w.Helper()
	w.runClient(exec.CommandContext(w.ctx(), systemPython, "-c", code))
}

func TestDocsSpellings(t *testing.T) {
	for heading, name := range map[string]string{"Times": header.NameDeliverAt, "Delays": header.NameDeliverAfter} {
		accepted, refused, _ := strings.Cut(docSection(t, "headers.md", heading), "| refused |")
		for table, good := range map[string]bool{accepted: true, refused: false} {
			cells := regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(table, -1)
			if len(cells) == 0 {
				t.Errorf("a table under %s is missing", heading)
			}
			for _, cell := range cells {
				for value := range strings.SplitSeq(cell[1], "`, `") {
					if _, err := header.Read([]header.Header{{Key: name, Value: []byte(value)}}); (err == nil) != good {
						t.Errorf("the page is wrong about %s: %s, which gives the error %v", name, value, err)
					}
				}
			}
		}
	}
}

func TestDocsProducers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		heading string
		needs   func(*testing.T)
		run     func(w *world, code string)
	}{
		"kcat":   {"Headers", needsKcat, (*world).runDocShell},
		"python": {"Python", needsPython, (*world).runDocPython},
		"node":   {"Node", needsKafkajs, func(w *world, code string) { w.runClient(w.nodeClient(code)) }},
		"java": {"Java", needsJava, func(w *world, code string) {
			w.runClient(w.javaClient(w.docFile("Schedule.java", code)))
		}},
		"go": {"Go", func(*testing.T) {}, func(w *world, code string) {
			w.runClient(exec.CommandContext(w.Context(), "go", "run", w.docFile("main.go", code)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c.needs(t)
			w := newWorld(t)
			orders := w.route("orders", 3, stampedByBroker)
			w.startRelay()
			target := w.watch(orders.target)

			c.run(w, w.docCode("headers.md", c.heading, "delay-orders", orders.delay)[0])

			got := target.expect(`{"order":42}`)[0]
			w.expectDueAfter(got, 10*time.Second)
			if string(got.Key) != "42" {
				t.Errorf("the key is %q", got.Key)
			}
		})
	}
}

func TestRecipeOrderTimeout(t *testing.T) {
	needsPython(t)
	w := newWorld(t)
	timeouts := w.route("order-timeouts", 1, stampedByBroker)
	w.startRelay()

	w.runDocPython(w.docCode("recipes.md", "Order timeout", "delay-order-timeouts", timeouts.delay, `"30m"`, `"10s"`, `"45m"`, `"12s"`)[0])

	got := w.watch(timeouts.target).expect(`{"close": 41}`, `{"close": 43}`)
	w.expectDueAfter(got[0], 10*time.Second)
	w.expectDueAfter(got[1], 12*time.Second)
}

// retryTopics are those of the retry recipes.
type retryTopics struct {
	orders, failed string
	retries        route
}

// renames returns the changes that point a recipe at these topics.
func (r retryTopics) renames() []string {
	return []string{"delay-orders-billing-retry", r.retries.delay, "orders-billing-failed", r.failed}
}

func TestRecipeRetryWithBackOff(t *testing.T) {
	needsPython(t)
	w := newWorld(t)
	w.expectRetries(func(topics retryTopics) *exec.Cmd {
		code := w.docCode("recipes.md", "Retry with back-off", append(topics.renames(),
			`"orders"`, strconv.Quote(topics.orders), `"billing"`, strconv.Quote(w.group+"-billing"), "orders-billing-retry", topics.retries.target)...)[0]
		cmd := exec.Command(systemPython, "-B", "-c", code)
		cmd.Dir = "testdata/clients" // where billing.py is
		return cmd
	})
}

func TestRecipeRetryWithSpring(t *testing.T) {
	needsJava(t)
	w := newWorld(t)
	w.expectRetries(func(topics retryTopics) *exec.Cmd {
		source := w.docFile("Retries.java", w.docCode("recipes.md", "Retry with Spring Kafka", topics.renames()...)[0])
		classes := filepath.Dir(source)
		classPath := classes + ":" + filepath.Join(installedClient(t, "spring"), "*")
		w.runClient(exec.CommandContext(w.ctx(), "javac", "-cp", classPath, "-d", classes, source, "testdata/clients/Billing.java"))
		return exec.Command("java", "-cp", classPath, "Billing", w.addrs[0], w.group+"-billing", topics.orders, topics.retries.target)
	})
}

func TestSpringsBackOffTimestampWorksAsDeliverAt(t *testing.T) {
	w := newWorld(t)
	retries := w.route("retries", 1, stampedByBroker)
	w.startRelay()
	due := time.Now().Add(time.Second).Truncate(time.Millisecond)

	// Spring writes BigInteger.toByteArray: big-endian, in as few bytes as it takes.
	w.produce(record(retries.delay, "retry", "deliver-at="+string(big.NewInt(due.UnixMilli()).Bytes())))

	w.expectDueAt(w.watch(retries.target).expect("retry")[0], due)
}

// expectRetries runs a consumer that follows a retry recipe, on orders that fail
// never, twice and always.
func (w *world) expectRetries(command func(retryTopics) *exec.Cmd) {
	w.Helper()
	orders, failed := w.names("orders").target, w.names("failed").target
	w.createTopic(orders, 1)
	w.createTopic(failed, 1)
	retries := w.route("retries", 1, stampedByBroker)
	w.startRelay()
	w.produce(record(orders, "fails 9"), record(orders, "fails 2"), record(orders, "fails 0"))

	cmd := command(retryTopics{orders, failed, retries})
	logPath := filepath.Join(w.TempDir(), "billing.log")
	consumer, err := child.Start(cmd, logPath)
	w.must(err)
	w.Cleanup(consumer.Kill)

	w.eventually(func() error {
		if log := child.Tail(logPath, 50); !hasAll(log, "charged: fails 0", "charged: fails 2") {
			return fmt.Errorf("the consumer has printed only:\n%s", log)
		}
		return nil
	})
	w.watch(failed).expect("fails 9")
	w.watch(orders).exactly(3) // other groups see nothing twice
	attempts := map[string]int{}
	for _, a := range w.watch(retries.target).exactly(3 + 2) {
		least := time.Second << attempts[string(a.Value)]
		attempts[string(a.Value)]++
		if wait := w.timeIn(a, "delay-due").Sub(w.timeIn(a, "delay-sent")); wait < least || wait > least*5/4 {
			w.Errorf("attempt %s at %q was put off by %v, want %v or up to a quarter more", a.header("attempt"), a.Value, wait, least)
		}
	}
}

func TestRecipeSmoothedCampaign(t *testing.T) {
	needsKcat(t)
	w := newWorld(t)
	const records, perSecond = 2000, 500
	campaign := w.route("campaign", 3)
	blocks := func(due time.Time) []string {
		return w.docCode("recipes.md", "Smoothed campaign", "delay-campaign", campaign.delay,
			"100000", strconv.Itoa(records), "2027-01-15T09:00:00+01:00", due.Format(time.RFC3339))
	}
	w.startRelay(strings.Fields(strings.TrimPrefix(blocks(time.Time{})[0], "kdelay run"))...)

	due := time.Now().Add(4 * time.Second).Truncate(time.Second)
	w.runDocShell(blocks(due)[1])

	var last time.Time
	customers := map[string]bool{}
	for _, a := range w.watch(campaign.target).exactly(records) {
		w.expectDueAt(a, due)
		customers[string(a.Value)] = true
		if a.Timestamp.After(last) {
			last = a.Timestamp
		}
	}
	// Only a lower bound: a slow machine may take longer.
	if took, least := last.Sub(due), records*time.Second/perSecond*9/10; took < least || len(customers) != records {
		t.Errorf("%d customers were reached in %v; want %d, in %v or more", len(customers), took, records, least)
	}
}

func TestRecipeScheduledJob(t *testing.T) {
	w := newWorld(t)
	reports := w.route("reports", 1, stampedByBroker)
	blocks := w.docCode("recipes.md", "Scheduled job", "reports", reports.target)

	w.runDocShell(blocks[0])
	w.runDocShell(blocks[0])
	relay := w.startRelay()
	w.produce(record(reports.delay, "both have been read", "deliver-after=0s"))
	w.watch(reports.target).atLeast(1)
	w.awaitPending(relay, reports, 1)

	w.runDocShell(blocks[1])
	w.awaitPending(relay, reports, 0)
}
