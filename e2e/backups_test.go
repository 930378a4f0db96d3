package e2e_test

import (
	byteorder "encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// lastBackup returns the last record of a partition, which after a clean stop is a
// backup, ready to be written again.
func (w *world) lastBackup(r route, partition int32) (last *kgo.Record) {
	w.Helper()
	follower, err := w.kafka.Follow(r.delay, func(record *kgo.Record, _ time.Time) {
		if record.Partition == partition {
			last = record
		}
	})
	w.must(err)
	err = follower.CatchUp(w.ctx())
	follower.Close()
	w.must(err)
	if last == nil || harness.Header(last, "kdelay-copy") == "" || !strings.Contains(string(last.Value), w.group) {
		w.Fatalf("%s/%d does not end with a backup, but with %+v", r.delay, partition, last)
	}
	return movedTo(r, partition, last)
}

func movedTo(r route, partition int32, record *kgo.Record) *kgo.Record {
	return &kgo.Record{Topic: r.delay, Partition: partition, Value: slices.Clone(record.Value), Headers: record.Headers}
}

func TestABackupThatIsDamagedMisplacedOrStaleSettlesAndRevivesNothing(t *testing.T) {
	w := newWorld(t)
	orders, other, fresh := w.route("orders", 2, stampedByBroker), w.route("other", 1, stampedByBroker), w.names("fresh")
	relay := w.startRelay()
	// Where nothing is pending, the backups say that all the first offsets are settled.
	w.produce(
		record(orders.delay, "pending", "delay-id=pending", "deliver-after=30d"),
		inPartition(1, record(orders.delay, "beside it", "deliver-after=0s")),
		record(other.delay, "elsewhere", "deliver-after=0s"),
	)
	target := w.watch(orders.target)
	target.expect("beside it")
	w.watch(other.target).expect("elsewhere")
	w.stop(relay)
	stale := w.lastBackup(orders, 0)
	w.start(relay)
	w.produce(record(orders.delay, "delivered", "deliver-after=0s"))
	target.expect("beside it", "delivered")
	w.stop(relay)

	genuine, foreign := w.lastBackup(orders, 0), w.lastBackup(other, 0)
	bad := []*kgo.Record{stale, movedTo(orders, 0, foreign), movedTo(orders, 0, w.lastBackup(orders, 1))}
	for i := range genuine.Value {
		flipped, cut := movedTo(orders, 0, genuine), movedTo(orders, 0, genuine)
		flipped.Value[i] ^= 2
		cut.Value = cut.Value[:i]
		bad = append(bad, flipped, cut)
	}
	w.produce(bad...)
	w.route("fresh", 1, stampedByBroker)
	w.produce(record(fresh.delay, "perhaps mirrored", "deliver-after=0s"), movedTo(fresh, 0, foreign))
	w.dropGroup() // so that only the log tells what is settled
	w.must(relay.Wipe())
	w.must(relay.Start())

	w.awaitLog(relay, fresh.delay+" is refused", "mirror", "kdelay adopt "+fresh.delay)
	w.hasten(orders, "pending")
	target.atLeast(3)
	w.expectOnly(orders, "beside it", "delivered", "pending")
	w.watch(fresh.target).expect()
	w.awaitMetric(relay, 1, "kdelay_problems")
	for _, letter := range w.watch(w.deadLetters).exactly(2) {
		w.expectReason(letter, "bad-header", "kdelay-copy")
	}
}

func TestAControlRecordInANewerFormatStopsItsPartitionByName(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	target := w.watch(orders.target)
	relay := w.startRelay()
	w.produce(record(orders.delay, "before", "deliver-after=0s"))
	target.expect("before")
	w.stop(relay)
	newer := w.lastBackup(orders, 0)
	body := newer.Value[:len(newer.Value)-crc32.Size]
	body[0] = 99 // the version
	newer.Value = byteorder.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
	w.start(relay)

	w.produce(newer, record(orders.delay, "behind it", "deliver-after=0s"))
	want := []string{"before"}
	for _, restart := range []func(){func() {}, func() { w.stop(relay); w.must(relay.Wipe()); w.must(relay.Start()) }} {
		restart()
		want = append(want, "beside it")
		w.produce(inPartition(1, record(orders.delay, "beside it", "deliver-after=1s")))
		target.expect(want...)
		w.awaitProblem(relay, "checkpoint")
	}
	w.awaitLog(relay, "partition 0 of "+orders.delay, "newer format (99", "run the release that wrote it")
	target.expect(want...)
}

func TestIdleRelaysRunNoTransactionsAndCountNoBackupAsUnreadOrPending(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	proxy := w.proxy()
	relays := []*harness.Relay{w.startRelay(through(proxy)...), w.startRelay(through(proxy)...)}
	w.awaitShares(orders, 1, relays...)
	w.settleEachWay(orders, relays...)

	// The first spell can hold the last backup. Each is longer than the time between backups.
	const spell, mostSpells = 6 * time.Second, 4
	for spells := 1; ; spells++ {
		before := proxy.Count(kmsg.EndTxn)
		time.Sleep(spell)
		if n := proxy.Count(kmsg.EndTxn) - before; n == 0 && before > 0 {
			break
		} else if spells == mostSpells {
			t.Fatalf("after %v of idleness, there were %d transactions in %v", (mostSpells-1)*spell, n, spell)
		}
	}
	w.awaitTotal(relays, 0, "kdelay_unread_records")
	w.awaitTotal(relays, 0, "kdelay_standby_lag_records")
	w.awaitTotal(relays, 2, "kdelay_pending_records")
}

// The relay's backups lie behind that transaction, where no read_committed reader gets them.
func TestAProducersOpenTransactionHoldsUpNoEarlierRecordWithoutAnID(t *testing.T) {
	w := newWorld(t)
	const records = 300
	orders := w.route("orders", 2, stampedByBroker)
	ledger, target := w.ledger(orders), w.watch(orders.target)
	relay := w.startRelay(failoverFlags...)
	w.flush(ledger, orders)
	w.sendLoad(ledger, records, time.Second, sized(15*time.Second, time.Minute))
	abort := w.openTransactionOn(orders)

	for i, end := range []func(){func() { w.stop(relay) }, func() { w.must(relay.Wipe()) }} {
		target.atLeast((i + 1) * records / 3)
		end()
		w.start(relay)
	}
	w.audit(ledger)

	abort()
	w.flush(ledger, orders)
}

// Another group's claim could lie behind that transaction.
func TestAGroupsFirstClaimWaitsForAProducersOpenTransactionAndSaysSo(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	ledger := w.ledger(orders)
	w.sendLoad(ledger, 10, 0, 0)
	abort := w.openTransactionOn(orders)
	relay := w.newRelay()
	w.must(relay.Start())

	w.awaitMetricThat(relay, positive, "kdelay_held_seconds", "topic="+orders.delay)
	abort()
	w.flush(ledger, orders)
}

func (w *world) openTransactionOn(r route) (abort func()) {
	w.Helper()
	producer := w.client(kgo.TransactionalID("producer"+w.number), kgo.TransactionTimeout(15*time.Minute))
	w.must(producer.BeginTransaction())
	for partition := range int32(len(w.ends(r.delay))) {
		w.must(producer.ProduceSync(w.ctx(), inPartition(partition, record(r.delay, "aborted", "deliver-after=0s"))).FirstErr())
	}
	return func() { w.must(producer.EndTransaction(w.ctx(), kgo.TryAbort)) }
}

// firstReleaseGrants is the table that docs/security.md had then.
var firstReleaseGrants = []grant{
	{"Read", "group", "kdelay", "literal"},
	{"Write", "transactional-id", "kdelay-", "prefixed"},
	{"Read", "topic", "delay-", "prefixed"},
	{"Write", "topic", "delay-", "prefixed"},
	{"DescribeConfigs", "topic", "delay-", "prefixed"},
	{"AlterConfigs", "topic", "delay-", "prefixed"},
	{"Write", "topic", "orders", "literal"},
	{"DescribeConfigs", "topic", "orders", "literal"},
	{"Write", "topic", "kdelay-dead-letters", "literal"},
	{"DescribeConfigs", "topic", "kdelay-dead-letters", "literal"},
	{"Create", "topic", "kdelay-dead-letters", "literal"},
}

func TestClaimsAndBackupsNeedOnlyTheFirstReleasesPermissions(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	u := w.user("relay")
	w.grantAll(u.name, firstReleaseGrants...)
	orders := w.route("orders", 2)
	relay := w.startRelay(u.flags()...)
	expectSameFates := w.settleEachWay(orders, relay)
	w.stop(relay)
	w.must(relay.Wipe())
	w.dropGroup()
	w.start(relay)
	expectSameFates()
	w.stop(relay)

	// A second group learns of the first with no permission on it.
	served := w.group
	w.group = "mistyped" + w.number
	w.grantAll(u.name, firstReleaseGrants[:2]...)
	mistyped := w.newRelay(u.flags()...)
	w.must(mistyped.Start())
	w.awaitRefusedFor(mistyped, orders, served)
	if log := w.logOf(relay) + w.logOf(mistyped); strings.Contains(log, "AUTHORIZATION") || strings.Contains(log, "permission") {
		t.Error("a relay missed a permission")
	}
}

func TestARelayThatMayNotWriteToADelayTopicSaysSoAndServesTheOthers(t *testing.T) {
	needsKafka(t, needsSecurity)
	w := newWorld(t)
	orders, healthy := w.route("orders", 2, stampedByBroker), w.route("healthy", 1, stampedByBroker)
	u := w.trustedUser()
	undo := u.deny(kadm.OpWrite, orders.delay)
	w.produce(record(orders.delay, "waits", "deliver-after=0s"), record(healthy.delay, "goes on", "deliver-after=1s"))
	relay := w.newRelay(u.flags()...)
	w.must(relay.Start())

	w.watch(healthy.target).expect("goes on")
	w.awaitMetricThat(relay, positive, "kdelay_problems")
	w.awaitLog(relay, orders.delay, "Write")
	target := w.watch(orders.target)
	target.expect()

	undo()
	target.expect("waits")
	w.awaitNoProblem(relay)
}
