package partition

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// Mirror is a topic whose records were copied from another, as `kdelay adopt` reads it.
// Note all its records and Align them. Then use it as a [Replay]: Begin, Read and Scan.
// Each pending record is then written again as a copy, since no checkpoint of the source
// could describe the mirror's offsets.
type Mirror struct {
	topicID    [16]byte
	partitions []*mirrorPartition
	replay     *Replay
}

type mirrorPartition struct {
	sources   []*mirrorSource
	producers map[int64]bool

	// The rest is known once it is aligned.
	*mirrorSource
	*placement
	// trusted means that the source's control records may settle records.
	trusted bool
	// settling is the source's checkpoint, in positions.
	settling offsets.Checkpoint
	// redoFrom is the source offset from which all records are in the tail, and so pending.
	redoFrom int64
	// lastFilter is the position after the source's last cancel or move by filter.
	lastFilter int64
	origins    offsets.Set // of the pending records
}

// mirrorSource is a topic whose backups lie in a mirror's partition.
type mirrorSource struct {
	backup   Backup
	segments []Segment
}

// NewMirror returns the mirror with this id.
func NewMirror(topicID [16]byte, partitions int) *Mirror {
	m := &Mirror{topicID: topicID}
	for range partitions {
		m.partitions = append(m.partitions, &mirrorPartition{producers: map[int64]bool{}})
	}
	return m
}

// boundTo returns the topic that a record's copy header names, if it has a sound one.
func boundTo(record *kgo.Record) (topicID [16]byte, provenance Provenance, ok bool) {
	at := copyHeaderIn(record)
	if at < 0 || len(record.Headers[at].Value) < copyFieldsAt {
		return topicID, provenance, false
	}
	topicID = [16]byte(record.Headers[at].Value[1:copyFieldsAt])
	provenance, err := parseCopyHeader(record.Headers[at].Value, topicID, record.Partition, Never)
	return topicID, provenance, err == nil
}

func copyHeaderIn(record *kgo.Record) int {
	for at, h := range slices.Backward(record.Headers) {
		if h.Key == header.NameCopy {
			return at
		}
	}
	return -1
}

// RecordKind says where a record of a mirror comes from, as far as the record shows.
type RecordKind uint8

// The kinds of record.
const (
	OtherRecord    RecordKind = iota // a producer's, or a control record of this topic
	MirroredRecord                   // a relay or a command wrote it to another topic
	OwnCopy                          // it was written to this topic as a copy
)

// KindOf returns the kind of a record of the topic with this id.
func KindOf(topicID [16]byte, record *kgo.Record) RecordKind {
	switch writtenTo, provenance, ok := boundTo(record); {
	case ok && writtenTo != topicID:
		return MirroredRecord
	case ok && provenance.KeyTime != voidTime:
		return OwnCopy
	}
	return OtherRecord
}

// Note takes a partition's next record, and returns its mark unless it is of no account.
// An error means that a later release wrote it.
func (m *Mirror) Note(record *kgo.Record) (Mark, bool, error) {
	kind := KindOf(m.topicID, record)
	if kind == OwnCopy { // of an adoption that did not finish
		return Mark{}, false, nil
	}
	p := m.partitions[record.Partition]
	_, isControl := controlTopic(record)
	mark := Mark{Offset: record.Offset, Ms: record.Timestamp.UnixMilli(), Fingerprint: fingerprint(record), Producer: record.ProducerID, Bound: kind == MirroredRecord, Control: isControl}
	if mark.Bound {
		p.producers[mark.Producer] = true
	}
	backup, ok, err := ParseBackup(m.topicID, record)
	if ok && backup.Mirrored {
		source := new(mirrorSource)
		if at := slices.IndexFunc(p.sources, func(s *mirrorSource) bool { return s.id() == backup.Checkpoint.TopicID }); at >= 0 {
			source = p.sources[at]
			p.sources = slices.Delete(p.sources, at, at+1)
		}
		source.segments, p.sources = append(source.segments, backup.Layout...), append(p.sources, source)
		source.backup.Note(backup)
	}
	return mark, true, err
}

