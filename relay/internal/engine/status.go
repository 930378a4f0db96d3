package engine

import "time"

// Status is what one relay knows of itself, a fraction of a second ago. It
// holds no key, id or value. Callers must not change it.
type Status struct {
	// At is when it was made. Stalled means that the engine has made no step since,
	// for so long that the relay has left its group. Only a restart may help.
	At      time.Time
	Stalled bool

	// Ready means that the relay is in the group, and has read every partition
	// that it owns up to its checkpoint, and caught up on its standbys. Otherwise Waiting says what for.
	Ready   bool
	Waiting string

	Topics   []TopicStatus // every delay topic of which it holds or held a part, by name
	Problems []Problem

	StoreBytes    int64 // on disk
	DiskFreeBytes int64
	StoreRebuilds int64 // times a damaged store was thrown away
	// StandbysDropped means that the disk has no room for some standbys. That is
	// among Problems too, as the one of kind disk that holds no record up.
	StandbysDropped bool

	Committed, Aborted, Unknown int64         // transactions, by outcome
	Throttled                   time.Duration // by quotas, in all
}

// TopicStatus covers the partitions of one delay topic that this relay owns.
// Counters start with the process.
type TopicStatus struct {
	Name, Target string
	Owned        int // partitions
	// Standbys counts the partitions that it keeps a copy of, and StandbyLag the
	// offsets that it has yet to read of them. No other figure covers those.
	Standbys   int
	StandbyLag int64
	Partitions int

	// Paused means that an operator has paused some of those partitions. PausedUntil
	// is when that ends by itself, or zero.
	Paused      bool
	PausedUntil time.Time
	// Rate is the limit on the whole topic's deliveries a second, or 0 without one.
	Rate float64
	// Filters counts the cancels and moves that are yet to be applied to all that is pending.
	Filters int

	Pending int64
	Unread  int64 // offsets between the relay's position and the partitions' ends
	// NextDue is the earliest time of a pending record, or zero. The topic is
	// overdue by as much as that lies in the past.
	NextDue time.Time
	// HeldSince is when the topic began to wait for a producer's open
	// transaction or a partition's leader, or zero.
	HeldSince time.Time
	// RetainedUntil is when retention.ms may take the oldest pending record.
	// It is zero if nothing is pending or retention has no time limit.
	RetainedUntil time.Time
	Retention     time.Duration // retention.ms, or 0 if there is no such limit

	Delivered   int64
	Cancelled   int64
	Replaced    int64
	LostOffsets int64            // that Kafka dropped before the relay could read them
	DeadLetters map[string]int64 // by delay-error
	Copies      map[string]int64 // by need: carry, rescue, time, retry, repeat, move
	Lateness    Histogram

	// Upcoming holds an estimate of what comes due, for each of [Outlooks].
	Upcoming [len(Outlooks)][]int64
}

// Outlook divides the time from now on into equal steps.
type Outlook struct {
	Name  string
	Step  time.Duration
	Steps int
}

// Outlooks are the spans of [TopicStatus.Upcoming].
var Outlooks = [...]Outlook{
	{"minute", time.Second, 60},
	{"hour", time.Minute, 60},
	{"day", time.Hour, 24},
	{"month", 24 * time.Hour, 30},
}

// LatenessBounds are the inclusive upper bounds of a [Histogram]'s buckets.
var LatenessBounds = [...]time.Duration{
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second,
	2500 * time.Millisecond, 5 * time.Second, 15 * time.Second, time.Minute, 10 * time.Minute, time.Hour,
}

// Histogram counts deliveries by the time from when they could first leave to
// their commit. Each is in one bucket; the last bucket has no bound.
type Histogram struct {
	Buckets    [len(LatenessBounds) + 1]int64
	SumSeconds float64
}

// ProblemKind is a short, stable name for a class of [Problem].
type ProblemKind string

// The kinds of problem.
const (
	ProblemKafka       ProblemKind = "kafka"        // brokers, the group or transactions
	ProblemTopic       ProblemKind = "topic"        // a delay topic is refused or cannot be read
	ProblemIgnored     ProblemKind = "ignored"      // a topic merely matches a route
	ProblemCheckpoint  ProblemKind = "checkpoint"   // one that this release cannot read
	ProblemTarget      ProblemKind = "target"       // records wait for a target
	ProblemDeadLetters ProblemKind = "dead-letters" // a dead letter cannot be written
	ProblemRetention   ProblemKind = "retention"    // pending records are at risk, or were lost
	ProblemEngine      ProblemKind = "engine"       // the relay itself has stopped working
	ProblemSettings    ProblemKind = "settings"     // they differ from the group's
	ProblemDisk        ProblemKind = "disk"
	ProblemClock       ProblemKind = "clock"
)

// ProblemKinds lists every kind.
var ProblemKinds = []ProblemKind{
	ProblemKafka, ProblemTopic, ProblemIgnored, ProblemCheckpoint, ProblemTarget,
	ProblemDeadLetters, ProblemRetention, ProblemDisk, ProblemClock, ProblemEngine, ProblemSettings,
}

// Problem is something that holds records up now, and needs a person.
type Problem struct {
	Kind  ProblemKind
	Topic string // the delay topic; empty if the whole relay is affected
	// Detail is a sentence with the cause and the cure.
	Detail string
	Since  time.Time
}
