// Package check tests whether a relay would work on a cluster. It changes nothing:
// where a relay would, it has the broker validate the same request.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/kafka"
)

// Level says how much a [Finding] matters.
type Level string

// The levels, from good to bad.
const (
	Pass Level = "ok"
	Note Level = "note" // nothing is known to be wrong
	Warn Level = "warn" // a relay works, but records are at risk or will wait
	Fail Level = "fail" // a relay cannot keep its promises
)

// Finding is one result of [Run].
type Finding struct {
	Level   Level  `json:"level"`
	Check   string `json:"check"`   // connection, permissions, topic, dead-letters or clock
	Subject string `json:"subject"` // a broker, group or topic
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"` // a shell command that mends it
}

const (
	checkConnection  = "connection"
	checkPermissions = "permissions"
	checkTopic       = "topic"
	checkDeadLetters = "dead-letters"
	checkClock       = "clock"

	// probeTimeout covers a new cluster, which makes its coordinators' topics on first use.
	probeTimeout = 15 * time.Second
)

// checker gathers the findings of one check.
type checker struct {
	*cluster.Reader
	principal string
	bootstrap string
	findings  []Finding
}

// Run tests a relay's settings and credentials. The principal, such as
// "User:kdelay", only goes into the commands that grant permissions. An error
// means that the settings are invalid, or that ctx has ended.
func Run(ctx context.Context, config relay.Config, principal string) ([]Finding, error) {
	reader, err := cluster.Open(config)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	seeds, _ := reader.Client.OptValue(kgo.SeedBrokers).([]string)
	c := &checker{Reader: reader, principal: cmp.Or(principal, "User:NAME"), bootstrap: strings.Join(seeds, ",")}
	if c.connection(ctx) {
		c.group(ctx)
		if config.Guarantee == relay.ExactlyOnce {
			c.transactions(ctx)
		}
		c.topics(ctx)
	}
	return c.findings, ctx.Err()
}

func (c *checker) add(level Level, check, subject, fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{Level: level, Check: check, Subject: subject, Fix: fix, Detail: fmt.Sprintf(format, args...)})
}

func (c *checker) broken(check, subject string, err error) {
	c.add(Fail, check, subject, "", "%s", connect.Describe(err))
}

// tool returns a command line for one of Kafka's scripts.
func (c *checker) tool(script string, arguments ...string) string {
	return shellLine(slices.Concat([]string{script, "--bootstrap-server", c.bootstrap}, arguments)...)
}

func (c *checker) missing(p acl.Permission, purpose string) {
	grant := c.tool("kafka-acls.sh", slices.Concat([]string{"--add", "--allow-principal", c.principal}, p.Arguments())...)
	c.add(Fail, checkPermissions, p.Name, grant, "%v, which the relay needs to %s", p.Missing(), purpose)
}

// connection tries every broker, since each advertises its own address. It
// reports whether further checks can say anything.
func (c *checker) connection(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Unlike other requests, a ping is not retried, so a refusal comes at once.
	if err := c.Client.Ping(ctx); err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return false
	}
	brokers, err := c.Admin.ListBrokers(ctx)
	if err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return false
	}
	for _, broker := range brokers {
		if _, err := c.Client.Broker(int(broker.NodeID)).Request(ctx, kmsg.NewPtrApiVersionsRequest()); err != nil {
			address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
			c.add(Fail, checkConnection, address, "", "broker %d gives this address in advertised.listeners, but it does not work from here: %s", broker.NodeID, connect.Describe(err))
		}
	}
	if len(c.findings) > 0 {
		return false
	}
	if err := kafka.RequireTopicIDs(ctx, c.Client); err != nil {
		c.broken(checkConnection, c.bootstrap, err)
		return false
	}
	c.add(Pass, checkConnection, c.bootstrap, "", "reached every broker (%d)", len(brokers))
	return true
}

// group sends a heartbeat for a member that does not exist. The broker checks
// the permission first, and the member second.
func (c *checker) group(ctx context.Context) {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group, request.MemberID = c.Config.Group, "kdelay-check"
	needed := acl.Permission{Operation: acl.Read, Resource: acl.Group, Name: c.Config.Group}
	c.probe(ctx, needed, "share out partitions and commit checkpoints", "offsets.Topic.replication.factor", func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, c.Client)
		if err != nil || response.ErrorCode == kerr.UnknownMemberID.Code || response.ErrorCode == kerr.GroupIDNotFound.Code {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
}

// transactions aborts a transaction that does not exist, to the same end.
// Asking for a producer id would leave the transactional id on the broker.
func (c *checker) transactions(ctx context.Context) {
	request := kmsg.NewPtrEndTxnRequest()
	needed := acl.Permission{Operation: acl.Write, Resource: acl.TransactionalID, Name: c.Config.Group + "-", Prefixed: true}
	request.TransactionalID = needed.Name + "check"
	c.probe(ctx, needed, "deliver each record once", "transaction.state.log.replication.factor", func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, c.Client)
		if err != nil || response.ErrorCode == kerr.InvalidProducerIDMapping.Code {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
}

// probe reports on a request to a coordinator, whose topic has the given
// replication setting.
func (c *checker) probe(ctx context.Context, needed acl.Permission, purpose, replication string, request func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := request(ctx)
	for kerr.IsRetriable(err) && cluster.Sleep(ctx, cluster.RetryBackoff) == nil {
		err = request(ctx)
	}
	switch err = needed.Explain(err); {
	case err == nil:
		c.add(Pass, checkPermissions, needed.Name, "", "%v", needed)
	case acl.IsMissing(err):
		c.missing(needed, purpose)
	case kerr.IsRetriable(err) || errors.Is(err, context.DeadlineExceeded):
		c.add(Fail, checkConnection, needed.Name, "", "no coordinator answers, so the relay cannot %s; see that the cluster has as many live brokers as %s asks for", purpose, replication)
	case needed.Resource == acl.TransactionalID:
		c.add(Fail, checkConnection, needed.Name, "", "the brokers refuse transactions (%s); if they have none, use --guarantee %s", connect.Describe(err), relay.AtLeastOnce)
	default:
		c.broken(checkConnection, needed.Name, err)
	}
}
