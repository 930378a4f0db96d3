package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/offsets"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/control"
)

const incidentPartitions = 4

// incident is a topic that two relays share, and another that shows them to be at work.
type incident struct {
	*world
	mail, witness route
	relays        []*harness.Relay
	target        *inbox
	witnessed     int
}

// newIncident starts the relays, with this --rate unless it is 0.
func newIncident(t *testing.T, rate float64, settings ...string) *incident {
	w := newWorld(t)
	in := &incident{world: w, mail: w.route("mail", incidentPartitions, append(settings, stampedByBroker)...)}
	var flags []string
	if rate > 0 {
		flags = append(flags, "--rate", fmt.Sprint(in.mail.delay, "=", rate))
	}
	in.relays, in.target = []*harness.Relay{w.startRelay(flags...), w.startRelay(flags...)}, w.watch(in.mail.target)
	w.awaitShares(in.mail, incidentPartitions/2, in.relays...)
	in.witness = w.route("witness", 1)
	return in
}

// schedule writes numbered records over all partitions, with the headers that each is given.
func (in *incident) schedule(count int, headers func(i int) []string) {
	in.Helper()
	in.produceMany(count, func(i int) *kgo.Record {
		r := record(in.mail.delay, strconv.Itoa(i), headers(i)...)
		r.Key = fmt.Append(nil, "user-", i)
		return inPartition(int32(i%incidentPartitions), r)
	})
}

// run expects a command on the topic to succeed, and to have found the relays.
func (in *incident) run(command string, args ...string) string {
	in.Helper()
	got := in.kdelay(slices.Concat([]string{command, in.mail.target}, args, in.flags())...)
	if got.status != 0 || strings.Contains(got.stderr, "No relay runs") {
		in.Fatalf("%s %q ended with %+v", command, args, got)
	}
	return got.stdout
}

func (in *incident) expectOutput(phrase, command string, args ...string) {
	in.Helper()
	if got := in.run(command, args...); !strings.Contains(got, phrase) {
		in.Errorf("%s %q does not say %q:\n%s", command, args, phrase, got)
	}
}

// letASecondPass returns once the other topic has held a record for that long.
func (in *incident) letASecondPass() {
	in.Helper()
	in.produce(record(in.witness.delay, "v", dueIn(time.Second)))
	in.witnessed++
	in.watch(in.witness.target).atLeast(in.witnessed)
}

// mark returns a function that gives all that has been delivered from now on.
func (in *incident) mark() (since func() []arrival) {
	ends := in.ends(in.mail.target)
	return func() []arrival {
		in.Helper()
		in.must(in.target.follower.CatchUp(in.ctx()))
		return slices.DeleteFunc(in.target.atLeast(0), func(a arrival) bool { return a.Offset < ends[a.Partition] })
	}
}

func (in *incident) awaitFlow() { in.target.atLeast(len(in.target.atLeast(0)) + 20) }

func (in *incident) awaitApplied() {
	in.Helper()
	in.awaitCheckpoints(in.mail, func(_ int32, c offsets.Checkpoint) bool { return c.Controls.Filters == 0 })
}

// loseEveryDisk leaves no relay with anything that it knew before.
func (in *incident) loseEveryDisk() {
	in.Helper()
	for _, relay := range in.relays {
		in.stop(relay)
		in.must(relay.Wipe())
		in.start(relay)
	}
}

func numbersBelow(count int, keep func(i int) bool) (values []string) {
	for i := range count {
		if keep(i) {
			values = append(values, strconv.Itoa(i))
		}
	}
	return values
}