func (s *mirrorSource) id() [16]byte { return s.backup.Checkpoint.TopicID }

// proves reports that more was found than stray control records can account for.
func (a *alignment) proves() bool {
	return a.complete || slices.ContainsFunc(a.matches, func(m match) bool { return m.hasUserData })
}

// Align takes each partition's marks, which it goes through several times. With replay,
// the source's checkpoints settle nothing.
func (m *Mirror) Align(marks func(number int32) iter.Seq[Mark], replay bool) {
	alignments, proven := make([]*alignment, len(m.partitions)), map[[16]byte]bool{}
	var someSource [16]byte
	for number, p := range m.partitions {
		// A mirror of a mirror has the backups of both, and the later one counts.
		for _, source := range slices.Backward(p.sources) {
			a := align(source.segments, marks(int32(number)), maps.Clone(p.producers))
			if p.mirrorSource == nil || a.proves() {
				p.mirrorSource, alignments[number], someSource = source, a, source.id()
			}
			if a.proves() {
				proven[source.id()] = true
				break
			}
		}
	}
	for number, p := range m.partitions {
		if p.mirrorSource == nil {
			p.mirrorSource = &mirrorSource{backup: Backup{Checkpoint: offsets.Begin(someSource, 0, 0, 0)}}
		}
		a, c := alignments[number], p.backup.Checkpoint
		if p.trusted = proven[p.id()]; a == nil || !p.trusted {
			a = &alignment{producers: p.producers}
		}
		switch {
		case len(a.matches) > 0:
			p.redoFrom = a.end()
		case len(p.segments) == 0 && p.backup.Group != "": // its owner had read nothing yet
			p.redoFrom = c.Read
		default:
			p.redoFrom = Never
		}
		if replay {
			c.Rewind(0)
		}
		p.placement = place(a, marks(int32(number)), c.Low)
		// Commands in the tail are read again, as their positions are not their offsets.
		c.Controls.Truncate(a.end())
		for _, offset := range []*int64{
			&c.Low, &c.Read, &c.Frontier.Origin, &c.Frontier.Offset,
			&c.Controls.Through, &c.Controls.Applied, &c.Controls.LastFilter, &c.Controls.LastPause, &c.Controls.LastRate,
		} {
			*offset = p.moved(*offset)
		}
		if c.Rules2From > 0 {
			c.Rules2From = p.moved(c.Rules2From)
		}
		p.settling = c
	}
}

// Doubtful returns how many of a partition's records may be settled at the source, but
// count as pending because its layout could not be matched with them.
func (m *Mirror) Doubtful(number int32) int64 { return m.partitions[number].doubtful }

// Aligned reports whether any partition's records bear out its mirrored backups.
func (m *Mirror) Aligned() bool {
	return slices.ContainsFunc(m.partitions, func(p *mirrorPartition) bool { return p.trusted })
}

// Use gives the mirror an empty replay of its own topic.
func (m *Mirror) Use(replay *Replay) {
	m.replay = replay
	for number, p := range m.partitions {
		// It settles nothing by itself, as only the mapped records are subject to the source's checkpoint.
		c := offsets.Begin(m.topicID, 0, p.settling.Low, 0)
		if p.firstLive != Never {
			first, _ := p.position(p.firstLive)
			c = offsets.Begin(m.topicID, 0, min(c.Low, first), 0)
		}
		c.Epoch, c.Confirmed, c.Rules2From, c.Controls = 1, true, p.settling.Rules2From, p.settling.Controls
		replay.Know(int32(number), c)
	}
}

// Begin takes up a partition, and returns the offset to read it from, which can be [Never].
func (m *Mirror) Begin(number int32, now int64) int64 {
	m.replay.Begin(number, 0, Never, now)
	return m.partitions[number].firstLive
}

