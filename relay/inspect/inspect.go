// Package inspect answers questions about delay topics from Kafka alone.
//
// It needs no running relay, and cannot disturb one: it never joins the relays'
// group, and writes nothing.
package inspect

import (
	"context"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/cluster"
)

// Inspector looks at the delay topics of one group of relays. Its methods may
// be called from any goroutine.
type Inspector struct{ reader *cluster.Reader }

// New returns an Inspector for relays that run with config. It does not connect yet.
func New(config relay.Config) (*Inspector, error) {
	reader, err := cluster.Open(config)
	if err != nil {
		return nil, err
	}
	return &Inspector{reader}, nil
}

// Close ends the Inspector's connections.
func (in *Inspector) Close() { in.reader.Close() }

// TopicNames returns the delay topics, targets and dead-letter topics that the
// caller can see.
func (in *Inspector) TopicNames(ctx context.Context) ([]string, error) {
	return in.reader.TopicNames(ctx)
}

// Location names one record. Its text is that of the delay-source header.
type Location = cluster.Location

// ParseLocation reads TOPIC/PARTITION/OFFSET.
func ParseLocation(text string) (Location, error) { return cluster.ParseLocation(text) }

// Progress says how far a long read has come. Another goroutine may watch it.
// A nil *Progress counts nothing.
type Progress = cluster.Progress
