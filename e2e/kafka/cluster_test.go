package kafka_test

import (
	"crypto/tls"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"example.com/kdelay/e2e/kafka"
)

func TestAVersionMustBeARelease(t *testing.T) {
	for _, version := range []string{"", "1", "true", "4.2", "../4.2.0"} {
		if _, err := kafka.ClassPath(t.Context(), version); err == nil || !strings.Contains(err.Error(), kafka.DefaultVersion) {
			t.Errorf("version %q gave %v, want an error with an example", version, err)
		}
	}
}

func TestASecureBrokerEnforcesACLsAndKeepsItsDataThroughAKill(t *testing.T) {
	version := os.Getenv("E2E_KAFKA")
	if version == "" {
		t.Skip("needs real Kafka: set E2E_KAFKA")
	}
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	connect := func(addrs []string, options ...kgo.Opt) *kadm.Client {
		client, err := kadm.NewOptClient(append(options, kgo.SeedBrokers(addrs...))...)
		check(err)
		t.Cleanup(client.Close)
		return client
	}
	cluster, err := kafka.Start(ctx, kafka.Options{Version: version, Secure: true, Brief: true, HeapMiB: 384})
	check(err)
	t.Cleanup(func() { check(cluster.Close()) })
	security := cluster.Security

	admin := connect(security.SASLAddrs, kgo.DialTLSConfig(security.TLS()),
		kgo.SASL(scram.Auth{User: security.AdminUser, Pass: security.AdminPassword}.AsSha512Mechanism()))
	_, err = admin.CreateTopic(ctx, 1, -1, nil, "kept")
	check(err)

	certFile, keyFile, err := security.ClientCertificate("guest")
	check(err)
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	check(err)
	mutual := security.TLS()
	mutual.Certificates = []tls.Certificate{certificate}
	_, err = connect(security.MutualTLSAddrs, kgo.DialTLSConfig(mutual)).CreateTopic(ctx, 1, -1, nil, "denied")
	if !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a client with no ACL got %v, want a refusal", err)
	}

	check(cluster.Restart(ctx, 0))
	topics, err := connect(cluster.Addrs()).ListTopics(ctx)
	check(err)
	if !topics.Has("kept") {
		t.Errorf("after a restart the topics are %v", topics.Names())
	}
}
