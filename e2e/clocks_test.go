package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
)

const oneDay = 24 * time.Hour

func TestAWrongClock(t *testing.T) {
	needsKafka(t, "it builds the product again")
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("a process can be given a wrong clock only on linux/amd64")
	}
	t.Parallel()
	built := buildWithWrongClock(t)
	for name, test := range map[string]func(clockWorld){
		"a day ahead hastens nothing, and misleads no peer":    func(w clockWorld) { w.runADayAhead(false) },
		"that steps a day ahead and back hastens nothing":      func(w clockWorld) { w.runADayAhead(true) },
		"a day behind is a problem, and misleads no successor": clockWorld.runADayBehind,
		"a day ahead does not prolong retry-for":               clockWorld.runOutOfRetries,
		"three seconds ahead is a problem":                     clockWorld.runSlightlyAhead,
		"decides under producer timestamps":                    clockWorld.runUnderProducerTimestamps,
	} {
		t.Run(name, func(t *testing.T) { test(clockWorld{newWorld(t), built}) })
	}
}

// buildWithWrongClock builds the product with testdata/wrongclock linked in.
func buildWithWrongClock(t *testing.T) (path string) {
	t.Helper()
	const overlay = `{"Replace": {
		"../cmd/kdelay/wrong_clock.go": "testdata/wrongclock/clock.go",
		"../cmd/kdelay/wrong_clock.s": "testdata/wrongclock/clock.s"
	}}`
	dir := t.TempDir()
	overlayPath, path := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "kdelay")
	if err := os.WriteFile(overlayPath, []byte(overlay), 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlayPath, "-ldflags=-checklinkname=0 -w", "-o", path, "../cmd/kdelay")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}

// clockWorld is a world whose relays can have wrong clocks. The broker's and the test's are right.
type clockWorld struct {
	*world
	binary string
}

// newRelayWithSkew prepares a relay whose wall clock is that far ahead of everyone else's.
func (w clockWorld) newRelayWithSkew(skew time.Duration, flags ...string) (relay *harness.Relay, setSkew func(time.Duration)) {
	w.Helper()
	path := filepath.Join(w.TempDir(), "skew")
	setSkew = func(skew time.Duration) { w.must(os.WriteFile(path, []byte(skew.String()), 0o600)) }
	setSkew(skew)
	relay = w.newRelay(flags...)
	relay.Binary, relay.Env = w.binary, []string{"WRONG_CLOCK=" + path}
	return relay, setSkew
}

// expectTrueStamps checks that no record was stamped later than it was seen.
func (w *world) expectTrueStamps(arrivals []arrival) {
	w.Helper()
	for _, a := range arrivals {
		if a.Timestamp.After(a.seen.Add(time.Second)) {
			w.Fatalf("%s/%d has the timestamp %v, and was seen at %v", a.Topic, a.Offset, a.Timestamp, a.seen)
		}
	}
}

func (w clockWorld) runADayAhead(steps bool) {
	jobs, offers := w.route("jobs", 2, stampedByBroker), w.route("offers", 1)
	flags := []string{"--default-delay", jobs.delay + "=2s", "--retry-for", "10m", "--allow-target", "missing*"}
	relay, setSkew := w.newRelayWithSkew(oneDay, flags...)
	book, fired, target := w.book(jobs), w.watch(jobs.target), w.watch(offers.target)
	w.produce( // before the broker stamps them, so these count from the relay's first reading
		record(offers.delay, "unstamped", "deliver-after=1s"),
		record(offers.delay, "unstamped, in two hours", "deliver-after=2h"),
	)
	if steps {
		setSkew(0)
	}
	w.start(relay)
	target.expect("unstamped")
	w.produce(record(offers.delay, "in an hour", dueIn(time.Hour)), record(offers.delay, "after an hour", "deliver-after=1h"))
	book.Tell(harness.Step{Kind: harness.Repeat, Delay: 2 * time.Second})
	w.awaitPending(relay, offers, 3)
	setSkew(oneDay)
	w.awaitProblem(relay, "clock")
	w.awaitLog(relay, "clock is 2", "ahead of", "NTP")

	w.produce(
		record(offers.delay, "waits for its target", "deliver-after=0s", "delay-target=missing"+w.number),
		record(offers.delay, "expires in an hour", "deliver-after=2s", "delay-expires=1h"),
		record(offers.delay, "bad", "deliver-after=soon"),
	)
	tell := func() {
		for _, kind := range []harness.Kind{harness.At, harness.After, harness.Default} {
			book.TellWithoutID(harness.Step{Kind: kind, Partition: 1, Delay: 2 * time.Second})
			book.Tell(harness.Step{Kind: kind, Delay: 2 * time.Second})
		}
	}
	tell()
	target.expect("unstamped", "expires in an hour")
	fired.atLeast(6 + 2)
	tell()
	w.awaitProblem(relay, "target")

	if steps {
		setSkew(0)
	} else {
		sound := w.startRelay(flags...)
		w.stop(relay)
		relay = sound
	}
	tell()
	w.judge(book)
	w.createTopic("missing"+w.number, 1)
	w.expectTrueStamps(w.watch("missing" + w.number).expect("waits for its target"))
	w.awaitPending(relay, offers, 3)
	w.awaitMetric(relay, 0, "kdelay_problems", "kind=clock")
	w.expectTrueStamps(target.expect("unstamped", "expires in an hour"))
	w.expectTrueStamps(fired.atLeast(0))
	w.expectTrueStamps(w.watch(w.deadLetters).expect("bad"))
}

