package admin

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"example.com/kdelay/relay/inspect"
)

const (
	groupFreshFor = time.Second            // an answer this young is shared, not asked again
	groupGoodFor  = 15 * time.Second       // an older one would mislead
	groupPatience = 500 * time.Millisecond // how long a question may hold up pages
	groupTimeout  = 5 * time.Second
)

var errStillAsking = errors.New("no answer from Kafka yet")

// groupAnswer is the outcome of one call of [Options.Group].
type groupAnswer struct {
	inspect.Overview
	// openSince is when each open transaction was first seen, which is all that
	// offsets tell of its age.
	openSince map[inspect.Location]time.Time
	err       error
	at        time.Time
}

// groupCache stands between the page and Kafka. However many people watch,
// Kafka gets one question at a time; however slow Kafka is, the page is not.
type groupCache struct {
	ask func(context.Context) (inspect.Overview, error)

	mu   sync.Mutex
	last groupAnswer
	// waitOver is set while a question is out. It closes with the answer, or
	// after groupPatience.
	waitOver <-chan struct{}
}

func (c *groupCache) get() groupAnswer {
	if waitOver := c.refresh(); waitOver != nil {
		<-waitOver
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.last.at) > groupGoodFor {
		return groupAnswer{err: errStillAsking}
	}
	return c.last
}

// refresh puts a question to Kafka, unless one is out or the answer is fresh.
func (c *groupCache) refresh() (waitOver <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waitOver != nil || time.Since(c.last.at) < groupFreshFor {
		return c.waitOver
	}
	patience, answered := context.WithTimeout(context.Background(), groupPatience)
	c.waitOver = patience.Done()
	go func() {
		defer answered()
		// Not a request's context: the answer serves later requests too.
		ctx, cancel := context.WithTimeout(context.Background(), groupTimeout)
		defer cancel()
		overview, err := c.ask(ctx)

		c.mu.Lock()
		defer c.mu.Unlock()
		next := groupAnswer{overview, map[inspect.Location]time.Time{}, err, time.Now()}
		if err != nil {
			next.openSince = c.last.openSince
		}
		for _, start := range overview.OpenTransactions {
			next.openSince[start] = cmp.Or(c.last.openSince[start], next.at)
		}
		c.last, c.waitOver = next, nil
	}()
	return c.waitOver
}
