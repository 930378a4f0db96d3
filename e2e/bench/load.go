package main

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
)

const (
	keyBytes   = 16
	valueBytes = 200
)

// load is a series of records. All about a record follows from its number, so
// a consumer can check millions of them without a copy of any.
type load struct {
	seed       uint64
	count      int
	valueBytes int
	withIDs    bool
	asJSON     bool // the values are JSON of the usual size, and not random
	dueMs      func(n int) int64
	// sendAt is nil if the records are all sent at once.
	sendAt func(n int) time.Time
}

// scattered returns records that are due at random within span of first.
func scattered(count int, first time.Time, span time.Duration) *load {
	l := &load{seed: rand.Uint64(), count: count, valueBytes: valueBytes}
	firstMs, spanMs := first.UnixMilli(), uint64(max(span.Milliseconds(), 1))
	l.dueMs = func(n int) int64 { return firstMs + int64(mix(l.hash(n))%spanMs) }
	return l
}

// spaced returns records that are due one after another, gap apart.
func spaced(count int, first time.Time, gap time.Duration) *load {
	l := scattered(count, first, 0)
	l.dueMs = func(n int) int64 { return first.Add(time.Duration(n) * gap).UnixMilli() }
	return l
}

// trickle is a steady flow of records, each with a random delay.
type trickle struct {
	PerSecond int           `json:"per_second"`
	Lasts     time.Duration `json:"lasts_ns"`
	MinDelay  time.Duration `json:"min_delay_ns"`
	MaxDelay  time.Duration `json:"max_delay_ns"`
}

func (t trickle) from(start time.Time) *load {
	l := scattered(int(t.Lasts.Seconds()*float64(t.PerSecond)), start.Add(t.MinDelay), t.MaxDelay-t.MinDelay)
	gap, dueIfFirst := time.Second/time.Duration(t.PerSecond), l.dueMs
	l.sendAt = func(n int) time.Time { return start.Add(time.Duration(n) * gap) }
	l.dueMs = func(n int) int64 { return dueIfFirst(n) + (time.Duration(n) * gap).Milliseconds() }
	return l
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

const goldenGamma = 0x9e3779b97f4a7c15

func (l *load) hash(n int) uint64 { return mix(l.seed + uint64(n)*goldenGamma) }

func (l *load) due(n int) time.Time { return time.UnixMilli(l.dueMs(n)) }

// appendKey puts the number first. Redis orders members of one score by their
// bytes, and is much faster if that is the order in which they were written.
func (l *load) appendKey(dst []byte, n int) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, uint64(n)), l.hash(n))
}

// number returns which of this load's records has that key, if any.
func (l *load) number(key []byte) (n int, ok bool) {
	if len(key) != keyBytes {
		return 0, false
	}
	n = int(binary.BigEndian.Uint64(key))
	return n, n >= 0 && n < l.count && binary.BigEndian.Uint64(key[8:]) == l.hash(n)
}

// appendValue appends JSON, or else bytes that no codec can compress.
func (l *load) appendValue(dst []byte, n int) []byte {
	if l.asJSON {
		return appendJSON(dst, l.hash(n))
	}
	end := len(dst) + l.valueBytes
	dst = slices.Grow(dst, l.valueBytes+8)
	for state := l.hash(n); len(dst) < end; {
		state += goldenGamma
		dst = binary.LittleEndian.AppendUint64(dst, mix(state))
	}
	return dst[:end]
}

// record returns record n as it goes to a delay topic.
func (l *load) record(n int) *kgo.Record {
	const headerRoom = 64
	data := l.appendValue(l.appendKey(make([]byte, 0, keyBytes+l.valueBytes+headerRoom), n), n)
	record := &kgo.Record{Key: data[:keyBytes], Value: data[keyBytes:]}
	due := strconv.AppendInt(data[len(data):], l.dueMs(n), 10)
	record.Headers = []kgo.RecordHeader{{Key: header.NameDeliverAt, Value: due}}
	if l.withIDs {
		// Like a UUID: long, and in no order.
		id := hex.AppendEncode(hex.AppendEncode(due[len(due):], record.Key[8:]), record.Key[:8])
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header.NameID, Value: id})
	}
	return record
}

// bytes is the size of all the records' keys, values and headers.
func (l *load) bytes() int64 {
	record := l.record(0)
	size := len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return int64(size) * int64(l.count)
}

// queue is a system under test, as its producers and its consumer see it.
type queue interface {
	// put writes the records from one number up to another, and waits for that.
	put(ctx context.Context, l *load, from, to int) error
	// hold waits until exactly that many records are pending.
	hold(ctx context.Context, count int) error
	// expect has the consumer look out for a load's records.
	expect(l *load) (*audit, error)
	// verify waits for all that is expected, and checks that nothing else came.
	verify(ctx context.Context) error
}

// send writes a whole load, at its own pace if it has one.
func send(ctx context.Context, q queue, l *load) error {
	if l.sendAt == nil {
		return q.put(ctx, l, 0, l.count)
	}
	const batchEvery = 10 * time.Millisecond
	for from := 0; from < l.count; {
		if err := sleepUntil(ctx, l.sendAt(from).Add(batchEvery)); err != nil {
			return err
		}
		to := from
		for now := time.Now(); to < l.count && !l.sendAt(to).After(now); {
			to++
		}
		if err := q.put(ctx, l, from, to); err != nil {
			return err
		}
		from = to
	}
	return nil
}

func sleepUntil(ctx context.Context, at time.Time) error {
	select {
	case <-time.After(time.Until(at)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func sleep(ctx context.Context, d time.Duration) error { return sleepUntil(ctx, time.Now().Add(d)) }
