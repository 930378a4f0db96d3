package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"
)

// distant is how far ahead a record is due that [Ledger.Wait] does not wait for.
const distant = time.Hour

// LedgerOptions say what a ledger covers. Nobody else may write to its topics.
type LedgerOptions struct {
	DelayTopic, Target string
	// Group, if set, has the ledger watch that group's commits for one that
	// passes a pending record. It then reads the delay topic too, for copies.
	Group string
	// ValueBytes is the size of each value: 100 by default, and at least 8.
	ValueBytes int
}

// Ledger sends numbered records to a delay topic, as a [Load] or as stories (see
// [Ledger.Tell]), and notes what a read_committed consumer of the target gets. It
// needs about 200 bytes a record. Its methods are safe for concurrent use.
type Ledger struct {
	kafka          *Kafka
	options        LedgerOptions
	target, copies *Follower
	stopSampling   context.CancelFunc
	sampling       sync.WaitGroup

	mu       sync.Mutex
	book     book
	awaited  int // records that are not distant and have not arrived
	untold   int // stories whose last step Kafka has not answered
	storyErr error
	expected []byte
}

// NewLedger starts reading the target. The delay topic must exist.
func (k *Kafka) NewLedger(options LedgerOptions) (*Ledger, error) {
	options.ValueBytes = max(cmp.Or(options.ValueBytes, 100), 8)
	ctx, cancel := context.WithCancel(context.Background())
	l := &Ledger{kafka: k, options: options, stopSampling: cancel, book: book{commits: map[int32][]sighting{}}}
	var err error
	if l.target, err = k.Follow(options.Target, l.noteArrival); err == nil && options.Group != "" {
		l.copies, err = k.Follow(options.DelayTopic, l.noteLocation)
		l.sampling.Go(func() { l.sampleCommits(ctx) })
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Load is a run of records, spread in turn over the delay topic's partitions.
type Load struct {
	Records int
	// Each is due between MinDelay and MaxDelay after it is sent, at random.
	MinDelay, MaxDelay time.Duration
	// PerSecond limits how fast they are sent. By default nothing does.
	PerSecond float64
	// Headers, if set, returns further headers for the load's i-th record.
	Headers func(i int) []kgo.RecordHeader
}

// Send returns once Kafka has acknowledged the whole load or, if ctx ends
// first, all that was sent of it. The latter is no error.
func (l *Ledger) Send(ctx context.Context, load Load) error {
	var ends []int64
	if err := Poll(ctx, func() (err error) {
		ends, err = l.kafka.Ends(ctx, l.options.DelayTopic)
		return err
	}); err != nil {
		return err
	}
	var (
		unanswered sync.WaitGroup
		failure    error
		limiter    = rate.NewLimiter(rate.Limit(load.PerSecond), 1+int(load.PerSecond/50))
		random     = rand.New(rand.NewPCG(uint64(load.Records), uint64(load.MaxDelay)))
	)
	for i := 0; i < load.Records && ctx.Err() == nil; i++ {
		if load.PerSecond > 0 && limiter.Wait(ctx) != nil {
			break
		}
		delay := load.MinDelay + time.Duration(random.Int64N(int64(max(load.MaxDelay-load.MinDelay, 0))+1))
		number := l.enter(false, Step{Kind: At, Delay: delay})
		var headers []kgo.RecordHeader
		if load.Headers != nil {
			headers = load.Headers(i)
		}
		unanswered.Add(1)
		l.send(number, int32(number%len(ends)), headers, func(err error) {
			failure = cmp.Or(failure, err)
			unanswered.Done()
		})
	}
	unanswered.Wait()
	return failure
}

// enter adds a story's steps to the book, and returns the number of the first.
func (l *Ledger) enter(hasID bool, steps ...Step) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := len(l.book.entries)
	for i, step := range steps {
		e := entry{kind: step.Kind, delayMs: step.Delay.Milliseconds(), first: int32(first), hasID: hasID}
		if i+1 < len(steps) {
			e.next = int32(first + i + 1)
		}
		if e.awaited = e.arrivesOnce() && step.Delay < distant; e.awaited {
			l.awaited++
		}
		l.book.entries = append(l.book.entries, e)
	}
	return first
}

// send produces an entry's record. answered is called with the ledger's lock held.
func (l *Ledger) send(number int, partition int32, more []kgo.RecordHeader, answered func(error)) {
	l.mu.Lock()
	l.book.entries[number].sentMs, l.book.entries[number].ownHeaders = time.Now().UnixMilli(), len(more) > 0
	e := l.book.entries[number]
	l.mu.Unlock()
	record := &kgo.Record{
		Topic: l.options.DelayTopic, Partition: partition, Headers: append(e.headers(), more...),
		Key: strconv.AppendInt(nil, int64(number), 10), Value: l.value(make([]byte, 0, l.options.ValueBytes+8), number),
	}
	// A record that was abandoned halfway would be neither sent nor unsent.
	l.kafka.Client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil {
			e := &l.book.entries[number]
			e.written, e.ackedMs = place{record.Partition, record.Offset}, time.Now().UnixMilli()
		}
		answered(err)
	})
}

