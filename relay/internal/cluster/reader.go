// Package cluster reads topics, commits and records for the commands. It never
// joins the relays' group, and writes nothing.
package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

// Reader reads a cluster as relays with one config see it. Its methods may be
// called from any goroutine.
type Reader struct {
	Config relay.Config
	Client *kgo.Client
	Admin  *kadm.Client
}

// Open checks the config. It does not connect yet.
func Open(config relay.Config) (*Reader, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	r := &Reader{Config: config}
	client, err := r.NewClient()
	if err != nil {
		return nil, err
	}
	r.Client, r.Admin = client, kadm.NewClient(client)
	return r, nil
}

// As returns a view for another group, which shares the Reader's connections.
func (r *Reader) As(group string) *Reader {
	other := *r
	other.Config.Group = group
	return &other
}

// Close ends the Reader's connections.
func (r *Reader) Close() { r.Client.Close() }

// NewClient returns another client of the cluster.
func (r *Reader) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	// By default the client answers from metadata up to 5 s old, which would
	// hide a new topic or partition.
	fresh := []kgo.Opt{kgo.MetadataMinAge(50 * time.Millisecond)}
	return kgo.NewClient(slices.Concat(r.Config.Client, fresh, opts)...)
}

// Rules returns the rules by which the relays find their topics.
func (r *Reader) Rules() catalog.Rules { return r.Config.TopicRules() }

// TopicNames returns, in order, those of the topics that a relay would use which
// the caller can see.
func (r *Reader) TopicNames(ctx context.Context) ([]string, error) {
	c, err := kafka.ListTopics(ctx, r.Client, r.Rules())
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(c.Topics)), nil
}

// Discover returns the topics that a relay would use, with those that merely
// match a route marked Ignored. Given names, it leaves out other topics that
// match one. Configs and permissions are not filled in.
func (r *Reader) Discover(ctx context.Context, names ...string) (*catalog.Catalog, error) {
	c, err := kafka.ListTopics(ctx, r.Client, r.Rules())
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(c.Topics, func(name string, t *catalog.Topic) bool {
		return len(names) > 0 && t.State != catalog.Plain && !slices.Contains(names, name)
	})
	discoverer := kafka.Discoverer{Client: r.Client, Connect: r.Config.Client, Group: r.Config.Group, Rules: r.Rules()}
	_, err = discoverer.Discover(ctx, c, LeaderTimeout)
	return c, err
}

// DescribeTopic comes before reading a topic. It fails with
// kerr.UnknownTopicOrPartition if there is none.
func (r *Reader) DescribeTopic(ctx context.Context, name string) (*catalog.Topic, error) {
	response, err := kafka.Metadata(ctx, r.Client, []string{name}, false)
	if err != nil {
		return nil, err
	}
	err = kerr.UnknownTopicOrPartition
	for _, topic := range response.Topics {
		if topic.ErrorCode != 0 {
			err = kerr.ErrorForCode(topic.ErrorCode)
		} else if len(topic.Partitions) > 0 {
			return kafka.NewTopic(topic), nil
		}
	}
	return nil, acl.OnTopic(acl.Read, name).Explain(fmt.Errorf("topic %s: %w", name, err))
}
