package relay

import (
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
)

// requestTimeout is generous, since a request that hangs holds up only the
// partitions of its own broker, and only until they have another leader.
const requestTimeout = 10 * time.Second

// consumer is a client that is closed once it has no subscriptions.
type consumer struct {
	*kafka.Consumer
	subscriptions int
}

// carryOut starts the engine's requests, and waits for none.
func (d *driver) carryOut(requests []engine.Request) {
	unsubscribed := false
	for _, request := range requests {
		switch r := request.(type) {
		case *engine.Transact:
			d.producers.Start(&r.Transaction, func(outcome kafka.Outcome) { d.post(&engine.TransactionEnded{Request: r, Outcome: outcome}) })
		case *engine.ListOffsets:
			go d.listOffsets(r)
		case *engine.LookUp:
			go d.lookUp(r)
		case *engine.Subscribe:
			d.subscribe(r)
		case *engine.Unsubscribe:
			if c := d.consumers[r.Consumer]; c != nil {
				c.Unsubscribe(r.Subscription)
				c.subscriptions, unsubscribed = c.subscriptions-1, true
			}
		case *engine.FetchMore:
			r.Source.Resume()
		case *engine.RefreshCatalog:
			for _, topic := range r.Refused {
				d.watcher.Want(topic)
			}
			if r.Now {
				d.watcher.Refresh()
			}
		case *engine.OpenStore:
			d.store.reopen(r.Discard)
		case *engine.JoinGroup:
			d.join(r)
		case *engine.LeaveGroup:
			d.member.Leave()
		case *engine.Publish:
			d.member.Publish(r.Report, r.Rebalance)
		case *engine.AbortAbandoned:
			go d.abortAbandoned()
		case *engine.Release:
			close(r.Released)
		}
	}
	if unsubscribed {
		maps.DeleteFunc(d.consumers, func(_ engine.Purpose, c *consumer) bool {
			if c.subscriptions == 0 {
				c.Close()
			}
			return c.subscriptions == 0
		})
	}
}

func (d *driver) listOffsets(r *engine.ListOffsets) {
	ctx, cancel := context.WithTimeout(d.ctx, requestTimeout)
	defer cancel()
	client := d.admin
	if r.Urgent {
		client = d.urgent
	}
	listed := make([]engine.Offsets, len(r.Specs))
	for i, spec := range r.Specs {
		listed[i] = kafka.ListOffsetsAt(ctx, client.Broker(int(r.Broker)), r.Partitions, spec)
	}
	if r.Urgent && kafka.ConnectionFailed(listed[0][r.Partitions[0]].Err) {
		client.ForceMetadataRefresh() // the broker may have come back at another address
	}
	d.post(&engine.OffsetsListed{Request: r, Listed: listed})
}

func (d *driver) lookUp(r *engine.LookUp) {
	ctx, cancel := context.WithTimeout(d.ctx, 2*requestTimeout)
	defer cancel()
	d.post(&engine.LookedUp{Request: r, Results: kafka.LookUp(ctx, d.admin, r.Leader, d.config.Group, r.Stable, r.Queries)})
}

func (d *driver) abortAbandoned() {
	if d.config.Guarantee != ExactlyOnce {
		return
	}
	ctx, cancel := context.WithTimeout(d.ctx, requestTimeout)
	defer cancel()
	aborted, err := kafka.AbortAbandoned(ctx, d.admin, d.config.Group)
	if len(aborted) > 0 {
		d.config.Logger.Info("aborted the open transactions of a relay that has left the group", "transactional_ids", aborted)
	}
	if err != nil && d.ctx.Err() == nil {
		d.config.Logger.Info("cannot abort what a dead relay may have left open, so that would have to time out", "cause", connect.Describe(err))
	}
}

func (d *driver) subscribe(r *engine.Subscribe) {
	c := d.consumers[r.Consumer]
	if c == nil {
		isolation := kgo.ReadCommitted()
		if r.Consumer == engine.Lookout {
			isolation = kgo.ReadUncommitted()
		}
		opened, err := kafka.NewConsumer(d.connect, isolation, func(from *kafka.Consumer, fetched []kafka.Fetched) {
			d.post(&engine.Fetched{Consumer: r.Consumer, Partitions: fetched, Source: from})
		})
		if err != nil {
			d.fail(err) // only options can be wrong, and other clients have taken these
			return
		}
		c = &consumer{Consumer: opened}
		d.consumers[r.Consumer] = c
	}
	c.Subscribe(r.Subscription)
	c.subscriptions++
}

func (d *driver) join(r *engine.JoinGroup) {
	d.member.Join(group.Listener{
		Assigned: func(c group.Change) {
			d.everJoined.Store(true)
			d.post(&engine.Assigned{Membership: r, Generation: c.Generation, Partitions: c.Partitions, Assignment: c.Assignment})
		},
		Revoking: func(ctx context.Context, c group.Change, lost bool) {
			event := &engine.Revoking{
				Membership: r, Generation: c.Generation, Partitions: c.Partitions, Assignment: c.Assignment, Lost: lost, Released: make(chan struct{}),
			}
			select {
			case d.events <- event:
			case <-ctx.Done():
			}
			select {
			case <-event.Released:
			case <-ctx.Done():
			}
		},
		Failed: d.groupFailed,
	})
}
