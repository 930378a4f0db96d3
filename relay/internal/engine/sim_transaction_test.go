package engine_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// flight is a relay's transaction. The whole world goes on between its writing, its
// offset commit, its end, and the news of that.
type flight struct {
	*engine.Transact
	txn          *transaction
	relay, group int
	moment       int
	// clock is the time that the engine planned it at, and at is the true one.
	clock, at int64
	parts     []*part
	produced  []kafka.Produced
	bytes     int64
}

// part is one batch, with its own copy of what the judge will need.
type part struct {
	log    *log
	writes []partition.Write
	commit commit
	next   offsets.Checkpoint
}

// batchBytes is what a slow target takes with one acknowledgement.
const batchBytes = 2000

// quota is Kafka's: it allows a burst, and then delays a client by as much as it is over.
type quota struct {
	bytesPerSecond int64 // 0 for no limit
	paidAt         int64 // when what has been sent is paid for
}

// charge returns how long these bytes wait to be sent, and the delay that follows them.
func (q *quota) charge(now, bytes int64) (waitMs, throttleMs int64) {
	const windowMs = 10_000
	if q.bytesPerSecond == 0 {
		return 0, 0
	}
	q.paidAt = max(q.paidAt, now-windowMs) + bytes*1000/q.bytesPerSecond
	waitMs = max(0, q.paidAt-min(bytes, batchBytes)*1000/q.bytesPerSecond-now)
	return waitMs, max(0, q.paidAt-now-waitMs)
}

