package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

var errUnconfirmed = errors.New("its leader did not confirm the write, which may or may not have happened")

// write appends the commands to some partitions, and returns the last record of each.
// It uses no transaction, which the relays would have to wait for.
func (c *Controller) write(ctx context.Context, o *order, topicID [16]byte, numbers []int32) ([]*kgo.Record, error) {
	if len(numbers) == 0 {
		return nil, nil
	}
	// A new client knows the newest partitions. It is idempotent, so a retry cannot move twice.
	client, err := c.reader.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	// A record in flight outlasts its context, so the wait has its own limit.
	ctx, cancel := context.WithTimeout(ctx, cluster.LeaderTimeout)
	defer cancel()
	total, now := len(numbers)*len(o.commands), time.Now()
	results, unwritten := make(chan kgo.ProduceResult, total), map[int32]int{}
	for _, number := range numbers {
		unwritten[number] = len(o.commands)
		for i := range o.commands {
			record := o.commands[i].Record(o.topic, topicID, number)
			record.Timestamp = now
			client.Produce(ctx, record, func(r *kgo.Record, err error) { results <- kgo.ProduceResult{Record: r, Err: err} })
		}
	}
	var written []*kgo.Record
	missing, slow := slices.Clone(numbers), time.After(quietWait)
	for answers := 0; answers < total && ctx.Err() == nil; {
		select {
		case result := <-results:
			answers++
			if number := result.Record.Partition; result.Err != nil && ctx.Err() == nil {
				err = cmp.Or(err, result.Err)
			} else if result.Err == nil {
				if unwritten[number]--; unwritten[number] == 0 {
					written = append(written, result.Record)
					missing = slices.DeleteFunc(missing, func(other int32) bool { return other == number })
				}
			}
		case <-slow:
			c.tell(fmt.Sprintf("Kafka has yet to confirm the write to %s", partitionsOf(o.topic, missing)))
		case <-ctx.Done():
		}
	}
	if len(missing) == 0 {
		return written, nil
	}
	return nil, writeError(o, missing, len(written) > 0, acl.OnTopic(acl.Write, o.topic).Explain(cmp.Or(err, errUnconfirmed)))
}

func writeError(o *order, missing []int32, partly bool, cause error) error {
	sentence := fmt.Sprintf("cannot write to %s: %s", partitionsOf(o.topic, missing), connect.Describe(cause))
	switch {
	case !partly && !errors.Is(cause, errUnconfirmed):
		return errors.New(sentence)
	case o.action() == partition.MoveBy:
		return errors.New(sentence + "; a second move would shift some records twice, so see 'kdelay list' first")
	case partly:
		return errors.New(sentence + "; the control holds in the other partitions, and it is safe to repeat it")
	}
	return errors.New(sentence + "; it is safe to repeat the control")
}

// partitionsOf names the first few.
func partitionsOf(topic string, numbers []int32) string {
	const most = 8
	var names []string
	for _, number := range slices.Sorted(slices.Values(numbers))[:min(len(numbers), most)] {
		names = append(names, strconv.Itoa(int(number)))
	}
	switch list := strings.Join(names, ", "); {
	case len(numbers) == 1:
		return fmt.Sprintf("partition %s of %s", list, topic)
	case len(numbers) > most:
		return fmt.Sprintf("partitions %s and %d more of %s", list, len(numbers)-most, topic)
	default:
		return fmt.Sprintf("partitions %s of %s", list, topic)
	}
}
