package partition

import (
	"cmp"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/wheel"
)

// A backlog can be larger than the disk. Reading then goes on, so that cancels and
// copies have their effect, but records that do not fit are evicted: they stay
// pending, and only Kafka has their payload. Nothing leaves past the first of them.
// When its turn is near, a reload reads the partition again for as many of the
// first ones as fit. So such a backlog keeps its order and every other promise.

// evicted is the pending records that the wheel lacks.
type evicted struct {
	Offsets *offsets.Set
	From    wheel.Key // at or before all their keys
	Bytes   int64     // an estimate
	Order   keyOrder
	// KeepThrough is the last key that is worth room in the wheel.
	KeepThrough wheel.Key
	sample      keySample // not saved, as each reload takes a new one
}

// keyOrder tells whether some records' keys rise with their offsets, as they do where
// all have one delay or one due time. A reload of those can stop when the room is full.
type keyOrder struct {
	Mixed bool
	Last  wheel.Key
}

func (o *keyOrder) add(key wheel.Key) {
	o.Mixed, o.Last = o.Mixed || key.ID < o.Last.ID || key.Compare(o.Last) < 0, key
}

var lastKey = wheel.Key{Due: math.MaxInt64}

func noneEvicted() evicted {
	return evicted{Offsets: new(offsets.Set), From: lastKey, KeepThrough: lastKey}
}

// reload is a second reading of the partition, for evicted records.
type reload struct {
	session       uint64 // 0 between reloads
	position, end int64
	// toCarry means that the oldest records are wanted, and not the first to leave.
	toCarry bool
	// from and bytes describe the records that it leaves evicted.
	from      wheel.Key
	bytes     int64
	allowance int64 // of bytes that it may yet take back
	backoff   backoff
	waited    bool
}

// maxReserve bounds the part of the disk that large partitions leave alone.
const maxReserve = 256 << 20

// room returns how many more bytes the partition may put in its wheel. The last
// part of the disk is for partitions that hold little, so that one large backlog
// does not make the others wait.
func (p *Partition) room() int64 {
	free := p.store.wheels.Room()
	if free > 2*maxReserve {
		return free - maxReserve
	}
	reserve := min(max(free+p.store.bytes(), 0)/4, maxReserve)
	share := (min(max(free, 0), reserve) + p.store.marginBytes) / int64(len(p.store.partitions))
	p.store.largestRoom = max(p.store.largestRoom, free-reserve)
	return max(free-reserve, share-p.wheel.Bytes())
}

func (p *Partition) keepOrEvict(record *kgo.Record, key wheel.Key, room *int64, now int64) {
	e := &p.state.Evicted
	if *room > 0 && (e.Offsets.Len() == 0 || key.Compare(e.KeepThrough) <= 0) {
		*room -= p.addToWheel(record, key, now)
		return
	}
	p.evict(key, footprint(record))
}

// evict notes that a pending record is not in the wheel.
func (p *Partition) evict(key wheel.Key, size int64) {
	e := &p.state.Evicted
	if e.Offsets.Len() == 0 {
		*e = noneEvicted()
	}
	e.Offsets.Add(key.ID)
	e.From, e.Bytes = minKey(e.From, key), e.Bytes+size
	e.Order.add(key)
	if key.Due == offsets.Timeless && p.inFlight != nil {
		e.Order.Mixed = true // that may not be its true key
	}
	e.sample.add(key, size)
	p.reload.from, p.reload.bytes = minKey(p.reload.from, key), p.reload.bytes+size
}

// evictAll empties the wheel, to make room for records that are wanted sooner.
func (p *Partition) evictAll() {
	s := &p.state
	if key, ok := p.wheel.Head(); ok {
		s.Evicted.From = minKey(s.Evicted.From, key)
	}
	s.Evicted.Offsets, s.Evicted.Bytes = s.Pending.Clone(), s.Evicted.Bytes+p.wheel.Bytes()
	s.Evicted.Order.Mixed = true
	p.wheel.Drop()
	p.wheel = p.store.wheels.NewWheel(p.isLive)
	s.WheelID = p.wheel.ID()
	p.store.wheels.Changed()
}

func minKey(a, b wheel.Key) wheel.Key {
	if b.Compare(a) < 0 {
		return b
	}
	return a
}

