package main

import (
	"context"
	"errors"
	"log"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/e2e/harness"
)

// strikeQuota has each broker take about half of what the relays need to write.
// Kafka lets a burst pass, so the outage counts from the first throttled response.
func (r *run) strikeQuota(ctx context.Context, f fault) error {
	const bytesPerRecord = 150
	bytesPerSecond := math.Ceil(float64(r.records) * bytesPerRecord / r.duration.Seconds() / brokers / 2) // Kafka refuses a fraction
	before := r.throttled.Load()
	defer harness.Rewrite(r.proxy, func(_ *kmsg.ProduceRequest, response *kmsg.ProduceResponse) {
		if response.ThrottleMillis > 0 {
			r.throttled.Add(1)
		}
	})()

	if err := r.alterQuota(ctx, kadm.AlterClientQuotaOp{Value: bytesPerSecond}); err != nil {
		return err
	}
	if err := harness.Poll(ctx, func() error {
		if r.throttled.Load() == before {
			return errors.New("no broker has throttled a relay")
		}
		return nil
	}); err != nil {
		return err
	}
	if err := sleep(ctx, f.outage); err != nil {
		return err
	}
	defer log.Print("the quota is lifted")
	return r.alterQuota(ctx, kadm.AlterClientQuotaOp{Remove: true})
}

// alterQuota changes the produce quota of the relays' client id, which the load
// does not share. It tries again, as a broker may be down.
func (r *run) alterQuota(ctx context.Context, op kadm.AlterClientQuotaOp) error {
	op.Key = "producer_byte_rate"
	return harness.Poll(ctx, func() error {
		altered, err := r.kafka.Admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("kdelay")}}, Ops: []kadm.AlterClientQuotaOp{op},
		}})
		if err != nil {
			return err
		}
		return altered[0].Err
	})
}

// strikeLatency holds back a broker's responses to the relays' reads, writes and
// transactions. The fault's victim is a partition, and the broker its leader, since
// a broker that was killed leads none.
func (r *run) strikeLatency(ctx context.Context, f fault) error {
	var leader int
	if err := harness.Poll(ctx, func() error {
		topics, err := r.kafka.Admin.ListTopics(ctx, plain)
		partition, found := topics[plain].Partitions[int32(f.victim)]
		if leader = int(partition.Leader); err == nil && (!found || leader < 0) {
			return errors.New("the partition has no leader")
		}
		return err
	}); err != nil {
		return err
	}
	defer delay[*kmsg.ProduceRequest](r, leader, f.latency)()
	defer delay[*kmsg.FetchRequest](r, leader, f.latency)()
	defer delay[*kmsg.ListOffsetsRequest](r, leader, f.latency)()
	defer delay[*kmsg.TxnOffsetCommitRequest](r, leader, f.latency)()
	defer delay[*kmsg.EndTxnRequest](r, leader, f.latency)()
	log.Printf("broker %d answers %v late", leader, f.latency)
	return sleep(ctx, f.outage)
}

func delay[Request kmsg.Request](r *run, broker int, latency time.Duration) (remove func()) {
	return harness.Intercept(r.proxy, func(_ Request, call *harness.Call) {
		if call.Broker == broker {
			call.Delay += latency
			r.delayed.Add(1)
		}
	})
}
