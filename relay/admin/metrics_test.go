package admin

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/kdelay/relay"
)

func mustHaveLines(t *testing.T, scrape, lines string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		if line = strings.TrimSpace(line); !strings.Contains(scrape, "\n"+line+"\n") {
			t.Errorf("the scrape lacks %s", line)
		}
	}
}

func TestMetricsFollowStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := busyStatus()
		status.Problems = []relay.Problem{
			{Kind: relay.ProblemTarget, Topic: "delay-orders"},
			{Kind: relay.ProblemTarget, Topic: "delay-orders"},
			{Kind: relay.ProblemDisk},
		}
		status.StandbysDropped, status.Topics[1].Paused, status.Topics[1].Filters = true, true, 12
		scrape := get(t, New(Options{Status: fixed(status), Version: "1.2.3"}), "/metrics")
		mustHaveLines(t, scrape, `
			kdelay_ready 1
			kdelay_standbys_dropped 1
			kdelay_paused{topic="delay-orders"} 1
			kdelay_waiting_filters{topic="delay-orders"} 12
			kdelay_store_bytes 3.145728e+06
			kdelay_disk_free_bytes 5.36870912e+09
			kdelay_store_rebuilds_total 1
			kdelay_transactions_total{outcome="committed"} 70
			kdelay_transactions_total{outcome="aborted"} 2
			kdelay_transactions_total{outcome="unknown"} 1
			kdelay_problems{kind="target",topic="delay-orders"} 2
			kdelay_problems{kind="disk",topic=""} 1
			kdelay_partitions{topic="delay-orders"} 6
			kdelay_owned_partitions{topic="delay-orders"} 3
			kdelay_standby_partitions{topic="delay-orders"} 2
			kdelay_standby_lag_records{topic="delay-orders"} 4500
			kdelay_throttled_seconds_total 90
			kdelay_pending_records{topic="delay-orders"} 1200
			kdelay_unread_records{topic="delay-orders"} 7
			kdelay_overdue_seconds{topic="delay-orders"} 90
			kdelay_held_seconds{topic="delay-orders"} 20
			kdelay_retention_seconds{topic="delay-orders"} 604800
			kdelay_retention_headroom_seconds{topic="delay-orders"} 345600
			kdelay_upcoming_records{topic="delay-orders",within="minute"} 101
			kdelay_upcoming_records{topic="delay-orders",within="month"} 401
			kdelay_delivered_total{topic="delay-orders"} 1000
			kdelay_cancelled_total{topic="delay-orders"} 31
			kdelay_replaced_total{topic="delay-orders"} 32
			kdelay_lost_offsets_total{topic="delay-orders"} 33
			kdelay_dead_letters_total{reason="expired",topic="delay-orders"} 4
			kdelay_copies_total{need="carry",topic="delay-orders"} 5
			kdelay_lateness_seconds_bucket{topic="delay-orders",le="0.005"} 500
			kdelay_lateness_seconds_bucket{topic="delay-orders",le="0.01"} 500
			kdelay_lateness_seconds_bucket{topic="delay-orders",le="0.025"} 990
			kdelay_lateness_seconds_bucket{topic="delay-orders",le="3600"} 999
			kdelay_lateness_seconds_bucket{topic="delay-orders",le="+Inf"} 1000
			kdelay_lateness_seconds_sum{topic="delay-orders"} 4012.5
			kdelay_lateness_seconds_count{topic="delay-orders"} 1000`)
		mustHave(t, scrape, `version="1.2.3"} 1`)
	})
}

func TestQuietTopicStartsAtZero(t *testing.T) {
	status := relay.Status{Topics: []relay.TopicStatus{{Name: "delay-mail"}}}
	scrape := get(t, New(Options{Status: fixed(status)}), "/metrics")
	mustHaveLines(t, scrape, `
		kdelay_ready 0
		kdelay_standbys_dropped 0
		kdelay_paused{topic="delay-mail"} 0
		kdelay_waiting_filters{topic="delay-mail"} 0
		kdelay_standby_lag_records{topic="delay-mail"} 0
		kdelay_overdue_seconds{topic="delay-mail"} 0
		kdelay_held_seconds{topic="delay-mail"} 0
		kdelay_lost_offsets_total{topic="delay-mail"} 0
		kdelay_lateness_seconds_count{topic="delay-mail"} 0`)
	for _, reason := range []string{"no-time", "bad-header", "target-denied", "target-unavailable", "rejected", "expired"} {
		mustHaveLines(t, scrape, `kdelay_dead_letters_total{reason="`+reason+`",topic="delay-mail"} 0`)
	}
	for _, need := range []string{"carry", "rescue", "time", "retry", "repeat", "move"} {
		mustHaveLines(t, scrape, `kdelay_copies_total{need="`+need+`",topic="delay-mail"} 0`)
	}
	for _, kind := range relay.ProblemKinds {
		mustHaveLines(t, scrape, `kdelay_problems{kind="`+string(kind)+`",topic=""} 0`)
	}
	// A headroom of 0 would raise the alarm.
	mustLack(t, scrape, "kdelay_retention_")
}

func TestOverdueGrowsWhileTheRelayIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := New(Options{Status: fixed(busyStatus())})
		mustHaveLines(t, get(t, handler, "/metrics"), `kdelay_overdue_seconds{topic="delay-mail"} 0`)
		time.Sleep(3*time.Hour + time.Minute)
		mustHaveLines(t, get(t, handler, "/metrics"), `kdelay_overdue_seconds{topic="delay-mail"} 60`)
	})
}

func TestOtherMetricsAreServedToo(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "client_connects_total"}))
	scrape := get(t, New(Options{Status: busyStatus, Registry: registry}), "/metrics")
	mustHave(t, scrape, "\nclient_connects_total 0", "\nkdelay_ready 1", "\ngo_goroutines ")
}
