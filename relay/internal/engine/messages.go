package engine

import (
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// Request is something for the caller to do. Where its comment names an event,
// exactly one must follow, however the request ends.
type Request interface{ request() }

// Event is something that has happened.
type Event interface{ event() }

type (
	isRequest struct{}
	isEvent   struct{}
)

func (isRequest) request() {}
func (isEvent) event()     {}

// The requests.
type (
	// OpenStore closes any store that is open, and opens one: [StoreOpened].
	OpenStore struct {
		isRequest
		// Discard, unless nil, is why the one on disk must be deleted first.
		Discard error
	}

	// JoinGroup starts a membership, which is reported by [Assigned], [Revoking] and [GroupFailed].
	JoinGroup struct {
		isRequest
		_ byte // so that each has an address of its own
	}
	// LeaveGroup ends the membership, or that of this relay's last process.
	LeaveGroup struct{ isRequest }
	// Publish replaces what the member says of itself each time that it joins.
	Publish struct {
		isRequest
		Report *group.Report
		// Rebalance has it join again now.
		Rebalance bool
	}
	// AbortAbandoned ends the open transactions of relays that are no longer members.
	AbortAbandoned struct{ isRequest }
	// Release lets the group go on after a [Revoking].
	Release struct {
		isRequest
		*Revoking
	}

	// RefreshCatalog is about the next [CatalogRefreshed]. Those come by themselves too.
	RefreshCatalog struct {
		isRequest
		// Now asks for one that begins soon, and no earlier than now.
		Now bool
		// Refused are topics that a write could not go to, which need a closer look.
		Refused []string
	}

	// LookUp finds what Kafka holds of partitions that one broker leads: [LookedUp].
	LookUp struct {
		isRequest
		Leader  int32
		Queries map[catalog.TopicPartition]kafka.LogQuery
		// Stable refuses a commit that an open transaction may yet replace.
		Stable bool

		then func(map[catalog.TopicPartition]kafka.LogResult)
	}

	// ListOffsets asks one broker for each of some offsets in turn: [OffsetsListed].
	ListOffsets struct {
		isRequest
		Broker     int32
		Partitions []catalog.TopicPartition
		Specs      []kafka.OffsetSpec
		// Urgent means that deliveries wait for it, so it must not queue behind others.
		Urgent bool

		then func(listed []Offsets)
	}

	// Subscribe starts to read a partition, with [Fetched] events.
	Subscribe struct {
		isRequest
		*kafka.Subscription
		Consumer Purpose
	}
	// Unsubscribe ends a subscription.
	Unsubscribe Subscribe
	// FetchMore lets a consumer go on after a [Fetched].
	FetchMore struct {
		isRequest
		*Fetched
	}

	// Transact runs a transaction on an idle producer: [TransactionEnded].
	Transact struct {
		isRequest
		kafka.Transaction

		flight
	}
)

// Purpose says why partitions are read. Each has one consumer, for as long as it has
// subscriptions, so that one which must wait holds up no other.
type Purpose uint8

// The purposes.
const (
	Ingest Purpose = iota
	IDScan
	Backfill
	Reload
	Lookout // with read_uncommitted
)

// Offsets is a broker's answer for one [kafka.OffsetSpec].
type Offsets = map[catalog.TopicPartition]kafka.ListedOffset

// The events.
type (
	// StoreOpened has a store, or why there is none.
	StoreOpened struct {
		isEvent
		Store *partition.StateStore
		// Discarded, unless nil, is why the store that was on disk has been deleted.
		Discarded error
		Err       error
	}
	// DiskMeasured comes about every second while a store is open.
	DiskMeasured struct {
		isEvent
		Bytes, FreeBytes int64
		Starved          bool // writes are waiting for space
	}

	// Assigned adds partitions, or none, at the end of each rebalance.
	Assigned struct {
		isEvent
		Membership *JoinGroup
		Generation kafka.Generation
		Partitions []catalog.TopicPartition
		// Assignment is the member's latest, or nil while the group has another assignor.
		Assignment *group.Assignment
	}
	// Revoking takes partitions away. The group waits for a [Release].
	Revoking struct {
		isEvent
		Membership *JoinGroup
		Generation kafka.Generation
		Partitions []catalog.TopicPartition
		Assignment *group.Assignment // as for [Assigned]
		// Lost means that the relay is out of the group, and has lost them all.
		Lost bool
		// Released is for the caller's own use.
		Released chan struct{}
	}
	// GroupFailed says why the relay is not in its group. It will try again.
	GroupFailed struct {
		isEvent
		Err error
	}
	// Stalled says that the caller has left the group, because the engine made no step.
	Stalled struct{ isEvent }

	// CatalogRefreshed has a new catalog, or why there is none.
	CatalogRefreshed struct {
		isEvent
		Catalog *catalog.Catalog
		Err     error
	}

	// LookedUp answers a [LookUp].
	LookedUp struct {
		isEvent
		Request *LookUp
		Results map[catalog.TopicPartition]kafka.LogResult
	}

	// OffsetsListed answers a [ListOffsets], for each of its specs.
	OffsetsListed struct {
		isEvent
		Request *ListOffsets
		Listed  []Offsets
	}

	// Fetched is one poll of a consumer, which then waits for a [FetchMore].
	Fetched struct {
		isEvent
		Consumer   Purpose
		Partitions []kafka.Fetched
		// Source is for the caller's own use.
		Source *kafka.Consumer

		behind bool // the consumer has more to fetch
	}

	// ProducerOpened says that one more producer is idle, or why none could be opened.
	ProducerOpened struct {
		isEvent
		Err error
	}

	// TransactionEnded answers a [Transact].
	TransactionEnded struct {
		isEvent
		Request *Transact
		kafka.Outcome
	}

	// Throttled says that a quota delays a client's next request.
	Throttled struct {
		isEvent
		Delay    time.Duration
		Producer bool
	}

	// Stop asks for the last checkpoints; see [Engine.Stopped].
	Stop struct{ isEvent }
)
