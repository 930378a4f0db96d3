package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// barrierLine is a broker and a kind of end offset. Each has a few requests for the
// read barrier under way at most.
type barrierLine struct {
	broker int32
	high   bool
}

// endOffsetQuery is one partition's part in such a request.
type endOffsetQuery struct {
	topic   *topic
	number  int32
	request partition.EndOffsetRequest
	// beyond means that the partition is one past the topic's last.
	beyond bool
}

// barriersExpectedBy returns when a prompt answer to the latest request comes. The
// longer that a transaction takes, the longer an answer is worth waiting for.
func (e *Engine) barriersExpectedBy(transaction time.Duration) (by time.Duration) {
	if e.isRemote() {
		return 0 // one is always on its way
	}
	for _, sentAt := range e.barriers {
		by = max(by, sentAt[0]+max(2*time.Millisecond, transaction/4))
	}
	return by
}

// requestEndOffsets asks for what the read barriers need.
func (e *Engine) requestEndOffsets() {
	// An answer clears only what was due when it was asked for, so ask as late as can be.
	if e.now.Uptime < e.scheduler.intervalEnd {
		return
	}
	var everyMs int64
	if e.isRemote() {
		everyMs = (e.roundTrip / overlapping).Milliseconds() + 1
	}
	var stable, high byLeader[endOffsetQuery]
	for _, t := range e.topics {
		common := t.NewEndOffsetRequest(e.nowMs)
		for number := range t.EndOffsetsNeeded(e.nowMs, everyMs) {
			request, queries := t.RequestFor(common, number), &stable
			if request.High {
				queries = &high
			}
			q := endOffsetQuery{topic: t, number: number, request: request, beyond: number == t.Partitions()}
			broker := e.catalog.Leader(t.partition(number))
			if q.beyond {
				broker = e.anyLeader(t)
			}
			if !e.mayAsk(barrierLine{broker, request.High}) {
				continue
			}
			if t.Requested(request, number); broker == catalog.NoLeader {
				e.requestAgainLater(q)
			} else {
				queries.add(broker, q)
			}
		}
	}
	if everyMs > 0 && len(e.barriers)+len(stable)+len(high) > 0 {
		e.wakeBy(e.uptimeAt(e.nowMs + 1 + everyMs/4))
	}
	for _, group := range stable {
		e.sendEndOffsets(barrierLine{group.leader, false}, kafka.LastStable, group.values)
	}
	for _, group := range high {
		e.sendEndOffsets(barrierLine{group.leader, true}, kafka.HighWatermark, group.values)
	}
}

// isRemote reports that a request takes much longer than the work around it.
func (e *Engine) isRemote() bool { return e.roundTrip >= 4*time.Millisecond }

// overlapping is about how many requests are sent in the time of a long round trip.
const overlapping = 6

func (e *Engine) mayAsk(line barrierLine) bool {
	return len(e.barriers[line]) == 0 || e.isRemote() && len(e.barriers[line]) < 2*overlapping
}

// noteRoundTrip follows the quickest answers: a slow one mostly tells of a pause.
func (e *Engine) noteRoundTrip(took time.Duration) {
	e.roundTrip = min(took, cmp.Or(e.roundTrip, took)*9/8+time.Microsecond)
}

func (e *Engine) anyLeader(t *topic) int32 {
	for number := range t.Partitions() {
		if leader := e.catalog.Leader(t.partition(number)); leader != catalog.NoLeader {
			return leader
		}
	}
	return catalog.NoLeader
}

func (e *Engine) sendEndOffsets(line barrierLine, spec kafka.OffsetSpec, queries []endOffsetQuery) {
	partitions := make([]catalog.TopicPartition, len(queries))
	for i, q := range queries {
		partitions[i] = q.topic.partition(q.number)
	}
	sentAt := e.now.Uptime
	e.barriers[line] = append(e.barriers[line], sentAt)
	e.send(&ListOffsets{Broker: line.broker, Partitions: partitions, Specs: []kafka.OffsetSpec{spec}, Urgent: true, then: func(listed []Offsets) {
		at := slices.Index(e.barriers[line], sentAt)
		if e.barriers[line] = slices.Delete(e.barriers[line], at, at+1); len(e.barriers[line]) == 0 {
			delete(e.barriers, line)
		}
		if listed[0][partitions[0]].Err == nil {
			e.noteRoundTrip(e.since(sentAt))
		}
		for i, q := range queries {
			switch end := listed[0][partitions[i]]; {
			case q.beyond && errors.Is(end.Err, kerr.UnknownTopicOrPartition) && q.number == q.topic.Partitions():
				// Had the topic grown, any broker would know the partition, as its own or another's.
				q.topic.EndOffset(q.request, q.number, 0)
			case q.beyond || end.Err != nil:
				e.requestAgainLater(q)
			default:
				q.topic.EndOffset(q.request, q.number, end.Offset)
			}
		}
	}})
}

// requestAgainLater is for a partition that has moved, or that the catalog lacks.
func (e *Engine) requestAgainLater(q endOffsetQuery) {
	e.refreshCatalog()
	e.after(retryBackoff, func() { q.topic.RequestFailed(q.request, q.number) })
}
