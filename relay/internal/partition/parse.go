package partition

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/compression"
)

// ParsedRecord is what a record of a delay topic means. It depends on the record
// alone, so that every replay puts it on the same side of the frontier.
type ParsedRecord struct {
	// Schedule has Cancel or Move set for every record that holds nothing to deliver.
	// The relay's own cancels can be without an id.
	header.Schedule
	Provenance
	Offset int64
	// Codec is the one that the record's producer used, or none if that is not known.
	Codec compression.Codec
	// Copied means that a relay wrote the record.
	Copied bool
	// Stamped means that the broker set Sent. A copy keeps that only with an id.
	Stamped bool
	// Err is why the record is bad-header. Its schedule is then empty.
	Err error

	// The record's own timestamp, and whether the broker set that.
	timestamp    int64
	batchStamped bool
}

// Key returns the record's place in the order of delivery.
func (r *ParsedRecord) Key() offsets.Key {
	if r.KeyTime == offsets.Timeless { // those leave by offset, copies or not
		return offsets.Key{Due: offsets.Timeless, Origin: r.Offset, Offset: r.Offset}
	}
	return offsets.Key{Due: r.KeyTime, Origin: r.Origin, Offset: r.Offset}
}

// needsDefaultDelay reports that the record is a dead letter unless its topic has one. It
// must then replace nothing. By the first version of the rules, it did.
func (r *ParsedRecord) needsDefaultDelay() bool {
	return r.KeyTime == offsets.Timeless && r.Rules >= header.Rules2 && r.Timing == header.Untimed && !r.Cancel && r.Repeat.IsZero()
}

// turn returns when the record is to leave, or 0 if it has no time.
func (r *ParsedRecord) turn() int64 {
	if r.Urgent() {
		return r.Due
	}
	return r.KeyTime
}

// IsControl reports whether the record is a relay's note, which settles no other.
func (r *ParsedRecord) IsControl() bool {
	return r.Copied && r.KeyTime == voidTime && r.ID == nil && r.Replaces == NoOffset
}

// RulesAt returns the version of the header rules for a producer's record at an offset.
func RulesAt(checkpoint *offsets.Checkpoint, offset int64) header.Rules {
	if offset < checkpoint.Rules2() {
		return header.Rules1
	}
	return header.Rules2
}

// Parse reads a record of the partition that has this checkpoint.
func Parse(checkpoint *offsets.Checkpoint, record *kgo.Record) ParsedRecord {
	return parseBy(RulesAt(checkpoint, record.Offset), checkpoint.TopicID, record)
}

func parseBy(rules header.Rules, topicID [16]byte, record *kgo.Record) (r ParsedRecord) {
	const logAppendTime = 1
	r.Offset, r.Codec, r.Stamped = record.Offset, compression.CodecOf(record), record.Attrs.TimestampType() == logAppendTime
	r.timestamp, r.batchStamped = record.Timestamp.UnixMilli(), r.Stamped
	r.Provenance = Provenance{Replaces: NoOffset, Origin: r.Offset, Source: r.Offset, Sent: r.timestamp, Rules: rules}
	r.Schedule, r.Err = header.ReadBy(rules, record.Headers)
	switch {
	case r.Copy != nil:
		r.parseCopy(topicID, record)
	case r.Err != nil:
	case r.Timing == header.Absolute:
		r.setDue(r.AtMs)
	case r.Timing == header.Relative && r.Stamped:
		r.setDue(r.Sent + r.AfterMs)
	}
	return r
}

func (r *ParsedRecord) parseCopy(topicID [16]byte, record *kgo.Record) {
	provenance, err := parseCopyHeader(r.Copy, topicID, record.Partition, r.Offset)
	if err == nil && provenance.Rules != r.Rules { // a copy is read as its original was
		r.Schedule, r.Err = header.ReadBy(provenance.Rules, record.Headers)
	}
	timeless := err == nil && provenance.KeyTime == offsets.Timeless
	if err == nil && (r.Err == nil || timeless) {
		r.Provenance, r.Copied = provenance, true
		r.Codec, r.Stamped = parseOriginal(record.Headers)
		r.Cancel = r.Cancel || r.KeyTime == voidTime
	}
	if timeless && provenance.Refused != 0 {
		err = errForeignCopy // if nothing else is wrong with it, then that was
	}
	if err != nil && r.Err == nil {
		r.Schedule, r.Err = header.Schedule{}, err
	}
}

func (p *Provenance) setDue(due int64) {
	p.Due = max(due, offsets.Timeless+1)
	p.KeyTime, p.Refused = p.Due, 0
}

// SizeOf bounds the bytes that a record takes in an uncompressed batch.
func SizeOf(record *kgo.Record) int {
	const recordOverhead, headerOverhead = 32, 8
	size := recordOverhead + len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// footprint estimates the bytes that a record takes in the log. It must stay
// close to what it takes in the wheel, for carrying compares the two.
func footprint(record *kgo.Record) int64 {
	const recordOverhead, headerOverhead = 32, 2
	size := recordOverhead + len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return int64(size)
}
