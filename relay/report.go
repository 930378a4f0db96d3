package relay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/partition"
)

// tally is a delay topic's counters.
type tally struct {
	delivered, cancelled, replaced, lostOffsets int64
	deadLetters, copies                         map[string]int64
	lateness                                    Histogram
	upcoming                                    [len(Outlooks)][]int64
}

func (l *loop) tallyOf(topic string) *tally {
	if l.tallies[topic] == nil {
		l.tallies[topic] = &tally{deadLetters: map[string]int64{}, copies: map[string]int64{}}
	}
	return l.tallies[topic]
}

// count adds a batch that was committed at now.
func (t *tally) count(batch *partition.Batch, now int64) {
	for i := range batch.Writes {
		switch write := &batch.Writes[i]; {
		case write.Kind == partition.Delivery:
			late := time.Duration(max(now-write.ReadyAt, 0)) * time.Millisecond
			bucket, _ := slices.BinarySearch(LatenessBounds[:], late)
			t.lateness.Buckets[bucket]++
			t.lateness.SumSeconds += late.Seconds()
			t.delivered++
		case write.Kind == partition.DeadLetter:
			t.deadLetters[string(write.Reason)]++
		case write.Reason != partition.Cancel:
			t.copies[string(write.Reason)]++
		}
	}
}

func (t *tally) takeSuperseded(from *topic) {
	t.cancelled += from.Superseded.Cancelled
	t.replaced += from.Superseded.Replaced
	from.Superseded = partition.Superseded{}
}

func (t *topic) pending() (count int64) {
	for _, c := range t.claims {
		count += c.Pending.Len()
	}
	return count
}

// publish makes a new [Status].
func (l *loop) publish() {
	problems := l.problems.list() // at once, for those that are states last only a moment
	if time.Now().After(l.forecast) {
		began := time.Now()
		l.makeForecasts()
		// It visits every slot, so it gets a small share of the loop's time.
		l.forecast = time.Now().Add(max(900*time.Millisecond, 1000*time.Since(began)))
	}
	r, s := &l.releaser, &l.store
	status := &Status{
		Waiting: l.waitingFor(), Problems: problems,
		StoreBytes: s.usage.Bytes, DiskFreeBytes: s.usage.FreeBytes, StoreRebuilds: s.rebuilds,
		Committed: r.committed, Aborted: r.aborted, Unknown: r.unknown,
	}
	status.Ready = status.Waiting == ""
	for _, name := range slices.Sorted(maps.Keys(l.tallies)) {
		status.Topics = append(status.Topics, l.topicStatus(name))
	}
	l.status.Store(status)
}

func (l *loop) makeForecasts() {
	now := nowMs()
	for name, tally := range l.tallies {
		for i, outlook := range Outlooks {
			tally.upcoming[i] = make([]int64, outlook.Steps)
			if t := l.topics[name]; t != nil {
				for _, c := range t.claims {
					c.Forecast(tally.upcoming[i], now, outlook.Step.Milliseconds())
				}
			}
		}
	}
}

func (l *loop) topicStatus(name string) TopicStatus {
	tally, t := l.tallies[name], l.topics[name]
	if t != nil {
		tally.takeSuperseded(t)
	}
	status := TopicStatus{
		Name: name, Target: strings.TrimPrefix(name, l.config.Prefix),
		Delivered: tally.delivered, Cancelled: tally.cancelled, Replaced: tally.replaced, LostOffsets: tally.lostOffsets,
		DeadLetters: maps.Clone(tally.deadLetters), Copies: maps.Clone(tally.copies), Lateness: tally.lateness, Upcoming: tally.upcoming,
	}
	if facts := l.catalog.Topics[name]; facts != nil {
		status.Partitions, status.Retention = len(facts.Partitions), time.Duration(facts.RetentionMs)*time.Millisecond
	}
	if t == nil {
		return status
	}
	earliest := func(of *time.Time, at time.Time) {
		if of.IsZero() || at.Before(*of) {
			*of = at
		}
	}
	status.Owned, status.Pending = len(t.claims), t.pending()
	for _, c := range t.claims {
		status.Unread += max(0, c.end-c.Position)
		if due := c.NextDue(); due != 0 {
			earliest(&status.NextDue, time.UnixMilli(due))
		}
		if oldest := c.OldestTimestamp(); oldest != 0 && status.Retention > 0 {
			earliest(&status.RetainedUntil, time.UnixMilli(oldest).Add(status.Retention))
		}
	}
	for _, h := range t.holds {
		if h.confirmed {
			earliest(&status.HeldSince, h.since)
		}
	}
	return status
}

// waitingFor returns why the relay is not ready, or "".
func (l *loop) waitingFor() string {
	expected := false
	for _, t := range l.catalog.Topics {
		expected = expected || t.State != catalog.Plain
	}
	switch {
	case l.store.ledger == nil:
		return "the store is not open"
	case l.catalog.At == 0:
		return "the topics have not been listed yet"
	case !l.releaser.everOpened:
		return "no producer has started yet"
	case expected && !l.member.joined:
		return "the relay is not in its group"
	}
	behind := 0
	for _, t := range l.topics {
		for _, c := range t.claims {
			// Its own appends put a partition behind for a moment, which is no reason to flap.
			if c.caughtUp = c.caughtUp || c.Owned() && c.Ready(); !c.caughtUp {
				behind++
			}
		}
	}
	if behind > 0 {
		return fmt.Sprintf("%d partitions have not been read up to their checkpoints", behind)
	}
	return ""
}
