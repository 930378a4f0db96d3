package e2e_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"example.com/kdelay/offsets"
)

func TestARepeatThatIsSentAgainAndAgainKeepsItsPace(t *testing.T) {
	w := newWorld(t)
	const every = 2 * time.Second
	jobs := w.route("jobs", 3, stampedByBroker)
	target := w.watch(jobs.target)
	relay := w.startRelay()
	deployments := 0
	deployUntil := func(deliveries int) {
		w.eventually(func() error {
			w.sendCommand(jobs.target, "--id", "job", "--repeat", every.String(), strconv.Itoa(deployments))
			deployments++
			if got := len(target.atLeast(0)); got < deliveries {
				time.Sleep(every / 4)
				return fmt.Errorf("after %d deployments, the job has run %d times", deployments, got)
			}
			return nil
		})
	}
	deployUntil(2)
	w.stop(relay)
	w.must(relay.Wipe())
	w.start(relay)
	deployUntil(4)
	w.produce(record(jobs.delay, "", "delay-cancel=job"))
	w.awaitSettled(jobs)

	w.must(target.follower.CatchUp(w.ctx()))
	got := target.atLeast(4)
	first := slices.MinFunc(w.watch(jobs.delay).atLeast(deployments), func(a, b arrival) int { return a.Timestamp.Compare(b.Timestamp) })
	due := first.Timestamp.Add(every)
	for _, a := range got {
		w.expectDueAt(a, due)
		due = due.Add(a.Timestamp.Sub(due).Truncate(every) + every) // a late delivery stands for the times that it missed
	}
	if string(got[0].Value) == string(got[len(got)-1].Value) {
		t.Errorf("the job kept its first value: %q", valuesOf(got))
	}
}

func TestARepeatThatIsSentAgainBeforeAnyRelayHasReadItKeepsItsFirstTime(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 1, stampedByBroker)
	for _, value := range []string{"old", "new", "newest"} {
		w.produceInTurn(record(jobs.delay, value, "delay-id=job", "delay-repeat=1h"))
	}
	first := w.watch(jobs.delay).exactly(3)[0]
	w.startRelay()

	w.awaitCheckpoints(jobs, func(_ int32, c offsets.Checkpoint) bool {
		return c.Pending == 1 && c.NextDue == first.Timestamp.Add(time.Hour).UnixMilli()
	})
	w.hasten(jobs, "job")
	w.watch(jobs.target).expect("newest")
}

func TestACronLineThatIsSentAgainWhileOverdueFiresOnce(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 1, stampedByBroker)
	due := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	const line = "delay-repeat=0 0 29 2 *"
	w.produce(
		record(jobs.delay, "old", "delay-id=job", line, "deliver-at="+timeHeader(due)),
		record(jobs.delay, "new", "delay-id=job", line),
		record(jobs.delay, "newest", "delay-id=job", "delay-repeat=0 0 29 FEB ?"),
		// Another repeat starts afresh.
		record(jobs.delay, "changed", "delay-id=changed", line, "deliver-at="+timeHeader(due)),
		record(jobs.delay, "changed", "delay-id=changed", "delay-repeat=1 0 29 2 *"),
	)
	relay := w.startRelay()
	target := w.watch(jobs.target)
	w.expectDueAt(target.expect("newest")[0], due)

	w.stop(relay)
	w.must(relay.Wipe())
	w.start(relay)
	w.produce(record(jobs.delay, "last", "delay-id=last", "deliver-after=1s"))
	target.expect("newest", "last")
	w.awaitPending(relay, jobs, 2)
}

func TestAfterAnOutageARepeatsLatestOccurrenceIsDeliveredIfItIsStillValid(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 1, stampedByBroker)
	// The example in docs/headers.md, in minutes for seconds.
	began := time.Now().Add(-21 * time.Minute).Truncate(time.Millisecond)
	at := func(minutes int) string { return timeHeader(began.Add(time.Duration(minutes) * time.Minute)) }
	w.produce(
		record(jobs.delay, "valid", "delay-id=valid", "deliver-at="+at(10), "delay-repeat=10m", "delay-expires=8m"),
		record(jobs.delay, "expired", "delay-id=expired", "deliver-at="+at(10), "delay-repeat=10m", "delay-expires=30s"),
		record(jobs.delay, "ends", "delay-id=ends", "deliver-at="+at(21), "delay-repeat=10m", "delay-expires="+at(30)),
	)
	relay := w.startRelay()

	w.awaitCheckpoints(jobs, func(_ int32, c offsets.Checkpoint) bool {
		return c.Pending == 2 && c.NextDue == began.Add(30*time.Minute).UnixMilli()
	})
	for _, a := range w.watch(jobs.target).exactly(2) {
		w.expectDueAt(a, began.Add(map[string]time.Duration{"valid": 20 * time.Minute, "ends": 21 * time.Minute}[string(a.Value)]))
	}
	for _, letter := range w.watch(w.deadLetters).expect("valid", "expired") { // each for its first occurrence
		w.expectReason(letter, "expired", map[string]string{"valid": at(18), "expired": timeHeader(began.Add(630 * time.Second))}[string(letter.Value)])
	}
	w.awaitPending(relay, jobs, 2)
}

// Under --timestamps producer a series starts at its record's own timestamp, which can be in the past.
func TestCronLinesFireWhenTheySay(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 1, "retention.ms=-1")
	const sent = "2025-10-26T00:50:00Z" // a Sunday, ten minutes before London's clocks went back
	firstDue := map[string]string{
		"0 9 * * SAT-TUE/2":                    "2025-10-27T09:00:00.000Z",
		"CRON_TZ=Europe/London */15 0-6 * * *": "2025-10-26T01:00:00.000Z",
		"0 9 * * FRI/3":                        "2025-10-31T09:00:00.000Z",
		"0 0 1 */12 *":                         "2026-01-01T00:00:00.000Z",
		"@DAILY":                               "2025-10-27T00:00:00.000Z",
		"0 18 L * *":                           "2025-10-31T18:00:00.000Z",
		"0 9 * * TUE#1":                        "2025-11-04T09:00:00.000Z",
	}
	sentAt, err := time.Parse(time.RFC3339, sent)
	w.must(err)
	for line := range firstDue {
		r := record(jobs.delay, line, "delay-id="+line, "delay-repeat="+line)
		r.Timestamp = sentAt
		w.produce(r)
	}
	w.produce(record(jobs.delay, "from EventBridge", "delay-id=six", "delay-repeat=0 9 ? * 2 *"))
	w.startRelay("--timestamps", "producer")

	target := w.watch(jobs.target)
	for line, want := range firstDue {
		w.eventually(func() error {
			got := target.atLeast(0)
			i := slices.IndexFunc(got, func(a arrival) bool { return string(a.Value) == line })
			if i < 0 {
				return fmt.Errorf("%q has not fired", line)
			}
			if due := got[i].header("delay-due"); due != want {
				t.Errorf("%q, sent at %s, was first due at %s, want %s", line, sent, due, want)
			}
			return nil
		})
	}
	w.expectReason(w.watch(w.deadLetters).expect("from EventBridge")[0], "bad-header", "from 1")
}
