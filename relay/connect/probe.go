package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const probeTimeout = 8 * time.Second

// Probe returns nil if it can sign in to one of the brokers, and then to one of
// those that the cluster advertises. Otherwise it returns a sentence within a
// few seconds, where a client would go on retrying.
func (c *Config) Probe(ctx context.Context) error {
	options, err := c.Options()
	if err != nil {
		return err
	}
	seeds, err := c.seeds()
	if err != nil {
		return err
	}
	advertised, failed := askAny(ctx, options, seeds)
	if failed != nil {
		return c.explainFailure(failed, seeds)
	}
	if len(advertised) == 0 {
		return nil
	}
	_, failed = askAny(ctx, options, advertised)
	switch {
	case failed == nil:
		return nil
	case failed.unreachable():
		return explain(failed.err, "Kafka answers, but sends clients to %s, which cannot be reached from here (%s); mend the broker's advertised.listeners",
			failed.address, reason(failed.err))
	default:
		return c.explainFailure(failed, seeds)
	}
}

type failure struct {
	address string
	err     error
}

func (f *failure) unreachable() bool {
	if _, known := errors.AsType[*explained](f.err); known {
		return false
	}
	dial, ok := errors.AsType[*net.OpError](f.err)
	return ok && dial.Op == "dial" || errors.Is(f.err, context.DeadlineExceeded)
}

// explainFailure improves on [Describe] by knowing the settings. A broker often
// just hangs up on a client that it dislikes.
func (c *Config) explainFailure(f *failure, seeds []string) error {
	switch {
	case f.unreachable():
		return explain(f.err, "cannot reach Kafka at %s: %s; check --brokers, and that the broker is running", f.address, reason(f.err))
	case c.impliesTLS(seeds) && (hungUp(f.err) || errors.As(f.err, new(tls.RecordHeaderError))):
		return explain(f.err, "the broker at %s hung up or does not speak TLS, which --sasl-mechanism %s implies; name its TLS port and check the password, or add --tls=false to send the secret in the clear", f.address, c.SASL.Mechanism)
	case !hungUp(f.err):
		return explain(f.err, "%s", Describe(f.err))
	case c.SASL.Mechanism != "":
		return explain(f.err, "the broker at %s hung up while signing in: wrong user name or password, or --tls or --sasl-mechanism does not suit this port", f.address)
	case c.TLS.on():
		return explain(f.err, "the broker at %s hung up; this port may want --sasl-mechanism or a client certificate, or may not speak TLS", f.address)
	default:
		return explain(f.err, "the broker at %s hung up; this port may want --tls or --sasl-mechanism", f.address)
	}
}

// askAny asks all addresses at once for the cluster's brokers, and returns the
// first answer. If there is none, a refusal tells more than a broker that is down.
func askAny(ctx context.Context, options []kgo.Opt, addresses []string) ([]string, *failure) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answers, failures := make(chan []string, len(addresses)), make(chan *failure, len(addresses))
	for _, address := range addresses {
		go func() {
			if brokers, err := ask(ctx, options, address); err != nil {
				failures <- &failure{address, err}
			} else {
				answers <- brokers
			}
		}()
	}
	var telling *failure
	for range addresses {
		select {
		case brokers := <-answers:
			return brokers, nil
		case failed := <-failures:
			if telling == nil || telling.unreachable() && (!failed.unreachable() || failed.address == addresses[0]) {
				telling = failed
			}
		}
	}
	return nil, telling
}

func ask(ctx context.Context, options []kgo.Opt, address string) ([]string, error) {
	// The client's own context also bounds the handshakes, which ignore a request's.
	client, err := kgo.NewClient(slices.Concat(options, []kgo.Opt{kgo.SeedBrokers(address), kgo.WithContext(ctx)})...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	response, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, err
	}
	brokers := make([]string, len(response.Brokers))
	for i, broker := range response.Brokers {
		brokers[i] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	return brokers, nil
}
