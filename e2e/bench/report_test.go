package main

import (
	"encoding/json"
	"encoding/xml"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestPercentileIsTheNearestRank(t *testing.T) {
	var sorted []time.Duration
	for n := range 200 {
		sorted = append(sorted, time.Duration(n+1))
	}
	for percent, want := range map[float64]time.Duration{0: 1, 50: 100, 99: 198, 99.1: 199, 100: 200} {
		if got := percentile(sorted, percent); got != want {
			t.Errorf("p%v is %d, want %d", percent, got, want)
		}
	}
}

func TestMedian(t *testing.T) {
	for want, values := range map[float64][]float64{7: {7}, 3: {9, 1, 3}, 2.5: {4, 1, 3, 2}} {
		if got := median(values); got != want {
			t.Errorf("the median of %v is %v, want %v", values, got, want)
		}
	}
}

func TestRatesOfACountdown(t *testing.T) {
	at := func(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }
	steps := countdown{{at(0), 1000}, {at(5), 990}, {at(6), 890}, {at(16), 0}}
	if rate, ok := steps.rate(999, 900); !ok || rate != 100 {
		t.Errorf("the first tenth went at %v a second, want 100, without the start", rate)
	}
	if rate, ok := steps.rate(900, 0); !ok || rate != 89 {
		t.Errorf("the rest went at %v a second, want 89", rate)
	}
	if rate, ok := steps.rate(100, 0); ok {
		t.Errorf("the last tenth went at %v a second, though no step fell in it", rate)
	}
}

func TestGrouped(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.125: "0.125", 8.456: "8.46", 99.99: "100", 999.5: "1,000", 1e8: "100,000,000"} {
		if got := grouped(value); got != want {
			t.Errorf("%v is written %s, want %s", value, got, want)
		}
	}
}

// atTheBars has the relay's figures exactly at each limit, and a step that
// takes each past it.
var atTheBars = map[source]struct{ value, past float64 }{
	{"lateness", p99Lateness}:          {12, 0.01},
	{"cascade", p99Lateness}:           {12, 0.01},
	{"drain", throughput}:              {400_000, -1},
	{"drain-ids", throughput}:          {360_000, -1},
	{"drain-10ms", throughput}:         {340_000, -1},
	{"drain-50ms", throughput}:         {200_000, -1},
	{"lateness-10ms", p99Lateness}:     {70, 0.01},
	{"lateness-10ms-ids", p99Lateness}: {70, 0.01},
	{"lateness-50ms-ids", p99Lateness}: {700, 0.01},
	{"drain", otherWorst}:              {300, 1},
	{"index", throughput}:              {350_000, -1},
	{"index-ids", throughput}:          {250_000, -1},
	{"index-wide", throughput}:         {175_000, -1},
	{"index", peakMemory}:              {256, 1},
	{"cascade", peakMemory}:            {256, 1},
	{"index-ids", peakMemory}:          {512, 1},
	{"tiny", peakMemory}:               {320, 1},
	{"tiny", laterRate}:                {800_000, -1},
	{"large", arrivals}:                {2000, -1},
	{"large", peakMemory}:              {512, 1},
	{"index", peakDisk}:                {3256, 1},
	{"cascade", peakDisk}:              {3256, 1},
	{"index-ids", peakDisk}:            {3256, 1},
	{"tiny", peakDisk}:                 {3256, 1},
	{"large", peakDisk}:                {3256, 1},
	{"emptied", diskAfter}:             {200, 1},
	{"restart", startToArrival}:        {3, 0.01},
	{"idle", coreShare}:                {0.75, 0.25},
	{"idle", transactionEntries}:       {0, 1},

	{"drain-interval", throughput}:      {360_000, -1},
	{"drain-at-least-once", throughput}: {400_000, -1},
	{"interval", transactionRate}:       {11, 0.1},
	{"interval", coreShare}:             {5, 0.1},
	{"index-ids", firstDelivery}:        {24, 0.1},
	{"list-soonest", timeTaken}:         {12, 0.1},
	{"list-id", timeTaken}:              {6, 0.1},
	{"explain-id", timeTaken}:           {6, 0.1},
	{"topics", peakMemory}:              {100, 1},
	{"topics", descriptors}:             {100, 1},
	{"index-json", peakDisk}:            {1000, 1},
	{"mix-gzip", timeTaken}:             {3, 0.1},
	{"mix-zstd", timeTaken}:             {3, 0.1},
	{"mix-hot", timeTaken}:              {3, 0.1},
	{"mix-default", timeTaken}:          {3, 0.1},
	{"mix-repeats", timeTaken}:          {3, 0.1},
	{"mix-cancels", timeTaken}:          {3, 0.1},
	{"mix-cancels-across", timeTaken}:   {3, 0.1},
	{"mix-carry", timeTaken}:            {3, 0.1},
	{"mix-adopt", timeTaken}:            {3, 0.1},
	{"mix-redrive", timeTaken}:          {3, 0.1},

	{"controls", pauseTime}:      {1000, 1},
	{"controls", cancelTime}:     {1000, 1},
	{"controls", heldPauseTime}:  {1000, 1},
	{"controls", heldCancelTime}: {1000, 1},
	{"controls", otherWorst}:     {300, 1},
	{"controls", manyApplied}:    {8, 0.1},
	{"controls", moveRate}:       {20_000, -1},

	{"failover-small", operations[0].worst()}:     {1500, 1},
	{"failover-small", operations[1].worst()}:     {1500, 1},
	{"failover-small", operations[2].worst()}:     {8000, 1},
	{"failover-small-ids", operations[0].worst()}: {1500, 1},
	{"failover-small-ids", operations[1].worst()}: {1500, 1},
	{"failover-small-ids", operations[2].worst()}: {8000, 1},
	{"failover", operations[0].worst()}:           {1500, 1},
	{"failover", operations[1].worst()}:           {1500, 1},
	{"failover", operations[2].worst()}:           {8000, 1},
	{"failover-ids", operations[0].worst()}:       {1500, 1},
	{"failover-ids", operations[1].worst()}:       {1500, 1},
	{"failover-ids", operations[2].worst()}:       {8000, 1},
}

