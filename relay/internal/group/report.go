package group

import (
	"maps"
	"slices"
	"time"

	"example.com/kdelay/relay/internal/catalog"
)

// Report is what a member tells the group's leader when it joins.
type Report struct {
	Host    string `json:"host"`
	Version string `json:"version"`
	// Process names this run of the relay. A static member that restarts is given
	// its old assignment, and can tell by this that it was made for another.
	Process uint64 `json:"process"`
	// Revision counts the changes in the rest that have called for a rebalance.
	Revision int `json:"revision"`

	Settings Settings `json:"settings"`
	// Served is how long the group has run on those settings, as far as it knows.
	Served time.Duration `json:"served"`
	// Warm means that it has caught up on an assignment since it started.
	Warm bool `json:"warm"`
	// Failing means that it cannot write to Kafka.
	Failing bool `json:"failing"`

	// Standbys is how many other members should have a copy of each partition.
	Standbys int `json:"standbys"`
	// MaxStandbys, unless nil, is how many such copies its own disk has room for.
	MaxStandbys *int `json:"max_standbys,omitempty"`
	// Copies says what its store holds, by topic and partition.
	Copies map[string]map[int32]Progress `json:"copies"`
}

// Progress is how far a member's copy of a partition has come.
type Progress uint8

// The degrees of progress.
const (
	NoCopy   Progress = iota
	Partial           // it has never caught up
	Behind            // it has, but not lately
	CaughtUp          // it could deliver at once
)

// Settings are those that decide a record's fate: each flag's value, by its name.
type Settings map[string]string

// Differences returns the flags whose values differ, in order.
func (s Settings) Differences(other Settings) []string {
	flags := slices.AppendSeq(slices.Collect(maps.Keys(s)), maps.Keys(other))
	slices.Sort(flags)
	return slices.DeleteFunc(slices.Compact(flags), func(flag string) bool { return s[flag] == other[flag] })
}

// Assignment is what the leader tells a member.
type Assignment struct {
	// Process and Revision are those of the report that it was made for.
	Process  uint64 `json:"process"`
	Revision int    `json:"revision"`
	// Settings are the group's, and Served is how long it has run on them.
	Settings Settings      `json:"settings"`
	Served   time.Duration `json:"served"`

	Active  []catalog.TopicPartition `json:"-"` // travels in Kafka's own field
	Standby []catalog.TopicPartition `json:"-"`
}