func (w clockWorld) runADayBehind() {
	jobs, offers := w.route("jobs", 2, stampedByBroker), w.route("offers", 1)
	flags := []string{"--default-delay", jobs.delay + "=2s", "--default-delay", offers.delay + "=2h", "--allow-target", "missing*"}
	wrong, _ := w.newRelayWithSkew(-oneDay, flags...)
	book, fired, target := w.book(jobs), w.watch(jobs.target), w.watch(offers.target)
	w.produce( // before the broker stamps them, so these count from the relay's first reading
		record(offers.delay, "unstamped, in two hours", "deliver-after=2h"),
		record(offers.delay, "unstamped, by default in two hours"),
		record(offers.delay, "waits for its target", dueIn(-2*oneDay), "delay-target=missing"+w.number),
	)
	w.start(wrong)
	w.awaitProblem(wrong, "clock")
	w.awaitLog(wrong, "clock is 2", "behind", "NTP")

	book.Tell(harness.Step{Kind: harness.Repeat, Delay: 2 * time.Second})
	for _, kind := range []harness.Kind{harness.At, harness.After, harness.Default} {
		book.Tell(harness.Step{Kind: kind, Partition: 1, Delay: 2 * time.Second})
	}
	w.produce(
		record(offers.delay, "by default in two hours"),
		record(offers.delay, "due by the broker alone", dueIn(-time.Hour)),
		record(offers.delay, "due by both", dueIn(-2*oneDay)),
	)
	target.expect("due by both")
	w.awaitProblem(wrong, "target")
	w.awaitPending(wrong, jobs, 4)
	w.awaitPending(wrong, offers, 5)
	w.stop(wrong)
	fired.exactly(0)

	sound := w.startRelay(flags...)
	w.judge(book)
	w.createTopic("missing"+w.number, 1)
	w.watch("missing" + w.number).expect("waits for its target")
	w.awaitPending(sound, offers, 3)
	target.expect("due by both", "due by the broker alone")
	w.awaitNoProblem(sound)
}

func (w clockWorld) runSlightlyAhead() {
	orders := w.route("orders", 2, stampedByBroker)
	ledger := w.ledger(orders)
	relay, _ := w.newRelayWithSkew(3 * time.Second)
	traffic := w.startTraffic(ledger) // each backup measures the clock again
	w.start(relay)

	w.awaitProblem(relay, "clock")
	traffic.finish()
}

func (w clockWorld) runOutOfRetries() {
	orders := w.names("orders")
	w.createTopic(orders.delay, 1, stampedByBroker)
	relay, _ := w.newRelayWithSkew(oneDay, "--retry-for", "2s")
	sent := record(orders.delay, "has no target", "deliver-after=0s")
	w.produce(sent)
	w.start(relay)

	letter := w.watch(w.deadLetters).expect("has no target")[0]
	w.expectReason(letter, "target-unavailable", orders.target)
	w.expectNotBefore(letter, sent.Timestamp.Add(2*time.Second))
}

func (w clockWorld) runUnderProducerTimestamps() {
	orders := w.route("orders", 1)
	relay, _ := w.newRelayWithSkew(10*time.Minute, "--timestamps", "producer")
	w.produce(record(orders.delay, "in nine minutes", dueIn(9*time.Minute)), record(orders.delay, "in an hour", dueIn(time.Hour)))
	w.start(relay)

	w.watch(orders.target).expect("in nine minutes")
	w.awaitPending(relay, orders, 1)
	w.awaitNoProblem(relay)
}
