package admin

import (
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/internal/partition"
)

// These series exist from the start, at 0: Prometheus sees no increase in a
// counter that is born at 1.
var (
	deadLetterReasons = slices.Collect(maps.Keys(deadLetterCures))
	copyNeeds         = []partition.Reason{partition.Carry, partition.Rescue, partition.Time, partition.Retry, partition.Repeat, partition.Move}
)

// collector turns one Status into metrics at each scrape, so the relay's hot
// path touches no metric and all the figures of a scrape agree.
type collector struct {
	status  func() relay.Status
	version string
}

// Describe sends nothing, which makes the collector unchecked: its series come
// and go with topics.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	status, now := c.status(), time.Now()
	out := series{metrics: metrics}

	out.with("version", c.version).with("goversion", runtime.Version()).
		gauge("kdelay_build_info", "Always 1. The labels name the release.", 1)
	out.gauge("kdelay_ready", "1 if the relay is in its group, and has caught up on the partitions it owns and on its standbys.", oneIf(status.Ready))
	out.gauge("kdelay_status_age_seconds", "How old these figures are. Over a second means that the relay is held up.", elapsed(status.At, now).Seconds())
	out.counter("kdelay_throttled_seconds_total", "Time for which a quota has delayed any of the relay's clients.", status.Throttled.Seconds())
	out.gauge("kdelay_store_bytes", "Size of the wheel on disk.", float64(status.StoreBytes))
	out.gauge("kdelay_disk_free_bytes", "Free space on the data directory's file system.", float64(status.DiskFreeBytes))
	out.gauge("kdelay_standbys_dropped", "1 while the disk has no room for some standbys. That is one of the disk problems.", oneIf(status.StandbysDropped))
	out.counter("kdelay_store_rebuilds_total", "Times a damaged wheel was thrown away and read again from Kafka.", float64(status.StoreRebuilds))
	for outcome, count := range map[string]int64{"committed": status.Committed, "aborted": status.Aborted, "unknown": status.Unknown} {
		out.with("outcome", outcome).counter("kdelay_transactions_total", "Transactions, by outcome.", float64(count))
	}
	collectProblems(out, status.Problems)
	for i := range status.Topics {
		topic := &status.Topics[i]
		collectTopic(out.with("topic", topic.Name), topic, now)
	}
}

func collectProblems(out series, problems []relay.Problem) {
	type scope struct {
		kind  relay.ProblemKind
		topic string
	}
	counts := map[scope]float64{}
	for _, kind := range relay.ProblemKinds {
		counts[scope{kind: kind}] = 0
	}
	for _, problem := range problems {
		counts[scope{problem.Kind, problem.Topic}]++
	}
	for scope, count := range counts {
		out.with("kind", string(scope.kind)).with("topic", scope.topic).
			gauge("kdelay_problems", "Problems that need a person now. The page and the log give each one's cure.", count)
	}
}

func collectTopic(out series, topic *relay.TopicStatus, now time.Time) {
	out.gauge("kdelay_partitions", "Partitions that the delay topic has.", float64(topic.Partitions))
	out.gauge("kdelay_owned_partitions", "Partitions of the delay topic that this relay owns.", float64(topic.Owned))
	out.gauge("kdelay_standby_partitions", "Partitions of the delay topic that this relay keeps a standby copy of.", float64(topic.Standbys))
	out.gauge("kdelay_standby_lag_records", "Offsets that the relay has yet to read into its standby copies.", float64(topic.StandbyLag))
	out.gauge("kdelay_pending_records", "Records that have been read and are not yet settled.", float64(topic.Pending))
	out.gauge("kdelay_unread_records", "Offsets that the relay has yet to read.", float64(topic.Unread))
	out.gauge("kdelay_overdue_seconds", "How far the oldest pending record is past its time; 0 while records only wait.", elapsed(topic.NextDue, now).Seconds())
	out.gauge("kdelay_held_seconds", "How long the topic has waited for a producer's open transaction or a partition's leader.", elapsed(topic.HeldSince, now).Seconds())
	out.gauge("kdelay_paused", "1 while an operator has paused partitions of the topic that this relay owns.", oneIf(topic.Paused))
	out.gauge("kdelay_waiting_filters", "Cancels and moves by filter that are yet to be applied to all that is pending.", float64(topic.Filters))
	if topic.Retention > 0 {
		out.gauge("kdelay_retention_seconds", "The delay topic's retention.ms.", topic.Retention.Seconds())
	}
	if !topic.RetainedUntil.IsZero() {
		out.gauge("kdelay_retention_headroom_seconds", "Time until retention.ms may take the oldest pending record.", topic.RetainedUntil.Sub(now).Seconds())
	}
	for i, outlook := range relay.Outlooks {
		out.with("within", outlook.Name).
			gauge("kdelay_upcoming_records", "An estimate of the records that come due within the next minute, hour, day or month.", float64(sum(topic.Upcoming[i])))
	}

	out.counter("kdelay_delivered_total", "Records delivered to a target.", float64(topic.Delivered))
	out.counter("kdelay_cancelled_total", "Pending records that a cancel settled.", float64(topic.Cancelled))
	out.counter("kdelay_replaced_total", "Pending records that a later record with the same id settled.", float64(topic.Replaced))
	out.counter("kdelay_lost_offsets_total", "Offsets that Kafka dropped before the relay could read them.", float64(topic.LostOffsets))
	for reason, count := range fromZero(deadLetterReasons, topic.DeadLetters) {
		out.with("reason", reason).counter("kdelay_dead_letters_total", "Records written to the dead-letter topic, by their delay-error.", float64(count))
	}
	for need, count := range fromZero(copyNeeds, topic.Copies) {
		out.with("need", need).counter("kdelay_copies_total", "Pending records written again to their delay topic, by need.", float64(count))
	}
	out.histogram("kdelay_lateness_seconds", "Time from when a record could first leave to the commit of its delivery.", &topic.Lateness)
}

// fromZero returns counts, with a 0 for each of names that it lacks.
func fromZero(names []partition.Reason, counts map[string]int64) map[string]int64 {
	all := make(map[string]int64, len(names))
	for _, name := range names {
		all[string(name)] = 0
	}
	maps.Copy(all, counts)
	return all
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// elapsed is the time since t, or 0 if t is unset or still to come.
func elapsed(t, now time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(0, now.Sub(t))
}

func sum(counts []int64) (total int64) {
	for _, count := range counts {
		total += count
	}
	return total
}

// series sends metrics that share labels.
type series struct {
	metrics chan<- prometheus.Metric
	labels  prometheus.Labels
}

func (s series) with(label, value string) series {
	labels := prometheus.Labels{label: value}
	maps.Copy(labels, s.labels)
	return series{s.metrics, labels}
}

func (s series) gauge(name, help string, value float64) {
	s.metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), prometheus.GaugeValue, value)
}

func (s series) counter(name, help string, count float64) {
	s.metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), prometheus.CounterValue, count)
}

func (s series) histogram(name, help string, h *relay.Histogram) {
	cumulative := make(map[float64]uint64, len(relay.LatenessBounds))
	for i, bound := range relay.LatenessBounds {
		cumulative[bound.Seconds()] = uint64(sum(h.Buckets[:i+1]))
	}
	s.metrics <- prometheus.MustNewConstHistogram(prometheus.NewDesc(name, help, nil, s.labels), uint64(sum(h.Buckets[:])), h.SumSeconds, cumulative)
}
