package admin

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

func TestReadyOnlyIfAllIsKnownToBeWell(t *testing.T) {
	type facts struct {
		own      *relay.TopicStatus
		counts   *inspect.TopicCounts
		status   relay.Status
		overview inspect.Overview
		err      error
	}
	ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
	for name, c := range map[string]struct {
		change       func(*facts)
		state        string
		shows, hides string
	}{
		"well": {func(*facts) {}, "Ready", "Overdue 0", "Overdue ?"},
		"held here": {
			func(f *facts) { f.own.HeldSince = ago(time.Minute) },
			"Held", "delay-z · Held for 1 min", "Overdue 0",
		},
		"held by a partition without a leader": {
			func(f *facts) {
				f.own.HeldSince, f.status.Problems = ago(time.Minute), []relay.Problem{{Kind: relay.ProblemTopic, Topic: "delay-z"}}
			},
			"1 problem", "Held for 1 min", "open transaction",
		},
		"held elsewhere": {
			func(f *facts) {
				f.overview.OpenTransactions = []inspect.Location{{Topic: "delay-z", Partition: 1, Offset: 7}}
			},
			"Held", "delay-z · Held for 2 s", "Overdue 0",
		},
		"late since the last checkpoint": {
			func(f *facts) { f.own.NextDue = ago(time.Minute) },
			"Running late", "Overdue ≥ 1", "Overdue 0",
		},
		"late elsewhere": {
			func(f *facts) { f.counts.NextDue = ago(time.Minute) },
			"Running late", "does not own 1 of its partitions", "Overdue 0",
		},
		"late for a target": {
			func(f *facts) { f.counts.NextDue, f.overview.MissingTargets = ago(time.Minute), []string{"z"} },
			"Running late", "Its target z does not exist", "does not own",
		},
		"late for a rate": {
			func(f *facts) { f.counts.NextDue, f.own.Rate = ago(time.Minute), 0.5 },
			"Running late", "its rate of 0.5 a second", "does not own",
		},
		"paused": {
			func(f *facts) { f.counts.NextDue, f.counts.Overdue, f.own.Paused = ago(time.Hour), 9, true },
			"1 topic paused", "Paused until resumed", "Late by",
		},
		"paused elsewhere": {
			func(f *facts) {
				f.own.Owned, f.counts.NextDue, f.counts.Paused, f.counts.PausedUntil = 0, ago(time.Hour), 2, ago(-time.Hour)
			},
			"1 topic paused", "Paused until 2000-01-01 01:00:00 UTC", "Late by",
		},
		"slowed elsewhere": {
			func(f *facts) { f.own.Owned, f.counts.Rate, f.counts.Filters = 0, 500, 3 },
			"Ready", "3 filters to apply At most 500 a second", "Late by",
		},
		"unlimited elsewhere": {func(f *facts) { f.own.Owned, f.counts.Rate = 0, math.Inf(1) }, "Ready", "delay-z", "At most"},
		"paused, with a problem": {
			func(f *facts) { f.own.Paused, f.status.Problems = true, []relay.Problem{{Kind: relay.ProblemClock}} },
			"1 problem 1 topic paused", "Trouble with the clock", "Late by",
		},
		"unread": {func(f *facts) { f.counts.Unread = 2_000_000 }, "Behind", "2,000,000 offsets unread", "Overdue 0"},
		"unread, but no delay topic": {
			func(f *facts) {
				f.counts.Unread, f.status.Problems = 2_000_000, []relay.Problem{{Kind: relay.ProblemIgnored, Topic: "delay-z"}}
			},
			"Ready", "A topic is left alone", "2,000,000",
		},
		"short of headroom": {
			func(f *facts) { f.own.Retention, f.own.RetainedUntil = 24*time.Hour, ago(-time.Hour) },
			"Records at risk", "Headroom: 59 min", "Late by",
		},
		"a partition unknown": {func(f *facts) { f.counts.Err = errors.New("no leader") }, "Counts incomplete", "no leader", "Overdue 0"},
		"the group unknown":   {func(f *facts) { f.err = errors.New("no broker") }, "Group unknown", "no broker", "Overdue 0"},
		"deleted": {
			func(f *facts) { f.own.Partitions, f.own.Delivered, f.overview.Topics = 0, 5, f.overview.Topics[:1] },
			"Ready", "Delivered 5", "delay-z",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := facts{
					status:   relay.Status{Ready: true, Topics: []relay.TopicStatus{{Name: "delay-z", Target: "z", Owned: 1, Partitions: 2}}},
					overview: inspect.Overview{Topics: []inspect.TopicCounts{{Name: "delay-a", Target: "a", Partitions: 1}, {Name: "delay-z", Target: "z", Partitions: 2}}},
				}
				f.own, f.counts = &f.status.Topics[0], &f.overview.Topics[1]
				c.change(&f)
				handler := withOverview(f.status, f.overview, f.err)
				get(t, handler, "/")
				time.Sleep(2 * time.Second)

				text := pageText(t, handler, "/")
				mustHave(t, text, "kdelay "+c.state+" as of", c.shows)
				mustLack(t, text, c.hides)
				mustHave(t, pageText(t, handler, "/?topic=delay-a"), "kdelay "+c.state+" as of")
			})
		})
	}
}

func TestOneShortTransactionAfterAnotherHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := []inspect.Location{{Topic: "delay-a"}}
		handler := withOverview(relay.Status{Ready: true}, inspect.Overview{Topics: []inspect.TopicCounts{{Name: "delay-a", Partitions: 1}}, OpenTransactions: open}, nil)
		for range 3 {
			mustHave(t, pageText(t, handler, "/"), "kdelay Ready")
			time.Sleep(2 * time.Second)
			open[0].Offset += 10
		}
	})
}
