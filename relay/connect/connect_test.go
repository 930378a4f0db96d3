package connect_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/connect"
)

func TestBrokersThatAreNoAddress(t *testing.T) {
	for written, want := range map[string]string{
		" , ":                     "--brokers is empty",
		"a:":                      "not an address",
		":9092":                   "not an address",
		"a:99999":                 "not an address",
		"a:1;b:2":                 "not an address",
		"SASL_SSL://a:1":          "add --tls",
		"user:" + secret + "@a:1": "takes no credentials",
	} {
		_, err := (&connect.Config{Brokers: []string{written}}).Options()
		expectSentence(t, err, want)
	}
}

func TestProbe(t *testing.T) {
	// It accepts connections, by its backlog, and says nothing.
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = silent.Close() }()
	closed := closedAddress(t)
	probe := func(ctx context.Context, brokers ...string) error {
		return (&connect.Config{Brokers: brokers}).Probe(ctx)
	}

	t.Run("one broker of several is enough", func(t *testing.T) {
		if err := probe(t.Context(), silent.Addr().String(), closed, startBroker(t).ListenAddrs()[0]); err != nil {
			t.Error(err)
		}
	})
	t.Run("nothing listens", func(t *testing.T) {
		expectSentence(t, probe(t.Context(), closed), "cannot reach Kafka at "+closed+": connection refused")
	})
	t.Run("nothing answers", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		expectSentence(t, probe(ctx, silent.Addr().String()), "no answer")
	})
	t.Run("a refusal tells more than a broker that is down", func(t *testing.T) {
		guarded := startBroker(t, kfake.EnableSASL(), kfake.Superuser(connect.Plain, "ann", secret))
		expectSentence(t, probe(t.Context(), closed, guarded.ListenAddrs()[0]), "may want --tls or --sasl-mechanism")
	})
	t.Run("the advertised address is wrong", func(t *testing.T) {
		cluster := startBroker(t)
		wrong := must(net.ResolveTCPAddr("tcp", closed))
		cluster.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			response := request.ResponseKind().(*kmsg.MetadataResponse)
			response.Brokers = []kmsg.MetadataResponseBroker{{Host: wrong.IP.String(), Port: int32(wrong.Port)}}
			return response, nil, true
		})
		expectSentence(t, probe(t.Context(), cluster.ListenAddrs()...), "sends clients to "+closed)
	})
}

func TestDescribe(t *testing.T) {
	for want, err := range map[string]error{
		"permission on a topic":               kerr.TopicAuthorizationFailed,
		"Read permission on the consumer":     &kgo.ErrGroupSession{Err: kerr.GroupAuthorizationFailed},
		"Write permission on the transaction": fmt.Errorf("starting: %w", kerr.TransactionalIDAuthorizationFailed),
		"Kafka at kafka: no such host":        &net.OpError{Op: "dial", Err: &net.DNSError{Name: "kafka", Err: "no such host"}},
		"connection refused; check --brokers": ping(t, []kgo.Opt{kgo.SeedBrokers(closedAddress(t))}),
		"did not answer in time":              context.DeadlineExceeded,
		"something new":                       errors.New("something new"),
	} {
		expectSentence(t, err, want)
	}
}
