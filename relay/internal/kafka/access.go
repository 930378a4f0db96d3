package kafka

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/acl"
)

// TopicAccess is a topic's metadata, with the caller's authorized operations.
type TopicAccess struct{ kmsg.MetadataResponseTopic }

// Exists reports whether the topic exists and the caller can see it.
func (t TopicAccess) Exists() bool { return t.Topic != nil && t.ErrorCode == 0 }

// Hidden means that the caller has no permission at all, not even to learn
// whether the topic exists.
func (t TopicAccess) Hidden() bool { return t.ErrorCode == kerr.TopicAuthorizationFailed.Code }

// Unreported means that the broker does not report authorized operations.
func (t TopicAccess) Unreported() bool { return !t.Hidden() && t.AuthorizedOperations == math.MinInt32 }

// Lacks reports whether the caller is known to lack a permission.
func (t TopicAccess) Lacks(operation acl.Operation) bool {
	return t.Hidden() || !t.Unreported() && t.AuthorizedOperations&(1<<operation.Code()) == 0
}

// DescribeAccess asks about topics that need not exist, and creates none. Unlike
// kadm's requests, it does not fail as a whole over one forbidden topic.
//
// Use it sparingly: some services log a denial for each operation that is missing.
func DescribeAccess(ctx context.Context, client *kgo.Client, topics ...string) (map[string]TopicAccess, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	request := metadataRequest(topics)
	request.IncludeTopicAuthorizedOperations = true
	response, err := requestMetadata(ctx, client, request)
	if err != nil {
		return nil, err
	}
	found := make(map[string]TopicAccess)
	for _, topic := range response.Topics {
		if topic.Topic != nil {
			found[*topic.Topic] = TopicAccess{topic}
		}
	}
	return found, nil
}