// exampleReport has every figure at its bar, but for one that is past it.
func exampleReport(past source) *report {
	r := &report{Sizes: fullSizes, Machine: "2 cores of <a> & b"}
	r.add("floor", []reading{{p99Lateness, 8}})
	r.add("cascade-floor", []reading{{p99Lateness, 8}})
	r.add("floor-10ms", []reading{{p99Lateness, 70}})
	r.add("floor-50ms", []reading{{p99Lateness, 700}})
	r.add("redis-drain", []reading{{throughput, 400_000}})
	r.add("index-ids", []reading{{indexTime, 20}})
	r.add("controls", []reading{{oneApplied, 4}})
	r.add("read", []reading{{timeTaken, 4}})
	r.add("mix-plain", []reading{{timeTaken, 1}})
	r.add("copy", []reading{{throughput, 500_000}})
	r.add("tiny", []reading{{firstTenthRate, 1_000_000}})
	for of, at := range atTheBars {
		if of == past {
			at.value += at.past
		}
		r.add(of.measurement, []reading{{of.quantity, at.value}, {pendingBytes, 2000}})
	}
	return r
}

// unmet returns the verdicts other than met, by measure.
func unmet(r *report) map[string]verdict {
	verdicts := map[string]verdict{}
	for _, o := range r.judge() {
		if o.Verdict != met {
			verdicts[o.Measure] = o.Verdict
		}
	}
	return verdicts
}

func TestEachBarIsMetAtItsLimitAndMissedPastIt(t *testing.T) {
	if r := exampleReport(source{}); len(r.judge()) != len(atTheBars) || len(unmet(r)) > 0 {
		t.Fatalf("of %d bars, these are not met at their limits: %v", len(r.judge()), unmet(r))
	}
	for _, b := range bars(fullSizes) {
		if got := unmet(exampleReport(b.of)); !maps.Equal(got, map[string]verdict{b.measure: missed}) {
			t.Errorf("past the limit of %q, the verdicts are %v", b.measure, got)
		}
	}
}

