package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster"
)

// quietWait is how long a wait may take before its cause is told.
const quietWait = 2 * time.Second

// tellEvery keeps a group that rebalances again and again from filling the screen.
const tellEvery = 5 * time.Second

func (c *Controller) tell(cause string) {
	if c.OnWait != nil {
		c.OnWait(cause)
	}
}

// await returns once the committed checkpoints cover the records, or no relay runs. The
// commit comes after any delivery that was under way, so none can follow it.
func (c *Controller) await(ctx context.Context, topicID [16]byte, records []*kgo.Record) (noRelay bool, err error) {
	const firstPoll, lastPoll, groupEvery = 5 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond
	waiting, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	topic, began := records[0].Topic, time.Now()
	records = slices.Clone(records)
	looked, tellAt := time.Time{}, began.Add(quietWait)
	cause, told := "Kafka has not answered for group "+c.reader.Config.Group, ""
	for {
		var checkpoints map[int32]offsets.Checkpoint
		checkpoints, err = c.checkpoints(waiting, topic, topicID, partitionNumbers(records))
		records = slices.DeleteFunc(records, func(r *kgo.Record) bool { return checkpoints[r.Partition].Controls.Through > r.Offset })
		if len(records) == 0 {
			return false, nil
		}
		if err == nil && time.Since(looked) >= groupEvery {
			var group inspect.Group
			if group, err = c.inspector.Group(waiting, 0); err == nil && len(group.Members) == 0 {
				return true, nil
			} else if err == nil {
				cause, looked = c.whyWaiting(group, topic, partitionNumbers(records)), time.Now()
			}
		}
		if err != nil && waiting.Err() == nil {
			cause = connect.Describe(err)
		}
		if cause != told && time.Now().After(tellAt) {
			told, tellAt = cause, time.Now().Add(tellEvery)
			c.tell(cause)
		}
		if cluster.Sleep(waiting, min(firstPoll+time.Since(began)/20, lastPoll)) != nil {
			return false, cmp.Or(ctx.Err(), fmt.Errorf("after %v it is not yet in force everywhere: %s", c.Timeout, cause))
		}
	}
}

func partitionNumbers(records []*kgo.Record) (numbers []int32) {
	for _, record := range records {
		numbers = append(numbers, record.Partition)
	}
	return numbers
}

// checkpoints returns those that relays have committed on some partitions. It asks about
// no others, as it is polled.
func (c *Controller) checkpoints(ctx context.Context, topic string, topicID [16]byte, numbers []int32) (map[int32]offsets.Checkpoint, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics = c.reader.Config.Group, []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: numbers}}
	response, err := request.RequestWith(ctx, c.reader.Client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, c.reader.ExplainGroupError(err)
	}
	found := map[int32]offsets.Checkpoint{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 || p.Metadata == nil {
				continue
			}
			checkpoint, parseErr := offsets.Parse(p.Offset, *p.Metadata)
			if errors.Is(parseErr, offsets.ErrNewerFormat) {
				err = parseErr
			} else if parseErr == nil && checkpoint.TopicID == topicID {
				found[p.Partition] = checkpoint
			}
		}
	}
	return found, err
}

// whyWaiting gives the cause, as far as the group's coordinator knows it.
func (c *Controller) whyWaiting(group inspect.Group, topic string, numbers []int32) string {
	name := c.reader.Config.Group
	switch {
	case group.Rebalancing:
		return fmt.Sprintf("group %s is rebalancing, which holds up %s", name, partitionsOf(topic, numbers))
	case group.FellBack():
		return errFirstRelease(name).Error()
	}
	for _, m := range group.Members {
		owned := slices.DeleteFunc(slices.Clone(numbers), func(number int32) bool { return !slices.Contains(m.Active[topic], number) })
		if len(owned) > 0 {
			return fmt.Sprintf("the relay %q on %q has not taken it up in %s; its page or log says why, and if it has died another takes over", m.ID, m.Host, partitionsOf(topic, owned))
		}
	}
	return fmt.Sprintf("no relay of group %s has been assigned %s; unless that is new, check --group, and the relays' --route and permissions", name, partitionsOf(topic, numbers))
}
