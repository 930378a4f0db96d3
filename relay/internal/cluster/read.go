package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/acl"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

// ErrStop ends a read early, and without an error.
var ErrStop = errors.New("read enough")

// Skipping returns the log for a read that needs only some offsets. wanted gives the
// first of those from an offset on, and is called from another goroutine. Fetches then
// jump the gaps, but still bring other records.
func (l PartitionLog) Skipping(wanted func(from int64) (int64, bool)) PartitionLog {
	l.wanted = wanted
	return l
}

// Read calls handle with the committed records of the offsets [from, to) in batches,
// while it fetches the next. What retention has taken is skipped.
//
// It fetches for itself because a consumer never says that it has passed
// aborted or compacted offsets, so that a read could not tell that it is done.
func (r *Reader) Read(ctx context.Context, log PartitionLog, from, to int64, progress *Progress, handle func([]*kgo.Record) error) error {
	return r.read(ctx, log, from, to, false, progress, handle)
}

func (r *Reader) read(ctx context.Context, log PartitionLog, from, to int64, uncommitted bool, progress *Progress, handle func([]*kgo.Record) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var fetchErr error
	fetched := make(chan []*kgo.Record, 1)
	go func() {
		defer close(fetched)
		for from = max(from, log.Start); from < to && fetchErr == nil; {
			var records []*kgo.Record
			before := from
			records, from, fetchErr = r.fetchNext(ctx, &log, from, to, uncommitted)
			progress.Advance(from - before)
			fetched <- records
		}
	}()
	for records := range fetched {
		if err == nil && len(records) > 0 {
			if err = handle(records); err != nil {
				cancel()
			}
		}
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return cmp.Or(err, fetchErr)
}

// fetchNext returns the first records of the offsets [from, to), and a later offset to go on from.
func (r *Reader) fetchNext(ctx context.Context, log *PartitionLog, from, to int64, uncommitted bool) ([]*kgo.Record, int64, error) {
	if log.wanted != nil {
		next, more := log.wanted(from)
		if !more || next >= to {
			return nil, to, nil
		} else if next > from {
			return nil, next, nil
		}
	}
	for began := time.Now(); ; {
		records, next, err := r.Fetch(ctx, *log, from, uncommitted)
		timedOut := time.Since(began) > LeaderTimeout
		switch {
		case err != nil:
			transient := kerr.IsRetriable(err) || kgo.IsRetryableBrokerErr(err) || errors.Is(err, kerr.OffsetOutOfRange)
			if !transient || timedOut || Sleep(ctx, RetryBackoff) != nil {
				return nil, from, acl.OnTopic(acl.Read, log.Topic).Explain(log.Wrap(cmp.Or(ctx.Err(), err)))
			}
			if logs, _ := r.Logs(ctx, log.Topic); int(log.Number) < len(logs) && logs[log.Number].TopicID == log.TopicID {
				if log.Leader = logs[log.Number].Leader; logs[log.Number].Start > from {
					return nil, min(logs[log.Number].Start, to), nil
				}
			}
		case next > from:
			for len(records) > 0 && records[len(records)-1].Offset >= to {
				records = records[:len(records)-1]
			}
			return records, min(next, to), nil
		case timedOut:
			return nil, from, log.Wrap(fmt.Errorf("a transaction is still open at offset %d; try again once it has ended", from))
		case uncommitted: // the broker has not waited
			_ = Sleep(ctx, RetryBackoff) // the next fetch tests for the end
		}
	}
}

// ReadEach is Read, a record at a time.
func (r *Reader) ReadEach(ctx context.Context, log PartitionLog, from, to int64, progress *Progress, handle func(*kgo.Record) error) error {
	return r.Read(ctx, log, from, to, progress, func(records []*kgo.Record) error {
		for _, record := range records {
			if err := handle(record); err != nil {
				return err
			}
		}
		return nil
	})
}

// ReadSince reads some partitions of one topic in turn, each from a time to
// where it ended when it was listed.
func (r *Reader) ReadSince(ctx context.Context, logs []PartitionLog, since time.Time, progress *Progress, handle func(*kgo.Record) error) error {
	if len(logs) == 0 {
		return nil
	}
	from, err := r.OffsetsAt(ctx, logs[0].Topic, since)
	if err != nil {
		return err
	}
	for _, log := range logs {
		progress.Expect(log.Stable - from[log.Number])
	}
	for _, log := range logs {
		if err := r.ReadEach(ctx, log, from[log.Number], log.Stable, progress, handle); err != nil {
			return err
		}
	}
	return nil
}

// Fetch is [kafka.Fetch], but for the committed records that the log has an excerpt of.
func (r *Reader) Fetch(ctx context.Context, log PartitionLog, from int64, uncommitted bool) ([]*kgo.Record, int64, error) {
	if e := log.excerpt; e != nil && !uncommitted && e.from <= from && from < e.to {
		return e.since(from), e.to, nil
	}
	tp := catalog.TopicPartition{Topic: log.Topic, Partition: log.Number}
	return kafka.Fetch(ctx, r.Client, kafka.FetchPosition{TopicPartition: tp, TopicID: log.TopicID, Leader: log.Leader, Offset: from}, uncommitted)
}