// Read takes a partition's next record.
func (m *Mirror) Read(record *kgo.Record, now int64) error {
	placed, mapped, err := m.translate(record)
	if placed == nil {
		return err
	}
	if err := m.replay.Read(now, placed); err != nil {
		return err
	}
	p, held := m.partitions[record.Partition], m.replay.topic.trackers[record.Partition].held
	if r := Parse(&held.state.Checkpoint, placed); mapped && p.settling.Settles(r.Key()) || p.below.Has(record.Offset) {
		held.settle(placed.Offset)
	}
	if KindOf(m.topicID, record) == MirroredRecord && held.state.Controls.LastFilter == placed.Offset+1 {
		p.lastFilter = placed.Offset + 1
	}
	return nil
}

// Scan is [Replay.Scan].
func (m *Mirror) Scan(record *kgo.Record) error {
	placed, _, err := m.translate(record)
	if placed == nil {
		return err
	}
	return m.replay.Scan(placed)
}

// translate returns a record as if its position were its offset, and all that names an
// offset had been written to the mirror. That is nil for a record that has no part to play.
func (m *Mirror) translate(record *kgo.Record) (placed *kgo.Record, mapped bool, err error) {
	p := m.partitions[record.Partition]
	if KindOf(m.topicID, record) == OwnCopy || p.doubled.Has(record.Offset) {
		return nil, false, nil
	}
	placed = new(*record)
	position, match := p.position(record.Offset)
	attributes := kgo.RecordAttrsOpts{TimestampType: record.Attrs.TimestampType()}
	switch {
	case match != nil:
		attributes = kgo.RecordAttrsOpts{Codec: match.Codec, TimestampType: int8(intOf(match.Stamped))}
	case !p.inherited.Has(record.Offset) && !m.replay.topic.ProducerTimestamps:
		attributes.TimestampType = 1
	}
	placed.Offset, placed.Attrs = position, kgo.NewRecordAttrs(attributes)

	writtenTo, provenance, bound := boundTo(record)
	if _, isControl := controlTopic(record); isControl {
		placed, err = m.translateControl(placed, writtenTo)
		return placed, match != nil, err
	}
	if !bound || writtenTo != p.id() {
		return placed, match != nil, nil
	}
	// What such a copy replaces stays pending, so the relay will do the same work again.
	if record.Offset >= p.tailFrom && provenance.Replaces >= p.redoFrom || provenance.KeyTime == voidTime && !p.trusted {
		return nil, false, nil
	}
	if provenance.Replaces >= p.end() {
		provenance.Replaces = NoOffset
	}
	if provenance.Replaces = p.moved(provenance.Replaces); provenance.Replaces >= position {
		provenance.Replaces = NoOffset
	}
	provenance.Origin, provenance.Source = min(p.moved(provenance.Origin), position), p.moved(provenance.Source)
	if provenance.Filtered > 0 {
		provenance.Filtered = min(p.moved(provenance.Filtered-1)+1, position)
	}
	if moved := &provenance.Moved; *moved != (Rank{}) && 0 <= moved.Partition && int(moved.Partition) < len(m.partitions) {
		other := m.partitions[moved.Partition]
		moved.Origin = other.moved(min(moved.Origin, other.end()-1))
	}
	placed.Headers = slices.Clone(record.Headers)
	placed.Headers[copyHeaderIn(record)].Value = appendCopyHeader(nil, m.topicID, record.Partition, provenance)
	return placed, match != nil, nil
}

