package e2e_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// user is a SCRAM user of the real broker, who may do only what ACLs allow.
type user struct {
	w              *world
	name, password string
}

// user creates a user who can log in, and no more. The test must need real Kafka.
func (w *world) user(name string) *user {
	w.Helper()
	u := &user{w: w, name: name + w.number, password: rand.Text()}
	altered, err := w.kafka.Admin.AlterUserSCRAMs(w.ctx(), nil, []kadm.UpsertSCRAM{
		{User: u.name, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: u.password},
	})
	w.must(errors.Join(err, altered.Error()))

	security := w.cluster.Security
	client, err := kgo.NewClient(kgo.SeedBrokers(security.SASLAddrs...), kgo.DialTLSConfig(security.TLS()),
		kgo.SASL(scram.Auth{User: u.name, Pass: u.password}.AsSha512Mechanism()))
	w.must(err)
	defer client.Close()
	w.eventually(func() error { return client.Ping(w.ctx()) })
	return u
}

// trustedUser creates a user who may do anything with topics, groups and
// transactions, until something is denied.
func (w *world) trustedUser() *user {
	w.Helper()
	u := w.user("trusted")
	u.allow(kadm.NewACLs().Topics("*").Groups("*").TransactionalIDs("*").Operations(kadm.OpAll).ResourcePatternType(kadm.ACLPatternLiteral))
	return u
}

// flags returns the flags that connect as this user, and then extra. They go
// to [world.flags] or [world.startRelay].
func (u *user) flags(extra ...string) []string {
	security := u.w.cluster.Security
	return append([]string{
		"--brokers", strings.Join(security.SASLAddrs, ","), "--tls-ca", security.CAFile,
		"--sasl-mechanism", "SCRAM-SHA-512", "--sasl-username", u.name, "--sasl-password", u.password,
	}, extra...)
}

// allow grants the user the operations and resources of acls, until undo.
func (u *user) allow(acls *kadm.ACLBuilder) (undo func()) {
	u.w.Helper()
	return u.w.createACLs(acls.Allow("User:" + u.name).AllowHosts("*"))
}

// deny forbids the user one operation on a topic, until undo.
func (u *user) deny(operation kadm.ACLOperation, topic string) (undo func()) {
	u.w.Helper()
	acls := kadm.NewACLs().Topics(topic).Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
	return u.w.createACLs(acls.Deny("User:" + u.name).DenyHosts("*"))
}

func (w *world) createACLs(acls *kadm.ACLBuilder) (undo func()) {
	w.Helper()
	created, err := w.kafka.Admin.CreateACLs(w.ctx(), acls)
	for _, result := range created {
		err = errors.Join(err, result.Err)
	}
	w.must(err)
	w.awaitACLs(acls, len(created))
	return func() {
		w.Helper()
		_, err := w.kafka.Admin.DeleteACLs(w.ctx(), acls)
		w.must(err)
		w.awaitACLs(acls, 0)
	}
}

// awaitACLs waits for the broker, which learns of a change after the controller has answered.
func (w *world) awaitACLs(acls *kadm.ACLBuilder, want int) {
	w.Helper()
	w.eventually(func() error {
		results, err := w.kafka.Admin.DescribeACLs(w.ctx(), acls)
		got := 0
		for _, result := range results {
			got += len(result.Described)
		}
		if err == nil && got != want {
			return fmt.Errorf("the broker has %d of these ACLs, want %d", got, want)
		}
		return err
	})
}
