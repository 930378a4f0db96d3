package relay

import (
	"context"
	"time"

	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/kafka"
)

// surveyor looks, about every second, at what no record tells the relay: where
// logs start and end, what holds them up, and how full the disk is.
type surveyor struct {
	busy   bool
	nextAt time.Time
}

// hold is a producer's open transaction, which readers cannot get past.
type hold struct {
	offset int64
	since  time.Time
	// confirmed means that it was there twice, and so is no passing one.
	confirmed bool
}

func (l *loop) survey() {
	s := &l.surveyor
	if s.busy || time.Now().Before(s.nextAt) {
		return
	}
	s.busy, s.nextAt = true, time.Now().Add(time.Second)
	l.forgetUnowned()

	var places []catalog.TopicPartition
	topics := map[string]*topic{}
	for name, t := range l.topics {
		topics[name] = t
		for number := range t.Partitions() {
			if t.claims[number] != nil || t.ScanSession() != 0 {
				places = append(places, catalog.TopicPartition{Topic: name, Partition: number})
			}
		}
	}
	known, disk := l.catalog, l.store.disk
	l.inBackground(2*time.Second, func(ctx context.Context) func() {
		usage := disk.Usage()
		starts := kafka.ListOffsets(ctx, l.admin, known, places, kafka.LogStart)
		ends := kafka.ListOffsets(ctx, l.admin, known, places, kafka.HighWatermark)
		stable := kafka.ListOffsets(ctx, l.admin, known, places, kafka.LastStable)
		return func() {
			s.busy, l.store.usage = false, usage
			holds := map[*topic]map[int32]hold{}
			for _, t := range topics {
				holds[t] = map[int32]hold{}
			}
			for _, place := range places {
				start, end, last, t := starts[place], ends[place], stable[place], topics[place.Topic]
				if start.Err != nil || end.Err != nil || last.Err != nil {
					continue
				}
				if c := t.claims[place.Partition]; c != nil && c.Owned() {
					c.LogStartsAt(start.Offset)
					c.end = max(c.end, end.Offset)
				}
				if last.Offset < end.Offset {
					holds[t][place.Partition] = t.holds[place.Partition].seenAt(last.Offset)
				}
			}
			for t, held := range holds {
				t.holds = held
			}
		}
	})
}

func (h hold) seenAt(offset int64) hold {
	if h.since.IsZero() || h.offset != offset {
		return hold{offset: offset, since: time.Now()}
	}
	h.confirmed = true
	return h
}
