package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
	"example.com/kdelay/relay/internal/partition"
)

// deadLetterCures has every value of the delay-error header. A test runs each
// redrive that is advised here.
var deadLetterCures = map[partition.Reason]string{
	partition.NoTime:            "It has no time. Give its topic a default delay, then `kdelay redrive --reason no-time`",
	partition.BadHeader:         "A header cannot be read, so it cannot go back. Its producer must send a corrected record.",
	partition.TargetDenied:      "The target is not allowed. Allow it, then `kdelay redrive --reason target-denied`",
	partition.TargetUnavailable: "The target stayed missing or forbidden. Mend that, then `kdelay redrive --reason target-unavailable`",
	partition.Rejected:          "Kafka refused it. Mend what its delay-error-detail header names, then `kdelay redrive --reason rejected`",
	partition.Expired:           "Its delay-expires passed. To deliver it all the same, `kdelay redrive --reason expired --ignore-expiry`",
}

// deadLetters is what is known of them. A relay may not read a dead-letter topic,
// so it has offsets for what Kafka holds, and reasons only for those that it wrote.
type deadLetters struct {
	InKafka label // of all delay topics
	Logs    []deadLetterLog
	// None means that Kafka is known to hold none, so that no cure applies.
	None    bool
	Reasons []deadLetterReason
}

type deadLetterLog struct {
	Topic        string
	Figure, Note string
}

type deadLetterReason struct {
	Reason, Cure string
	Count        int64
}

// newDeadLetters takes a nil group for one that is not known.
func newDeadLetters(own []relay.TopicStatus, group *groupAnswer, now time.Time) deadLetters {
	d := deadLetters{InKafka: label{"warn", "?"}, Reasons: deadLettersByReason(own)}
	if group == nil {
		return d
	}
	offsets, known := int64(0), true
	for _, log := range group.DeadLetters {
		shown := deadLetterLog{Topic: log.Topic, Figure: atMost(log.Offsets)}
		switch {
		case log.Err != nil:
			shown.Figure, shown.Note, known = "?", connect.Describe(log.Err), false
		case log.Offsets == 0:
			continue
		case !log.LastWritten.IsZero():
			shown.Note = "last written " + duration(max(time.Second, elapsed(log.LastWritten, now).Truncate(time.Second))) + " ago"
		}
		offsets += log.Offsets
		d.Logs = append(d.Logs, shown)
	}
	if d.None = len(d.Logs) == 0; d.None {
		d.InKafka = label{"", "0"}
	} else if known {
		d.InKafka.Text = atMost(offsets)
	}
	return d
}

func atMost(n int64) string { return "≤\u00a0" + humanize.Comma(n) }

// deadLettersByReason lists the reasons that have occurred, commonest first.
func deadLettersByReason(topics []relay.TopicStatus) (list []deadLetterReason) {
	counts := map[string]int64{}
	for i := range topics {
		for reason, count := range topics[i].DeadLetters {
			counts[reason] += count
		}
	}
	for reason, count := range counts {
		if count > 0 {
			list = append(list, deadLetterReason{reason, deadLetterCures[partition.Reason(reason)], count})
		}
	}
	slices.SortFunc(list, func(a, b deadLetterReason) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason))
	})
	return list
}
