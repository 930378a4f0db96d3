package check

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/kafka"
)

// need is a permission on a topic, with what the relay does with it.
type need struct {
	operation acl.Operation
	purpose   string
}

var (
	delayTopicNeeds = []need{
		{acl.Read, "read records"},
		{acl.Write, "write copies, cancels and backups"},
		{acl.DescribeConfigs, "learn the retention and cleanup policy"},
	}
	targetNeeds = []need{
		{acl.Write, "deliver records"},
		{acl.DescribeConfigs, "learn what the target accepts"},
	}
	deadLetterNeeds = []need{
		{acl.Write, "write dead letters"},
		{acl.DescribeConfigs, "learn what the topic accepts"},
	}
	timestampNeed = need{acl.AlterConfigs, "set message.timestamp.type=LogAppendTime (or set that yourself)"}
)

// permissions reports on each need, for the resource that on names.
func (c *checker) permissions(ctx context.Context, topic kafka.TopicAccess, on acl.Permission, needs []need) {
	if topic.Unreported() {
		c.add(Note, checkPermissions, on.Name, "", "not tested: the broker does not report permissions")
		return
	}
	var held []string
	for _, need := range needs {
		lacking := topic.Lacks(need.operation)
		if topic.Hidden() && need.operation == acl.DescribeConfigs {
			// Of the relay's permissions, only Read and Write let it see a topic's metadata.
			lacking = errors.Is(kafka.DescribeConfigs(ctx, c.Client, *topic.Topic)[*topic.Topic].Err, kerr.TopicAuthorizationFailed)
		}
		if on.Operation = need.operation; lacking {
			c.missing(on, need.purpose)
		} else {
			held = append(held, string(need.operation))
		}
	}
	if len(held) == len(needs) {
		on.Operation = acl.Operation(strings.Join(held, ", "))
		c.add(Pass, checkPermissions, on.Name, "", "%v", on)
	}
}
