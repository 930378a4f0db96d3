package main

import "fmt"

// bar is a limit on one of the relay's figures.
type bar struct {
	measure string
	of      source
	// worstRun judges the highest run and not the median. A relay that passes a
	// memory limit in one run of three is killed in one run of three.
	worstRun bool
	relation relation
	// The limit is fixed, plus a multiple of the median of another figure.
	fixed   float64
	times   float64
	against source
	called  string // that other figure
}

type source struct {
	measurement string
	quantity    quantity
}

type relation string

const (
	atMost  relation = "at most"
	under   relation = "under"
	atLeast relation = "at least"
)

func (r relation) holds(value, limit float64) bool {
	return map[relation]bool{atMost: value <= limit, under: value < limit, atLeast: value >= limit}[r]
}

type verdict string

const (
	met        verdict = "met"
	missed     verdict = "MISSED"
	failedRun  verdict = "FAILED"
	noBaseline verdict = "no baseline"
)

// outcome is a bar, judged.
type outcome struct {
	Measure string   `json:"measure"`
	Bar     string   `json:"bar"`
	Value   *float64 `json:"value,omitempty"`
	Limit   *float64 `json:"limit,omitempty"`
	Unit    string   `json:"unit"`
	Verdict verdict  `json:"verdict"`
}

func bars(s sizes) []bar {
	count := func(n int) string { return grouped(float64(n)) }
	backlog := count(s.Backlog) + " pending"
	ratio := func(measure string, of source, r relation, times float64, other, called string) bar {
		return bar{measure: measure, of: of, relation: r, times: times, against: source{other, of.quantity}, called: called}
	}
	ceiling := func(measure string, of source, limit float64) bar {
		return bar{measure: measure, of: of, worstRun: true, relation: atMost, fixed: limit}
	}
	disk := func(measure, measurement string) bar {
		return bar{
			measure: measure, of: source{measurement, peakDisk}, worstRun: true, relation: atMost,
			fixed: 256, times: 1.5, against: source{measurement, pendingBytes}, called: "pending",
		}
	}
	tiny := count(s.Tiny) + " of 16 bytes"
	large := count(s.Large) + " of 900 kB"
	all := []bar{
		ratio("p99 lateness", source{"lateness", p99Lateness}, atMost, 1.5, "floor", "the floor"),
		ratio("p99 lateness, "+backlog+", "+count(s.Slot)+" cascading", source{"cascade", p99Lateness}, atMost, 1.5, "floor", "the floor"),
		ratio("p99 lateness at 10 ms", source{"lateness-10ms", p99Lateness}, atMost, 1, "floor-10ms", "the floor"),
		ratio("p99 lateness at 10 ms, with ids", source{"lateness-10ms-ids", p99Lateness}, atMost, 1, "floor-10ms", "the floor"),
		ratio("p99 lateness at 50 ms, with ids", source{"lateness-50ms-ids", p99Lateness}, atMost, 1, "floor-50ms", "the floor"),
		ratio("drain of "+count(s.Peak), source{"drain", throughput}, atLeast, 1, "redis-drain", "Redis"),
		ratio("drain with ids", source{"drain-ids", throughput}, atLeast, 0.9, "redis-drain", "Redis"),
		ratio("drain at 10 ms", source{"drain-10ms", throughput}, atLeast, 0.85, "drain", "loopback"),
		ratio("drain at 50 ms", source{"drain-50ms", throughput}, atLeast, 0.5, "drain", "loopback"),
		// An equal rate would miss a bar of 1 in every other run.
		ratio("drain with --commit-interval 100ms", source{"drain-interval", throughput}, atLeast, 0.9, "drain", "the default"),
		ratio("drain at least once", source{"drain-at-least-once", throughput}, atLeast, 1, "drain", "exactly once"),
		{measure: "transactions with --commit-interval 100ms", of: source{"interval", transactionRate}, relation: atMost, fixed: 11},
		{measure: "CPU with --commit-interval 100ms", of: source{"interval", coreShare}, relation: atMost, fixed: 5},
		ceiling("another topic's worst record meanwhile", source{"drain", otherWorst}, 300),
		ratio("indexing "+count(s.Backlog), source{"index", throughput}, atLeast, 0.7, "copy", "the copy"),
		ratio("indexing with ids", source{"index-ids", throughput}, atLeast, 0.5, "copy", "the copy"),
		{
			measure: "cold start with ids to the first delivery", of: source{"index-ids", firstDelivery}, relation: atMost,
			times: 1.2, against: source{"index-ids", indexTime}, called: "the indexing",
		},
		ratio("list --soonest 10", source{"list-soonest", timeTaken}, atMost, 3, "read", "a plain read"),
		ratio("list --id", source{"list-id", timeTaken}, atMost, 1.5, "read", "a plain read"),
		ratio("explain --id", source{"explain-id", timeTaken}, atMost, 1.5, "read", "a plain read"),
		ceiling("memory, "+count(s.Topics)+" topics with ids", source{"topics", peakMemory}, 100),
		ceiling("descriptors, "+count(s.Topics)+" topics with ids", source{"topics", descriptors}, 100),
		{
			measure: "disk, values of JSON", of: source{"index-json", peakDisk}, worstRun: true, relation: atMost,
			times: 0.5, against: source{"index-json", pendingBytes}, called: "pending",
		},
		ratio("indexing over 300 partitions", source{"index-wide", throughput}, atLeast, 0.5, "index", "that on 8"),
		ceiling("memory, "+backlog, source{"index", peakMemory}, 256),
		ceiling("memory while a slot cascades", source{"cascade", peakMemory}, 256),
		ceiling("memory with ids", source{"index-ids", peakMemory}, 512),
		ceiling("memory, "+tiny, source{"tiny", peakMemory}, 320),
		{
			measure: "indexing those, after the first tenth", of: source{"tiny", laterRate}, relation: atLeast,
			times: 0.8, against: source{"tiny", firstTenthRate}, called: "the first",
		},
		{measure: large + " due at once", of: source{"large", arrivals}, relation: atLeast, fixed: float64(s.Large)},
		ceiling("memory, "+large, source{"large", peakMemory}, 512),
		disk("disk, "+backlog, "index"),
		disk("disk while a slot cascades", "cascade"),
		disk("disk with ids", "index-ids"),
		disk("disk, "+tiny, "tiny"),
		disk("disk, "+large, "large"),
		ceiling("disk 15 s after a drain of "+count(s.Emptied), source{"emptied", diskAfter}, 200),
		ceiling("start to arrival after kill -9, "+backlog, source{"restart", startToArrival}, 3),
		{measure: "idle CPU, " + backlog, of: source{"idle", coreShare}, relation: under, fixed: 1},
		ceiling("idle transactions", source{"idle", transactionEntries}, 0),
		ceiling("pause, "+backlog, source{"controls", pauseTime}, 1000),
		ceiling("cancel by a filter", source{"controls", cancelTime}, 1000),
		ceiling("pause behind an open transaction", source{"controls", heldPauseTime}, 1000),
		ceiling("cancel behind an open transaction", source{"controls", heldCancelTime}, 1000),
		ceiling("another topic's worst record while filters are applied", source{"controls", otherWorst}, 300),
		{
			measure: "applying " + count(manyCancels) + " cancels by key", of: source{"controls", manyApplied}, relation: atMost,
			times: 2, against: source{"controls", oneApplied}, called: "one",
		},
		{measure: count(s.Moves) + " moves from another partition", of: source{"controls", moveRate}, relation: atLeast, fixed: 20_000},
	}
	for _, c := range mixCases[1:] {
		all = append(all, ratio(c.about+", "+count(s.Mix)+" records", source{c.name, timeTaken}, atMost, 3, mixPlain, "plain delivery"))
	}
	for _, o := range operations {
		for _, f := range failovers(s) {
			measure := o.name + ", " + count(f.count) + " pending"
			if f.withIDs {
				measure += " with ids"
			}
			all = append(all, ceiling(measure, source{f.name, o.worst()}, milliseconds(o.bar)))
		}
	}
	return all
}