func TestNothingLeavesAfterACancelOrAPauseReturns(t *testing.T) {
	t.Parallel()
	for name, transaction := range map[string]bool{"with no transaction open": false, "behind a producer's open transaction": true} {
		t.Run(name, func(t *testing.T) {
			in := newIncident(t, 50)
			count, overdue := sized(8000, 200_000), dueIn(-time.Hour)
			spring := func(i int) bool { return i/incidentPartitions%2 == 0 }
			in.schedule(count, func(i int) []string { return []string{overdue, fmt.Sprint("spring=", spring(i))} })
			in.produce(record(in.mail.delay, "overdue with an id", overdue, "delay-id=false"))
			in.awaitCheckpoints(in.mail, func(_ int32, c offsets.Checkpoint) bool { return c.Read >= int64(count/incidentPartitions) })
			producer := in.client(kgo.TransactionalID("producer"+in.number), kgo.TransactionTimeout(10*time.Minute))
			if transaction {
				in.must(producer.BeginTransaction())
				for partition := range int32(incidentPartitions) {
					in.must(producer.ProduceSync(in.ctx(), inPartition(partition, record(in.mail.delay, "in the transaction", overdue, "spring=true"))).FirstErr())
				}
			}

			in.awaitFlow()
			in.run("cancel", "--header", "spring=true")
			sinceCancel := in.mark()
			in.run("cancel", "--id", "false")
			in.expectOutput("Would cancel 0 pending", "cancel", "--header", "spring=true", "--dry-run")
			in.awaitFlow()

			in.run("pause")
			sincePause := in.mark()
			in.run("rate", "off")
			in.letASecondPass()
			if got := sincePause(); len(got) > 0 {
				t.Fatalf("%d records left during the pause", len(got))
			}
			in.expectOutput("paused; rate off", "status")
			in.expectOutput("paused until 'kdelay resume'", "explain", "--key", fmt.Sprint("user-", count-1))

			in.run("resume")
			if transaction {
				in.must(producer.EndTransaction(in.ctx(), kgo.TryCommit))
			}
			in.awaitSettled(in.mail)
			if got := sinceCancel(); slices.ContainsFunc(got, func(a arrival) bool { return a.header("spring") != "false" }) {
				t.Errorf("cancelled records left among %.40q", valuesOf(got))
			}
			others := valuesOf(slices.DeleteFunc(in.target.atLeast(0), func(a arrival) bool { return a.header("spring") == "true" }))
			if want := numbersBelow(count, func(i int) bool { return !spring(i) }); !slices.Equal(slices.Sorted(slices.Values(others)), slices.Sorted(slices.Values(want))) {
				t.Errorf("%d other records left, want each of %d once", len(others), len(want))
			}
			in.expectOutput("by kdelay cancel --header", "explain", "--key", fmt.Sprint("user-", count-1-incidentPartitions))
		})
	}
}

func TestTheRateChangesWithNoRestart(t *testing.T) {
	in := newIncident(t, 0.001)
	const count, rate = 8000, 50
	const burst = 2 * (2 + rate/2/10) // of two relays
	in.schedule(count, func(int) []string { return []string{"deliver-after=0s"} })

	began := time.Now()
	in.run("rate", strconv.Itoa(rate))
	if got, most := len(in.target.atLeast(2*rate)), 2*burst+rate*time.Since(began).Seconds(); float64(got) > most {
		t.Errorf("%d records left, and the rate allows %.0f", got, most)
	}

	in.run("rate", "default")
	since := in.mark()
	in.letASecondPass()
	if got := len(since()); got > burst {
		t.Errorf("%d records left under the flag's rate", got)
	}

	in.run("pause", "--for", "3s")
	ended := time.Now()
	in.run("rate", "off")
	in.expectOnly(in.mail, numbersBelow(count, func(int) bool { return true })...)
	if last := in.target.exactly(count)[count-1]; !last.seen.After(ended) {
		t.Error("the backlog had left before the limit was lifted")
	}
}

