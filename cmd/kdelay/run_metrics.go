package main

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kprom"
)

// clientMetrics returns an option that adds up the connections, requests and
// batches of any number of clients. None of its hooks runs for each record.
func clientMetrics(registry *prometheus.Registry) kgo.Opt {
	metrics := kprom.NewMetrics("kdelay", kprom.Subsystem("kafka"), kprom.Registerer(withoutGauges{registry}))
	// kprom would register its series again for each client, and remove them
	// when any closes. So it is started here, and never hears of a client.
	metrics.OnNewClient(nil)
	return kgo.WithHooks(struct {
		kgo.HookBrokerConnect
		kgo.HookBrokerDisconnect
		kgo.HookBrokerE2E
		kgo.HookProduceBatchWritten
		kgo.HookFetchBatchRead
	}{metrics, metrics, metrics, metrics, metrics})
}

// withoutGauges leaves out kprom's gauges, which read one client's buffers.
type withoutGauges struct{ *prometheus.Registry }

func (r withoutGauges) MustRegister(collectors ...prometheus.Collector) {
	for _, collector := range collectors {
		if _, isGauge := collector.(prometheus.GaugeFunc); !isGauge {
			r.Registry.MustRegister(collector)
		}
	}
}
