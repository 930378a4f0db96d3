package relay

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/internal/writer"
)

// suspicion is the search for a record that Kafka refuses. It fails its whole
// batch, so its partition gets transactions of its own, each half as large as the
// last that failed, until the record is alone in one.
type suspicion struct {
	limit       int // of writes in a batch; 0 when there is no search
	left        int // writes that may still hide a bad one
	notBeforeMs int64
}

func (s *suspicion) cleared(writes int) {
	if s.left -= writes; s.left <= 0 {
		*s = suspicion{}
	}
}

// blame keeps what failed out of the next transactions, and reports whether
// every failure was a record's or a partition's.
func (l *loop) blame(failures []writer.Failure, parts []writer.Part, claims []*claim) bool {
	explained := len(failures) > 0
	for _, failure := range failures {
		l.watcher.Want(failure.Topic)
		switch {
		case writer.BlamesRecord(failure.Err):
			l.blameRecords(failure, parts, claims)
		case writer.BlamesPartition(failure.Err):
			l.hazards.distrust(failure.TopicPartition, failure.Err)
		default:
			explained = false
		}
	}
	if len(failures) > 0 {
		l.watcher.Refresh()
	}
	return explained
}

func (l *loop) blameRecords(failure writer.Failure, parts []writer.Part, claims []*claim) {
	failed := make(map[*kgo.Record]bool, len(failure.Records))
	for _, record := range failure.Records {
		failed[record] = true
	}
	for i, part := range parts {
		at := slices.IndexFunc(part.Writes, func(w partition.Write) bool { return failed[w.Record] })
		if at < 0 {
			continue
		}
		c := claims[i]
		c.suspicion.left = max(c.suspicion.left, len(part.Writes))
		if len(failed) > 1 {
			c.suspicion.limit = max(len(part.Writes)/2, 1)
			continue
		}
		write := part.Writes[at]
		detail := fmt.Sprintf("%s refused the record (%v); change the record, or that topic's settings such as max.message.bytes", failure.Topic, failure.Err)
		c.Reject(write, detail)
		c.suspicion.limit = c.suspicion.left
		if write.Kind == partition.DeadLetter {
			const retryMs = 2000
			c.suspicion.notBeforeMs = nowMs() + retryMs
			l.stopOnDeadLetter(c.topic, detail, 3*retryMs*time.Millisecond)
		}
	}
}

func (l *loop) stopOnDeadLetter(t *topic, detail string, lasts time.Duration) {
	l.problems.raise(ProblemDeadLetters, t.Name, "", lasts, fmt.Sprintf("a partition of %s has stopped at a dead letter that cannot be written: %s", t.Name, detail))
}
