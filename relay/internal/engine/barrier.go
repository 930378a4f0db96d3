package engine

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
	"example.com/kdelay/relay/internal/partition"
)

// barrierLine is a broker and a kind of end offset. Each has one request for the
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
	for _, sentAt := range e.barriers {
		by = max(by, sentAt+max(2*time.Millisecond, transaction/4))
	}
	return by
}

// requestEndOffsets asks for what the read barriers need.
func (e *Engine) requestEndOffsets() {
	// An answer clears only what was due when it was asked for, so ask as late as can be.
	if e.now.Uptime < e.scheduler.intervalEnd {
		return
	}
	var stable, high byLeader[endOffsetQuery]
	for _, t := range e.topics {
		common := t.NewEndOffsetRequest(e.nowMs)
		for number := range t.EndOffsetsNeeded(e.nowMs) {
			request, queries := t.RequestFor(common, number), &stable
			if request.High {
				queries = &high
			}
			q := endOffsetQuery{topic: t, number: number, request: request, beyond: number == t.Partitions()}
			broker := e.catalog.Leader(t.partition(number))
			if q.beyond {
				broker = e.anyLeader(t)
			}
			if _, busy := e.barriers[barrierLine{broker, request.High}]; busy {
				continue
			}
			if t.Requested(request, number); broker == catalog.NoLeader {
				e.requestAgainLater(q)
			} else {
				queries.add(broker, q)
			}
		}
	}
	for _, group := range stable {
		e.sendEndOffsets(barrierLine{group.leader, false}, kafka.LastStable, group.values)
	}
	for _, group := range high {
		e.sendEndOffsets(barrierLine{group.leader, true}, kafka.HighWatermark, group.values)
	}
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
	e.barriers[line] = e.now.Uptime
	e.send(&ListOffsets{Broker: line.broker, Partitions: partitions, Specs: []kafka.OffsetSpec{spec}, Urgent: true, then: func(listed []Offsets) {
		delete(e.barriers, line)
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
