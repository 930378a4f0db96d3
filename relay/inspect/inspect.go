// Package inspect answers questions about delay topics from Kafka alone.
//
// It needs no running relay, and cannot disturb one: it never joins the
// relays' group or commits to it. Only [Inspector.Redrive] writes to Kafka.
package inspect

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay"
)

// Inspector looks at the delay topics of one group of relays. Its methods may
// be called from any goroutine.
type Inspector struct {
	cfg    relay.Config
	client *kgo.Client
	admin  *kadm.Client
}

// New returns an Inspector for relays that run with cfg. It does not connect yet.
func New(cfg relay.Config) (*Inspector, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	in := &Inspector{cfg: cfg}
	client, err := in.newClient()
	if err != nil {
		return nil, err
	}
	in.client, in.admin = client, kadm.NewClient(client)
	return in, nil
}

// Close ends the Inspector's connections.
func (in *Inspector) Close() { in.client.Close() }

func (in *Inspector) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	// By default the client answers from metadata up to 5 s old, which would
	// hide a new topic or partition.
	fresh := []kgo.Opt{kgo.MetadataMinAge(50 * time.Millisecond)}
	return kgo.NewClient(slices.Concat(in.cfg.Client, fresh, opts)...)
}
