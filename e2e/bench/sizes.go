package main

import "time"

// sizes is all that differs between the full form and the quick one.
type sizes struct {
	Form string `json:"form"`
	// Runs is how often a measurement is repeated, unless it is one of Once.
	Runs int      `json:"runs"`
	Once []string `json:"once"`

	WarmUp  time.Duration `json:"warm_up_ns"` // of each kind of trickle
	Trickle trickle       `json:"trickle"`
	// Distant is the trickle over a round trip, where lateness varies less.
	Distant trickle       `json:"distant"`
	Idle    time.Duration `json:"idle_ns"`

	// Counts of records.
	Peak    int `json:"peak"`
	Backlog int `json:"backlog"`
	Slot    int `json:"slot"`
	Tiny    int `json:"tiny"`
	Large   int `json:"large"`
	Emptied int `json:"emptied"`
	Mix     int `json:"mix"`
	Moves   int `json:"moves"`

	Topics int `json:"topics"`
}

var fullSizes = sizes{
	Form: "full", Runs: 3,
	Once: append(mixOthers(), "redis-lateness", "interval", "list-soonest", "list-id", "explain-id", "index-json", "large", "emptied", "tiny", "controls", "topics",
		"failover-small", "failover-small-ids", "failover", "failover-ids"),
	WarmUp:  20 * time.Second,
	Trickle: trickle{PerSecond: 2000, Lasts: 15 * time.Second, MinDelay: time.Second, MaxDelay: 10 * time.Second},
	Distant: trickle{PerSecond: 2000, Lasts: 7 * time.Second, MinDelay: time.Second, MaxDelay: 3 * time.Second},
	Idle:    10 * time.Second,
	Peak:    500_000, Backlog: 10_000_000, Slot: 1_000_000, Tiny: 100_000_000, Large: 2000, Emptied: 2_000_000, Mix: 300_000,
	Moves: 100_000, Topics: 500,
}

var quickSizes = sizes{
	Form: "quick", Runs: 1,
	WarmUp:  8 * time.Second,
	Trickle: trickle{PerSecond: 2000, Lasts: 3 * time.Second, MinDelay: time.Second, MaxDelay: 2 * time.Second},
	Distant: trickle{PerSecond: 2000, Lasts: 3 * time.Second, MinDelay: time.Second, MaxDelay: 2 * time.Second},
	Idle:    5 * time.Second,
	Peak:    200_000, Backlog: 1_000_000, Slot: 100_000, Tiny: 8_000_000, Large: 200, Emptied: 1_000_000, Mix: 50_000,
	Moves: 100_000, Topics: 100,
}

// tooSlowForQuick wait for the clock or for a group to settle, at any size.
var tooSlowForQuick = []string{"cascade-floor", "cascade", "emptied", "controls"}