// considerReload starts a reload if evicted records are wanted, or all fit again.
func (p *Partition) considerReload(now int64) {
	const leadMs, reclaimMs = 5000, 1000
	e, r := &p.state.Evicted, &p.reload
	if r.session != 0 {
		p.Reload(nil, now) // cancels may have settled all that it was waiting for
	}
	if e.Offsets.Len() == 0 || r.session != 0 || r.backoff.covers(now) || !p.Ready() || p.Rescuing() || p.carrying.need != "" {
		return
	}
	room := p.room()
	share := room * 3 / 4 / max(p.store.evicting(), 1)
	r.allowance = math.MaxInt64
	inWheel, holds := p.wheel.Head()
	blocked := e.From.Due <= now+leadMs && (!holds || e.From.Compare(inWheel) < 0)
	oldest, _ := e.Offsets.First()
	toCarry := oldest < p.carrying.evictedBelow
	first, _ := p.state.Pending.First()
	switch {
	case oldest < p.logStart:
		return // it is lost, as the next look at the log's start will say
	case room >= e.Bytes+e.Bytes/4:
		e.KeepThrough, toCarry = lastKey, false
	case !blocked && !toCarry:
		return
	case p.wheel.Bytes() > max(2*room, p.store.marginBytes) && first >= p.logStart: // or the wheel holds all that is left
		p.evictAll()
		r.backoff = backoff{now, now + reclaimMs} // for the disk to give the space back
		return
	case toCarry:
	case !e.Order.Mixed:
		e.KeepThrough, r.allowance = e.Order.Last, share
	case !r.waited && room < p.store.largestRoom/2:
		// This reload reads the whole backlog, so it is worth waiting for the last one's space.
		r.backoff, r.waited = backoff{now, now + reclaimMs}, true
		return
	default:
		e.KeepThrough = e.sample.keyAfter(share, e.Offsets)
	}
	*r = reload{session: p.store.tick(), position: oldest, end: p.state.Position, toCarry: toCarry, from: lastKey, allowance: r.allowance}
	if toCarry {
		r.end = p.carrying.evictedBelow
	} else if e.Order.Mixed {
		e.sample = keySample{}
	}
}

// Reloading returns a number that changes with each reload and is 0 between them,
// and the offset from which [Partition.Reload] needs the partition's records.
func (p *Partition) Reloading() (session uint64, from int64) {
	return p.reload.session, max(p.reload.position, p.logStart)
}

// Reload takes the next records of the second reading, as for [Partition.Ingest].
func (p *Partition) Reload(records []*kgo.Record, now int64) {
	e, r := &p.state.Evicted, &p.reload
	room := min(p.room(), r.allowance)
	for _, record := range records {
		if r.session == 0 || record.Offset < r.position {
			continue
		}
		if record.Offset < r.end && record.LeaderEpoch > p.state.Epoch {
			// Kafka has truncated the log, and this is not the record that was evicted.
			*r = reload{backoff: backoffFor(now, rejectionBackoffMs)}
			break
		}
		if r.position = record.Offset + 1; record.Offset < r.end && e.Offsets.Has(record.Offset) {
			p.reloadOne(record, &room, now)
		}
		if r.toCarry && room <= 0 && r.session != 0 {
			p.finishReload()
		}
	}
	if next, more := e.Offsets.Next(r.position); r.session != 0 && (!more || next >= r.end) {
		p.finishReload()
	}
	p.store.wheels.Changed()
}

func (p *Partition) reloadOne(record *kgo.Record, room *int64, now int64) {
	e, r := &p.state.Evicted, &p.reload
	parsed := Parse(&p.state.Checkpoint, record)
	if p.state.Checkpoint.Settles(parsed.Key()) { // by another owner
		p.settle(record.Offset)
		return
	}
	key, size := p.wheelKey(parsed.Key()), footprint(record)
	if !r.toCarry && e.Order.Mixed {
		e.sample.add(key, size)
	}
	// The very first record is kept whatever the room, so that there is progress.
	if r.toCarry || key.Compare(e.From) <= 0 || *room > 0 && key.Compare(e.KeepThrough) <= 0 {
		e.Offsets.Remove(record.Offset)
		e.Bytes -= size
		*room, r.allowance = *room-p.addToWheel(record, key, now), r.allowance-size
		return
	}
	r.from, r.bytes = minKey(r.from, key), r.bytes+size
	if !e.Order.Mixed { // the rest come after this one
		r.bytes = e.Bytes
		p.finishReload()
	}
}

func (p *Partition) finishReload() {
	e, r := &p.state.Evicted, &p.reload
	if r.session = 0; r.toCarry {
		p.carrying = carrying{} // so that the next round starts at once
	} else {
		e.From, e.Bytes = r.from, r.bytes
	}
}

// keySample is the key of about every strideBytes-th byte of some records.
type keySample struct {
	keys                   []wheel.Key
	strideBytes, owedBytes int64
}

func (s *keySample) add(key wheel.Key, size int64) {
	const maxKeys = 2048
	s.strideBytes = cmp.Or(s.strideBytes, size, 1)
	for s.owedBytes += size; s.owedBytes >= s.strideBytes; s.owedBytes -= s.strideBytes {
		if s.keys = append(s.keys, key); len(s.keys) == maxKeys {
			s.keys, s.strideBytes = everyOther(s.keys), 2*s.strideBytes
		}
	}
}

// keyAfter returns the key up to which the records among offsets take about this
// many bytes.
func (s *keySample) keyAfter(bytes int64, among *offsets.Set) wheel.Key {
	keys := slices.DeleteFunc(slices.Clone(s.keys), func(key wheel.Key) bool { return !among.Has(key.ID) })
	slices.SortFunc(keys, wheel.Key.Compare)
	if at := max(bytes, 0) / max(s.strideBytes, 1); at < int64(len(keys)) {
		return keys[at]
	}
	return lastKey
}

// everyOther keeps a list's first element, its third, and so on.
func everyOther[T any](list []T) []T {
	kept := (len(list) + 1) / 2
	for i := range kept {
		list[i] = list[2*i]
	}
	return list[:kept]
}
