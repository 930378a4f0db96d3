package e2e_test

import (
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/offsets"
)

func TestARepeatFiresOnceForEachTimeAcrossRestartsAndStopsAtItsCancel(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 3, stampedByBroker)
	book, target := w.book(jobs), w.watch(jobs.target)
	relay := w.startRelay(failoverFlags...)
	// The outages swallow times of the first, and fall between those of the second.
	book.Tell(harness.Step{Kind: harness.Repeat, Delay: time.Second})
	book.Tell(harness.Step{Kind: harness.Repeat, Partition: 1, Delay: sized(4*time.Second, 20*time.Second)})
	book.Tell(harness.Step{Kind: harness.Repeat, Partition: 2, Delay: time.Second}, harness.Step{Kind: harness.Cancel, Pause: 4500 * time.Millisecond})

	for _, end := range []func(){
		func() { w.stop(relay); time.Sleep(2500 * time.Millisecond) },
		relay.Kill,
		func() { w.must(relay.Wipe()) },
	} {
		target.atLeast(len(target.atLeast(0)) + sized(3, 20))
		end()
		w.start(relay)
	}

	w.judge(book)
	w.awaitPending(relay, jobs, 0)
}

func TestACronLineGivesTheNextTimeInItsZone(t *testing.T) {
	w := newWorld(t)
	jobs := w.route("jobs", 1, stampedByBroker)
	relay := w.startRelay()
	w.produce(record(jobs.delay, "new year", "delay-id=greeting", "deliver-after=0s", "delay-repeat=CRON_TZ=Asia/Kathmandu 0 0 1 1 *"))
	first := w.watch(jobs.target).expect("new year")[0]
	kathmandu := time.FixedZone("", (5*60+45)*60)
	next := time.Date(first.Timestamp.In(kathmandu).Year()+1, time.January, 1, 0, 0, 0, 0, kathmandu)

	w.awaitCheckpoints(jobs, func(_ int32, c offsets.Checkpoint) bool { return c.Pending == 1 && c.NextDue == next.UnixMilli() })

	w.produce(record(jobs.delay, "once", "delay-id=greeting", "deliver-after=0s"))
	w.expectOnly(jobs, "new year", "once")
	w.awaitMetric(relay, 1, "kdelay_replaced_total", "topic="+jobs.delay)
}

func TestRecordsThatExpireInAnOutageAreDeadLetteredAndARepeatGoesOn(t *testing.T) {
	w := newWorld(t)
	offers := w.route("offers", 1, stampedByBroker)
	in := func(delay time.Duration) string { return timeHeader(time.Now().Add(delay)) }
	w.produce(
		record(offers.delay, "by a delay", "deliver-after=0s", "delay-expires=1s"),
		record(offers.delay, "by a time", "deliver-after=0s", "delay-expires="+in(time.Second)),
		record(offers.delay, "one occurrence", "deliver-at="+in(-time.Hour+8*time.Second), "delay-id=hourly", "delay-repeat=1h", "delay-expires=30m"),
		record(offers.delay, "within its delay", "deliver-at="+in(-time.Hour), "delay-expires=2h"),
		record(offers.delay, "before its time", "deliver-after=0s", "delay-expires="+in(time.Hour)),
	)
	nextOccurrence := time.Now().Add(7 * time.Second)
	time.Sleep(1100 * time.Millisecond)
	relay := w.startRelay()

	letters := w.watch(w.deadLetters).atLeast(3)
	w.needsTimeLeft(nextOccurrence) // or that one collapses into the first
	for _, letter := range letters {
		w.expectReason(letter, "expired", "delay-expires")
	}
	w.watch(offers.target).expect("within its delay", "before its time", "one occurrence")
	w.awaitMetric(relay, 3, "kdelay_dead_letters_total", "topic="+offers.delay, "reason=expired")
	w.awaitPending(relay, offers, 1)
}

func TestADefaultDelayIsOnlyForItsTopicsRecordsThatHaveNoTime(t *testing.T) {
	w := newWorld(t)
	quick, slow, other := w.route("quick", 1, stampedByBroker), w.route("slow", 2, stampedByBroker), w.route("other", 1, stampedByBroker)
	relay := w.startRelay("--default-delay", quick.delay+"=2s", "--default-delay", slow.delay+"=30d")
	w.produce(
		record(quick.delay, "no time"),
		record(quick.delay, "a bad time", "deliver-after=30"),
		record(slow.delay, "its own time", "deliver-after=1s"),
		record(slow.delay, "cancelled", "delay-id=42"),
		record(other.delay, "no default"),
	)

	w.expectDueAfter(w.watch(quick.target).expect("no time")[0], 2*time.Second)
	w.expectDueAfter(w.watch(slow.target).expect("its own time")[0], time.Second)
	reasons := map[string]string{"a bad time": "bad-header", "no default": "no-time"}
	for _, letter := range w.watch(w.deadLetters).exactly(len(reasons)) {
		w.expectReason(letter, reasons[string(letter.Value)], "deliver-after")
	}

	// By now it has been copied with a time, and the copy must answer to its id.
	w.awaitPending(relay, slow, 1)
	w.produce(inPartition(1, record(slow.delay, "", "delay-cancel=42")))
	w.expectOnly(slow, "its own time")
}
