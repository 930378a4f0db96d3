// Package offsets describes, in constant space, which records of a delay
// partition are settled.
//
// Records finish out of order, but Kafka keeps one offset a partition. They do
// finish in the order of their [Key], so a [Checkpoint] needs only an offset
// and a key to tell settled records from pending ones, however many there are.
// The package does no I/O and has no clock.
package offsets

import (
	"cmp"
	"math"
)

// Key is a record's place in the order of delivery. It depends on the record
// alone, so that every replay puts the record on the same side of the frontier.
type Key struct {
	Due    int64 // Unix milliseconds, or Timeless
	Origin int64 // where the producer wrote the record; a copy keeps it
	Offset int64 // where the record is now
}

// Timeless is the due time in the key of a record that has no usable time of
// its own. It sorts before every real time.
const Timeless = 0

// NoFrontier sorts before every record's key.
var NoFrontier = Key{Due: Timeless - 1}

// Compare returns -1, 0 or 1 as k leaves before, with or after other.
func (k Key) Compare(other Key) int {
	switch {
	case k.Due != other.Due:
		return cmp.Compare(k.Due, other.Due)
	case k.Origin != other.Origin:
		return cmp.Compare(k.Origin, other.Origin)
	}
	return cmp.Compare(k.Offset, other.Offset)
}

// Checkpoint is all that outlives a relay: a partition's committed offset and
// the metadata of that commit.
type Checkpoint struct {
	// TopicID tells this topic from an earlier one of the same name.
	TopicID [16]byte
	// Lineage names an unbroken run of checkpoints in which nothing settled
	// becomes pending again and the frontier never moves back. Sequence counts
	// the commits of that run.
	Lineage  uint64
	Sequence int64

	// Low is the committed offset. Everything below it is settled.
	Low int64
	// Below Read, every record whose key is at or before Frontier is settled.
	Read     int64
	Frontier Key
	// Wrote is the offset after the relay's last append to the partition, not
	// counting the backups of its checkpoint.
	Wrote int64
	// Scanned is the timestamp up to which the other partitions' records have
	// had their effect on ids in this one.
	Scanned int64

	// The next three are for people, as of the commit. No decision depends on them.

	Pending int64 // records below the owner's position that are not settled
	Overdue int64 // an estimate of those over a second past their time
	NextDue int64 // the earliest due time among them; 0 if there is none

	// Format 1 ends here. A checkpoint without an Epoch is written in that format.

	// Epoch counts the claims on the topic. It is 1 until the topic is adopted.
	Epoch int64
	// Confirmed means that the group has won that claim, and may deliver.
	Confirmed bool
	// Floor is where a mirror was adopted. No reset goes below it.
	Floor int64
	// Rules2From is the first offset whose headers are read by version 2 of the rules.
	Rules2From int64
	Controls   Controls
	// BackupOffsets is how many offsets from Read on the commit's own backups took.
	BackupOffsets int64
}

// Controls is what operators' commands have done to a partition. Each of the
// offsets is the one after that command's record, or 0 if there was none.
type Controls struct {
	// Every command below Through is in force. Those below Applied have also had
	// their effect on all pending records, and so have the moves by header.
	Through, Applied int64
	// Filters counts the cancels and moves that are between the two.
	Filters    int64
	LastFilter int64

	LastPause   int64
	PausedUntil int64 // in Unix milliseconds; [Indefinitely] until it is resumed

	LastRate int64
	// Rate is the topic's deliveries a second: 0 as the relays' settings say, and +Inf for no limit.
	Rate float64
}

// Indefinitely is the end of a pause that has none.
const Indefinitely = math.MaxInt64

// Merge takes from other whatever is later.
func (c *Controls) Merge(other Controls) {
	if other.LastPause >= c.LastPause {
		c.LastPause, c.PausedUntil = other.LastPause, other.PausedUntil
	}
	if other.LastRate >= c.LastRate {
		c.LastRate, c.Rate = other.LastRate, other.Rate
	}
	c.Through, c.Applied, c.LastFilter = max(c.Through, other.Through), max(c.Applied, other.Applied), max(c.LastFilter, other.LastFilter)
}

// Truncate keeps the pause and the rate, and lets commands from end on replace them.
func (c *Controls) Truncate(end int64) {
	for _, offset := range []*int64{&c.Through, &c.Applied, &c.LastFilter, &c.LastPause, &c.LastRate} {
		*offset = min(*offset, end)
	}
}

// Rules2 returns the first offset that version 2 of the header rules applies to.
func (c *Checkpoint) Rules2() int64 {
	if c.Epoch == 0 {
		return math.MaxInt64
	}
	return c.Rules2From
}

// Begin starts a lineage in which everything from low on is pending. Appends
// of an earlier lineage may lie anywhere before end, the partition's end.
func Begin(topicID [16]byte, lineage uint64, low, end int64) Checkpoint {
	return Checkpoint{TopicID: topicID, Lineage: lineage, Low: low, Read: low, Frontier: NoFrontier, Wrote: end}
}

// Appended notes the offset that Kafka gave to one of the relay's appends.
func (c *Checkpoint) Appended(offset int64) { c.Wrote = max(c.Wrote, offset+1) }

// Behind reports whether the frontier has already passed key.
func (c *Checkpoint) Behind(key Key) bool { return key.Compare(c.Frontier) <= 0 }

// Settles reports whether the checkpoint calls the record with this key
// settled. Other records can be settled too, by a later copy or cancel.
func (c *Checkpoint) Settles(key Key) bool {
	return key.Offset < c.Low || key.Offset < c.Read && c.Behind(key)
}

// Follows reports whether c is earlier itself or was reached from it, so that
// what was worked out under earlier still holds.
func (c *Checkpoint) Follows(earlier Checkpoint) bool {
	return c.TopicID == earlier.TopicID && c.Lineage == earlier.Lineage && c.Sequence >= earlier.Sequence
}

// Truncate forgets all that c says about offsets from end on, which Kafka has
// dropped and will use again. That breaks the lineage, so it takes a new one.
func (c *Checkpoint) Truncate(end int64, lineage uint64) {
	c.Lineage, c.Sequence = lineage, 0
	c.Low, c.Read, c.Wrote = min(c.Low, end), min(c.Read, end), min(c.Wrote, end)
	c.Floor, c.Rules2From = min(c.Floor, end), min(c.Rules2From, end)
	c.Controls.Truncate(end)
}

// Rewind makes everything from an offset on pending again, and keeps what is
// pending below it. The caller must start a new lineage.
func (c *Checkpoint) Rewind(offset int64) {
	offset = max(offset, c.Floor)
	if c.Low, c.Read = min(c.Low, offset), min(c.Read, offset); c.Low == c.Read {
		c.Frontier = NoFrontier // it describes nothing, and would put the replay out of order
	}
	c.Scanned = 0
}
