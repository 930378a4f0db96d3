package relay

import "example.com/kdelay/relay/internal/engine"

// A relay's figures are the engine's.
type (
	// Status is what one relay knows of itself. It holds no key, id or value.
	Status = engine.Status
	// TopicStatus covers the partitions of one delay topic that a relay owns.
	TopicStatus = engine.TopicStatus
	// Histogram counts deliveries by their lateness.
	Histogram = engine.Histogram
	// Outlook divides the time from now on into equal steps.
	Outlook = engine.Outlook
	// Problem is something that holds records up now, and needs a person.
	Problem = engine.Problem
	// ProblemKind is a short, stable name for a class of [Problem].
	ProblemKind = engine.ProblemKind
)

// The kinds of problem.
const (
	ProblemKafka       = engine.ProblemKafka
	ProblemTopic       = engine.ProblemTopic
	ProblemIgnored     = engine.ProblemIgnored
	ProblemCheckpoint  = engine.ProblemCheckpoint
	ProblemTarget      = engine.ProblemTarget
	ProblemDeadLetters = engine.ProblemDeadLetters
	ProblemRetention   = engine.ProblemRetention
	ProblemDisk        = engine.ProblemDisk
	ProblemClock       = engine.ProblemClock
	ProblemSettings    = engine.ProblemSettings
	ProblemEngine      = engine.ProblemEngine
)

var (
	// ProblemKinds lists every kind.
	ProblemKinds = engine.ProblemKinds
	// Outlooks are the spans of a topic's forecasts.
	Outlooks = engine.Outlooks
	// LatenessBounds are the inclusive upper bounds of a [Histogram]'s buckets.
	LatenessBounds = engine.LatenessBounds
)