// id returns the record's delay-id, or "".
func (e *entry) id() string {
	if !e.hasID {
		return ""
	}
	return "story-" + strconv.Itoa(int(e.first))
}

func (e *entry) headers() (headers []kgo.RecordHeader) {
	add := func(name, value string) { headers = append(headers, kgo.RecordHeader{Key: name, Value: []byte(value)}) }
	switch delay := time.Duration(e.delayMs) * time.Millisecond; e.kind {
	case At:
		add("deliver-at", strconv.FormatInt(e.dueMs(), 10))
	case After:
		add("deliver-after", delay.String())
	case Repeat:
		add("delay-repeat", delay.String())
	case Cancel:
		add("delay-cancel", e.id())
	}
	if e.hasID && e.kind != Cancel {
		add("delay-id", e.id())
	}
	return headers
}

// value fills buffer with the bytes of a record, which do not compress.
func (l *Ledger) value(buffer []byte, number int) []byte {
	var random rand.PCG
	random.Seed(uint64(number), 0)
	for buffer = buffer[:0]; len(buffer) < l.options.ValueBytes; {
		buffer = binary.LittleEndian.AppendUint64(buffer, random.Uint64())
	}
	return buffer[:l.options.ValueBytes]
}

// number returns which record this is, or -1 if it is none that was sent.
func (l *Ledger) number(record *kgo.Record) int {
	number, err := strconv.Atoi(string(record.Key))
	if err != nil || number < 0 || number >= len(l.book.entries) {
		return -1
	}
	return number
}

func (l *Ledger) noteArrival(record *kgo.Record, seen time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	got := arrival{number: l.number(record), partition: record.Partition, stampMs: record.Timestamp.UnixMilli(), seenMs: seen.UnixMilli()}
	if got.number >= 0 {
		entry := &l.book.entries[got.number]
		l.expected = l.value(l.expected, got.number)
		got.sentMs, got.dueMs = timeIn(record, "delay-sent"), timeIn(record, "delay-due")
		got.source = parseSource(Header(record, "delay-source"), l.options.DelayTopic)
		got.intact = bytes.Equal(record.Value, l.expected) && (entry.ownHeaders || Header(record, "delay-source-id") == entry.id())
		if entry.awaited {
			entry.awaited = false
			l.awaited--
		}
	}
	l.book.arrivals = append(l.book.arrivals, got)
}

// timeIn returns a header's time in Unix milliseconds, or 0 if it holds none.
func timeIn(record *kgo.Record, name string) int64 {
	at, err := time.Parse(time.RFC3339, Header(record, name))
	if err != nil {
		return 0
	}
	return at.UnixMilli()
}

// parseSource reads TOPIC/PARTITION/OFFSET. It gives partition -1 for anything else.
func parseSource(source, topic string) place {
	rest, inTopic := strings.CutPrefix(source, topic+"/")
	partitionText, offsetText, _ := strings.Cut(rest, "/")
	partition, partitionErr := strconv.ParseInt(partitionText, 10, 32)
	offset, offsetErr := strconv.ParseInt(offsetText, 10, 64)
	if !inTopic || partitionErr != nil || offsetErr != nil {
		return place{partition: -1}
	}
	return place{int32(partition), offset}
}

func (l *Ledger) noteLocation(record *kgo.Record, _ time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if number := l.number(record); number >= 0 {
		l.book.locations = append(l.book.locations, location{number, place{record.Partition, record.Offset}, record.Timestamp.UnixMilli()})
	}
}

func (l *Ledger) sampleCommits(ctx context.Context) {
	for limiter := rate.NewLimiter(10, 1); limiter.Wait(ctx) == nil; {
		commits, _ := l.kafka.Commits(ctx, l.options.Group, l.options.DelayTopic) // a failure is one sample fewer
		l.mu.Lock()
		for partition, commit := range commits {
			seen := l.book.commits[partition]
			if len(seen) == 0 || commit.At > seen[len(seen)-1].offset {
				l.book.commits[partition] = append(seen, sighting{commit.At, time.Now().UnixMilli()})
			}
		}
		l.mu.Unlock()
	}
}

// Progress returns how many records have been sent, and how many arrivals seen.
func (l *Ledger) Progress() (sent, arrived int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.book.entries), len(l.book.arrivals)
}

// Wait waits until every record with a delay under an hour has arrived, and
// then until the target has been read to its end, where any repeat would be.
func (l *Ledger) Wait(ctx context.Context) error {
	err := Poll(ctx, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.awaited > 0 {
			return fmt.Errorf("%d of %d records have not reached %s", l.awaited, len(l.book.entries), l.options.Target)
		}
		return nil
	})
	if err == nil && l.copies != nil {
		err = l.copies.CatchUp(ctx)
	}
	if err != nil {
		return err
	}
	return l.target.CatchUp(ctx)
}

// Audit checks all that has arrived against all that was sent. Call it after
// Wait, or with stories after Finish: a record that is due and still on its way
// counts as lost.
func (l *Ledger) Audit() Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.book.audit(time.Now().UnixMilli())
}

// Close stops the ledger's consumers.
func (l *Ledger) Close() {
	l.stopSampling()
	l.sampling.Wait()
	for _, follower := range []*Follower{l.target, l.copies} {
		if follower != nil {
			follower.Close()
		}
	}
}
