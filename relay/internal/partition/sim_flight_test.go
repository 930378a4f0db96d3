package partition_test

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/partition"
)

// flight is a relay's transaction. Its relay does nothing else until it ends, but
// the rest of the world goes on between its writing, its offset commit and its end.
type flight struct {
	txn     *transaction
	relay   int
	moment  int
	clock   int64
	outlet  outlet // as it was when planning
	parts   []*part
	written bool
	doomed  bool
}

// part is one batch, with its own copy of what the judge will need.
type part struct {
	batch  *partition.Batch
	log    *log
	writes []partition.Write
	next   offsets.Checkpoint
	commit commit
}

func (r *relay) plan() bool {
	w := r.w
	more := r.advance()
	f := &flight{relay: r.number, moment: w.next(), clock: r.clock(), outlet: w.outlet}
	for _, l := range w.kafka.logs {
		p := r.partition(l.number)
		if p == nil || !w.calm && w.oneIn(8) {
			continue
		}
		limit := partition.Limit{Writes: pick(w, 1, 1, 2, 5, 100), Bytes: pick(w, 1, 1<<20, 1<<20), Deliveries: 100, CheckpointOnly: true}
		if !w.calm {
			limit.Deliveries, limit.CheckpointOnly = pick(w, 0, 1, 2, 100, 100, 100, 100, 100), w.oneIn(2)
			if w.oneIn(10) {
				limit = partition.Limit{CheckpointOnly: true}
			}
		}
		wake := p.WakeAt(f.clock)
		more = more || wake <= f.clock
		if b := p.Plan(f.clock, limit, &w.outlet); b != nil {
			w.judgePlan(b, limit, wake-f.clock)
			f.parts = append(f.parts, &part{batch: b, log: l, writes: cloneWrites(b.Writes)})
			r.tellPlan(b)
		}
	}
	if err := r.ledger.Err(); err != nil {
		w.failf("the store of relay %d failed: %v", r.number, err)
	}
	if len(f.parts) == 0 {
		return more
	}
	f.txn, r.flight = &transaction{open: true, flight: f}, f
	w.activity++
	return true
}

// cloneWrites does what the network does. The next batch reuses this one's memory.
func cloneWrites(writes []partition.Write) []partition.Write {
	writes = slices.Clone(writes)
	for i := range writes {
		record := *writes[i].Record
		record.Key, record.Value, record.Headers = slices.Clone(record.Key), slices.Clone(record.Value), slices.Clone(record.Headers)
		for j, h := range record.Headers {
			record.Headers[j] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: slices.Clone(h.Value)}
		}
		writes[i].Record = &record
	}
	return writes
}

func (r *relay) tellPlan(b *partition.Batch) {
	if w := r.w; w.tell != nil {
		w.logf("relay %d plans for p%d at %d: %+v", r.number, b.Partition.Number, r.clock()-epochMs, b.Next)
		for _, write := range b.Writes {
			w.logf("    kind %d %s of offset %d, #%s", write.Kind, write.Reason, write.Source, write.Record.Value)
		}
	}
}

func (r *relay) pushFlight() {
	w, f := r.w, r.flight
	switch mishap := !w.calm && w.oneIn(12); {
	case mishap && w.oneIn(2), f.doomed:
		r.abort()
	case mishap:
		r.doubt()
	case !f.written:
		r.write()
	case !f.txn.prepared && r.zombie:
		w.seen["fenced"]++
		r.abort()
	case !f.txn.prepared:
		f.txn.prepared = true
		for _, part := range f.parts {
			part.next = part.batch.Next
			part.commit = commit{offset: part.next.Low, metadata: part.next.Metadata(), epoch: part.batch.Partition.Epoch}
			part.log.unstable++
		}
	default:
		w.logf("relay %d commits", r.number)
		w.end(f.txn, true)
		r.flight = nil
		for _, part := range f.parts {
			if resume := part.batch.Commit(); resume == part.batch.Partition.Owned() {
				w.failf("Commit said resume=%t of a partition with Owned()=%t", resume, resume)
			}
		}
	}
}

func (r *relay) write() {
	w, f := r.w, r.flight
	f.written = true
	for _, part := range f.parts {
		for _, write := range part.writes {
			o := w.orderOf(write.Record)
			inescapable := write.Kind == partition.DeadLetter || o == nil
			if o != nil && o.unfitFor(write.Kind) || inescapable && w.outlet.rejecting && w.oneIn(2) {
				r.abort()
				part.batch.Partition.Reject(write, "the broker refused it")
				return
			}
			if write.Kind == partition.Append {
				w.race(part.log, o)
				w.append(part.log, entry{Record: write.Record, txn: f.txn, order: o})
				part.batch.Appended(write.Record.Offset)
				w.logf("relay %d appends p%d@%d", r.number, part.log.number, write.Record.Offset)
			}
		}
	}
}

func (r *relay) abort() {
	r.w.logf("relay %d aborts", r.number)
	r.w.end(r.flight.txn, false)
	for _, part := range r.flight.parts {
		part.batch.Abort()
	}
	r.flight = nil
}

func (r *relay) doubt() {
	r.w.logf("relay %d is in doubt", r.number)
	r.w.kafka.loose = append(r.w.kafka.loose, r.flight.txn)
	for _, part := range r.flight.parts {
		part.batch.CommitUnknown()
	}
	r.flight = nil
}

func (r *relay) land() {
	for r.flight != nil {
		r.pushFlight()
	}
}
