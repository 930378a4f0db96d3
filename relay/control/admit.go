package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/internal/unread"
)

// admit returns the topic, or why nothing may be written to it.
func (c *Controller) admit(ctx context.Context, o *order) (*catalog.Topic, error) {
	if err := c.reader.Rules().CheckDelayTopic(o.topic); err != nil {
		return nil, err
	}
	topics, err := c.reader.DelayTopics(ctx, o.topic)
	if err != nil {
		return nil, err
	}
	topic := &topics[0]
	if refusal := topic.Refusal(); refusal != nil {
		return nil, errors.New(refusal.Sentence(topic.Name))
	}
	if err := checkSource(o.source, topic); err != nil {
		return nil, err
	}
	for i := range topic.Partitions {
		if err := c.checkPartition(ctx, o, &topic.Partitions[i]); err != nil {
			return nil, err
		}
	}
	if err := c.checkDiscovered(ctx, topic); err != nil {
		return nil, err
	}
	if err := c.checkGroup(ctx, topic); err != nil {
		return nil, err
	}
	return c.reader.DescribeTopic(ctx, o.topic)
}

func checkSource(source inspect.Location, topic *cluster.DelayTopic) error {
	switch {
	case source == (inspect.Location{}):
	case source.Topic != topic.Name:
		return fmt.Errorf("--source names a record of %s, and not of %s", source.Topic, topic.Name)
	case source.Partition < 0 || int(source.Partition) >= len(topic.Partitions):
		return fmt.Errorf("%s has no partition %d; its last is %d", topic.Name, source.Partition, len(topic.Partitions)-1)
	case topic.Partitions[source.Partition].Err == nil && source.Offset >= topic.Partitions[source.Partition].End:
		return fmt.Errorf("there is no %v yet; that partition's next offset is %d", source, topic.Partitions[source.Partition].End)
	}
	return nil
}

func (c *Controller) checkPartition(ctx context.Context, o *order, p *cluster.DelayPartition) error {
	switch {
	case !o.goesTo(p.Number):
		return nil
	// Any other control can be repeated, so it need not wait for a partition that is offline.
	case partition.IsNewerFormat(p.Err), p.Err != nil && o.action() == partition.MoveBy:
		return p.Err
	case p.Err != nil || !o.action().IsFilter():
		return nil
	}
	waiting, room := p.Checkpoint.Controls.Filters, MaxFilters-int64(len(o.commands))
	if waiting <= room && waiting+unread.Count(p) > room {
		// Without the Read permission, only those that a relay has seen can be counted.
		tail, _ := unread.Read(ctx, c.reader, p)
		waiting = tail.Controls.Filters
	}
	if waiting > room {
		return p.Wrap(fmt.Errorf("%d cancels and moves are waiting to be applied, and the limit is %d; see that a relay runs, and try again when 'kdelay status' shows fewer", waiting, MaxFilters))
	}
	return nil
}

// checkDiscovered refuses a topic that merely matches a route. Without a target or a
// commit, relays tell those by their first records, and a control must not be one of them.
func (c *Controller) checkDiscovered(ctx context.Context, topic *cluster.DelayTopic) error {
	if slices.ContainsFunc(topic.Partitions, func(p cluster.DelayPartition) bool { return p.Committed }) {
		return nil
	}
	if _, err := c.reader.DescribeTopic(ctx, topic.Target); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	if !slices.ContainsFunc(topic.Partitions, func(p cluster.DelayPartition) bool { return p.End > p.Start }) {
		return fmt.Errorf("%s is empty and has no target, so no relay serves it yet; create %s first", topic.Name, topic.Target)
	}
	discovered, err := c.reader.Discover(ctx, topic.Name)
	if err == nil && discovered.Ignores(topic.Name) {
		return errors.New(c.reader.Rules().WhyIgnored(topic.Name))
	}
	return err
}

// checkGroup refuses while a relay of the first release is a member.
func (c *Controller) checkGroup(ctx context.Context, topic *cluster.DelayTopic) error {
	name := c.reader.Config.Group
	group, err := c.inspector.Group(ctx, 0)
	// Kafka names no assignor during a rebalance. That matters only where the first release
	// could deliver, and it cannot read a checkpoint that has an epoch.
	if err == nil && group.Rebalancing && slices.ContainsFunc(topic.Partitions, func(p cluster.DelayPartition) bool { return p.Checkpoint.Epoch == 0 || !p.Committed }) {
		if group, err = c.inspector.Group(ctx, quietWait); err == nil && group.Rebalancing {
			c.tell(fmt.Sprintf("group %s is rebalancing, and until that ends Kafka does not tell whether all its relays take controls", name))
			group, err = c.inspector.Group(ctx, c.Timeout)
		}
		if err == nil && group.Rebalancing {
			return fmt.Errorf("nothing was written, as group %s is still rebalancing after %v; see its relays' logs", name, c.Timeout)
		}
	}
	if group.FellBack() {
		return errFirstRelease(name)
	}
	return err
}

func errFirstRelease(group string) error {
	return fmt.Errorf("group %s has a relay of the first release, which would skip the control; upgrade or stop it first, and see 'kdelay status' for the members", group)
}

// takesControls reports whether the caller can see that relays which obey controls have
// served the topic in this group.
func (c *Controller) takesControls(ctx context.Context, name string) (bool, error) {
	topic, err := c.reader.DescribeTopic(ctx, name)
	if err != nil {
		return false, err
	}
	var numbers []int32
	for number := range int32(len(topic.Partitions)) {
		numbers = append(numbers, number)
	}
	checkpoints, err := c.checkpoints(ctx, name, topic.ID, numbers)
	if acl.IsMissing(err) {
		return false, nil
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(checkpoints)), func(c offsets.Checkpoint) bool { return c.Confirmed }), err
}
