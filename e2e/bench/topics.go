package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// manyTopics has one relay hold ids in each of many delay topics, and deliver
// from each. It is not scraped meanwhile: so many series would add to its memory.
func manyTopics(ctx context.Context, t *trial) error {
	const (
		// With one partition, no cancel could lie in another, and ids would be cheap.
		partitionsEach = 2
		heldEach       = 20
		lead, linger   = 3 * time.Second, 3 * time.Second
	)
	var delays, targets []string
	for range t.sizes.Topics {
		name := t.uniqueName()
		delays, targets = append(delays, "delay-"+name), append(targets, name)
	}
	if err := t.createTopics(ctx, delays, partitionsEach, map[string]*string{"message.timestamp.type": new("LogAppendTime")}); err != nil {
		return err
	}
	if err := t.createTopics(ctx, targets, 1, nil); err != nil {
		return err
	}
	held := scattered(heldEach*len(delays), time.Now().Add(time.Hour), 20*time.Hour)
	due := scattered(partitionsEach*len(delays), time.Now().Add(lead), time.Second)
	var written acks
	for _, l := range []*load{held, due} {
		l.withIDs = true
		for n := range l.count {
			record := l.record(n)
			record.Topic, record.Partition = delays[n%len(delays)], int32(n/len(delays)%partitionsEach)
			t.kafka.Client.Produce(ctx, record, written.note)
		}
	}
	if err := written.await(ctx, t.kafka.Client); err != nil {
		return err
	}

	var in inbox
	in.add(due)
	consumer, err := t.kafka.NewClient(kgo.ConsumeTopics(targets...), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	t.background(ctx, func(ctx context.Context) error {
		defer consumer.Close()
		for {
			fetches := consumer.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			for record := range fetches.RecordsAll() {
				if n, ok := due.number(record.Key); ok && record.Topic != targets[n%len(targets)] {
					return fmt.Errorf("a record for %s came to %s", targets[n%len(targets)], record.Topic)
				}
				in.receive(record.Key, record.Value, time.Now())
			}
		}
	})

	relay, err := t.startRelay()
	if err != nil {
		return err
	}
	m, err := t.meterRelay(ctx, relay)
	if err != nil {
		return err
	}
	if err := errors.Join(in.await(ctx), sleep(ctx, linger)); err != nil {
		return err
	}
	if _, err := m.read(0); err != nil {
		return err
	}
	t.note(descriptors, float64(m.peakDescriptors))
	return errors.Join(awaitMetric(ctx, relay, held.count, "kdelay_pending_records"), in.await(ctx))
}

// createTopics is createTopic for many, in one request.
func (t *trial) createTopics(ctx context.Context, topics []string, partitions int32, settings map[string]*string) error {
	created, err := t.kafka.Admin.CreateTopics(ctx, partitions, -1, settings, topics...)
	t.atEnd(func(ctx context.Context) error {
		t.kafka.Client.PurgeTopicsFromClient(topics...)
		deleted, err := t.kafka.Admin.DeleteTopics(ctx, topics...)
		return errors.Join(err, deleted.Error())
	})
	if err = errors.Join(err, created.Error()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, topic := range topics {
		if err := t.kafka.WaitForPartitions(ctx, topic, int(partitions)); err != nil {
			return err
		}
	}
	return nil
}
