package cluster_test

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/partition"
)

const delayTopic = "delay-orders"

func backupOf(c *clustertest.Cluster, group string, epoch, low int64) *kgo.Record {
	backup := partition.Backup{Group: group, Checkpoint: offsets.Begin(c.TopicID(delayTopic), 1, low, low)}
	backup.Checkpoint.Epoch, backup.Checkpoint.Confirmed, backup.Checkpoint.Sequence = epoch, true, low+1
	return backup.Record(delayTopic, 0)
}

func backlog(count int) (records []*kgo.Record) {
	for range count {
		records = append(records, clustertest.NewRecord(delayTopic, 0, "v", "deliver-after=1h"))
	}
	return records
}

func searched(c *clustertest.Cluster, search cluster.Search) cluster.DelayPartition {
	c.Helper()
	topics, err := c.SearchDelayTopics(c.Context(), search, delayTopic)
	c.Must(err)
	return topics[0].Partitions[0]
}

func TestOnlyACommittedBackupStandsInForALostCommit(t *testing.T) {
	c := clustertest.New(t)
	c.Create(delayTopic, 1)
	c.Produce(backlog(10)...)
	c.Begin("a producer's", backlog(1)...) // it stays open, and hides the rest from a plain read
	c.Must(c.Begin("committed", backupOf(c, "kdelay", 1, 3)).EndTransaction(c.Context(), kgo.TryCommit))
	aborted := c.Begin("aborted", backupOf(c, "kdelay", 1, 5))
	c.Produce(backlog(100)...) // which puts the marker in another step of the search
	c.Must(aborted.EndTransaction(c.Context(), kgo.TryAbort))
	c.Begin("open", backupOf(c, "kdelay", 1, 7))
	clustertest.Expect(t, "low", searched(c, cluster.FullSearch).Checkpoint.Low, 3)

	c.Commit(delayTopic, 0, 9, "")
	clustertest.Expect(t, "low after a reset past it", searched(c, cluster.FullSearch).Checkpoint.Low, 3)
	c.Commit(delayTopic, 0, 1, "")
	clustertest.Expect(t, "low after a reset before it", searched(c, cluster.FullSearch).Checkpoint.Low, 1)
}

func TestAnAdoptionOutranksALateBackupAndABoundedSearchSaysThatItIsUnsure(t *testing.T) {
	c := clustertest.New(t)
	c.Create(delayTopic, 1)
	c.Produce(backupOf(c, "other", 2, 0))
	c.Produce(backlog(100)...)
	c.Produce(backupOf(c, "kdelay", 1, 0))
	c.Produce(backlog(1000)...)
	if p := searched(c, cluster.FullSearch); p.Refusal == nil || p.Refusal.Group != "other" || p.Unsure {
		t.Errorf("a full search finds %+v", p)
	}
	if p := searched(c, cluster.Search{Offsets: 100, Timeout: cluster.FullSearch.Timeout}); p.Refusal != nil || !p.Unsure || p.Err != nil {
		t.Errorf("a bounded search finds %+v", p)
	}
}

func TestAControlRecordOfALaterReleaseIsNamed(t *testing.T) {
	c := clustertest.New(t)
	c.Create(delayTopic, 1)
	newer := backupOf(c, "kdelay", 1, 0)
	newer.Value = binary.BigEndian.AppendUint32([]byte{99, 2}, crc32.ChecksumIEEE([]byte{99, 2}))
	c.Produce(newer)
	clustertest.ExpectError(t, searched(c, cluster.FullSearch).Err, "newer format (99")
}

func TestATopicThatBeginsWithAControlRecordIsADelayTopic(t *testing.T) {
	c := clustertest.New(t)
	c.Create(delayTopic, 1)
	c.Produce(backupOf(c, "other", 1, 0))
	discovered, err := c.Discover(c.Context())
	c.Must(err)
	clustertest.Expect(t, "ignored", discovered.Ignores(delayTopic), false)
}