func span(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

func (r *relay) transact(request *engine.Transact) {
	w := r.w
	f := &flight{Transact: request, relay: r.number, group: r.group, moment: w.next(), clock: r.clock(), at: w.now}
	f.txn = &transaction{open: true, flight: f}
	for _, planned := range request.Parts {
		f.parts = append(f.parts, &part{log: w.kafka.logs[planned.Partition], writes: cloneWrites(planned.Writes)})
		w.logf("relay %d plans for p%d at %d: %+v", r.number, planned.Partition, r.clock()-epochMs, planned.Next)
		w.judgePlan(r, planned)
		for _, write := range planned.Writes {
			f.clock = min(f.clock, write.Record.Timestamp.UnixMilli())
			if w.tell != nil {
				w.logf("    kind %d %s of offset %d, #%.4q", write.Kind, write.Reason, write.Source, write.Record.Value)
			}
		}
	}
	if r.flights = append(r.flights, f); len(r.flights) > 1 {
		w.seen["overlap"]++
	}
	if len(r.flights) > kafka.ProducerCount {
		w.failf("relay %d has more transactions than producers", r.number)
	}
	w.activity++

	tookMs, throttleMs := w.time(f)
	if timedOut := slices.ContainsFunc(f.produced, func(p kafka.Produced) bool { return p.Err != nil }); timedOut {
		w.seen["timeout"]++
		r.phase(f, tookMs, func() { r.abort(f, kafka.ErrNotAcknowledged, true) })
		return
	}
	r.phase(f, tookMs, func() {
		if throttleMs > 0 {
			w.seen["throttled"]++
			r.handle(&engine.Throttled{Delay: span(throttleMs), Producer: true})
		}
		r.write(f)
	})
}

// time works out when each partition acknowledges, or that it does not in time.
func (w *world) time(f *flight) (tookMs, throttleMs int64) {
	c, timeoutMs := &w.conditions, w.settings.TransactionTimeout.Milliseconds()
	var bytes []int64
	for _, p := range f.parts {
		for _, write := range p.writes {
			at := f.producedAt(write)
			if at == len(bytes) {
				bytes = append(bytes, 0)
			}
			bytes[at] += int64(partition.SizeOf(write.Record))
			f.bytes += int64(partition.SizeOf(write.Record))
		}
	}
	waitMs, throttleMs := c.quota.charge(w.now, f.bytes)
	tookMs = c.latencyMs
	for i := range f.produced {
		to, ackMs := &f.produced[i], c.latencyMs
		if to.Topic == mainTarget {
			ackMs += c.ackMs[to.Partition]
		}
		lastMs := waitMs + ackMs*((bytes[i]+batchBytes-1)/batchBytes)
		switch to.FirstAck, to.LastAck = span(ackMs), span(lastMs); {
		case c.deadBrokers[to.Partition] || c.stateOf(to.Topic) == leaderless || span(ackMs) > f.Stall:
			to.FirstAck, to.LastAck, to.Err, lastMs = 0, 0, kafka.ErrNotAcknowledged, f.Stall.Milliseconds()
		case lastMs > timeoutMs:
			to.LastAck, to.Err, lastMs = span(timeoutMs), kafka.ErrNotAcknowledged, timeoutMs
		}
		tookMs = max(tookMs, lastMs)
	}
	return tookMs, throttleMs
}

func (f *flight) producedAt(write partition.Write) int {
	at := slices.IndexFunc(f.produced, func(p kafka.Produced) bool { return p.TopicPartition == write.To() })
	if at < 0 {
		at, f.produced = len(f.produced), append(f.produced, kafka.Produced{TopicPartition: write.To()})
	}
	return at
}

// phase is a transaction's next step, unless a mishap comes instead.
func (r *relay) phase(f *flight, ms int64, next func()) {
	w := r.w
	r.later(ms, func() {
		switch mishap := !w.calm && w.oneIn(12); {
		case mishap && w.oneIn(2):
			r.abort(f, kerr.InvalidProducerEpoch, w.oneIn(2))
		case mishap:
			w.logf("relay %d does not learn the outcome", r.number)
			w.seen["unknown outcome"]++
			w.kafka.loose = append(w.kafka.loose, f.txn)
			r.ended(f, kafka.Outcome{Result: kafka.Unknown, Err: kerr.RequestTimedOut, ProducerLost: true})
		default:
			next()
		}
	}).flight = f
}

func (r *relay) write(f *flight) {
	w := r.w
	for i, part := range f.parts {
		for _, write := range part.writes {
			if err := w.refusal(write); err != nil {
				r.refuse(f, write, err)
				return
			}
			if write.Kind == partition.Append {
				o := w.orderOf(write.Record)
				w.race(part.log, o)
				w.append(part.log, entry{Record: write.Record, txn: f.txn, order: o})
				f.Parts[i].Appended(&write)
				w.logf("relay %d appends p%d@%d", r.number, part.log.number, write.Record.Offset)
			}
		}
	}
	r.phase(f, w.conditions.latencyMs, func() { r.commitOffsets(f) })
}

func (w *world) refusal(write partition.Write) error {
	o := w.orderOf(write.Record)
	noAlternative := write.Kind == partition.DeadLetter || o == nil
	switch state := w.conditions.stateOf(write.Record.Topic); {
	case state == missing:
		return kerr.UnknownTopicOrPartition
	case state == erring:
		return kerr.UnsupportedForMessageFormat
	case o != nil && o.unfitFor(write.Kind), noAlternative && w.conditions.rejecting && w.oneIn(2):
		return kerr.InvalidRecord
	}
	return nil
}

// refuse fails a write, and with it every other to the same partition.
func (r *relay) refuse(f *flight, culprit partition.Write, err error) {
	var refused []*kgo.Record
	for _, part := range f.Parts {
		for _, write := range part.Writes {
			if write.To() == culprit.To() {
				refused = append(refused, write.Record)
			}
		}
	}
	if len(refused) > 1 && kafka.ClassOf(err) == kafka.RecordError {
		r.w.seen["bisection"]++
	}
	to := &f.produced[f.producedAt(culprit)]
	to.Err, to.Refused = err, refused
	r.abort(f, err, kafka.ClassOf(err) != kafka.RecordError)
}

func (r *relay) commitOffsets(f *flight) {
	w := r.w
	if r.group == 0 && (!r.member || f.Generation.Through(r.generation()) != r.generation()) {
		w.seen["fenced"]++
		r.abort(f, kafka.ErrCommitRefused, false)
		return
	}
	f.txn.prepared = true
	for i, part := range f.parts {
		part.next = f.Parts[i].Next
		part.commit = commit{offset: part.next.Low, metadata: part.next.Metadata(), epoch: f.Parts[i].LeaderEpoch}
		part.log.unstable[r.group]++
	}
	r.phase(f, w.conditions.latencyMs, func() {
		w.logf("relay %d commits", r.number)
		w.committedBytes += f.bytes
		w.end(f.txn, true)
		r.ended(f, kafka.Outcome{Result: kafka.Committed})
	})
}

func (r *relay) abort(f *flight, err error, producerLost bool) {
	r.w.logf("relay %d aborts: %v", r.number, err)
	r.w.abortedBytes += f.bytes
	r.w.end(f.txn, false)
	r.ended(f, kafka.Outcome{Result: kafka.Aborted, Err: err, ProducerLost: producerLost})
}

func (r *relay) ended(f *flight, outcome kafka.Outcome) {
	w := r.w
	outcome.Produced, r.flights = f.produced, slices.DeleteFunc(r.flights, func(other *flight) bool { return other == f })
	r.later(0, func() {
		r.handle(&engine.TransactionEnded{Request: f.Transact, Outcome: outcome})
		if outcome.ProducerLost {
			r.later(cmp.Or(w.conditions.latencyMs, w.Int64N(2)), func() {
				if f.txn.open && (w.calm || w.oneIn(2)) {
					w.endLoose(f.txn)
				}
				r.handle(&engine.ProducerOpened{})
			})
		}
	}).flight = f
}

// land ends a relay's transactions now, however long they were to take.
func (r *relay) land() {
	for {
		at := slices.IndexFunc(r.ops, func(o *op) bool { return o.flight != nil })
		if at < 0 {
			return
		}
		r.run(at)
	}
}
