package inspect

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// operation and resource are spelt as kafka-acls.sh spells them.
type (
	operation string
	resource  string
)

const (
	opRead            operation = "Read"
	opWrite           operation = "Write"
	opCreate          operation = "Create"
	opDescribe        operation = "Describe"
	opDescribeConfigs operation = "DescribeConfigs"
	opAlterConfigs    operation = "AlterConfigs"

	onTopic       resource = "topic"
	onGroup       resource = "group"
	onTransaction resource = "transactional-id"
)

// permission is one entry of an access control list, less its principal.
type permission struct {
	operation operation
	resource  resource
	name      string
	prefixed  bool
}

func topicPermission(op operation, topic string) permission {
	return permission{operation: op, resource: onTopic, name: topic}
}

func (p permission) String() string {
	noun := strings.ReplaceAll(string(p.resource), "-", " ")
	if p.prefixed {
		return fmt.Sprintf("%s on %ss that start with %s", p.operation, noun, p.name)
	}
	return fmt.Sprintf("%s on %s %s", p.operation, noun, p.name)
}

// aclArguments are those of kafka-acls.sh that name p.
func (p permission) aclArguments() []string {
	arguments := []string{"--operation", string(p.operation), "--" + string(p.resource), p.name}
	if p.prefixed {
		arguments = append(arguments, "--resource-pattern-type", "prefixed")
	}
	return arguments
}

// missingError names the permission that the broker's own error does not.
type missingError struct{ permission }

func (e missingError) Error() string { return "missing permission: " + e.String() }

// blame turns the broker's refusal of a request that needs p into an error
// that names p. Other errors stay as they are.
func (p permission) blame(err error) error {
	refusal := map[resource]error{
		onTopic:       kerr.TopicAuthorizationFailed,
		onGroup:       kerr.GroupAuthorizationFailed,
		onTransaction: kerr.TransactionalIDAuthorizationFailed,
	}[p.resource]
	if errors.Is(err, refusal) {
		return missingError{p}
	}
	return err
}

func isMissingPermission(err error) bool {
	_, missing := errors.AsType[missingError](err)
	return missing
}

// topicAccess is a topic's metadata, with what the caller may do to it.
type topicAccess struct{ kmsg.MetadataResponseTopic }

func (t topicAccess) exists() bool { return t.Topic != nil && t.ErrorCode == 0 }

// hidden means that the caller has no permission at all, not even to learn
// whether the topic exists.
func (t topicAccess) hidden() bool { return t.ErrorCode == kerr.TopicAuthorizationFailed.Code }

// untold means that the broker does not report permissions.
func (t topicAccess) untold() bool { return !t.hidden() && t.AuthorizedOperations == math.MinInt32 }

func (t topicAccess) lacks(op operation) bool {
	bit, err := kmsg.ParseACLOperation(string(op))
	if err != nil {
		panic(err) // operations are constants
	}
	return t.hidden() || !t.untold() && t.AuthorizedOperations&(1<<bit) == 0
}

// access asks about topics that need not exist, and creates none. Unlike
// kadm's requests, it does not fail as a whole over one forbidden topic.
func (in *Inspector) access(ctx context.Context, topics ...string) (map[string]topicAccess, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation, request.IncludeTopicAuthorizedOperations = false, true
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, in.client)
	if err != nil {
		return nil, err
	}
	found := make(map[string]topicAccess)
	for _, topic := range response.Topics {
		if topic.Topic != nil {
			found[*topic.Topic] = topicAccess{topic}
		}
	}
	return found, nil
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellLine joins words so that a POSIX shell reads each as it stands.
func shellLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}
