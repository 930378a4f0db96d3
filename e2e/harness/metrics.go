package harness

import (
	"context"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one reading of /metrics.
type Metrics model.Vector

// Metrics reads the relay's metrics.
func (r *Relay) Metrics(ctx context.Context) (Metrics, error) {
	body, err := r.getOK(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	var metrics Metrics
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			return nil, err
		}
		metrics = append(metrics, samples...)
	}
	return metrics, nil
}

// Sum adds up the series of this name that have all the given labels, each
// written as name=value, and reports whether there were any.
func (m Metrics) Sum(name string, labels ...string) (sum float64, found bool) {
	for _, sample := range m {
		lacks := func(label string) bool {
			name, value, _ := strings.Cut(label, "=")
			return string(sample.Metric[model.LabelName(name)]) != value
		}
		if string(sample.Metric[model.MetricNameLabel]) == name && !slices.ContainsFunc(labels, lacks) {
			sum, found = sum+float64(sample.Value), true
		}
	}
	return sum, found
}
