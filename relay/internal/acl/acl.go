// Package acl names Kafka's permissions, which a broker's refusals do not.
package acl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Operation and Resource are spelt as kafka-acls.sh spells them.
type (
	Operation string
	Resource  string
)

// The operations and resources that kdelay needs.
const (
	Read            Operation = "Read"
	Write           Operation = "Write"
	Create          Operation = "Create"
	Describe        Operation = "Describe"
	DescribeConfigs Operation = "DescribeConfigs"
	AlterConfigs    Operation = "AlterConfigs"

	Topic           Resource = "topic"
	Group           Resource = "group"
	TransactionalID Resource = "transactional-id"
)

// Code returns the operation's number in Kafka's protocol.
func (o Operation) Code() kmsg.ACLOperation {
	code, _ := kmsg.ParseACLOperation(string(o)) // it knows every constant above
	return code
}

// Permission is one entry of an access control list, less its principal.
type Permission struct {
	Operation Operation
	Resource  Resource
	Name      string
	Prefixed  bool
}

// OnTopic returns the permission for an operation on one topic.
func OnTopic(operation Operation, topic string) Permission {
	return Permission{Operation: operation, Resource: Topic, Name: topic}
}

func (p Permission) String() string {
	noun := strings.ReplaceAll(string(p.Resource), "-", " ")
	if p.Prefixed {
		return fmt.Sprintf("%s on %ss that start with %s", p.Operation, noun, p.Name)
	}
	return fmt.Sprintf("%s on %s %s", p.Operation, noun, p.Name)
}

// Arguments returns those of kafka-acls.sh that name p.
func (p Permission) Arguments() []string {
	arguments := []string{"--operation", string(p.Operation), "--" + string(p.Resource), p.Name}
	if p.Prefixed {
		arguments = append(arguments, "--resource-pattern-type", "prefixed")
	}
	return arguments
}

type missingError struct{ Permission }

func (e missingError) Error() string { return "missing permission: " + e.String() }

// Missing returns the error that says that the caller lacks p.
func (p Permission) Missing() error { return missingError{p} }

// Explain turns the broker's refusal of a request that needs p into
// [Permission.Missing]. Other errors stay as they are.
func (p Permission) Explain(err error) error {
	refusal := map[Resource]error{
		Topic:           kerr.TopicAuthorizationFailed,
		Group:           kerr.GroupAuthorizationFailed,
		TransactionalID: kerr.TransactionalIDAuthorizationFailed,
	}[p.Resource]
	if errors.Is(err, refusal) {
		return p.Missing()
	}
	return err
}

// IsMissing reports whether err came from [Permission.Missing].
func IsMissing(err error) bool {
	_, missing := errors.AsType[missingError](err)
	return missing
}
