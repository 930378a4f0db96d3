package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/admin"
	"example.com/kdelay/relay/inspect"
)

const (
	processCategory = "Process"
	defaultHTTP     = "127.0.0.1:9470"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:  "run",
		Usage: "Run the relay",
		Description: "Reads every delay topic, and writes each record to its target when it is due. Relays of one\n" +
			"group share the work. SIGTERM or Ctrl-C ends it cleanly.",
		Flags: slices.Concat(connectionFlags(), namingFlags(), deliveryFlags(), processFlags("info"), []cli.Flag{
			&cli.StringFlag{
				Category: processCategory, Name: "data-dir", Value: relay.DefaultConfig().DataDir, TakesFile: true,
				Usage: "`DIRECTORY` for this relay's wheel; deleting it loses nothing",
			},
		}),
		ArgValidator: noArguments,
		Action:       run,
	}
}

// processFlags are for the commands that run a relay.
func processFlags(logLevel string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Category: processCategory, Name: "http", Value: defaultHTTP, Usage: "`HOST:PORT` for the page, /healthz, /readyz and /metrics, or off"},
		&cli.BoolFlag{Category: processCategory, Name: "pprof", Usage: "also serve Go's profiles at /debug/pprof/"},
		&cli.StringFlag{Category: processCategory, Name: "log-level", Value: logLevel, Usage: "`LEVEL`: debug, info, warn or error"},
		&cli.StringFlag{Category: processCategory, Name: "log-format", Value: "text", Usage: "`FORMAT`: text or json"},
	}
}

func run(ctx context.Context, cmd *cli.Command) error {
	logger, err := newLogger(cmd)
	if err != nil {
		return err
	}
	ignoreHangups(logger)
	exitIfStuck(ctx)
	address, err := httpAddress(cmd)
	if err != nil {
		return err
	}
	config, err := reachKafka(ctx, cmd)
	if ctx.Err() != nil {
		return nil // asked to stop before anything began
	} else if err != nil {
		return err
	}
	config.Logger = logger
	listener, err := listenHTTP(address)
	if err != nil {
		return err
	}

	return serve(ctx, config, listener, cmd.Bool("pprof"))
}

// exitIfStuck ends the process if it is still there long after it was asked to
// stop. Even its last line can hang, on a log that nobody reads.
func exitIfStuck(ctx context.Context) {
	context.AfterFunc(ctx, func() { time.AfterFunc(relay.StopTimeout+time.Second, func() { os.Exit(1) }) })
}

// ignoreHangups keeps a closed terminal, or a log rotator's signal, from ending the relay.
func ignoreHangups(logger *slog.Logger) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			logger.Warn("ignored SIGHUP; settings are read only at the start, and SIGTERM stops the relay")
		}
	}()
}

// serve runs a relay, and its page on listener unless that is nil, until ctx
// ends or either fails.
func serve(ctx context.Context, config relay.Config, listener net.Listener, profiling bool) error {
	inspector, err := inspect.New(config)
	if err != nil {
		return err
	}
	defer inspector.Close()
	registry := prometheus.NewRegistry()
	config.Client = append(slices.Clip(config.Client), clientMetrics(registry))
	running, err := relay.New(config)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: admin.New(admin.Options{
			Status: running.Status, Group: inspector.Overview, Registry: registry, Profiling: profiling, Version: config.Version,
		}),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
	}

	tasks, ctx := errgroup.WithContext(ctx)
	page := "off"
	if listener != nil {
		page = "http://" + listener.Addr().String()
		tasks.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("cannot serve --http: %w", err)
			}
			return nil
		})
	}
	config.Logger.Info("starting", "version", config.Version, "group", config.Group, "data_dir", config.DataDir, "http", page)
	tasks.Go(func() error {
		// The server outlives the relay, so that probes see it alive while it stops.
		err := running.Run(ctx)
		return errors.Join(err, server.Close())
	})
	return tasks.Wait()
}

// httpAddress is empty if the server is off.
func httpAddress(cmd *cli.Command) (string, error) {
	address := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(cmd.String("http")), "http://"), "/")
	if address == "" || switchValue(address) == "false" {
		return "", nil
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return "", fmt.Errorf("--http %q is not an address; write %s for this machine alone, or :9470 for every network", address, defaultHTTP)
	}
	return address, nil
}

// listenHTTP returns nil for an empty address.
func listenHTTP(address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is already in use; stop what listens there, or choose another --http", address)
	} else if err != nil {
		return nil, fmt.Errorf("cannot serve --http: %w", err)
	}
	return listener, nil
}

func newLogger(cmd *cli.Command) (*slog.Logger, error) {
	var level slog.Level
	if name := cmd.String("log-level"); level.UnmarshalText([]byte(strings.Replace(strings.ToLower(name), "warning", "warn", 1))) != nil {
		return nil, fmt.Errorf("--log-level cannot be %q; choose from debug, info, warn, error", name)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format := cmd.String("log-format"); strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(cmd.ErrWriter, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cmd.ErrWriter, options)), nil
	default:
		return nil, fmt.Errorf("--log-format cannot be %q; choose from text, json", format)
	}
}
