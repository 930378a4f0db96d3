package e2e_test

import (
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestEachPartitionerPutsAKeyWhereItsClientWould(t *testing.T) {
	t.Parallel()
	const targetPartitions = 7
	java := func(r *kgo.Record) int {
		return kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(r, targetPartitions)
	}
	librdkafka := func(r *kgo.Record) int { return int(crc32.ChecksumIEEE(r.Key) % targetPartitions) }
	sarama := func(r *kgo.Record) int {
		hash := fnv.New32a()
		hash.Write(r.Key)
		signed := int(int32(hash.Sum32())) % targetPartitions
		return max(signed, -signed)
	}
	for _, c := range []struct {
		partitioner     string
		delayPartitions int
		want            func(*kgo.Record) int
	}{
		{"auto", targetPartitions, func(r *kgo.Record) int { return int(r.Partition) }},
		{"auto", 2, java},
		{"murmur2", targetPartitions, java},
		{"crc32", targetPartitions, librdkafka},
		{"fnv1a", targetPartitions, sarama},
	} {
		t.Run(fmt.Sprintf("%s from %d to %d", c.partitioner, c.delayPartitions, targetPartitions), func(t *testing.T) {
			w := newWorld(t)
			orders := w.names("orders")
			w.createTopic(orders.target, targetPartitions)
			w.createTopic(orders.delay, c.delayPartitions)
			w.startRelay("--partitioner", c.partitioner)

			var sent []*kgo.Record
			want := map[string]int{}
			for i := range 50 {
				r := record(orders.delay, "v", "deliver-after=100ms")
				r.Key, r.Partition = fmt.Appendf(nil, "customer-%d", i), int32(i%c.delayPartitions)
				sent, want[string(r.Key)] = append(sent, r), c.want(r)
			}
			w.produce(sent...)

			for _, got := range w.watch(orders.target).exactly(len(sent)) {
				if int(got.Partition) != want[string(got.Key)] {
					t.Errorf("%s is in partition %d, want %d", got.Key, got.Partition, want[string(got.Key)])
				}
			}
		})
	}
}

func TestLibrdkafkasKeysLandInOnePartitionDelayedOrDirect(t *testing.T) {
	needsProgram(t, "kcat")
	w := newWorld(t)
	orders := w.route("orders", 5)
	w.startRelay()

	const keys = 40
	var lines strings.Builder
	for i := range keys {
		fmt.Fprintf(&lines, "customer-%d:v\n", i)
	}
	for _, topic := range []string{orders.target, orders.delay} {
		kcat := exec.CommandContext(w.ctx(), "kcat", "-P", "-b", w.addrs[0], "-t", topic, "-K", ":", "-H", "deliver-after=100ms")
		kcat.Stdin = strings.NewReader(lines.String())
		if output, err := kcat.CombinedOutput(); err != nil {
			t.Fatalf("kcat: %v\n%s", err, output)
		}
	}

	partitions := map[string]int32{}
	for _, got := range w.watch(orders.target).exactly(2 * keys) {
		if other, seen := partitions[string(got.Key)]; seen && other != got.Partition {
			t.Errorf("%s is in partitions %d and %d", got.Key, other, got.Partition)
		}
		partitions[string(got.Key)] = got.Partition
	}
}

func TestKeylessRecordsSpreadOverALargerTarget(t *testing.T) {
	w := newWorld(t)
	jobs := w.names("jobs")
	w.createTopic(jobs.target, 4)
	w.createTopic(jobs.delay, 1)
	target := w.watch(jobs.target)
	w.startRelay()

	// One at a time, because a batch may stick to one partition.
	used := map[int32]bool{}
	for n := 1; len(used) < 2; n++ {
		if n > 50 {
			t.Fatalf("50 deliveries all went to the partitions %v", used)
		}
		w.produce(record(jobs.delay, noise(20_000), "deliver-after=0s"))
		used[target.atLeast(n)[n-1].Partition] = true
	}
}