// translateControl keeps the commands and arrivals of the source, and the mirror's own commands.
func (m *Mirror) translateControl(placed *kgo.Record, writtenTo [16]byte) (*kgo.Record, error) {
	p, own := m.partitions[placed.Partition], writtenTo == m.topicID
	if !own && (writtenTo != p.id() || !p.trusted) {
		return nil, nil
	}
	r := parseBy(header.LatestRules, writtenTo, placed)
	var rewritten *kgo.Record
	if a, ok := parseArrival(placed, &r); ok && !own {
		a.First, a.Last = p.moved(a.First), p.moved(a.Last)
		rewritten = controlRecord(placed.Topic, m.topicID, placed.Partition, a.value())
	} else if c, ok, err := ParseCommand(placed, &r); ok {
		for i := range c.Conditions {
			switch condition := &c.Conditions[i]; {
			case condition.Field != BySource:
			case own || condition.Number >= p.end():
				return nil, nil // which record it means is not known
			default:
				condition.Number = p.moved(condition.Number)
			}
		}
		rewritten = c.Record(placed.Topic, m.topicID, placed.Partition)
	} else {
		return nil, err
	}
	placed.Value, placed.Headers = rewritten.Value, rewritten.Headers
	return placed, nil
}

// pending returns a record as a replay leaves it, or nil if it is not pending.
func (m *Mirror) pending(record *kgo.Record, now int64) (*kgo.Record, ParsedRecord) {
	placed, _, _ := m.translate(record) // Read has met any error
	if placed == nil || !m.replay.Pending(record.Partition).Has(placed.Offset) {
		return nil, ParsedRecord{}
	}
	var filtered int64
	if p := m.partitions[record.Partition]; p.direct.Has(record.Offset) {
		filtered = p.lastFilter // a command at the source was not meant for it
	}
	r, verdict, _ := m.replay.applyFrom(filtered, placed, now)
	if verdict == Cancelled {
		return nil, ParsedRecord{}
	}
	return placed, r
}

// Count returns a record's due time if it is pending. All of a partition's records must
// be counted before the first is copied.
func (m *Mirror) Count(record *kgo.Record, now int64) (due int64, pending bool) {
	placed, r := m.pending(record, now)
	if placed == nil {
		return 0, false
	}
	m.partitions[record.Partition].origins.Add(r.Origin + 1)
	due, _ = m.replay.topic.trackers[record.Partition].held.timeFor(&r, now)
	return cmp.Or(r.Due, due), true
}

// Copy returns the copy that stands for a record after the adoption, or nil if it is not pending.
func (m *Mirror) Copy(record *kgo.Record, now int64) *kgo.Record {
	placed, r := m.pending(record, now)
	if placed == nil {
		return nil
	}
	// The origins keep their order, and lie below all that is written from now on.
	r.Origin = m.partitions[record.Partition].origins.CountBelow(r.Origin + 1)
	r.Source, r.Filtered, r.Moved = record.Offset, 0, Rank{}
	held := m.replay.topic.trackers[record.Partition].held
	b := &planner{Batch: held.newBatch(now), validator: acceptAll{}, record: *placed}
	b.carryOne(&r, record.Offset, Carry, 0)
	return b.Writes[0].Record
}

type acceptAll struct{}

func (acceptAll) Validate(Kind, *kgo.Record) *Rejection { return nil }

// Checkpoint returns the one that a partition goes on from, once all that was pending
// below floor has been copied. The caller gives it its lineage, epoch and last append.
func (m *Mirror) Checkpoint(number int32, floor int64) offsets.Checkpoint {
	c, controls := offsets.Begin(m.topicID, 0, floor, floor), m.replay.Controls(number)
	if p := m.partitions[number]; p.backup.Group == "" && controls.LastPause == 0 && controls.LastRate == 0 {
		controls = m.partitions[0].backup.Checkpoint.Controls // as a new partition does
	}
	c.Floor = floor
	c.Controls = offsets.Controls{Through: floor, Applied: floor, LastPause: floor, PausedUntil: controls.PausedUntil, LastRate: floor, Rate: controls.Rate}
	// What producers write from the floor on is later than the source's last records.
	if matches := m.partitions[number].matches; len(matches) > 0 && matches[len(matches)-1].Stamped {
		c.Scanned = matches[len(matches)-1].lastMs
	}
	return c
}
