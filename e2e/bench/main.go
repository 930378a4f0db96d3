// Bench measures the built relay on real Kafka, beside a plain transactional
// copy, Kafka's own floor of lateness and a Redis sorted set, and judges it by
// the bars in bars.go. docs/performance.md gives the method.
//
//	go run ./e2e/bench -quick
//
// It needs Linux, java, mvn and redis-server. It exits with status 1 if a
// record is lost, early, doubled or changed, or a measurement cannot finish; a
// missed bar is only reported.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

// smallestBacklog leaves some records in each partition of a tenth of it.
const smallestBacklog = 1000

type options struct {
	quick, alone                    bool
	only                            string
	repeat, backlog                 int
	binary, kafka, profileDir, json string
}

func main() {
	log.SetFlags(0)
	// The load and the baselines trade memory for CPU; the relay is left as it is.
	debug.SetGCPercent(400)
	if kind := os.Getenv(baselineVariable); kind != "" {
		if err := runBaseline(context.Background(), kind, os.Args[1:]); err != nil {
			log.Fatal(err)
		}
		return
	}

	var o options
	flag.BoolVar(&o.quick, "quick", false, "use smaller sizes and fewer runs, to finish within five minutes; the failovers, the cascade, emptied and controls then run only if -only names them")
	flag.StringVar(&o.only, "only", "", "run these `MEASUREMENTS` or groups, joined by commas, and those they are compared with")
	flag.BoolVar(&o.alone, "alone", false, "with -only, leave out those they are compared with")
	flag.IntVar(&o.repeat, "repeat", 0, "`RUNS` of every measurement (default: 3, or 1 with -quick; the slowest run once)")
	flag.IntVar(&o.backlog, "backlog", 0, "`RECORDS` in a backlog (default: 10000000, or 1000000 with -quick)")
	flag.StringVar(&o.binary, "binary", "", "`PATH` of the kdelay to measure (default: build it)")
	flag.StringVar(&o.kafka, "kafka", kafka.DefaultVersion, "Kafka `RELEASE`")
	flag.StringVar(&o.profileDir, "profile", "", "save the relay's CPU and heap profiles of each run in `DIR`")
	flag.StringVar(&o.json, "json", "", "write the JSON to `FILE`, and not after the table")
	chart := flag.String("chart", "", "measure nothing, and print an SVG of the JSON in `FILE`")
	flag.Usage = func() {
		log.Print("Usage: go run ./e2e/bench [flags]\n\n")
		flag.PrintDefaults()
		log.Print("\nMeasurements:")
		for _, e := range catalogue {
			log.Printf("  %-20s%s", e.name, e.about)
		}
		log.Print("\nGroups:")
		for _, name := range slices.Sorted(maps.Keys(groups)) {
			log.Printf("  %-20s%s", name, groups[name])
		}
	}
	flag.Parse()

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("%q is not a flag; to run one measurement, write -only NAME", flag.Arg(0))
	case *chart != "":
		err = drawChart(os.Stdout, *chart)
	default:
		err = run(o)
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b, err := newBench(o)
	if err != nil {
		return err
	}
	if o.json != "" {
		// Find out now, not in twenty minutes, and keep any earlier results until then.
		file, err := os.OpenFile(o.json, os.O_CREATE|os.O_WRONLY, 0o644)
		if err != nil {
			return err
		}
		if err := file.Close(); err != nil {
			return err
		}
	}
	if b.dir, err = os.MkdirTemp("", "kdelay-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if b.binary == "" {
		b.say("building the relay")
		if b.binary, err = harness.Build(ctx, b.dir); err != nil {
			return err
		}
	}
	if b.report.Relay, err = firstWords(3, b.binary, "--version"); err != nil {
		return err
	}

	err = b.onBroker(ctx, false, b.measureOneRelay)
	if err == nil {
		err = b.onBroker(ctx, true, b.measureFailovers)
	}
	if err != nil && b.finished == 0 {
		return err
	}
	return errors.Join(err, b.publish(o.json), context.Cause(ctx))
}

