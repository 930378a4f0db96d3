package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/kafka"
)

func (c *checker) deadLetters(ctx context.Context, name string, topic kafka.TopicAccess, largestRecord int) {
	c.permissions(ctx, topic, acl.OnTopic("", name), deadLetterNeeds)
	if !topic.Hidden() && topic.Lacks(acl.Read) {
		c.add(Note, checkPermissions, name, "", "the relay does not need %v, but redrive and explain do", acl.OnTopic(acl.Read, name))
	}
	if !topic.Exists() {
		c.creatable(ctx, name, topic.Hidden(), largestRecord)
		return
	}

	config := c.describeConfig(ctx, checkDeadLetters, topic)
	c.replicas(checkDeadLetters, topic, config)
	unlimited := c.alter(name, "retention.ms=-1,retention.bytes=-1")
	switch {
	case config == nil:
		return
	case config.Compacted:
		c.add(Fail, checkDeadLetters, name, c.alter(name, "cleanup.policy=delete"), "it is compacted, so it drops dead letters that share a key and refuses those with none")
	case config.KeepsForever():
		c.add(Pass, checkDeadLetters, name, "", "it keeps dead letters for good")
	case config.UnknownRetention() != "":
		c.add(Warn, checkDeadLetters, name, unlimited, "the broker does not report %s, so retention may drop dead letters", config.UnknownRetention())
	default:
		c.add(Warn, checkDeadLetters, name, unlimited, "retention drops dead letters, whether or not anyone has seen them")
	}
	if config.MaxBatchBytes <= largestRecord {
		c.add(Warn, checkDeadLetters, name, c.alter(name, fmt.Sprint("max.message.bytes=", max(kafka.PreferredMessageBytes, 2*largestRecord))),
			"it takes no larger records than a delay topic does, and a dead letter that cannot be written stops its partition")
	}
}

// creatable has the broker validate the dead-letter topic's creation, which
// also tries a permission on the cluster and any creation policy.
func (c *checker) creatable(ctx context.Context, name string, hidden bool, largestRecord int) {
	size, err := kafka.CreateTopic(ctx, c.Client, kafka.DeadLetterTopic(name), kafka.ValidateOnly)
	create := acl.OnTopic(acl.Create, name)
	switch err = create.Explain(err); {
	case err == nil && size == 0:
		c.add(Warn, checkDeadLetters, name, "", "the relay may create it, but only with the cluster's default max.message.bytes, which the dead letter of a large record can exceed")
	case err == nil && size <= largestRecord:
		c.add(Warn, checkDeadLetters, name, "", "the relay may create it, but only with max.message.bytes=%d, which the dead letter of a large record can exceed; lower that setting on the delay topics", size)
	case err == nil:
		c.add(Pass, checkDeadLetters, name, "", "it does not exist yet, and the relay may create it, with max.message.bytes=%d", size)
	case acl.IsMissing(err) && hidden:
		c.missing(create, "create it, unless it exists")
	case acl.IsMissing(err):
		c.missing(create, "create it (or create it yourself)")
	case !errors.Is(err, kerr.TopicAlreadyExists):
		c.add(Fail, checkDeadLetters, name, "", "the relay could not create it (%s); create it yourself, with the longest retention and the largest max.message.bytes allowed", connect.Describe(err))
	}
}