// judge returns the outcome of each bar whose measurement was run.
func (r *report) judge() []outcome {
	var outcomes []outcome
	for _, b := range bars(r.Sizes) {
		o := outcome{Measure: b.measure, Bar: b.String(), Unit: b.of.quantity.Unit}
		own, other := r.figure(b.of.measurement, b.of.quantity), r.figure(b.against.measurement, b.against.quantity)
		if own != nil {
			if o.Value = &own.Median; b.worstRun {
				o.Value = &own.Max
			}
		}
		if b.times == 0 {
			o.Limit = new(b.fixed)
		} else if other != nil && !r.failed(b.against.measurement) {
			o.Limit = new(b.fixed + b.times*other.Median)
		}
		switch {
		case r.failed(b.of.measurement):
			o.Verdict = failedRun
		case o.Value == nil:
			continue
		case o.Limit == nil:
			o.Verdict = noBaseline
		case b.relation.holds(*o.Value, *o.Limit):
			o.Verdict = met
		default:
			o.Verdict = missed
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func (b bar) String() string {
	fixed := withUnit(b.fixed, b.of.quantity.Unit)
	switch {
	case b.times == 0:
		return fmt.Sprintf("%s %s", b.relation, fixed)
	case b.fixed == 0:
		return fmt.Sprintf("%s %g × %s", b.relation, b.times, b.called)
	default:
		return fmt.Sprintf("%s %g × %s + %s", b.relation, b.times, b.called, fixed)
	}
}
