package e2e_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// The page is loaded once. All that it shows after that, it fetched by itself.
// On real Kafka the relay has only its documented permissions.
func TestPageShowsLiveFigures(t *testing.T) {
	w := newWorld(t)
	tab := w.openBrowserTab()
	var flags []string
	if os.Getenv("E2E_KAFKA") != "" {
		u := w.user("relay")
		w.grantAll(u.name, documentedGrants(t)...)
		flags = u.flags()
	}
	relay := w.startRelay(flags...)
	tab.open("http://" + relay.HTTP)

	tab.awaitText("#state", "Ready")
	tab.awaitText("main", "Whole group", "No delay topics yet", "Still in Kafka None")
	tab.evaluate(`window.loadedOnce = true`, new(bool))

	const private = "private"
	orders := w.route("orders", 2)
	for i := range 7 {
		r := record(orders.delay, private+"-value", dueIn(30*time.Minute), fmt.Sprint("delay-id=", private, i))
		r.Key = []byte(private + "-key")
		w.produce(r)
	}
	w.produce(
		record(orders.delay, private, dueIn(time.Second)),
		record(orders.delay, private, dueIn(time.Second)),
		record(orders.delay, private, "deliver-at=<b>"+private),
	)
	tab.awaitText("tbody", orders.delay, "2 of 2")
	tab.await(`["pending", "delivered", "dead-letters"].map((id) => document.getElementById(id).innerText).join() == "7,2,1"`)
	tab.awaitText("main", "Next minute 0", "Next day 7")
	tab.awaitText("#written", "bad-header", "send a corrected record")
	tab.expect(`!document.body.innerText.includes("redrive")`)
	tab.await(`[...document.querySelectorAll(".outlooks rect:not(.column)")].some((bar) => bar.getBoundingClientRect().height > 50)`)
	tab.expect(fmt.Sprintf(`!document.documentElement.outerHTML.includes(%q)`, private))
	tab.expectNoComplaints()

	w.stop(relay)
	tab.awaitText("#silence", "does not answer")
	w.start(relay)
	tab.await(`document.getElementById("silence").innerText == "" && document.getElementById("pending").innerText == "7"`)
	tab.awaitText("#kept", w.deadLetters, "last written", fmt.Sprint("≤ ", w.ends(w.deadLetters)[0]))

	w.deleteTopic(orders.delay)
	tab.awaitText("main", "No delay topics yet")
	tab.expect(`window.loadedOnce`)
}

// Each topic has one partition, so one of the relays knows of its trouble only through Kafka.
func TestPagesOfTwoRelaysBothShowATopicsTrouble(t *testing.T) {
	w := newWorld(t)
	tab := w.openBrowserTab()
	orders, mail := w.route("orders", 1), w.names("mail")
	w.createTopic(mail.delay, 1)
	w.produce(record(mail.delay, "v", dueIn(time.Hour)))
	relays := []*harness.Relay{w.startRelay(), w.startRelay()}
	ownerOf := func(r route) (owner, other string) {
		w.eventually(func() error {
			for i, relay := range relays {
				if w.metric(relay, "kdelay_owned_partitions") == 1 && w.metric(relay, "kdelay_owned_partitions", "topic="+r.delay) == 1 {
					owner, other = "http://"+relay.HTTP, "http://"+relays[1-i].HTTP
					return nil
				}
			}
			return fmt.Errorf("no relay owns just %s", r.delay)
		})
		return owner, other
	}

	owner, other := ownerOf(mail)
	w.produce(record(mail.delay, "v", dueIn(0)))
	tab.open(owner)
	tab.awaitText("#state", "1 problem")
	tab.awaitText("#problems", "Records wait for their target", mail.delay)
	tab.open(other + "/?topic=" + orders.delay)
	tab.awaitText("#state", "Running late")
	tab.awaitText("#problems", mail.delay, "Its target "+mail.target+" does not exist")
	w.createTopic(mail.target, 1)
	tab.awaitText("#state", "Ready")

	producer := w.client(kgo.TransactionalID("open"+w.number), kgo.TransactionTimeout(10*time.Minute))
	w.must(producer.BeginTransaction())
	w.must(producer.ProduceSync(w.ctx(), record(orders.delay, "v", dueIn(0))).FirstErr())
	owner, other = ownerOf(orders)
	for _, address := range []string{owner, other} {
		tab.open(address)
		tab.awaitText("#state", "Held")
		tab.awaitText("#problems", "Held by an open transaction", orders.delay)
		tab.awaitText("#overdue", "?")
	}
	control := func(args ...string) {
		if got := w.kdelay(append(args, w.flags()...)...); got.status != 0 {
			t.Fatalf("%s ended with %+v", args, got)
		}
	}
	control("pause", orders.delay)
	tab.awaitText("#state", "Held", "1 topic paused")
	w.must(producer.EndTransaction(w.ctx(), kgo.TryCommit))
	control("rate", orders.delay, "50")
	for _, address := range []string{owner, other} {
		tab.open(address)
		tab.await(`document.getElementById("state").innerText == "1 topic paused"`)
		tab.awaitText("tbody tr", orders.delay, "Paused until resumed", "At most 50 a second")
	}
	control("resume", orders.delay)
	tab.awaitText("#state", "Ready")
	tab.expectNoComplaints()
}