func TestEachFilterCancelsExactlyItsRecords(t *testing.T) {
	in := newIncident(t, 0)
	count, byKeys, first := sized(2000, 100_000), sized(500, 10_000), time.Now().Add(month).UnixMilli()
	in.schedule(count, func(i int) []string {
		return []string{fmt.Sprint("deliver-at=", first+int64(i)), fmt.Sprintf("delay-id=spring/private-%d/%d", i%10, i), fmt.Sprint("tenant=private-", i%7)}
	})
	odd := record(in.mail.delay, "has a key that is no text", "deliver-after=30d")
	odd.Key = []byte("private-\xff, \n")
	single := inPartition(3, record(in.mail.delay, "has no key or id", "deliver-after=30d"))
	in.produce(odd, single)

	in.expectOutput(fmt.Sprintf("Would cancel %d pending", count/10), "cancel", "--id-prefix", "spring/private-3/", "--dry-run")
	in.run("cancel", "--id-prefix", "spring/private-3/")
	in.run("cancel", "--header", "tenant=private-2", "--id-prefix", "spring/private-4/")
	in.run("cancel", "--key", string(odd.Key))
	in.run("cancel", "--source", sourceOf(single))
	in.run("cancel", "--from", fmt.Sprint(first+100), "--to", fmt.Sprint(first+199))
	config := relay.DefaultConfig()
	route, err := relay.PrefixRoute(in.prefix)
	in.must(err)
	config.Routes, config.Group, config.Client = []relay.Route{route}, in.group, []kgo.Opt{kgo.SeedBrokers(in.addrs...)}
	controller, err := control.New(config)
	in.must(err)
	defer controller.Close()
	var keys [][]byte
	for i := range byKeys {
		keys = append(keys, fmt.Append(nil, "user-", count-1-i))
	}
	_, err = controller.CancelKeys(in.ctx(), in.mail.delay, keys)
	in.must(err)
	in.produce(record(in.mail.delay, "written later", "deliver-after=30d", "delay-id=spring/private-3/later"))

	kept := append(numbersBelow(count-byKeys, func(i int) bool { return i%10 != 3 && (i%7 != 2 || i%10 != 4) && i/100 != 1 }), "written later")
	in.awaitTotal(in.relays, len(kept), "kdelay_pending_records", "topic="+in.mail.delay)
	in.loseEveryDisk()
	if got := strings.Count(in.run("list", "--format", "json"), "\n"); got != len(kept) {
		t.Errorf("list shows %d records, want %d", got, len(kept))
	}
	in.run("move", "--all", "--now")
	in.expectOnly(in.mail, kept...)
	for _, relay := range in.relays {
		_, page, err := relay.Get(in.ctx(), "/")
		if in.must(err); strings.Contains(in.logOf(relay)+page, "private-") {
			t.Error("a filter's value is in a relay's log or page")
		}
	}
}

func TestARecordMovedToNowLeavesWholeAheadOfABacklogButNotThroughAPause(t *testing.T) {
	in := newIncident(t, 0.001)
	in.schedule(sized(2000, 190_000), func(int) []string { return []string{"deliver-after=0s"} })
	urgent := inPartition(1, record(in.mail.delay, "urgent", "trace=7", "delay-id=order-42", "deliver-after=30d"))
	urgent.Key = []byte("42")
	in.produce(urgent, record(in.mail.delay, "held", "delay-id=order-43", "deliver-after=30d"))
	await := func(value string) (got arrival) {
		in.eventually(func() error {
			all := in.target.atLeast(0)
			if at := slices.Index(valuesOf(all), value); at >= 0 {
				got = all[at]
				return nil
			}
			return fmt.Errorf("%q is not among %d deliveries", value, len(all))
		})
		return got
	}

	in.run("move", "--id", "order-42", "--now")
	if got := await("urgent"); string(got.Key) != "42" || got.header("trace") != "7" || got.header("delay-source") != sourceOf(urgent) {
		t.Errorf("it has the key %q and the headers %q", got.Key, got.Headers)
	}
	in.expectOutput("by kdelay move --id … --now", "explain", "--id", "order-42")

	in.run("pause")
	since := in.mark()
	in.run("move", "--id", "order-43", "--now")
	in.letASecondPass()
	if got := since(); len(got) > 0 {
		t.Fatalf("%q left during the pause", valuesOf(got))
	}
	in.run("resume")
	await("held")
	if got := len(in.target.atLeast(0)); got > 10 {
		t.Errorf("%d records left, so the backlog did not keep to its rate", got)
	}
}

