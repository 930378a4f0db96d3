package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// quantity is something that a measurement can note.
type quantity struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
}

var (
	medianLateness     = quantity{"p50 lateness", "ms"}
	p99Lateness        = quantity{"p99 lateness", "ms"}
	worstLateness      = quantity{"worst lateness", "ms"}
	otherWorst         = quantity{"other topic's worst", "ms"}
	roundTripTime      = quantity{"round trip", "ms"}
	throughput         = quantity{"rate", "/s"}
	firstTenthRate     = quantity{"rate of the first tenth", "/s"}
	laterRate          = quantity{"rate after it", "/s"}
	lastTenthRate      = quantity{"rate of the last tenth", "/s"}
	arrivals           = quantity{"arrived", "records"}
	drainTime          = quantity{"drained in", "s"}
	startToArrival     = quantity{"start to arrival", "s"}
	indexTime          = quantity{"indexed in", "s"}
	firstDelivery      = quantity{"first delivery after", "s"}
	timeTaken          = quantity{"took", "s"}
	transactionRate    = quantity{"transactions", "/s"}
	descriptors        = quantity{"open", "descriptors"}
	cpuPerRecord       = quantity{"CPU a record", "µs"}
	coreShare          = quantity{"share of a core", "%"}
	disturbance        = quantity{"other programs' CPU", "%"}
	transactionEntries = quantity{"transaction log", "entries"}
	peakMemory         = quantity{"memory", "MiB"}
	pendingBytes       = quantity{"pending", "MiB"}
	peakDisk           = quantity{"disk", "MiB"}
	peakDiskApparent   = quantity{"apparent size", "MiB"}
	diskAfter          = quantity{"disk afterwards", "MiB"}
	diskAfterApparent  = quantity{"apparent size afterwards", "MiB"}
)

// report is the outcome of the benchmark, and the form of its JSON.
type report struct {
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	Machine  string    `json:"machine"`
	Relay    string    `json:"relay"`
	Kafka    string    `json:"kafka"`
	Redis    string    `json:"redis,omitempty"`
	Profiled bool      `json:"profiled"`
	Sizes    sizes     `json:"sizes"`

	Figures  []*figure `json:"figures"`
	Bars     []outcome `json:"bars"`
	Failures []failure `json:"failures,omitempty"`
}

// figure is a quantity over all the runs of a measurement.
type figure struct {
	Measurement string `json:"measurement"`
	quantity
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Runs   []float64 `json:"runs"`
}

type failure struct {
	Measurement string `json:"measurement"`
	Error       string `json:"error"`
}

func (r *report) add(measurement string, readings []reading) {
	for _, reading := range readings {
		f := r.figure(measurement, reading.quantity)
		if f == nil {
			f = &figure{Measurement: measurement, quantity: reading.quantity}
			r.Figures = append(r.Figures, f)
		}
		f.Runs = append(f.Runs, reading.value)
		f.Median, f.Min, f.Max = median(f.Runs), slices.Min(f.Runs), slices.Max(f.Runs)
	}
}

// figure returns nil if no run noted that quantity.
func (r *report) figure(measurement string, q quantity) *figure {
	for _, f := range r.Figures {
		if f.Measurement == measurement && f.quantity == q {
			return f
		}
	}
	return nil
}

func (r *report) failed(measurement string) bool {
	return slices.ContainsFunc(r.Failures, func(f failure) bool { return f.Measurement == measurement })
}

// print writes the report as tables.
func (r *report) print(out io.Writer) error {
	lines := []string{
		fmt.Sprintf("%s, Kafka %s%s", r.Relay, r.Kafka, strings.TrimSuffix(", "+r.Redis, ", ")),
		fmt.Sprintf("%s; the %s form, in %v", r.Machine, r.Sizes.Form, time.Duration(r.Seconds)*time.Second),
	}
	if r.Sizes.Form == quickSizes.Form {
		lines = append(lines, "QUICK: these sizes are smaller than those that the bars were set for.")
	}
	if r.Profiled {
		lines = append(lines, "PROFILED: that slows the relay, and not the baselines.")
	}

	lines = append(lines, "", "MEASUREMENT\tFIGURE\tMEDIAN\tRANGE\tRUNS")
	previous := ""
	for _, f := range r.Figures {
		name := f.Measurement
		if name == previous {
			name = ""
		}
		previous = f.Measurement
		lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%s to %s\t%d", name, f.Name, withUnit(f.Median, f.Unit), grouped(f.Min), grouped(f.Max), len(f.Runs)))
	}
	if len(r.Bars) > 0 {
		lines = append(lines, "", "MEASURE\tRELAY\tBAR\tWHICH IS\tVERDICT")
	}
	for _, o := range r.Bars {
		lines = append(lines, strings.Join([]string{o.Measure, optional(o.Value, o.Unit), o.Bar, optional(o.Limit, o.Unit), string(o.Verdict)}, "\t"))
	}
	for _, f := range r.Failures {
		lines = append(lines, "", fmt.Sprintf("%s failed: %s", f.Measurement, f.Error))
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprintln(table, strings.Join(lines, "\n")); err != nil {
		return err
	}
	return table.Flush()
}

func describe(readings []reading) string {
	var parts []string
	for _, r := range readings {
		parts = append(parts, r.Name+" "+withUnit(r.value, r.Unit))
	}
	return strings.Join(parts, ", ")
}

func optional(value *float64, unit string) string {
	if value == nil {
		return "-"
	}
	return withUnit(*value, unit)
}

func withUnit(value float64, unit string) string {
	if unit == "/s" || unit == "%" {
		return grouped(value) + unit
	}
	return grouped(value) + " " + unit
}

// grouped writes a number with three significant digits or, from 100 on, whole
// and with commas.
func grouped(value float64) string {
	if value < 100 {
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
	text := strconv.FormatFloat(math.Round(value), 'f', 0, 64)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}
