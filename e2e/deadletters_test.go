package e2e_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// expectReason checks a dead letter's delay-error, and a phrase of its detail.
func (w *world) expectReason(letter arrival, reason, phrase string) {
	w.Helper()
	gotReason, detail := letter.header("delay-error"), letter.header("delay-error-detail")
	if gotReason != reason || !strings.Contains(detail, phrase) {
		w.Errorf("the dead letter %.40q says %s: %s\nwant %s, with %q", letter.Value, gotReason, detail, reason, phrase)
	}
}

func TestBadRecordsAreDeadLetteredWholeAndTheirNeighboursDelivered(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	relay := w.startRelay("--log-level", "debug")

	const secret = "s3cr3t"
	cases := []struct {
		headers        []string
		reason, phrase string
	}{
		{nil, "no-time", "deliver-after"},
		{[]string{"deliver-after=30"}, "bad-header", "unit"},
		{[]string{"deliver-at=2100-01-15T08:00:00"}, "bad-header", "deliver-at"},
		{[]string{"deliver-at=2100-01-15T08:00:00Z", "deliver-after=30d"}, "bad-header", "deliver-after"},
		{[]string{"deliver-after=30d", "delay-id=" + strings.Repeat(secret, 100)}, "bad-header", "512"},
		{[]string{"deliver-after=0s", "delay-id=" + secret, "delay-target=elsewhere"}, "target-denied", "--allow-target"},
		{[]string{"deliver-at=2020-01-01T00:00:00Z", "delay-expires=1m"}, "expired", "delay-expires"},
	}
	var bad, batch []*kgo.Record
	for _, c := range cases {
		r := record(orders.delay, secret+" value", append(c.headers, "trace="+secret)...)
		r.Key = []byte(secret + " key")
		bad = append(bad, r)
		batch = append(batch, r, record(orders.delay, "good", "deliver-after=1s"))
	}
	w.produce(batch...)

	w.watch(orders.target).expect(slices.Repeat([]string{"good"}, len(cases))...)
	letters := map[string]arrival{}
	for _, letter := range w.watch(w.deadLetters).exactly(len(cases)) {
		letters[letter.header("delay-source")] = letter
	}
	counts := map[string]int{}
	for i, c := range cases {
		sent := bad[i]
		letter, found := letters[sourceOf(sent)]
		if !found {
			t.Fatalf("no dead letter names %s as its source", sourceOf(sent))
		}
		w.expectReason(letter, c.reason, c.phrase)
		if string(letter.Key) != string(sent.Key) || string(letter.Value) != string(sent.Value) ||
			len(letter.Headers) != len(sent.Headers)+3 || !reflect.DeepEqual(letter.Headers[:len(sent.Headers)], sent.Headers) {
			t.Errorf("the dead letter of %s is %q: %q with %.60q", sourceOf(sent), letter.Key, letter.Value, letter.Headers)
		}
		counts[c.reason]++
	}
	for reason, count := range counts {
		w.awaitMetric(relay, count, "kdelay_dead_letters_total", "topic="+orders.delay, "reason="+reason)
	}
	w.awaitSettled(orders)
	if strings.Contains(w.logOf(relay), secret) {
		t.Error("the log shows a key, id or value")
	}
}

func TestTheDeadLetterTopicKeepsEverything(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	w.startRelay()
	w.produce(record(orders.delay, "no time"))
	w.watch(w.deadLetters).expect("no time")

	w.awaitSetting(w.deadLetters, "retention.ms", "-1")
	w.awaitSetting(w.deadLetters, "max.message.bytes", "33554432")
}

func TestAForgedCopyIsABadHeaderAndSettlesNothing(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	relay := w.startRelay()

	w.produce(
		record(orders.delay, "pending", "deliver-after=30d"),
		record(orders.delay, "forged", "deliver-after=0s", "kdelay-copy=garbage"),
	)

	letter := w.watch(w.deadLetters).expect("forged")[0]
	w.expectReason(letter, "bad-header", "kdelay-copy")
	if letter.header("kdelay-copy") != "" {
		t.Error("the private header reached the dead letters")
	}
	w.awaitPending(relay, orders, 1)
}

func TestADeadLetterThatCannotBeWrittenStopsOnlyItsPartition(t *testing.T) {
	t.Parallel()
	story := func(w *world, mend func(), flags ...string) {
		orders := w.route("orders", 2)
		target := w.watch(orders.target)
		relay := w.startRelay(flags...)
		bad := record(orders.delay, noise(10_000))
		w.produce(bad, record(orders.delay, "behind it", "deliver-after=0s"))
		w.awaitProblem(relay, "dead-letters")
		w.awaitLog(relay, w.deadLetters, "level=ERROR")

		w.produce(inPartition(1, record(orders.delay, "beside it", "deliver-after=1s")))
		target.expect("beside it")
		if commit, found := w.commits(orders)[0]; found && commit.At > bad.Offset {
			w.Errorf("the commit is at %d, past the record that is stuck", commit.At)
		}

		mend()
		w.expectReason(w.watch(w.deadLetters).expect(string(bad.Value))[0], "no-time", "deliver-after")
		target.expect("beside it", "behind it")
		w.awaitNoProblem(relay)
	}
	t.Run("too small", func(t *testing.T) {
		w := newWorld(t)
		w.createTopic(w.deadLetters, 1, "max.message.bytes=2000")
		story(w, func() { w.alterTopic(w.deadLetters, "max.message.bytes", "1000000") })
	})
	t.Run("forbidden", func(t *testing.T) {
		needsKafka(t, "it takes ACLs")
		w := newWorld(t)
		user := w.trustedUser()
		story(w, user.deny(kadm.OpWrite, w.deadLetters), user.flags()...)
	})
}

func TestADeadLetterThatCannotBeWrittenIsCarriedWithTheRestOfItsPartition(t *testing.T) {
	t.Parallel()
	for reason, c := range map[string]struct {
		headers []string
		phrase  string
	}{
		"no-time": {nil, "deliver-after"},
		"expired": {[]string{"deliver-at=2020-01-01T00:00:00Z", "delay-expires=1m"}, "delay-expires"},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newWorld(t)
			retention := sized(12*time.Second, 30*time.Second)
			w.createTopic(w.deadLetters, 1, "max.message.bytes=2000")
			orders := w.route("orders", 1, stampedByBroker, fmt.Sprint("retention.ms=", retention.Milliseconds()), "segment.ms=1000")
			ledger := w.ledger(orders)
			relay := w.startRelay()
			bad := record(orders.delay, noise(10_000), c.headers...)
			w.produce(bad)
			const held, behind = 50, 50
			w.sendLoad(ledger, held, month, 2*month)
			w.sendLoad(ledger, behind, 0, 0)
			w.awaitProblem(relay, "dead-letters")

			w.awaitLogStartPast(orders, bad.Offset+held+behind)
			w.stop(relay)
			w.must(relay.Wipe())
			w.start(relay)
			w.awaitPending(relay, orders, 1+held+behind)

			w.alterTopic(w.deadLetters, "max.message.bytes", "1000000")
			letter := w.watch(w.deadLetters).expect(string(bad.Value))[0]
			w.expectReason(letter, reason, c.phrase)
			if letter.header("delay-source") != sourceOf(bad) || len(letter.Headers) != len(c.headers)+3 {
				t.Errorf("the dead letter's headers are %q, want the original's and three more", letter.Headers)
			}
			w.flush(ledger, orders)
			w.awaitPending(relay, orders, held)
			w.awaitMetric(relay, 0, "kdelay_lost_offsets_total")
			w.awaitNoProblem(relay)
		})
	}
}
