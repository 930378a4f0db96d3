package e2e_test

import (
	byteorder "encoding/binary"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/child"
	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// campaign is a backlog with records of every kind, which a rate lets out slowly.
type campaign struct {
	*world
	route
	relay *harness.Relay
	// delays has each record that is to be delivered, by value, with the time from its timestamp.
	delays map[string]time.Duration
}

const (
	campaignPartitions, campaignRepeats = 3, 3
	repeatEvery                         = 2 * time.Second
)

func (w *world) startCampaign(name string, records int) *campaign {
	w.Helper()
	own := *w
	own.prefix, own.group = "delay"+w.number+"-"+name+"-", name+w.number
	c := &campaign{world: &own, route: own.route(name, campaignPartitions, stampedByBroker), delays: map[string]time.Duration{}}
	c.relay = c.startRelay("--default-delay", c.delay+"=1s")
	c.succeed("pause", c.delay) // so that every cancel is in time
	c.succeed("rate", c.delay, strconv.Itoa(records/40))
	var first, second []*kgo.Record
	for i := range records {
		value, partition := fmt.Sprint("plain ", i), int32(i%campaignPartitions)
		id, headers, delay := fmt.Sprint("delay-id=id-", i), []string{"deliver-after=1s"}, time.Second
		elsewhere := int32(i / 10 % campaignPartitions)
		switch i % 10 {
		case 0:
			headers = append(headers, id)
		case 1:
			headers, delay = append(headers, id), -1
			second = append(second, inPartition(elsewhere, record(c.delay, "", fmt.Sprint("delay-cancel=id-", i))))
		case 2:
			headers, delay, c.delays["replacement "+value] = append(headers, id), -1, 2*time.Second
			second = append(second, inPartition(elsewhere, record(c.delay, "replacement "+value, "deliver-after=2s", id)))
		case 3:
			headers, delay = append(headers, "segment=withdrawn"), -1
		case 4:
			value, headers = fmt.Sprint("copy ", i), nil
		case 5:
			value, headers, delay = fmt.Sprint("copy ", i), append(headers, "segment=moved"), 4*time.Second
		case 6:
			headers, delay = []string{"deliver-after=12s"}, 12*time.Second
		}
		if first = append(first, inPartition(partition, record(c.delay, value, headers...))); delay >= 0 {
			c.delays[value] = delay
		}
	}
	for i := range int32(campaignRepeats) {
		first = append(first, inPartition(i, record(c.delay, fmt.Sprint("repeat ", i), fmt.Sprint("delay-id=repeat-", i), "deliver-after=0s", "delay-repeat="+repeatEvery.String())))
	}
	c.produce(first...)
	for written := time.Now().UnixMilli(); time.Now().UnixMilli() <= written; { // between partitions, the later timestamp wins
		time.Sleep(time.Millisecond)
	}
	c.produce(second...)
	c.succeed("cancel", c.delay, "--header", "segment=withdrawn")
	c.succeed("move", c.delay, "--header", "segment=moved", "--by", "3s")
	return c
}

// runToMiddle goes on until a backup has some of the campaign as settled, and more has been delivered since.
func (c *campaign) runToMiddle() {
	c.Helper()
	c.succeed("resume", c.delay)
	target, backedUp := c.watch(c.target), make(chan struct{})
	once := sync.OnceFunc(func() { close(backedUp) })
	follower, err := c.kafka.Follow(c.delay, func(r *kgo.Record, _ time.Time) {
		if checkpoint, ok := checkpointIn(r); ok && checkpoint.Frontier.Due > 0 {
			once()
		}
	})
	c.must(err)
	defer follower.Close()
	select {
	case <-backedUp:
	case <-c.ctx().Done():
		c.Fatal("no backup followed the deliveries")
	}
	target.atLeast(min(len(target.atLeast(0))+len(c.delays)/30, len(c.delays)))
}

var metadataInBackup = regexp.MustCompile(`kdelay:2:[\w+/]{` + strconv.Itoa(len(new(offsets.Checkpoint{Epoch: 1}).Metadata())-len("kdelay:2:")) + `}`)

// checkpointIn reads a backup: after its version, kind and group come a nonce, the low offset and the metadata.
func checkpointIn(r *kgo.Record) (offsets.Checkpoint, bool) {
	metadata := metadataInBackup.Find(r.Value)
	if !isControlRecord(r) || metadata == nil {
		return offsets.Checkpoint{}, false
	}
	groupBytes, size := byteorder.Varint(r.Value[2:])
	rest := r.Value[2+size+int(groupBytes):]
	_, size = byteorder.Varint(rest)
	low, _ := byteorder.Varint(rest[size:])
	checkpoint, err := offsets.Parse(low, string(metadata))
	return checkpoint, err == nil
}

// documentedMirrorMaker reads the settings from the manual, and points them at two clusters.
func documentedMirrorMaker(w *world, source, target *kafka.Cluster) string {
	manual, err := os.ReadFile("../docs/disaster-recovery.md")
	w.must(err)
	_, settings, _ := strings.Cut(string(manual), "```properties\n")
	settings, _, _ = strings.Cut(settings, "```")
	return strings.NewReplacer("kafka-a:9092", source.Bootstrap(), "kafka-b:9092", target.Bootstrap(), "delay-.*", "delay"+w.number+"-.*").Replace(settings) + `
replication.factor = 1
config.storage.replication.factor = 1
offset.storage.replication.factor = 1
offset.storage.partitions = 1
status.storage.replication.factor = 1
status.storage.partitions = 1
offset-syncs.topic.replication.factor = 1
offset-syncs.topic.location = target
emit.heartbeats.enabled = false
emit.checkpoints.enabled = false
sync.topic.acls.enabled = false
plugin.discovery = service_load
`
}

func TestAFailoverToAMirrorMakerMirror(t *testing.T) {
	needsKafka(t, "it runs MirrorMaker 2")
	w := newHeavyWorld(t)
	standby, err := kafka.Start(t.Context(), kafka.Options{
		Version: kafkaVersion, Brief: !fullSize, HeapMiB: sized(384, 1024), Settings: map[string]string{"group.min.session.timeout.ms": "1000"},
	})
	w.must(err)
	t.Cleanup(func() { w.must(standby.Close()) })
	clean, killed := w.startCampaign("clean", sized(2000, 100_000)), w.startCampaign("killed", sized(2000, 100_000))
	mirrorMaker, err := kafka.StartMirrorMaker(t.Context(), kafkaVersion, t.TempDir(), documentedMirrorMaker(w, w.cluster, standby))
	w.must(err)
	t.Cleanup(func() {
		if mirrorMaker.Kill(); t.Failed() {
			t.Logf("MirrorMaker's log ends:\n%s", child.Tail(mirrorMaker.LogPath, 15))
		}
	})
	clean.runToMiddle()
	clean.stop(clean.relay)
	killed.runToMiddle()
	killed.relay.Kill()
	killed.awaitNoOpenTransaction(killed.delay)

	for _, c := range []*campaign{clean, killed} {
		m, want := c.elsewhere(standby), len(c.committed(c.delay))
		m.must(m.kafka.WaitForPartitions(w.ctx(), c.delay, campaignPartitions))
		m.eventually(func() error {
			if got := len(m.committed(c.delay)); got < want {
				return fmt.Errorf("%d of %d records are mirrored", got, want)
			}
			return nil
		})
	}
	mirrorMaker.Kill()
	clean.failOver(standby, false)
	killed.failOver(standby, true)
}

// failOver finishes a campaign on its mirror, and audits what both clusters have delivered.
func (c *campaign) failOver(standby *kafka.Cluster, crashed bool) {
	m := c.elsewhere(standby)
	lastMirrored := map[int32]offsets.Checkpoint{}
	for _, r := range m.committed(c.delay) {
		if checkpoint, ok := checkpointIn(r); ok {
			lastMirrored[r.Partition] = checkpoint
		}
	}
	m.createTopic(c.target, campaignPartitions)
	began := time.Now()
	adopted := m.succeed("adopt", "--default-delay", c.delay+"=1s")
	c.Logf("adopt took %v:\n%s%s", time.Since(began), adopted.stdout, adopted.stderr)
	if !strings.Contains(adopted.stderr, "keeps its rate of") || strings.Contains(adopted.stderr, "match") {
		c.Errorf("adopt ended with %+v", adopted)
	}
	relay, target := m.startRelay(), m.watch(c.target)
	m.succeed("rate", c.delay, "off")
	m.eventually(func() error {
		repeats := map[string]bool{}
		for _, a := range target.atLeast(0) {
			if strings.HasPrefix(string(a.Value), "repeat") {
				repeats[string(a.Value)] = true
			}
		}
		if len(repeats) < campaignRepeats {
			return fmt.Errorf("only these repeats go on: %v", repeats)
		}
		return nil
	})
	m.succeed("cancel", c.delay, "--id-prefix", "repeat-")
	m.awaitSettled(c.route)
	m.stop(relay)
	m.watch(m.deadLetters).expect()

	originals := map[string]*kgo.Record{}
	for _, r := range c.committed(c.delay) {
		if harness.Header(r, header.NameCopy) == "" {
			originals[string(r.Value)] = r
		}
	}
	before, after := c.committed(c.target), m.committed(c.target)
	seen, missing, repeated := map[string]int{}, maps.Clone(c.delays), 0
	for i, r := range slices.Concat(before, after) {
		value, original := string(r.Value), originals[string(r.Value)]
		due, err := header.ParseTime(harness.Header(r, header.NameDue))
		c.must(err)
		delay, expected := c.delays[value]
		sinceSent := time.UnixMilli(due).Sub(original.Timestamp)
		if strings.HasPrefix(value, "repeat") {
			delay, expected = sinceSent.Truncate(repeatEvery), true
		}
		if !expected || sinceSent != delay || r.Timestamp.UnixMilli() < due || harness.Header(r, header.NameSourceID) != harness.Header(original, header.NameID) ||
			harness.Header(r, header.NameSent) != string(header.AppendTime(nil, original.Timestamp.UnixMilli())) {
			c.Fatalf("%q, written at %v, came at %v with %q; expected: %t, after %v", value, original.Timestamp, r.Timestamp, r.Headers, expected, delay)
		}
		delete(missing, value)
		occurrence := fmt.Sprint(value, " due ", due)
		if first, twice := seen[occurrence]; twice {
			// A copy's own offset is not known here, so only its due time tells.
			checkpoint, key := lastMirrored[original.Partition], offsets.Key{Due: due, Origin: original.Offset, Offset: original.Offset}
			settled := checkpoint.Settles(key) && strings.Contains(value, "plain") || checkpoint.Behind(key) && strings.HasPrefix(value, "copy") && due < checkpoint.Frontier.Due
			if repeated++; !crashed || settled || first >= len(before) || i < len(before) {
				c.Fatalf("%s came twice; the last mirrored checkpoint is %+v", occurrence, checkpoint)
			}
		}
		seen[occurrence] = i
	}
	c.Logf("%s: %d deliveries at the source and %d on the mirror, of which %d are repeated", c.delay, len(before), len(after), repeated)
	if len(after) < len(c.delays)/10 {
		c.Error("the campaign was all but over before the failover")
	}
	if len(missing) > 0 {
		c.Errorf("%d records are lost, such as %q", len(missing), slices.Sorted(maps.Keys(missing))[0])
	}
}
