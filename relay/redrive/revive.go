package redrive

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/partition"
)

// revive returns the record that schedules a dead letter again, or a sentence
// on why it should stay where it is.
func revive(d *inspect.DeadLetter, options Options) (*kgo.Record, error) {
	// The id still counts here: without it, a record with a contradictory
	// delay-cancel would turn into a valid cancel.
	schedule, err := header.Read(d.Record.Headers)
	switch {
	case err != nil:
		return nil, fmt.Errorf("it would be dead-lettered again, so send a corrected record instead: %w", err)
	case schedule.Cancel:
		return nil, errors.New("it is a cancel, which could hit a later record; use kdelay cancel")
	case schedule.Move:
		return nil, errors.New("it is a move, which could hit a later record; use kdelay move")
	case partition.Reason(d.Reason) == partition.Expired && !options.IgnoreExpiry:
		return nil, errors.New("it expired; add --ignore-expiry to deliver it all the same")
	}

	headers := slices.DeleteFunc(slices.Clone(d.Record.Headers), func(h kgo.RecordHeader) bool { return header.RoleOf(h.Key) != header.Own })
	if due, known := revivedDue(d, schedule); known {
		headers = append(headers, header.At(time.UnixMilli(min(max(due, header.EarliestMs), header.LatestMs))))
	}
	if schedule.Target != "" {
		headers = append(headers, header.Target(schedule.Target))
	}
	if expires := schedule.Expires.String(); expires != "" && !options.IgnoreExpiry {
		headers = append(headers, kgo.RecordHeader{Key: header.NameExpires, Value: []byte(expires)})
	}
	// A series outlives a dead-lettered occurrence. Without the id, that one
	// occurrence is delivered, and the series is left alone.
	if options.KeepID && schedule.ID != nil {
		// Reading drops one pair of quotes, which may be part of this id.
		id := string(schedule.ID)
		if strings.HasPrefix(id, `"`) {
			id = `"` + id + `"`
		}
		headers = append(headers, header.ID(id))
		if !schedule.Repeat.IsZero() {
			headers = append(headers, kgo.RecordHeader{Key: header.NameRepeat, Value: []byte(schedule.Repeat.String())})
		}
	}
	// The same partition number leads to the same partition of the target.
	return &kgo.Record{Topic: d.Source.Topic, Partition: d.Source.Partition, Key: d.Record.Key, Value: d.Record.Value, Headers: headers}, nil
}

// revivedDue returns a time that is no earlier than the record's first due
// time, and does not make it serve its delay a second time.
func revivedDue(d *inspect.DeadLetter, schedule header.Schedule) (ms int64, known bool) {
	deadLetteredAt := d.Record.Timestamp.UnixMilli()
	// These are judged at delivery. A record too large to copy is rejected sooner.
	wasDue := slices.Contains([]partition.Reason{partition.TargetDenied, partition.TargetUnavailable, partition.Expired}, partition.Reason(d.Reason))
	switch {
	case schedule.Timing == header.Absolute && schedule.Repeat.IsZero():
		return schedule.AtMs, true
	case wasDue:
		return deadLetteredAt, true
	case schedule.Timing == header.Absolute:
		return max(schedule.AtMs, deadLetteredAt), true
	case schedule.Timing == header.Relative:
		return deadLetteredAt + schedule.AfterMs, true
	case !schedule.Repeat.IsZero():
		return schedule.Repeat.Next(deadLetteredAt, deadLetteredAt)
	}
	return 0, false
}