func TestAShiftMovesEachRecordOnceAndRevivesNone(t *testing.T) {
	in := newIncident(t, 0)
	count, first := sized(1000, 100_000), time.Now().Add(time.Hour).UnixMilli()
	in.schedule(count, func(i int) []string {
		return []string{fmt.Sprint("deliver-at=", first+int64(i%1000)), fmt.Sprint("delay-id=spring/", i)}
	})
	in.produce(inPartition(1, record(in.mail.delay, "", "delay-cancel=spring/0")))
	in.run("cancel", "--key", "user-1")

	in.run("move", "--id-prefix", "spring/", "--by", "1h")
	in.loseEveryDisk()
	in.awaitApplied()
	in.expectOutput(fmt.Sprintf("Would move %d pending", count-2), "move", "--now", "--dry-run",
		"--from", fmt.Sprint(first+time.Hour.Milliseconds()), "--to", fmt.Sprint(first+time.Hour.Milliseconds()+999))
	in.run("move", "--all", "--by", "-2h")

	in.expectOnly(in.mail, numbersBelow(count, func(i int) bool { return i > 1 })...)
	for _, got := range in.target.exactly(count - 2) {
		i, err := strconv.Atoi(string(got.Value))
		if in.must(err); in.timeIn(got, "delay-due").UnixMilli() != first+int64(i%1000)-time.Hour.Milliseconds() {
			t.Fatalf("record %d was due at %s", i, got.header("delay-due"))
		}
	}
}

func TestMovesFromAnotherPartitionMoveExactlyTheirRecords(t *testing.T) {
	in := newIncident(t, 0)
	count := sized(4000, 200_000)
	in.schedule(count, func(i int) []string { return []string{"deliver-after=30d", fmt.Sprint("delay-id=", i)} })
	moved := func(i int) bool { return i/incidentPartitions%2 == 0 }
	cancelled := func(i int) bool { return i%50 == 0 }
	elsewhere := func(i, by int, headers ...string) *kgo.Record {
		return inPartition(int32((i+by)%incidentPartitions), record(in.mail.delay, "not for delivery", headers...))
	}
	time.Sleep(2 * time.Millisecond) // between partitions, timestamps give the order
	in.produceMany(count/50, func(i int) *kgo.Record { return elsewhere(50*i, 1+i%3, fmt.Sprint("delay-cancel=", 50*i)) })
	time.Sleep(2 * time.Millisecond)
	in.produceMany(count, func(i int) *kgo.Record {
		if !moved(i) {
			return elsewhere(i, 1, fmt.Sprint("delay-move=nobody-", i), "deliver-after=1s")
		}
		return elsewhere(i, 1, fmt.Sprint("delay-move=", i), "deliver-after=1s")
	})

	want := numbersBelow(count, func(i int) bool { return moved(i) && !cancelled(i) })
	in.target.atLeast(len(want))
	in.awaitTotal(in.relays, count-len(want)-count/50, "kdelay_pending_records", "topic="+in.mail.delay)
	in.expectOutput("by a record with delay-move", "explain", "--id", "1")
	in.loseEveryDisk()
	in.letASecondPass()
	in.run("cancel", "--all")
	in.expectOnly(in.mail, want...)
}

func TestAPauseHoldsThroughLostDisksThreeRetentionsAndAddedPartitions(t *testing.T) {
	retention := sized(8*time.Second, 30*time.Second)
	in := newIncident(t, 0, fmt.Sprint("retention.ms=", retention.Milliseconds()), "segment.ms=1000")
	in.run("pause")
	const count = 20
	in.schedule(count, func(int) []string { return []string{"deliver-after=0s"} })

	for turn := range 3 {
		in.awaitLogStartPast(in.mail, in.ends(in.mail.delay)[0]-1)
		if turn == 0 {
			in.eventually(func() error {
				if !slices.ContainsFunc(in.relays, func(r *harness.Relay) bool { return in.metric(r, "kdelay_copies_total", "topic="+in.mail.delay) > 0 }) {
					return errors.New("nothing has been carried during the pause")
				}
				return nil
			})
			in.loseEveryDisk()
		}
	}
	in.alterTopic(in.mail.delay, "retention.ms", "3600000")
	const partitions = incidentPartitions + 2
	added, err := in.kafka.Admin.UpdatePartitions(in.ctx(), partitions, in.mail.delay)
	in.must(errors.Join(err, added.Error()))
	in.must(in.kafka.WaitForPartitions(in.ctx(), in.mail.delay, partitions))
	producer := in.client()
	for partition := range int32(partitions) {
		in.must(producer.ProduceSync(in.ctx(), inPartition(partition, record(in.mail.delay, fmt.Sprint(count+partition), dueIn(0)))).FirstErr())
	}
	in.awaitCheckpoints(in.mail, func(_ int32, c offsets.Checkpoint) bool { return c.Confirmed && c.Pending > 0 })
	in.letASecondPass()
	in.target.expect()

	in.run("resume")
	if !fullSize && strings.Contains(in.logOf(in.relays[0])+in.logOf(in.relays[1]), "Kafka dropped") {
		t.Log("the machine stalled for over half of so short a retention, so only the last records are sure to come")
		in.target.atLeast(partitions)
		return
	}
	in.expectOnly(in.mail, numbersBelow(count+partitions, func(int) bool { return true })...)
}

