package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"os"
	"slices"
	"strings"
)

// panel compares the relay with its baselines in one quantity.
type panel struct {
	title, better string
	quantity      quantity
	rows          []row
}

type row struct {
	label, measurement string
	baseline           bool
}

func panels(s sizes) []panel {
	return []panel{
		{"p99 lateness at " + grouped(float64(s.Trickle.PerSecond)) + " records a second", "lower", p99Lateness, []row{
			{"kdelay", "lateness", false},
			{"Kafka's floor", "floor", true},
			{"Redis sorted set", "redis-lateness", true},
			{"kdelay, " + grouped(float64(s.Backlog)) + " pending", "cascade", false},
			{"the floor in turn with that", "cascade-floor", true},
		}},
		{"Drain of " + grouped(float64(s.Peak)) + " records due at once", "higher", throughput, []row{
			{"kdelay", "drain", false},
			{"kdelay, with ids", "drain-ids", false},
			{"kdelay, 10 ms from Kafka", "drain-10ms", false},
			{"kdelay, 50 ms from Kafka", "drain-50ms", false},
			{"Redis sorted set", "redis-drain", true},
		}},
		{"Reading and indexing " + grouped(float64(s.Backlog)) + " records", "higher", throughput, []row{
			{"kdelay", "index", false},
			{"kdelay, 300 partitions", "index-wide", false},
			{"kdelay, with ids", "index-ids", false},
			{"Plain transactional copy", "copy", true},
		}},
	}
}

// drawChart writes an SVG of the results in a JSON file.
func drawChart(out io.Writer, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var r report
	if err := json.Unmarshal(text, &r); err != nil {
		return fmt.Errorf("%s is not what -json writes: %w", path, err)
	}
	svg, err := r.chart()
	if err == nil {
		_, err = io.WriteString(out, svg)
	}
	return err
}

// chart draws a bar from 0 to each median, and a line across its range.
func (r *report) chart() (string, error) {
	const (
		width, margin     = 720, 20
		barsLeft, longest = 210, 400
		rowHeight         = 24
	)
	var body strings.Builder
	y := 8
	for _, p := range panels(r.Sizes) {
		rows := slices.DeleteFunc(p.rows, func(w row) bool { return r.figure(w.measurement, p.quantity) == nil || r.failed(w.measurement) })
		if len(rows) == 0 {
			continue
		}
		highest := 0.0
		for _, w := range rows {
			highest = max(highest, r.figure(w.measurement, p.quantity).Max)
		}
		scale := longest / highest
		y += rowHeight
		fmt.Fprintf(&body, `<text x="%d" y="%d"><tspan font-weight="600">%s</tspan><tspan class="quiet" dx="8">%s is better</tspan></text>`+"\n",
			margin, y, html.EscapeString(p.title), p.better)
		for _, w := range rows {
			y += rowHeight
			f, class := r.figure(w.measurement, p.quantity), "relay"
			if w.baseline {
				class = "baseline"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d">%s</text>`, margin, y, html.EscapeString(w.label))
			fmt.Fprintf(&body, `<rect class="%s" x="%d" y="%d" width="%.1f" height="16" rx="2"/>`, class, barsLeft, y-13, f.Median*scale)
			fmt.Fprintf(&body, `<path d="M%.1f %dH%.1f"/>`, barsLeft+f.Min*scale, y-5, barsLeft+f.Max*scale)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", barsLeft+f.Max*scale+8, y, html.EscapeString(withUnit(f.Median, f.Unit)))
		}
		y += rowHeight / 2
	}
	if body.Len() == 0 {
		return "", errors.New("the results have no lateness, drain or indexing to draw")
	}
	y += rowHeight
	fmt.Fprintf(&body, `<text class="quiet" x="%d" y="%d" font-size="11">%s</text>`+"\n", margin, y,
		html.EscapeString(fmt.Sprintf("Medians and ranges, %s form. Kafka %s; %s.", r.Sizes.Form, r.Kafka, r.Machine)))
	return fmt.Sprintf(chartFrame, width, y+margin, body.String()), nil
}

const chartFrame = `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13">
<title>kdelay beside its baselines</title>
<style>
text { fill: #1f2328 } .quiet { fill: #59636e } path { stroke: #1f2328; stroke-width: 1.5 }
.page { fill: #fff } .relay { fill: #4493f8 } .baseline { fill: #b7bfc8 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .quiet { fill: #9198a1 } path { stroke: #f0f6fc } .page { fill: #0d1117 } .baseline { fill: #59636e }
}
</style>
<rect class="page" width="100%%" height="100%%" rx="6"/>
%[3]s</svg>
`
