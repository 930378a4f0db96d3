package partition

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
)

// derive returns a record with the key and the value of the one at hand, its
// producer's codec, those of its headers that have one of the roles, and room for more.
func (b *planner) derive(r *ParsedRecord, topic string, more int, roles ...header.Role) *kgo.Record {
	record := b.newRecord(len(b.record.Headers) + more)
	record.Topic, record.Partition, record.Timestamp = topic, b.p.state.Number, time.UnixMilli(b.now)
	record.Key, record.Value = b.record.Key, b.record.Value
	record.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Codec: r.Codec})
	for _, h := range b.record.Headers {
		if slices.Contains(roles, r.Rules.RoleOf(h.Key)) {
			record.Headers = append(record.Headers, h)
		}
	}
	return record
}

func (b *planner) source(r *ParsedRecord) kgo.RecordHeader {
	var buffer [288]byte
	value := append(append(buffer[:0], b.p.topic.Name...), '/')
	value = append(strconv.AppendInt(value, int64(b.p.state.Number), 10), '/')
	return kgo.RecordHeader{Key: header.NameSource, Value: b.keep(strconv.AppendInt(value, r.Source, 10))}
}

// timeText is a time as a header's value. Neighbours in a batch often share theirs.
type timeText struct {
	ms   int64
	text []byte
}

func (b *planner) timeHeader(name string, last *timeText, ms int64) kgo.RecordHeader {
	if last.text == nil || last.ms != ms {
		var buffer [32]byte
		*last = timeText{ms, b.keep(header.AppendTime(buffer[:0], ms))}
	}
	return kgo.RecordHeader{Key: name, Value: last.text}
}

func (b *planner) delivery(r *ParsedRecord) *kgo.Record {
	// The headers that gave the time and the id make room for the other two.
	record := b.derive(r, cmp.Or(r.Target, b.p.topic.Target), 2, header.Own)
	record.Headers = append(record.Headers, b.source(r))
	if r.ID != nil {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.NameSourceID, Value: r.ID})
	}
	record.Headers = append(record.Headers, b.timeHeader(header.NameDue, &b.lastDue, r.Due), b.timeHeader(header.NameSent, &b.lastSent, r.Sent))
	return record
}

func (b *planner) deadLetter(r *ParsedRecord, reason Reason, detail string) bool {
	record := b.derive(r, "", 3, header.Own, header.Scheduling)
	record.Headers = append(record.Headers, b.source(r),
		kgo.RecordHeader{Key: header.NameError, Value: []byte(reason)},
		kgo.RecordHeader{Key: header.NameErrorDetail, Value: []byte(detail)})
	return b.write(Write{Record: record, Reason: reason, writeID: writeID{Kind: DeadLetter, Source: r.Offset}}) == nil
}

func (b *planner) copy(r *ParsedRecord, provenance Provenance, need Reason) *Rejection {
	record := b.derive(r, b.p.topic.Name, 2, header.Own, header.Scheduling)
	if o := r.original(); o != 0 {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.NameCopy, Value: b.keep([]byte{byte(o)})})
	}
	if r.ID != nil && !r.Copied { // the copy can outlast what its original ranks by
		if !r.Stamped {
			provenance.Sent = b.p.state.Arrivals.covering(r.Offset).timestampOf(r.Sent)
		}
		provenance.Sent = cmp.Or(b.p.state.Heirs[r.Offset].Sent, provenance.Sent)
	}
	if last := b.p.state.Controls.LastFilter; last > provenance.Origin+1 {
		provenance.Filtered = min(max(provenance.Filtered, last), b.filteredLimit)
	}
	rejection := b.append(record, provenance, need, r.Offset)
	if rejection == nil {
		b.firstKeyTime = min(b.firstKeyTime, provenance.KeyTime)
	}
	return rejection
}

// cancel appends a record that settles an offset and, unless id is nil,
// supersedes that id's records below origin.
func (b *planner) cancel(id []byte, origin, offset int64) bool {
	record := b.newRecord(3)
	if id != nil {
		// A reader drops one pair of quotes, so with a pair any id comes back whole.
		quoted := slices.Concat([]byte{'"'}, id, []byte{'"'})
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.NameID, Value: quoted}, kgo.RecordHeader{Key: header.NameCancel, Value: []byte{}})
	}
	return b.appendVoid(record, Provenance{Replaces: offset, Origin: origin}, Cancel, offset)
}

// replacesWhilePending reports that a record has superseded the last of its id, but that a
// replay will not see that once it is settled: it will take it for a no-time dead letter.
func (p *Partition) replacesWhilePending(r *ParsedRecord) bool {
	return r.ID != nil && r.needsDefaultDelay() && p.topic.HasDefaultDelay
}

// cancelRecord appends a cancel that settles a record at an offset.
func (b *planner) cancelRecord(r *ParsedRecord, offset int64) bool {
	if b.p.replacesWhilePending(r) {
		return b.cancel(r.ID, r.Origin+1, offset)
	}
	return b.cancel(nil, offset, offset)
}

// control appends a control record on the records up to an offset.
func (b *planner) control(value []byte, need Reason, about int64) bool {
	record := b.newRecord(1)
	record.Value = value
	return b.appendVoid(record, controlProvenance, need, about)
}

// appendVoid appends a copy that holds no record.
func (b *planner) appendVoid(record *kgo.Record, provenance Provenance, need Reason, source int64) bool {
	record.Topic, record.Partition, record.Timestamp = b.p.topic.Name, b.p.state.Number, time.UnixMilli(b.now)
	provenance.KeyTime = voidTime
	if b.append(record, provenance, need, source) != nil {
		b.p.appendBackoff = backoffFor(b.now, rejectionBackoffMs)
		return false
	}
	return true
}

func (b *planner) append(record *kgo.Record, provenance Provenance, need Reason, source int64) *Rejection {
	var buffer [160]byte
	value := b.keep(appendCopyHeader(buffer[:0], b.p.state.TopicID, b.p.state.Number, provenance))
	record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.NameCopy, Value: value})
	return b.write(Write{Record: record, Reason: need, writeID: writeID{Append, source, provenance.KeyTime == voidTime}})
}
