package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/catalog"
)

// creation is the state of the attempts to create a topic.
type creation struct {
	err     error
	triedAt time.Time
	backoff time.Duration
}

// deadLetterTopics returns those of some delay topics, each with the delay topics
// that use it. One that all share is always there, with the one name "".
func (w *Watcher) deadLetterTopics(c *catalog.Catalog, of func(*catalog.Topic) bool) map[string][]string {
	if w.Rules.DeadLetters.Fixed() {
		return map[string][]string{string(w.Rules.DeadLetters): {""}}
	}
	users := map[string][]string{}
	for name, t := range c.Topics {
		if of(t) {
			deadLetters := w.Rules.DeadLetterTopic(name)
			users[deadLetters] = append(users[deadLetters], name)
		}
	}
	return users
}

// ensureDeadLetterTopics creates those that served topics lack. It tries again
// with back-off, which is shorter while a dead letter waits.
func (w *Watcher) ensureDeadLetterTopics(ctx context.Context, c *catalog.Catalog, wanted map[string]bool) {
	const longestWhileWaiting = 2 * time.Second
	began, attempts := time.Now(), map[string]creation{}
	c.DeadLetterErrs = map[string]error{}
	for name, users := range w.deadLetterTopics(c, func(t *catalog.Topic) bool { return t.State == catalog.Served }) {
		if c.Topics[name] != nil {
			continue
		}
		attempt := w.deadLetters[name]
		switch since := time.Since(attempt.triedAt); {
		case since <= attempt.backoff && (!wanted[name] || since <= longestWhileWaiting):
		case time.Since(began) > time.Second: // deliveries wait for this catalog
			w.Refresh()
		default:
			attempt = w.createDeadLetterTopic(ctx, name, attempt)
		}
		if attempts[name] = attempt; attempt.err == nil {
			continue
		}
		c.DeadLetterErrs[name] = attempt.err
		cause := connect.Describe(attempt.err)
		if errors.Is(attempt.err, kerr.TopicAuthorizationFailed) {
			cause = "the relay lacks Create on it, or it exists and the relay lacks Write"
		}
		for _, user := range users {
			c.Problems = append(c.Problems, catalog.Problem{Kind: catalog.ProblemDeadLetters, Topic: user, Subject: "create", Detail: fmt.Sprintf(
				"the dead-letter topic %s cannot be created (%s), so a record that cannot be delivered will have to wait; create it yourself, with the longest retention and the largest max.message.bytes allowed", name, cause)})
		}
	}
	w.deadLetters = attempts
}

func (w *Watcher) createDeadLetterTopic(ctx context.Context, name string, last creation) creation {
	const shortest, longest = 250 * time.Millisecond, 30 * time.Second
	size, err := CreateTopic(ctx, w.Client, DeadLetterTopic(name), Apply)
	if err == nil {
		w.Logger.Info("created the dead-letter topic", "topic", name, catalog.MaxMessageBytes, size)
	}
	if err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
		err = nil
		if last.triedAt.IsZero() || last.err != nil {
			w.Refresh()
		}
	}
	return creation{err: err, triedAt: time.Now(), backoff: min(max(2*last.backoff, shortest), longest)}
}
