package partition

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
)

// Ranking orders the records of a topic as its relays do, for a reader that owns no
// partition. An arrival lies after its records, so ask only when all has been noted.
type Ranking struct {
	topicID  [16]byte
	arrivals map[int32]arrivals
}

// Contender is all that decides a record's place among those of its id.
type Contender struct {
	Rank            // with the record's own timestamp
	Cancel, Stamped bool
}

// NewRanking returns a ranking of the topic with this id.
func NewRanking(topicID [16]byte) *Ranking {
	return &Ranking{topicID: topicID, arrivals: map[int32]arrivals{}}
}

// Note takes any record of the topic, and keeps the arrival that it may hold.
func (k *Ranking) Note(record *kgo.Record) {
	if a, ok := arrivalIn(k.topicID, record); ok {
		k.arrivals[record.Partition] = append(k.arrivals[record.Partition], a)
	}
}

// Follows reports whether c would supersede other, if they had one id.
func (k *Ranking) Follows(c, other Contender) bool {
	if c.Partition == other.Partition {
		return c.Follows(other.Rank)
	}
	event := idEvent{partition: c.Partition, sent: c.Timestamp, cancel: c.Cancel, stamped: c.Stamped, arrival: k.arrivalOf(c)}
	return event.outranks(holder{origin: other.Origin, sent: other.Timestamp, stamped: other.Stamped}, other.Partition, k.arrivals[other.Partition])
}

// WrittenAt returns c's timestamp, or its arrival if that belies it.
func (k *Ranking) WrittenAt(c Contender) int64 { return k.arrivalOf(c).timestampOf(c.Timestamp) }

func (k *Ranking) arrivalOf(c Contender) *arrival {
	if c.Stamped {
		return nil
	}
	return k.arrivals[c.Partition].covering(c.Origin)
}

// FirstArrived returns the first offset that a record gives an arrival, if it does.
func FirstArrived(topicID [16]byte, record *kgo.Record) (offset int64, ok bool) {
	a, ok := arrivalIn(topicID, record)
	return a.First, ok
}

func arrivalIn(topicID [16]byte, record *kgo.Record) (arrival, bool) {
	parsed := parseBy(header.LatestRules, topicID, record)
	return parseArrival(record, &parsed)
}
