package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/cmd/kdelay/embedded"
	"example.com/kdelay/relay"
	"example.com/kdelay/relay/header"
)

const (
	devPort = 9092
	// devDiscovery is how soon a new topic is noticed. Asking costs little in one process.
	devDiscovery = 200 * time.Millisecond
	// sampleTarget keeps the samples out of the topics that people try first.
	sampleTarget = "samples"
)

func devCommand() *cli.Command {
	return &cli.Command{
		Name:  "dev",
		Usage: "Try it out, with a broker built in",
		Description: "Runs the relay and a stand-in for Kafka that any client on this machine can use, and prints\n" +
			"each delivery and dead letter. Topics are created on first use. Nothing outlives the process.",
		Flags: slices.Concat([]cli.Flag{
			&cli.IntFlag{Name: "port", Value: devPort, Config: cli.IntegerConfig{Base: 10}, Usage: "the broker's `PORT` on 127.0.0.1, or 0 for any free one"},
			&cli.BoolFlag{Name: "no-samples", Usage: "schedule no sample records"},
		}, namingFlags(), deliveryFlags(), processFlags("warn")),
		ArgValidator: noArguments,
		Action:       dev,
	}
}

func dev(ctx context.Context, cmd *cli.Command) (err error) {
	config, err := relayConfig(cmd)
	if err != nil {
		return err
	}
	if config.Logger, err = newLogger(cmd); err != nil {
		return err
	}
	page, err := httpAddress(cmd)
	if err != nil {
		return err
	}
	broker, err := startBroker(cmd.Int("port"))
	if err != nil {
		return err
	}
	defer broker.Close()
	if config.Timestamps == relay.BrokerTimestamps {
		stampFromTheStart(broker, config.TopicRules().Matches)
	}
	address := broker.ListenAddrs()[0]
	config.Client = []kgo.Opt{kgo.SeedBrokers(address)}
	config.DiscoveryInterval = devDiscovery

	listener, err := listenHTTP(page)
	if err != nil && !cmd.IsSet("http") {
		listener, err = listenHTTP("127.0.0.1:0") // another relay has the usual port
	}
	if err != nil {
		return err
	}
	if config.DataDir, err = os.MkdirTemp("", "kdelay-dev-"); err != nil {
		return fmt.Errorf("cannot make a temporary data directory: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(config.DataDir)) }()

	if err := greet(cmd.Writer, config, address, listener); err != nil {
		return err
	}
	if !cmd.Bool("no-samples") {
		if err := scheduleSamples(cmd.Writer, config); err != nil {
			return err
		}
	}
	// A closed terminal or pipe must not skip the removal of the directory.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return serve(ctx, config, listener, cmd.Bool("pprof")) })
	tasks.Go(func() error { return printArrivals(ctx, cmd.Writer, config) })
	return tasks.Wait()
}

func startBroker(port int) (*kfake.Cluster, error) {
	if port < 0 || port > math.MaxUint16 {
		return nil, fmt.Errorf("--port cannot be %d; choose one from 1 to 65535, or 0 for any free one", port)
	}
	broker, err := embedded.Start(
		kfake.Ports(port), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1),
		kfake.GroupMinSessionTimeout(time.Second),
	)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the port %d is already in use, perhaps by Kafka; choose another --port, or use that broker with 'kdelay run'", port)
	} else if err != nil {
		return nil, fmt.Errorf("cannot start the broker: %w", err)
	}
	return broker, nil
}

// stampFromTheStart gives a delay topic LogAppendTime as a producer creates it.
// Otherwise its first records would count their delay from when the relay finds it.
func stampFromTheStart(broker *kfake.Cluster, isDelayTopic func(string) bool) {
	broker.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		metadata := request.(*kmsg.MetadataRequest)
		for _, topic := range metadata.Topics {
			if metadata.AllowAutoTopicCreation && topic.Topic != nil && isDelayTopic(*topic.Topic) {
				// It fails if the topic exists, or for a reason that the response will give.
				_ = broker.CreateTopic(*topic.Topic, 1, map[string]string{"message.timestamp.type": "LogAppendTime"})
			}
		}
		return nil, nil, false
	})
}

func greet(out io.Writer, config relay.Config, address string, page net.Listener) error {
	flags := ""
	if address != fmt.Sprintf("127.0.0.1:%d", devPort) {
		flags += " -b " + address
	}
	example := config.Routes[0].Example("orders")
	// One route is enough to reach its own topic.
	if route := config.Routes[0]; route != relay.DefaultConfig().Routes[0] {
		flags += fmt.Sprintf(" --route '%v'", route)
	}
	text := "Broker  " + address + "\n"
	if page != nil {
		text += "Page    http://" + page.Addr().String() + "\n"
	}
	_, err := fmt.Fprintf(out, "%s\nIn another terminal, try:\n\n  kdelay send %s%s --after 5s 'hello'\n"+
		"  echo hello | kcat -P -b %s -t %s -H deliver-after=5s\n\nCtrl-C ends it, and nothing is kept.\n\n",
		text, config.TopicRules().Target(example), flags, address, example)
	return err
}

// scheduleSamples writes records out of order, and cancels one of them.
func scheduleSamples(out io.Writer, config relay.Config) error {
	client, err := kgo.NewClient(slices.Concat(config.Client, []kgo.Opt{kgo.DefaultProduceTopic(config.Routes[0].Example(sampleTarget)), kgo.AllowAutoTopicCreation()})...)
	if err != nil {
		return err
	}
	defer client.Close()
	samples := []*kgo.Record{
		{Value: []byte("written first, due last"), Headers: []kgo.RecordHeader{header.After(5 * time.Second)}},
		{Value: []byte("due at a set time"), Headers: []kgo.RecordHeader{header.At(time.Now().Add(3 * time.Second))}},
		{Value: []byte("cancelled, so never delivered"), Headers: []kgo.RecordHeader{header.After(4 * time.Second), header.ID("sample")}},
		{Headers: []kgo.RecordHeader{header.Cancel("sample")}},
		{Value: []byte("written last, due first"), Headers: []kgo.RecordHeader{header.After(time.Second)}},
	}
	if err := client.ProduceSync(context.Background(), samples...).FirstErr(); err != nil {
		return fmt.Errorf("cannot schedule the samples: %w", err)
	}
	var text strings.Builder
	for _, sample := range samples {
		text.WriteString(eventLine(sample.Timestamp, "wrote", position(sample), sample, showHeaders(sample.Headers)))
	}
	_, err = io.WriteString(out, text.String())
	return err
}
