// Package kafka starts real Apache Kafka on loopback, from the jars on Maven
// Central. It needs java (17 or later) and, once for each release, mvn.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/e2e/child"
)

const (
	startTimeout = 3 * time.Minute
	clusterID    = "a2RlbGF5LWxvb3BiYWNrLg"
	// quickStart leaves out the optimising compiler, which a short run never repays.
	quickStart = "-XX:TieredStopAtLevel=1"
)

// Options describe a cluster. The zero value is one broker of [DefaultVersion].
type Options struct {
	Version string
	// Brokers is how many there are, each a controller too. With three or more,
	// topics have three replicas, of which two must be in sync.
	Brokers int
	// Settings are added to every broker's, and override the launcher's own.
	Settings map[string]string
	// HeapMiB is each broker's heap, 1,024 by default.
	HeapMiB int
	// Brief makes brokers start with less CPU and run slower. It suits tests,
	// and spoils measurements.
	Brief bool
	// Stock keeps Kafka's own timers and sizes of internal topics, which the
	// launcher otherwise cuts. It suits measurements of how long a failure lasts.
	Stock bool
	// Secure adds the listeners of [Security], and enforces ACLs on them.
	Secure bool
	// RoundTrips each add a listener that is so far away; see [Cluster.DistantAddrs].
	RoundTrips []time.Duration
	// Port is the first broker's plaintext port. By default it is a free one.
	Port int
}

// Cluster is a set of running brokers, numbered from 0. Its methods may be
// called at the same time for different brokers.
type Cluster struct {
	// Security is nil unless [Options.Secure] was set.
	Security *Security

	options   Options
	dir       string
	classPath string
	brokers   []*broker
}

type broker struct {
	id                                     int
	dir                                    string
	plaintext, controller, sasl, mutualTLS string
	distant                                []distantListener
	process                                *child.Process
}

func (b *broker) settingsPath() string { return filepath.Join(b.dir, "server.properties") }
func (b *broker) logPath() string      { return filepath.Join(b.dir, "broker.log") }

// Start returns a cluster once all its brokers serve clients. They run until
// Close, whatever becomes of ctx, and keep their data in a temporary directory.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	options.Version = cmp.Or(options.Version, DefaultVersion)
	options.Brokers = cmp.Or(options.Brokers, 1)
	options.HeapMiB = cmp.Or(options.HeapMiB, 1024)
	if options.Brokers < 0 {
		return nil, errors.New("a cluster needs at least one broker")
	}
	classPath, err := ClassPath(ctx, options.Version)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "kdelay-kafka-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: options, dir: dir, classPath: classPath}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	const usual = 4
	listeners := usual + 2*len(c.options.RoundTrips)
	addrs, err := child.FreeAddrs(listeners * c.options.Brokers)
	if err != nil {
		return err
	}
	if c.options.Port != 0 {
		addrs[0] = "127.0.0.1:" + strconv.Itoa(c.options.Port)
	}
	for id := range c.options.Brokers {
		own := addrs[listeners*id:]
		c.brokers = append(c.brokers, &broker{
			id: id, dir: filepath.Join(c.dir, "broker-"+strconv.Itoa(id)),
			plaintext: own[0], controller: own[1], sasl: own[2], mutualTLS: own[3],
		})
		if err := c.brokers[id].openLines(c.options.RoundTrips, own[usual:]); err != nil {
			return err
		}
	}
	if c.options.Secure {
		if c.Security, err = newSecurity(c.dir, c.brokers); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, b := range c.brokers {
		group.Go(func() error {
			if err := c.format(ctx, b); err != nil {
				return err
			}
			return c.Restart(ctx, b.id)
		})
	}
	return group.Wait()
}

func (c *Cluster) format(ctx context.Context, b *broker) error {
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(b.settingsPath(), c.settings(b), 0o600); err != nil {
		return err
	}
	args := []string{"format", "--cluster-id", clusterID, "--config", b.settingsPath()}
	if c.Security != nil {
		args = append(args, c.Security.formatArgs()...)
	}
	tool, err := Tool(ctx, c.options.Version, "kafka.tools.StorageTool", args...)
	if err != nil {
		return err
	}
	if output, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("formatting broker %d: %w\n%s", b.id, err, output)
	}
	return nil
}

// Version returns the Kafka release that the cluster runs.
func (c *Cluster) Version() string { return c.options.Version }

// Addrs returns each broker's plaintext address, where clients may do anything.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.brokers))
	for i, b := range c.brokers {
		addrs[i] = b.plaintext
	}
	return addrs
}

// Bootstrap returns Addrs joined by commas.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs(), ",") }

// PID returns the process id of a broker's latest run.
func (c *Cluster) PID(id int) int { return c.brokers[id].process.PID() }

// LogPath returns the file with all that a broker has printed.
func (c *Cluster) LogPath(id int) string { return c.brokers[id].logPath() }

// Kill ends a broker as kill -9 does. Its data stays.
func (c *Cluster) Kill(id int) {
	if process := c.brokers[id].process; process != nil {
		process.Kill()
	}
}

// Stop shuts a broker down cleanly, so that it hands over its partitions first.
func (c *Cluster) Stop(ctx context.Context, id int) error {
	process := c.brokers[id].process
	if err := process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	_, err := process.Wait(ctx)
	return err
}

// Restart kills a broker if it runs, starts it on the same ports and data, and
// returns once it serves clients. That needs a majority of the brokers.
func (c *Cluster) Restart(ctx context.Context, id int) (err error) {
	c.Kill(id)
	b := c.brokers[id]
	java := []string{
		fmt.Sprintf("-Xmx%dm", c.options.HeapMiB), fmt.Sprintf("-Xms%dm", c.options.HeapMiB),
		"-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}
	if c.options.Brief {
		java = append(java, quickStart)
	}
	java = append(java, "-cp", c.classPath, "kafka.Kafka", b.settingsPath())
	if b.process, err = child.Start(exec.Command("java", java...), b.logPath()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !b.serves(ctx) {
		if !b.process.Running() || ctx.Err() != nil {
			return fmt.Errorf("broker %d did not start; its log ends:\n%s", id, child.Tail(b.logPath(), 30))
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

// serves reports whether the broker answers, and counts itself as live.
func (b *broker) serves(ctx context.Context) bool {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.plaintext))
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	metadata, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return false
	}
	for _, live := range metadata.Brokers {
		if int(live.NodeID) == b.id {
			return true
		}
	}
	return false
}

// Close kills the brokers and deletes their data.
func (c *Cluster) Close() error {
	var err error
	for id, b := range c.brokers {
		c.Kill(id)
		for _, d := range b.distant {
			err = errors.Join(err, d.line.Close())
		}
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