// onBroker runs the failovers or the other measurements on a new broker, if any
// of them is chosen. The launcher's short timers would flatter a failover, and
// Kafka's own would add a new group's 3 s of waiting to each time of indexing.
func (b *bench) onBroker(ctx context.Context, failover bool, measure func(context.Context)) (err error) {
	wanted := func(e entry) bool { return b.chosen[e.name] && isFailover(e.name) == failover }
	if !slices.ContainsFunc(catalogue, wanted) || ctx.Err() != nil {
		return nil
	}
	b.say("starting Kafka %s", b.report.Kafka)
	cluster, err := kafka.Start(ctx, kafka.Options{Version: b.report.Kafka, Stock: failover, RoundTrips: []time.Duration{near, far}, Settings: map[string]string{
		"log.retention.check.interval.ms": "300000", // Kafka's own default
		"log.segment.delete.delay.ms":     "0",      // a deleted topic frees its disk before the next run
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	b.cluster = cluster
	if err := b.connect(cluster.Addrs()); err != nil {
		return err
	}
	defer b.kafka.Close()
	measure(ctx)
	return nil
}

// newBench checks the options and the machine, and starts nothing.
func newBench(o options) (*bench, error) {
	b := &bench{sizes: fullSizes, binary: o.binary, profileDir: o.profileDir, began: time.Now()}
	if o.quick {
		b.sizes = quickSizes
	}
	if o.repeat < 0 {
		return nil, errors.New("-repeat is negative; give the number of runs")
	} else if o.repeat > 0 {
		b.sizes.Runs, b.sizes.Once = o.repeat, nil
	}
	if o.backlog != 0 {
		if o.backlog < smallestBacklog {
			return nil, fmt.Errorf("-backlog is %d; give at least %d records", o.backlog, smallestBacklog)
		}
		b.sizes.Backlog = o.backlog
	}
	var err error
	if b.chosen, err = choose(o.only, o.alone); err != nil {
		return nil, err
	}
	if o.quick && o.only == "" {
		maps.DeleteFunc(b.chosen, func(name string, _ bool) bool { return isFailover(name) || slices.Contains(tooSlowForQuick, name) })
	}
	b.report = &report{Started: b.began.UTC(), Kafka: o.kafka, Profiled: o.profileDir != "", Sizes: b.sizes}
	if b.report.Machine, err = describeMachine(); err != nil {
		return nil, fmt.Errorf("the benchmark needs Linux's /proc: %w", err)
	}
	if b.chosen["redis-lateness"] || b.chosen["redis-drain"] {
		if b.report.Redis, err = firstWords(3, redisProgram, "--version"); err != nil {
			return nil, fmt.Errorf("%w; install Redis, or leave it out with -only and -alone", err)
		}
	}
	if o.profileDir != "" {
		err = os.MkdirAll(o.profileDir, 0o755)
	}
	return b, err
}

func (b *bench) connect(addrs []string) (err error) {
	b.brokers = strings.Join(addrs, ",")
	b.kafka, err = harness.Connect(addrs, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedBytes(64<<20))
	return err
}

// publish prints the report, and returns an error if anything in it failed.
func (b *bench) publish(jsonPath string) error {
	r := b.report
	r.Seconds, r.Bars = time.Since(b.began).Seconds(), r.judge()
	if err := r.print(os.Stdout); err != nil {
		return err
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if jsonPath == "" {
		_, err = fmt.Printf("\n%s\n", text)
	} else {
		err = os.WriteFile(jsonPath, append(text, '\n'), 0o644)
	}
	if len(r.Failures) > 0 {
		err = errors.Join(err, fmt.Errorf("%s failed", r.Failures[0].Measurement))
	}
	return err
}

func describeMachine() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return "", err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d cores of %s, %.0f GiB", runtime.NumCPU(), cmp.Or(cpus[0].ModelName, runtime.GOARCH), float64(*memory.MemTotalBytes)/(1<<30)), nil
}

// firstWords returns the start of what a command prints.
func firstWords(count int, program string, args ...string) (string, error) {
	output, err := exec.Command(program, args...).Output()
	if err != nil {
		return "", fmt.Errorf("running %s: %w", program, err)
	}
	words := strings.Fields(string(output))
	return strings.Join(words[:min(count, len(words))], " "), nil
}
