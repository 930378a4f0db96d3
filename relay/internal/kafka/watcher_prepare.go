package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
)

const (
	// configGrace is how long DescribeConfigs may fail before that is a problem.
	// The broker that is asked may not have heard of a new topic yet.
	configGrace = 3 * time.Second
	// configSpread is how long a change of config may take to reach every broker.
	configSpread = 5 * time.Second
	// revertMemory is how long a reverted config stays a problem. It spans
	// several of Strimzi's reconciliations, which are two minutes apart.
	revertMemory = 10 * time.Minute
)

var errNoRetention = errors.New("the answer has no " + catalog.RetentionMs)

// describeConfigs fills in each topic's config, or else the last one known.
func (w *Watcher) describeConfigs(ctx context.Context, c *catalog.Catalog) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	described := DescribeConfigs(ctx, w.Client, slices.Collect(maps.Keys(c.Topics))...)
	for name, t := range c.Topics {
		h, answer := w.history[t.ID], described[name]
		if t.ConfigErr = answer.Err; t.ConfigErr == nil && t.State != catalog.Plain && answer.RetentionMsUnknown {
			t.ConfigErr = errNoRetention
		}
		if t.ConfigErr == nil {
			t.Config, h.config, h.configFailingSince = answer.Config, &answer.Config, time.Time{}
			continue
		}
		if h.configFailingSince.IsZero() {
			h.configFailingSince = time.Now()
		}
		if h.config != nil {
			t.Config = *h.config
			// Dead-lettering is final, so a target's old config must not refuse a record with no key.
			t.Compacted = t.Compacted && t.State != catalog.Plain
		}
	}
}

// newestConfigFailure returns for how long DescribeConfigs has failed, on the
// delay topic where it began last.
func (w *Watcher) newestConfigFailure(c *catalog.Catalog) (failing time.Duration, ok bool) {
	for _, t := range c.Topics {
		if age := time.Since(w.history[t.ID].configFailingSince); t.State != catalog.Plain && t.ConfigErr != nil && (!ok || age < failing) {
			failing, ok = age, true
		}
	}
	return failing, ok
}

// prepare checks that a delay topic is safe to serve, and makes it so if it can.
// It adds what is wrong to the catalog's problems.
func (w *Watcher) prepare(ctx context.Context, c *catalog.Catalog, t *catalog.Topic) catalog.TopicState {
	h := w.history[t.ID]
	raise := func(subject, format string, args ...any) {
		c.Problems = append(c.Problems, catalog.Problem{Kind: catalog.ProblemTopic, Topic: t.Name, Subject: subject, Detail: fmt.Sprintf(format, args...)})
	}
	alter := "kafka-configs.sh --bootstrap-server BROKER --alter --entity-type topics --entity-name " + t.Name + " --add-config "
	const timestamps = catalog.TimestampType + "=" + catalog.LogAppendTime
	const configCure = "see that the brokers answer DescribeConfigs with " + catalog.RetentionMs
	configLasts := t.ConfigErr != nil && time.Since(h.configFailingSince) > configGrace

	switch {
	case !t.MayRead:
		raise("permission", "the Read permission on %s is missing; grant it", t.Name)
		return catalog.Refused
	case errors.Is(t.ConfigErr, kerr.TopicAuthorizationFailed):
		raise("permission", "the DescribeConfigs permission on %s is missing, so its retention is unknown; grant it", t.Name)
		return catalog.Refused
	case h.config == nil && !configLasts:
		return catalog.Undecided
	case h.config == nil:
		raise("config", "%s is not served, as its retention is unknown (DescribeConfigs: %s); %s", t.Name, connect.Describe(t.ConfigErr), configCure)
		return catalog.Refused
	case t.Compacted:
		raise("compacted", "%s is compacted, which would drop pending records that share a key; run `%scleanup.policy=delete`", t.Name, alter)
		return catalog.Refused
	case configLasts:
		raise("config", "%s is served with the retention that it last had, as a change would not show (DescribeConfigs: %s); %s", t.Name, connect.Describe(t.ConfigErr), configCure)
	case t.RetentionBytesUnknown:
		raise("config", "the broker does not report retention.bytes of %s, so the relay cannot keep pending records from a limit on size; run `%sretention.bytes=-1`", t.Name, alter)
	}

	if w.SetLogAppendTime && !t.LogAppendTime && time.Since(h.timestampsSetAt) > configSpread {
		switch awaits, known := w.awaitsAdoption(ctx, c, t); {
		case !known:
			w.nextWithin = min(w.nextWithin, shortestGap)
			return catalog.Undecided
		case awaits:
			w.nextWithin = min(w.nextWithin, adoptionInterval)
			return catalog.Served
		}
		if err := w.setLogAppendTime(ctx, t); err != nil {
			cause := connect.Describe(err)
			if errors.Is(err, kerr.TopicAuthorizationFailed) {
				cause = "the AlterConfigs permission on it is missing"
			}
			raise("timestamps", "%s needs the broker's timestamps, and the relay cannot set that (%s); run `%s%s`", t.Name, cause, alter, timestamps)
			return catalog.Refused
		}
	}
	if time.Since(h.timestampsSetAgainAt) < revertMemory {
		raise("reverted", "the relay had to set %s on %s again, so something reverts it; declare it where the topic is managed, such as in spec.config of its Strimzi KafkaTopic or in Terraform", timestamps, t.Name)
	}
	return catalog.Served
}

func (w *Watcher) setLogAppendTime(ctx context.Context, t *catalog.Topic) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := SetLogAppendTime(ctx, w.Client, t.Name, Apply); err != nil {
		return err
	}
	h := w.history[t.ID]
	if !h.timestampsSetAt.IsZero() {
		h.timestampsSetAgainAt = time.Now()
	}
	h.timestampsSetAt = time.Now()
	if t.ConfigErr != nil {
		h.config.LogAppendTime = true // no answer will show it
	}
	w.Logger.Info("set "+catalog.TimestampType+"="+catalog.LogAppendTime+", so that delays and retention count from when a record is written", "topic", t.Name)
	return nil
}
