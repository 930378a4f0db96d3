package admin

import (
	"slices"
	"time"

	"example.com/kdelay/relay"
)

// chartHeight is the height of a chart's SVG, in which each bar is 1 wide.
const chartHeight = 100

var stepNames = map[time.Duration]string{time.Second: "second", time.Minute: "minute", time.Hour: "hour", 24 * time.Hour: "day"}

type chart struct {
	Name        string
	Total, Peak int64
	Step        string   // what one bar covers, if all cover the same
	Ticks       []string // evenly spread along the axis
	Bars        []bar
}

type bar struct {
	Label       string
	Count       int64
	Top, Height int64
}

func newChart(name string, counts []int64, label func(bar int) string) chart {
	c := chart{Name: name, Total: sum(counts), Peak: slices.Max(counts), Bars: make([]bar, len(counts))}
	for i, count := range counts {
		var height int64
		if count > 0 {
			// One record stays visible beside a million.
			height = max(2, count*chartHeight/c.Peak)
		}
		c.Bars[i] = bar{Label: label(i), Count: count, Top: chartHeight - height, Height: height}
	}
	return c
}

// upcomingCharts draws, for each outlook, what comes due in all of topics.
func upcomingCharts(topics []relay.TopicStatus) []chart {
	charts := make([]chart, len(relay.Outlooks))
	for i, outlook := range relay.Outlooks {
		counts := make([]int64, outlook.Steps)
		for t := range topics {
			add(counts, topics[t].Upcoming[i])
		}
		after := func(steps int) string { return duration(time.Duration(steps) * outlook.Step) }
		charts[i] = newChart(outlook.Name, counts, func(step int) string {
			if step == 0 {
				return "within " + after(1)
			}
			return "in " + after(step) + " to " + after(step+1)
		})
		charts[i].Step = stepNames[outlook.Step]
		charts[i].Ticks = []string{"now", after(outlook.Steps / 2), after(outlook.Steps)}
	}
	return charts
}

// lateness is the histogram of some topics, and its quantiles.
type lateness struct {
	Chart       chart
	Median, P99 string
	Worst       string
}

func newLateness(topics []relay.TopicStatus) lateness {
	counts := make([]int64, len(relay.LatenessBounds)+1)
	for t := range topics {
		add(counts, topics[t].Lateness.Buckets[:])
	}
	l := lateness{Chart: newChart("lateness", counts, bucketName)}
	if l.Chart.Total > 0 {
		l.Median, l.P99, l.Worst = percentile(counts, 50), percentile(counts, 99), percentile(counts, 100)
	}
	// Each tick names the middle one of three bars.
	for bucket := 1; bucket < len(counts); bucket += 3 {
		l.Chart.Ticks = append(l.Chart.Ticks, bucketName(bucket))
	}
	return l
}

// percentile names the bucket that holds it. To interpolate would claim more
// than the histogram knows.
func percentile(counts []int64, percent int64) string {
	total, seen := sum(counts), int64(0)
	return bucketName(slices.IndexFunc(counts, func(count int64) bool {
		seen += count
		return seen*100 >= total*percent
	}))
}

func bucketName(bucket int) string {
	if bucket == len(relay.LatenessBounds) {
		return ">\u00a0" + duration(relay.LatenessBounds[bucket-1])
	}
	return "≤\u00a0" + duration(relay.LatenessBounds[bucket])
}

func add(totals, counts []int64) {
	for i := range min(len(totals), len(counts)) {
		totals[i] += counts[i]
	}
}
