package e2e_test

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
)

// client returns a new client, which knows nothing of earlier topics.
func (w *world) client(options ...kgo.Opt) *kgo.Client {
	w.Helper()
	client, err := w.kafka.NewClient(options...)
	w.must(err)
	w.Cleanup(client.Close)
	return client
}

func (w *world) deleteTopic(topic string) {
	w.Helper()
	_, err := w.kafka.Admin.DeleteTopic(w.ctx(), topic)
	w.must(err)
	w.kafka.Client.PurgeTopicsFromClient(topic)
	w.eventually(func() error {
		topics, err := w.kafka.Admin.ListTopics(w.ctx())
		if topics.Has(topic) {
			return fmt.Errorf("%s still exists", topic)
		}
		return err
	})
}

func (w *world) alterTopic(topic, setting, value string) {
	w.Helper()
	altered, err := w.kafka.Admin.AlterTopicConfigs(w.ctx(), []kadm.AlterConfig{{Name: setting, Value: &value}}, topic)
	w.must(err)
	w.must(altered[0].Err)
	w.awaitSetting(topic, setting, value)
}

// awaitSetting waits until a topic's setting has this value.
func (w *world) awaitSetting(topic, setting, want string) {
	w.Helper()
	w.eventually(func() error {
		described, err := w.kafka.Admin.DescribeTopicConfigs(w.ctx(), topic)
		if err != nil {
			return err
		}
		got := ""
		for _, config := range described[0].Configs {
			if config.Key == setting {
				got = config.MaybeValue()
			}
		}
		if got != want {
			return errors.Join(described[0].Err, fmt.Errorf("%s has %s=%s, want %s", topic, setting, got, want))
		}
		return nil
	})
}

// ends returns the high watermark of each partition of a topic.
func (w *world) ends(topic string) (ends []int64) {
	w.Helper()
	w.eventually(func() (err error) {
		ends, err = w.kafka.Ends(w.ctx(), topic)
		return err
	})
	return ends
}

// commits returns the group's commits on a route, by partition.
func (w *world) commits(r route) map[int32]kadm.OffsetResponse {
	w.Helper()
	commits, err := w.kafka.Commits(w.ctx(), w.group, r.delay)
	w.must(err)
	return commits
}

// awaitProblem waits until a relay's metrics show a problem of this kind.
func (w *world) awaitProblem(relay *harness.Relay, kind string) {
	w.Helper()
	w.awaitMetricThat(relay, positive, "kdelay_problems", "kind="+kind)
}

func (w *world) awaitNoProblem(relay *harness.Relay) {
	w.Helper()
	w.awaitMetric(relay, 0, "kdelay_problems")
}
