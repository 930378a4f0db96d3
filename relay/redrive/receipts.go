package redrive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/kafka"
)

// receiptTopic is also the transactional id, so that all runs that share receipts fence each other.
func (r *redriver) receiptTopic() string { return catalog.ReceiptTopic(r.topic) }

// ensureReceiptTopic creates the topic if need be, and checks that it forgets nothing.
func (r *redriver) ensureReceiptTopic(ctx context.Context) error {
	name := r.receiptTopic()
	access, err := kafka.DescribeAccess(ctx, r.Client, name)
	if err != nil {
		return err
	}
	for _, operation := range []acl.Operation{acl.Read, acl.Write, acl.DescribeConfigs} {
		if access[name].Lacks(operation) {
			return acl.OnTopic(operation, name).Missing()
		}
	}
	if !access[name].Exists() {
		_, err = kafka.CreateTopic(ctx, r.Client, kafka.ReceiptTopic(name), kafka.Apply)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return acl.OnTopic(acl.Create, name).Explain(fmt.Errorf("%s, which records what was redriven, cannot be created (%w); create it yourself, with cleanup.policy=compact", name, err))
		}
	}

	config, err := r.awaitConfig(ctx, name)
	switch {
	case err != nil:
		return acl.OnTopic(acl.DescribeConfigs, name).Explain(fmt.Errorf("cannot tell whether %s would forget what was redriven: %w", name, err))
	case config.KeepsForever():
		return nil
	case config.UnknownRetention() != "":
		return fmt.Errorf("the broker does not report %s of %s, which could forget what was redriven; set cleanup.policy=compact on it", config.UnknownRetention(), name)
	}
	return fmt.Errorf("retention would make %s forget what was redriven; set cleanup.policy=compact on it", name)
}

// awaitConfig waits for the brokers, which learn of a new topic a moment after
// the controller.
func (r *redriver) awaitConfig(ctx context.Context, topic string) (config catalog.Config, err error) {
	for deadline := time.Now().Add(cluster.LeaderTimeout); ; {
		if _, err = r.Logs(ctx, topic); err == nil {
			described := kafka.DescribeConfigs(ctx, r.Client, topic)[topic]
			config, err = described.Config, described.Err
		}
		if !kerr.IsRetriable(err) || time.Now().After(deadline) || cluster.Sleep(ctx, cluster.RetryBackoff) != nil {
			return config, err
		}
	}
}
