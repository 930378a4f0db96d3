package check

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/relay/internal/cluster"
)

const (
	clockTolerance = 2 * time.Second
	clockWatch     = time.Second
	clockSamples   = 32 // partitions
)

// skew bounds how far this machine's clock is from the brokers'.
type skew struct {
	ahead, behind time.Duration // at least
	measured      bool          // some record was written while we watched
}

// add takes in a record that a broker stamped before it was seen and, if it is
// fresh, after the partition's end was asked for.
func (s *skew) add(stamped, asked, seen time.Time, fresh bool) {
	s.behind = max(s.behind, stamped.Sub(seen))
	if fresh {
		s.ahead, s.measured = max(s.ahead, asked.Sub(stamped)), true
	}
}

func (s *skew) verdict() (Level, string) {
	const format = "its clock is at least %v %s a broker's, so %s; synchronise both with NTP"
	switch {
	case s.ahead > clockTolerance:
		return Fail, fmt.Sprintf(format, s.ahead.Truncate(time.Second), "ahead of", "a relay here would go by the broker's, or under --timestamps producer deliver early")
	case s.behind > clockTolerance:
		return Fail, fmt.Sprintf(format, s.behind.Truncate(time.Second), "behind", "a relay here would deliver late")
	case s.measured:
		return Pass, "its clock agrees with the timestamps of new records"
	}
	return Note, "no record comes from its future; to see whether its clock is ahead, check again while records arrive"
}

// clock compares this machine's clock with the brokers' timestamps, as Kafka
// has no request for the time. An old record can only show that this clock is
// behind. One that is written while we watch can also show that it is ahead.
func (c *checker) clock(ctx context.Context, topics []string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var (
		mutex    sync.Mutex
		found    skew
		watchers errgroup.Group
		watched  int
	)
	for _, topic := range topics {
		if watched >= clockSamples {
			break
		}
		asked := time.Now()
		logs, _ := c.Logs(ctx, topic) // a failure has its own finding
		for _, log := range logs[:min(len(logs), clockSamples-watched)] {
			watched++
			watchers.Go(func() error {
				return c.watchEnd(ctx, log, func(record *kgo.Record) {
					mutex.Lock()
					defer mutex.Unlock()
					found.add(record.Timestamp, asked, time.Now(), record.Offset >= log.End)
				})
			})
		}
	}
	_ = watchers.Wait() // a partition that cannot be read gives no sample

	level, detail := found.verdict()
	c.add(level, checkClock, "this machine", "", "%s", detail)
}

// watchEnd shows see a partition's last record and any that arrive in a short
// while, if the broker set their timestamps.
func (c *checker) watchEnd(ctx context.Context, log cluster.PartitionLog, see func(*kgo.Record)) error {
	from := max(log.Start, log.End-1)
	for _, wait := range []time.Duration{0, clockWatch} {
		if err := cluster.Sleep(ctx, wait); err != nil {
			return err
		}
		records, next, err := c.Fetch(ctx, log, from, true)
		if err != nil {
			return err
		}
		for _, record := range records {
			if cluster.BrokerStamped(record) || record.Attrs.IsControl() {
				see(record)
			}
		}
		from = next
	}
	return nil
}