func TestSpeedIsJudgedByTheMedianAndMemoryByTheWorstRun(t *testing.T) {
	r := exampleReport(source{})
	r.add("index", []reading{{throughput, 1}, {peakMemory, 257}})
	r.add("index", []reading{{throughput, 350_000}, {peakMemory, 1}})
	if got, want := unmet(r), (map[string]verdict{"memory, 10,000,000 pending": missed}); !maps.Equal(got, want) {
		t.Errorf("the verdicts are %v, want %v", got, want)
	}
}

func TestNoBarIsMetOnAFailure(t *testing.T) {
	r := exampleReport(source{})
	r.Failures = []failure{{"restart", "early records: 1"}, {"redis-drain", "doubled records: 1"}}
	want := map[string]verdict{"start to arrival after kill -9, 10,000,000 pending": failedRun, "drain of 500,000": noBaseline, "drain with ids": noBaseline}
	if got := unmet(r); !maps.Equal(got, want) {
		t.Errorf("the verdicts are %v, want %v", got, want)
	}
}

func TestTableLabelsTheQuickForm(t *testing.T) {
	r := &report{Sizes: quickSizes}
	for _, value := range []float64{400_000, 100_000, 200_000} {
		r.add("redis-drain", []reading{{throughput, value}})
	}
	r.add("drain", []reading{{throughput, 149_000}})
	r.Bars = r.judge()
	var table strings.Builder
	expectError(t, r.print(&table), "")
	for _, want := range []string{"QUICK:", "redis-drain rate 200,000/s 100,000 to 400,000 3", "drain of 200,000 149,000/s at least 1 × Redis 200,000/s MISSED"} {
		if !strings.Contains(strings.Join(strings.Fields(table.String()), " "), want) {
			t.Errorf("the table lacks %q:\n%s", want, &table)
		}
	}
}

func TestChartIsDrawnToScaleFromTheJSON(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	draw := func(r *report) (string, error) {
		text, err := json.Marshal(r)
		expectError(t, err, "")
		expectError(t, os.WriteFile(path, text, 0o600), "")
		var svg strings.Builder
		err = drawChart(&svg, path)
		return svg.String(), err
	}
	svg, err := draw(exampleReport(source{}))
	expectError(t, err, "")
	var parsed struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	expectError(t, xml.Unmarshal([]byte(svg), &parsed), "")
	var widths []string
	for _, rect := range parsed.Rects {
		widths = append(widths, rect.Width)
	}
	if want := strings.Fields("100% 400.0 266.7 400.0 266.7 400.0 360.0 340.0 200.0 400.0 280.0 140.0 200.0 400.0"); !slices.Equal(widths, want) {
		t.Errorf("the widths are %v, want %v", widths, want)
	}
	_, err = draw(&report{})
	expectError(t, err, "no lateness, drain or indexing")
}

func TestChoose(t *testing.T) {
	for _, c := range []struct {
		list       string
		alone      bool
		want, fail string
	}{
		{list: "cascade, index-wide", want: "floor index cascade-floor cascade index-wide"},
		{list: "copy,index,drain", alone: true, want: "drain copy index"},
		{list: "failover", want: "failover-small failover-small-ids failover failover-ids"},
		{list: "commands", want: "read list-soonest list-id explain-id controls"},
		{list: "drian", fail: `"drian", which is no measurement`},
	} {
		chosen, err := choose(c.list, c.alone)
		expectError(t, err, c.fail)
		var names []string
		for _, e := range catalogue {
			if chosen[e.name] {
				names = append(names, e.name)
			}
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%q chose %q, want %q", c.list, got, c.want)
		}
	}
	all, err := choose("", false)
	expectError(t, err, "")
	for _, b := range bars(fullSizes) {
		if !all[b.of.measurement] || b.times != 0 && !all[b.against.measurement] {
			t.Errorf("a whole run cannot judge %q", b.measure)
		}
	}
}

func TestTheGroupsCoverAllButTheFailovers(t *testing.T) {
	chosen, err := choose(strings.Join(slices.Collect(maps.Keys(groups)), ","), false)
	expectError(t, err, "")
	for _, e := range catalogue {
		if chosen[e.name] == isFailover(e.name) || groups[e.name] != "" {
			t.Errorf("%s is in the wrong groups, or has the name of one", e.name)
		}
	}
}