func TestControlsWrittenWhileNoRelayRunsComeBeforeAnyDelivery(t *testing.T) {
	in := newIncident(t, 0.001)
	const count = 400
	in.schedule(count, func(i int) []string { return []string{"deliver-after=0s", fmt.Sprint("delay-id=", i)} })
	in.awaitCheckpoints(in.mail, func(_ int32, c offsets.Checkpoint) bool { return c.Read >= count/incidentPartitions })
	for _, relay := range in.relays {
		in.stop(relay)
	}
	since := in.mark()
	for _, command := range []string{"rate %s off", "pause %s", "cancel %s --id-prefix 1"} {
		in.expectCommand(fmt.Sprintf(command, in.mail.target), nil, 0, "No relay runs in group "+in.group)
	}
	in.expectCommand("cancel "+in.mail.target+" --id 399", nil, 0, "Wrote a cancel")
	in.expectCommand("status "+in.mail.target, nil, 0, "paused; rate off; 2 filters waiting")
	in.expectCommand("pause "+in.mail.target, []string{"--group", "mistyped"}, 1, in.group, "kdelay adopt")

	for _, relay := range in.relays {
		in.start(relay)
	}
	in.letASecondPass()
	if got := since(); len(got) > 0 {
		t.Fatalf("%d records left during the pause", len(got))
	}
	in.run("resume")
	in.awaitSettled(in.mail)
	got := valuesOf(since())
	if slices.ContainsFunc(got, func(value string) bool { return value[0] == '1' || value == "399" }) || !slices.Contains(got, "398") {
		t.Errorf("these left: %q", got)
	}
}

func TestControlsAreRefusedBesideARelayOfTheFirstRelease(t *testing.T) {
	needsKafka(t, "it builds an earlier commit")
	w := newWorld(t)
	mail := w.route("mail", 1)
	released := w.newRelay()
	var err error
	released.Binary, err = harness.BuildCommit(t.Context(), firstRelease)
	w.must(err)
	w.start(released)
	w.produce(record(mail.delay, "v", "delay-id=false", "deliver-after=30d"))
	w.awaitPending(released, mail, 1)

	for _, command := range []string{"pause %s", "cancel %s --all"} {
		w.expectCommand(fmt.Sprintf(command, mail.target), nil, 1, "relay of the first release")
	}
	w.expectCommand("cancel "+mail.target+" --id false", nil, 0, "Wrote a cancel", mail.delay+"/0/1.")
	w.awaitPending(released, mail, 0)
}

func TestControlsNeedOnlyWriteAndDescribe(t *testing.T) {
	needsKafka(t, "it uses ACLs")
	w := newWorld(t)
	mail := w.route("mail", 2)
	relay := w.startRelay()
	w.produce(record(mail.delay, "v", "delay-id=a", "deliver-after=30d"), record(mail.delay, "v", "deliver-after=30d"))
	w.awaitPending(relay, mail, 2)
	operator := w.user("operator")
	operator.allow(kadm.NewACLs().Topics(mail.delay).Operations(kadm.OpWrite).ResourcePatternType(kadm.ACLPatternLiteral))

	if got := w.expectCommand("cancel "+mail.delay+" --id a", operator.flags(), 0, "Wrote a cancel"); got.stderr != "" {
		t.Errorf("it also said %q", got.stderr)
	}
	w.awaitPending(relay, mail, 1)
	w.expectCommand("pause "+mail.delay, operator.flags(), 1, "Describe on group "+w.group)

	operator.allow(kadm.NewACLs().Groups(w.group).Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	w.expectCommand("pause "+mail.delay, operator.flags(), 0, "Paused")
	w.expectCommand("status "+mail.delay, operator.flags(), 0, "paused")
	w.expectCommand("cancel "+mail.delay+" --all", operator.flags(), 0, "Cancelled all")
	w.awaitPending(relay, mail, 0)
}
